"""An imported server as an McpServiceClass: each value that would go into a Secret becomes a variable."""

from typing import Any

from mcpfleet.api.names import API_VERSION, CLASS_KIND, to_label
from mcpfleet.configs.notes import missing_notes
from mcpfleet.configs.registry import left_out
from mcpfleet.configs.server import ImportedServer
from mcpfleet.configs.syntax import ClientConfigError


def class_manifest(server: ImportedServer) -> dict[str, Any]:
    template = dict(server.spec)
    if taken := template.keys() & {"className", "serviceRef", "envFrom"}:
        raise ClientConfigError(f"a class cannot have {min(taken)}")
    env = [entry for entry in template.pop("env", ()) if entry["name"] not in server.credentials]
    variables = [
        _variable(name, it.description) | {"required": True} for name, it in server.credentials.items()
    ]
    variables += [_variable(name, text) for name, text in server.optional_credentials.items()]
    spec = {
        "description": template.pop("description", None),
        "variables": variables,
        "template": template | ({"env": env} if env else {}),
    }
    return {
        "apiVersion": API_VERSION,
        "kind": CLASS_KIND,
        "metadata": {"name": to_label(server.name)},
        "spec": {key: value for key, value in spec.items() if value},
    }


def class_notes(server: ImportedServer) -> list[str]:
    """The server's notes, without those about values that each team now gives."""
    settled = {*missing_notes(server.credentials), *map(left_out, server.optional_credentials)}
    return [note for note in server.notes if note not in settled]


def _variable(name: str, description: str) -> dict[str, Any]:
    return {"name": name} | ({"description": description[:1024]} if description else {})
