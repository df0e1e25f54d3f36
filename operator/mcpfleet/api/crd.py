"""The CustomResourceDefinitions, generated from the models, and the admission policy for McpTokens.

`python -m mcpfleet.api.crd` prints them, or writes a file for each into the folders that it is given.
"""

import json
import sys
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from mcpfleet.api import tokens
from mcpfleet.api.approval import McpApprovalSpec, McpApprovalStatus
from mcpfleet.api.base import format_duration, rule, rules
from mcpfleet.api.login_spec import McpLoginSpec
from mcpfleet.api.names import (
    APPROVAL_KIND,
    CLASS_KIND,
    DNS_LABEL,
    GROUP,
    KIND,
    LOGIN_KIND,
    TOKEN_KIND,
    VERSION,
)
from mcpfleet.api.service_class import OWN_FIELDS, McpServiceClassSpec
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.api.status import McpServiceStatus

Schema = dict[str, Any]

Column = tuple[str, str, str, bool]
"""Its name, type and JSON path, and whether only `-o wide` shows it."""

_SERVICE_COLUMNS = [
    ("State", "string", ".status.state", False),
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status', False),
    ("Transport", "string", ".status.transport", False),
    ("Tools", "integer", ".status.toolCount", False),
    ("Latency(ms)", "number", ".status.stateMetadata.responseTimeMs", False),
    ("Age", "date", ".metadata.creationTimestamp", False),
    ("Reason", "string", ".status.reason", True),
    ("Server", "string", ".status.server.name", True),
]
_NAMED_BY_A_LABEL = rules(
    rule(
        f"self.metadata.name.matches('^{DNS_LABEL}$')",
        "metadata.name must be a DNS label: up to 63 lower-case letters, digits and dashes",
    )
)
_ENV_IS_A_LIST = "(write env as a list, as in a container: [{name: A, value: b}])"


def _structural(node: Schema, definitions: dict[str, Schema]) -> Schema:
    """Kubernetes takes no references and no null types."""
    node = dict(node)
    if "anyOf" in node:
        node = next(choice for choice in node.pop("anyOf") if choice.get("type") != "null") | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    node.pop("title", None)
    # A stored default would outlive a better one, and would show in manifests copied into Git.
    default = node.pop("default", None)
    if isinstance(default, str | int | float) and default != "":
        is_duration = node["type"] == "string" and not isinstance(default, str)
        shown = format_duration(float(default)) if is_duration else json.dumps(default).strip('"')
        node["description"] += f" Default: {shown}."
    if node.get("additionalProperties") is True:
        del node["additionalProperties"]
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _structural(node[key], definitions)
    if "properties" in node:
        node["properties"] = {k: _structural(v, definitions) for k, v in node["properties"].items()}
    return node


def _schema_of(model: type[BaseModel], description: str) -> Schema:
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})
    return _structural(schema, definitions) | {"description": description}


def _spec_schema() -> Schema:
    """Server-side apply turns an object that it empties into null, unless the object is atomic."""
    schema = _schema_of(McpServiceSpec, "The server, and how to reach it.")
    fields = dict(schema["properties"])
    # Git may own the filters while `mcpfleet pin --apply` owns the pins, so tools takes the null.
    tools = fields.pop("tools")
    tools["nullable"] = True
    for node in (*fields.values(), tools["properties"]["pins"]):
        if node["type"] == "object":
            node["x-kubernetes-map-type"] = "atomic"
    # These two apply only to an env that is written as a map, as in mcp.json. The API server would call
    # each of its keys an unknown field, and runs no CEL rule on a value of the wrong type.
    fields["env"] |= {
        "additionalProperties": {"x-kubernetes-preserve-unknown-fields": True},
        "required": [_ENV_IS_A_LIST],
    }
    return schema


def _service_spec_schema() -> Schema:
    schema = _spec_schema()
    of_the_class = [name for name in schema["properties"] if name not in ("className", *OWN_FIELDS)]
    schema["x-kubernetes-validations"] += [
        rule(
            f"!has(self.className) || !({' || '.join(f'has(self.{name})' for name in of_the_class)})",
            f"with className, the class decides what runs: set only {', '.join(OWN_FIELDS)}",
            "className",
        ),
        rule(
            "!has(self.className) || !has(self.tools) || !has(self.tools.declared)",
            "with className, tools can only be narrowed: remove tools.declared",
            "tools",
        ),
    ]
    return schema


def service_classes() -> Schema:
    spec = _schema_of(McpServiceClassSpec, "The server, and what its services may set.")
    spec["properties"]["template"] = template = _spec_schema()
    template["description"] = "The spec of its services."
    template["x-kubernetes-validations"] += [
        rule("!has(self.className) && !has(self.serviceRef)", "a class needs url, command or image"),
        rule(
            "!has(self.envFrom)",
            "through envFrom a team could set any variable: list the variables in spec.variables",
            "envFrom",
        ),
    ]
    resource = {
        "type": "object",
        "description": "An approved MCP server. An McpService uses it by setting className.",
        "required": ["spec"],
        "properties": {"spec": spec},
    } | _NAMED_BY_A_LABEL
    columns = [
        ("Version", "integer", ".metadata.generation", False),
        ("Description", "string", ".spec.description", False),
        ("Age", "date", ".metadata.creationTimestamp", False),
    ]
    return _definition(CLASS_KIND, resource, columns, short_name="mcpclass", scope="Cluster")


def services() -> Schema:
    resource = {
        "type": "object",
        "description": "An MCP server that mcpfleet keeps connected and serves to this namespace's agent.",
        "required": ["spec"],
        "properties": {
            "spec": _service_spec_schema(),
            # kstatus counts an object with no status as done.
            "status": _schema_of(McpServiceStatus, "How the server is doing.")
            | {"default": {"observedGeneration": -1}},
        },
    } | _NAMED_BY_A_LABEL
    fields = {"subresources": {"status": {}}, "selectableFields": [{"jsonPath": ".status.state"}]}
    return _definition(KIND, resource, _SERVICE_COLUMNS, fields, short_name="mcp")


def approvals() -> Schema:
    resource = {
        "type": "object",
        "description": "A call that waits for a person's decision. Only the operator writes it.",
        "required": ["spec"],
        "properties": {
            "spec": _schema_of(McpApprovalSpec, "The call."),
            "status": _schema_of(McpApprovalStatus, "The decision."),
        },
    }
    columns = [
        *((name.title(), "string", f".spec.{name}", False) for name in ("service", "tool", "caller")),
        ("Phase", "string", ".status.phase", False),
        ("Age", "date", ".metadata.creationTimestamp", False),
        ("Decided by", "string", ".status.decidedBy", True),
    ]
    return _definition(APPROVAL_KIND, resource, columns)


def logins() -> Schema:
    resource = {
        "type": "object",
        "description": "One person's login to a service's server. Only the operator writes it.",
        "required": ["spec"],
        "properties": {"spec": _schema_of(McpLoginSpec, "Whose login it is, and its encrypted tokens.")},
    }
    columns = [
        *((name.title(), "string", f".spec.{name}", False) for name in ("service", "caller")),
        ("Age", "date", ".metadata.creationTimestamp", False),
    ]
    return _definition(LOGIN_KIND, resource, columns)


def user_tokens() -> Schema:
    resource = {
        "type": "object",
        "description": "Says whose a gateway token is. Its name is the token's digest. Clients create it.",
        "required": ["spec"],
        "properties": {"spec": tokens.SPEC_SCHEMA},
    }
    columns = [("User", "string", ".spec.user", False), ("Age", "date", ".metadata.creationTimestamp", False)]
    return _definition(TOKEN_KIND, resource, columns, {"selectableFields": [{"jsonPath": ".spec.user"}]})


def _admission(kind: str, spec: Schema) -> Schema:
    metadata = {"name": tokens.POLICY_NAME}
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _definition(
    kind: str,
    resource: Schema,
    columns: list[Column],
    version_fields: Schema | None = None,
    short_name: str | None = None,
    scope: str = "Namespaced",
) -> Schema:
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    names = {"kind": kind, "plural": plural, "singular": kind.lower()}
    version = {"name": VERSION, "served": True, "storage": True} | (version_fields or {})
    version["additionalPrinterColumns"] = [
        {"name": name, "type": type_, "jsonPath": path} | ({"priority": 1} if wide else {})
        for name, type_, path, wide in columns
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": names | ({"shortNames": [short_name]} if short_name else {}),
            "versions": [version | {"schema": {"openAPIV3Schema": resource}}],
        },
    }


def files() -> dict[str, str]:
    """Each file's name and text."""
    definitions = (services(), service_classes(), approvals(), logins(), user_tokens())
    manifests = {
        "mcptokens-policy": _admission("ValidatingAdmissionPolicy", tokens.POLICY_SPEC),
        "mcptokens-policy-binding": _admission("ValidatingAdmissionPolicyBinding", tokens.BINDING_SPEC),
    } | {each["spec"]["names"]["plural"]: each for each in definitions}
    return {f"{name}.yaml": _as_yaml(manifest) for name, manifest in manifests.items()}


def render() -> str:
    return "---\n".join(files().values())


def _as_yaml(manifest: Schema) -> str:
    plain = json.loads(json.dumps(manifest))  # Shared objects would become YAML anchors.
    return "# Generated by `make generate`. Do not edit.\n" + yaml.safe_dump(
        plain, sort_keys=False, width=110
    )


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        for name, text in files().items():
            Path(folder, name).write_text(text)
    if not sys.argv[1:]:
        print(render(), end="")
