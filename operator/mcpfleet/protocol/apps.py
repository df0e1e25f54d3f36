"""The MCP Apps extension: how a client declares it, and what a tool's `_meta` says of its app."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

EXTENSION = "io.modelcontextprotocol/ui"
SETTINGS = {"mimeTypes": ["text/html;profile=mcp-app"]}
CAPABILITY = {"extensions": {EXTENSION: SETTINGS}}
PAGE_SCHEME = "ui://"


class AppTool(NamedTuple):
    pages: tuple[str, ...]
    for_model: bool
    for_app: bool
    alias: str | None
    """The unlisted name by which a fastmcp app calls it."""


PLAIN_TOOL = AppTool((), for_model=True, for_app=True, alias=None)


def is_declared(capabilities: Mapping[str, Any]) -> bool:
    extensions = capabilities.get("extensions")
    return isinstance(extensions, dict) and EXTENSION in extensions


def app_tool(definition: Mapping[str, Any]) -> AppTool:
    meta = definition.get("_meta", {})
    visibility, digest = _member(meta, "ui", "visibility"), _member(meta, "fastmcp", "tool_hash")
    if not isinstance(visibility, list):
        visibility = ["model", "app"]
    pages = tuple(holder[key] for holder, key in page_members(meta))
    alias = f"__{digest}_{definition['name']}" if isinstance(digest, str) else None
    return AppTool(pages, "model" in visibility, "app" in visibility, alias)


def page_members(meta: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Where a tool's `_meta` names a page: `ui.resourceUri`, or a flat key such as `ui/resourceUri`."""
    for holder in (meta, meta["ui"]) if isinstance(meta.get("ui"), dict) else (meta,):
        for key, item in holder.items():
            if isinstance(item, str) and item.startswith(PAGE_SCHEME):
                yield holder, key


def _member(meta: Mapping[str, Any], outer: str, inner: str) -> Any:
    return part.get(inner) if isinstance(part := meta.get(outer), dict) else None
