"""The generated CRD, and what a real API server does with it."""

import re
from pathlib import Path

import pytest
import yaml

from mcpfleet.api import crd
from mcpfleet.api.names import API_VERSION, KIND
from mcpfleet.api.spec import McpServiceSpec

ROOT = Path(__file__).parents[2]
SCHEMA = crd.services()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
URL = {"url": "http://127.0.0.1:1/mcp"}
RUN = {"command": "npx"}
BORROW = {"serviceRef": {"namespace": "a", "name": "b"}}
CLASS = {"className": "a"}
KEY = {"name": "a", "key": "b"}

REFUSED = [
    ({}, "set url, command, image or serviceRef"),
    (URL | RUN, "set either url, or command"),
    (URL | BORROW, "serviceRef borrows a server"),
    (BORROW | {"keepAlive": False}, "only the owner sets"),
    (BORROW | {"clientCapabilities": []}, "only the owner sets protocolVersion and clientCapabilities"),
    (BORROW | {"tools": {"declared": []}}, "tools can only be narrowed"),
    (URL | {"transport": "stdio"}, "stdio needs command or image"),
    (RUN | {"transport": "sse"}, "an HTTP transport needs url"),
    (URL | {"args": ["-y"]}, "args needs command or image"),
    (URL | {"workingDir": "/"}, "workingDir needs command or image"),
    (URL | {"podTemplate": {"spec": {}}}, "podTemplate needs command or image"),
    (URL | {"port": 80}, "port needs command or image"),
    (RUN | {"path": "/mcp"}, "path needs port"),
    (RUN | {"headers": {"A": "b"}}, "a stdio server takes env"),
    (RUN | {"tls": {}}, "tls needs url"),
    (RUN | {"auth": {"login": {}}}, "auth needs url"),
    *(
        ({"url": url}, "must start with http://")
        for url in ("a.test/mcp", "ws://a", "http:///a", "http://a b", "")
    ),
    ({"command": "npx -y server"}, "move its arguments to args"),
    (URL | {"headers": {"Authorization:": "b"}}, "a header name holds only"),
    (URL | {"headers": {"A": "b\r\nC: d"}}, "a header value is one line"),
    *(
        (URL | {"timeouts": {"call": text}}, "must be a duration")
        for text in ("30", "1d", "0s", "25h", "-1s")
    ),
    (
        URL | {"env": [{"name": "A", "value": "b", "valueFrom": {"secretKeyRef": KEY}}]},
        "set value or valueFrom",
    ),
    (URL | {"env": [{"name": "A", "valueFrom": {}}]}, "exactly one of secretKeyRef, configMapKeyRef"),
    (URL | {"envFrom": [{"prefix": "A"}]}, "exactly one of secretRef, configMapRef"),
    (URL | {"auth": {"login": {"sendResource": False}}}, "needs scopes or audience"),
    (
        URL | {"auth": {"login": {"sendResource": False, "scopes": ["a"], "resource": "a"}}},
        "takes no resource",
    ),
    (URL | {"auth": {"login": {"parameters": {"redirect_uri": "https://a"}}}}, "controls these itself"),
    (URL | {"auth": {"login": {"perCaller": True}}, "session": "PerCaller"}, "of their own already"),
    (URL | {"auth": {}}, "exactly one of clientCredentials, login"),
    (
        URL
        | {
            "auth": {"clientCredentials": {"secretName": "a", "issuer": "https://a", "tokenUrl": "https://a"}}
        },
        "set issuer or tokenUrl",
    ),
    (
        URL | {"tools": {"overrides": [{"name": n, "rename": "c"} for n in "ab"]}},
        "give each tool a name of its own",
    ),
    (URL | {"tools": {"declared": [{"name": "a"}, {"name": "a"}]}}, "Duplicate value"),
    (URL | {"tools": {"pins": {"a": "md5:1"}}}, "spec.tools.pins.a"),
    (URL | {"transport": "http"}, 'supported values: "auto"'),
    (URL | {"health": {"failureThreshold": 0}}, "greater than or equal to 1"),
    (URL | {"env": {"A": "b", "C": 1}}, "write env as a list, as in a container: [{name: A, value: b}]"),
    (URL | {"env": [{"name": "A", "valuefrom": {}}]}, 'unknown field "spec.env[0].valuefrom"'),
    (CLASS | {"tools": {"declared": []}}, "with className, tools can only be narrowed"),
    *(
        (CLASS | field, "the class decides what runs")
        for field in (
            *(URL, RUN, BORROW, {"image": "a"}, {"envFrom": []}, {"podTemplate": {}}, {"egress": []}),
            *({"session": "Stateless"}, {"health": {"call": {"name": "a"}}}, {"timeouts": {}}),
        )
    ),
    (URL | {"replicas": 1}, "replicas needs command or image"),
    (URL | {"scaleToZeroAfter": "1m"}, "scaleToZeroAfter needs command or image"),
    (RUN | {"replicas": 2}, "more than one replica needs session: Stateless"),
    (URL | {"egress": []}, "egress needs command or image"),
    (RUN | {"egress": [{}]}, "set to, ports or both"),
    (RUN | {"egress": [{"to": [{}]}]}, "set either ipBlock, or namespaceSelector"),
    (RUN | {"egress": [{"to": [{"ipBlock": {"cidr": "a.test"}}]}]}, "must be of type cidr"),
    (URL | {"header": {}}, 'unknown field "spec.header"'),
]
ACCEPTED = [
    CLASS | {"env": [{"name": "A", "value": "b"}], "tools": {"allow": []}, "access": [], "suspend": True},
    {"url": "HTTPS://[::1]:8443/mcp?key=$(KEY)", "headers": {"X_Api.Key": "a\n"}, "displayName": "天气"},
    {"url": "$(URL)", "envFrom": [{"secretRef": {"name": "a", "optional": True}}]},
    {"command": "/Applications/My Server/run", "args": ["a b"], "transport": "stdio"},
    {"image": "a.test/b:1", "port": 80, "path": "/sse", "transport": "sse", "headers": {"A": "b"}},
    BORROW | {"tools": {"allow": []}, "limits": {"callsPerSecond": 0.5}, "suspend": True},
    URL | {"timeouts": {"call": "1h2m3.5s"}, "metadata": {"any": [{"thing": 1}]}},
    URL | {"tools": {"overrides": [{"name": "a"}, {"name": "b"}, {"name": "c", "rename": "a"}]}},
]


def nodes(node, path=""):
    yield path, node
    for name, child in node.get("properties", {}).items():
        yield from nodes(child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if key in node:
            yield from nodes(node[key], f"{path}[]")


def dry_run(namespace, spec, name="svc"):
    manifest = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}
    options = {"dryRun": "All", "fieldValidation": "Strict"}
    return namespace.cluster.http.post(namespace.services_path, json=manifest, params=options).json()


@pytest.fixture(scope="module")
def space(cluster):
    return cluster.namespace()


@pytest.mark.parametrize("path", ["crds", "charts/mcpfleet/files"])
def test_the_crd_is_current(path):
    assert {it.name: it.read_text() for it in (ROOT / path).glob("mcp*.yaml")} == crd.files(), (
        "Run `make generate`."
    )


def test_every_field_is_described():
    assert [
        path for path, node in nodes(SCHEMA) if not (node.get("description") or path.endswith("[]"))
    ] == []


def test_every_field_of_the_spec_is_in_the_docs():
    words = set(
        re.findall(
            r"\w+", " ".join(re.findall("`([^`\n]+)`", (ROOT / "docs/reference/resource.md").read_text()))
        )
    )
    assert {
        name for _, node in nodes(SCHEMA["properties"]["spec"]) for name in node.get("properties", ())
    } <= words


def test_the_examples_in_the_docs_are_accepted(space):
    blocks = re.findall("```yaml\n(.*?)```", (ROOT / "docs/reference/resource.md").read_text(), re.DOTALL)
    specs = [
        example["spec"] for block in blocks for example in yaml.safe_load_all(block) if "spec" in example
    ]
    assert specs and [dry_run(space, spec).get("spec") for spec in specs] == specs


@pytest.mark.parametrize(("spec", "advice"), REFUSED, ids=[advice for _, advice in REFUSED])
def test_a_spec_that_cannot_work_is_refused(space, spec, advice):
    assert advice in dry_run(space, spec)["message"]


def test_every_rule_has_a_refusal_above():
    rules = {
        rule["message"] for _, node in nodes(SCHEMA) for rule in node.get("x-kubernetes-validations", ())
    }
    untried = [rule for rule in rules if not any(advice in rule for _, advice in REFUSED)]
    assert untried == [SCHEMA["x-kubernetes-validations"][0]["message"]]


@pytest.mark.parametrize("name", ["a.b", "a" * 64])
def test_the_name_is_a_dns_label(space, name):
    assert "must be a DNS label" in dry_run(space, URL, name)["message"]


@pytest.mark.parametrize("spec", ACCEPTED)
def test_a_usable_spec_is_stored_as_it_was_written(space, spec):
    stored = dry_run(space, spec)
    assert stored.get("spec") == spec, stored
    McpServiceSpec.model_validate(spec)


def test_server_side_apply_can_empty_an_object(namespace):
    full = {
        "tools": {"deny": ["a"]},
        "headers": {"A": "b"},
        "health": {"timeout": "1s"},
        "metadata": {"a": 1},
    }
    namespace.apply("svc", URL | full)
    stored = namespace.apply("svc", URL | {field: {} for field in full})["spec"]
    assert McpServiceSpec.model_validate(stored).manifest() == URL | {field: {} for field in full}


def test_emptied_pins_stay_pins(namespace):
    namespace.apply("svc", URL | {"tools": {"pins": {"a": "sha256:" + "0" * 64}}})
    assert namespace.apply("svc", URL | {"tools": {"pins": {}}})["spec"]["tools"] == {"pins": {}}


def test_the_rules_can_afford_the_largest_spec(space):
    overrides = [{"name": f"{n}", "rename": f"{n:064}"} for n in range(200)]
    env = [{"name": f"V{n}", "valueFrom": {"secretKeyRef": KEY}} for n in range(256)]
    limits = {"toolTimeouts": {f"{n}": "1h1m1s1ms" for n in range(1000)}}
    headers = {f"H{n}": "x" * 16_000 for n in range(64)}
    spec = URL | {"tools": {"overrides": overrides}, "env": env, "limits": limits, "headers": headers}
    assert dry_run(space, spec).get("message") is None


def test_kubectl_shows_columns_and_selects_by_state(spare_namespace):
    namespace = spare_namespace
    assert namespace.apply("new", URL) and namespace.status("new") == {"observedGeneration": -1}
    namespace.apply("up", URL)
    ready = {"type": "Ready", "status": "True", "reason": "Connected", "observedGeneration": 1}
    status = {
        "state": "healthy",
        "reason": "Connected",
        "conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "transport": "sse",
        "toolCount": 7,
        "server": {"name": "weather"},
        "stateMetadata": {"responseTimeMs": 1.25},
    }
    merge = {"Content-Type": "application/merge-patch+json"}
    namespace.cluster.request(
        "PATCH", f"{namespace.services_path}/up/status", {"status": status}, headers=merge
    )
    table = namespace.kubectl("get", "mcp", "-o", "wide", "--field-selector", "status.state=healthy").stdout
    head, row = (line.split() for line in table.splitlines())
    assert head == ["NAME", "STATE", "READY", "TRANSPORT", "TOOLS", "LATENCY(MS)", "AGE", "REASON", "SERVER"]
    assert row[:6] + row[7:] == ["up", "healthy", "True", "sse", "7", "1.25", "Connected", "weather"]
    assert namespace.kubectl("get", "mcp").stdout.split()[:8] == [*head[:7], "new"]
    assert "Default: 10s" in namespace.kubectl("explain", "mcp.spec.timeouts.connect").stdout
