"""Which of a server's tools an agent sees, and as what."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from mcpfleet.api.base import FreeForm, Model, rule, rules

ToolName = Annotated[str, Field(min_length=1, max_length=512)]
_BY_NAME: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
_DISTINCT = rules(
    rule(
        "self.all(a, !has(a.rename) || self.exists_one(b, has(b.rename) && b.rename == a.rename))",
        "two overrides have the same rename: give each tool a name of its own",
    )
)


class ToolOverride(Model):
    name: ToolName
    """The server's own name for the tool, or the listed one."""
    rename: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]{1,64}$", max_length=64)
    """The name to list it under. The old name stops working."""
    description: str | None = None
    """The description to list in place of the server's."""


class DeclaredTool(Model):
    # The rest of an MCP tool definition, such as annotations and outputSchema, is served as it is written.
    model_config = ConfigDict(extra="allow", json_schema_extra={"x-kubernetes-preserve-unknown-fields": True})

    name: ToolName
    """The server's own name for the tool."""
    description: str | None = None
    """What the tool does, for the model."""
    input_schema: FreeForm | None = None
    """JSON Schema of its arguments. Without it, any object is accepted."""


class Tools(Model):
    allow: list[ToolName] | None = Field(None, max_length=1000)
    """Globs on own or listed names. Only tools that match are served; an empty list serves none."""
    deny: list[ToolName] = Field([], max_length=1000)
    """Globs on own or listed names. Tools that match are never served, even if allowed."""
    overrides: list[ToolOverride] = Field([], max_length=200, json_schema_extra=_BY_NAME | _DISTINCT)
    """New names and descriptions for single tools."""
    declared: list[DeclaredTool] | None = Field(None, max_length=1000, json_schema_extra=_BY_NAME)
    """The tools to serve, in place of asking the server."""
    pins: dict[str, Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]] | None = None
    """Digest of each approved tool, from `mcpfleet pin`. Once set, a changed or new tool is withheld."""


def tool_digest(definition: Mapping[str, Any]) -> str:
    """The pin of a tool's whole definition. The order of keys does not count."""
    canonical = json.dumps(definition, sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()
