"""The two tools that the search endpoint serves in place of all."""

from typing import Annotated, Any

import msgspec

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_RESULTS, MAX_RESULTS, MAX_QUERY_LENGTH = 5, 50, 2000


class SearchArguments(msgspec.Struct, forbid_unknown_fields=True):
    query: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=MAX_QUERY_LENGTH)]
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_RESULTS)] | None = None


SEARCH_TOOLS: dict[str, Any] = {
    "name": "search_tools",
    "description": (
        "Finds the tools that fit a task. Many more tools are available than are listed, so search before "
        "you decide that something cannot be done. Returns definitions, best first. Run one with call_tool."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "description": "What you want to do, in a few words, or a tool's name.",
            },
            "limit": {"type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": DEFAULT_RESULTS},
        },
        "required": ["query"],
    },
    "outputSchema": {
        "type": "object",
        "properties": {"tools": {"type": "array", "items": {"type": "object"}}},
        "required": ["tools"],
    },
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
CALL_TOOL: dict[str, Any] = {
    "name": "call_tool",
    "description": "Calls a tool that search_tools has found.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name, as search_tools gave it."},
            "arguments": {
                "type": "object",
                "description": "The arguments, by that tool's inputSchema.",
                "additionalProperties": True,
            },
        },
        "required": ["name"],
    },
}
