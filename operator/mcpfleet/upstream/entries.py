"""One entry of a catalogue, mended so that it cannot make a strict client refuse the whole list."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from mcpfleet.protocol.errors import excerpt
from mcpfleet.protocol.headers import encode_value
from mcpfleet.protocol.messages import encode
from mcpfleet.protocol.param_headers import MARK, HeaderParams, header_params, mirror
from mcpfleet.upstream.output_schemas import SchemaFault, compilable

MAX_KEY_LENGTH = 4096
MAX_ENTRY_BYTES = 1 << 20
MAX_NESTING = 100
MAX_PARTS = 20_000

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)
_name_header = lru_cache(maxsize=1024)(encode_value)


class Unusable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    """Its name, URI or URI template on the server."""
    source: bytes
    """As the server sent it."""
    json: bytes = field(compare=False)
    """As it is served."""
    header_params: HeaderParams | None = field(default=None, compare=False)
    """A tool's arguments that are mirrored into Mcp-Param headers."""
    repeats_a_key: bool = field(default=False, compare=False)
    """Parsers disagree on which value of a repeated key counts, so such a tool matches no pin."""
    given_output_schema: bytes | None = field(default=None, compare=False)
    """A tool's `outputSchema` as JSON, when it is not served as the server gave it."""
    schema_fault: str | None = field(default=None, compare=False)
    """Why that is not served at all."""

    def headers(self, arguments: Any) -> dict[str, str]:
        """The modern era's routing headers for a use of this entry."""
        mirrored = mirror(self.header_params, arguments) if self.header_params else {}
        return {"Mcp-Name": _name_header(self.key)} | mirrored

    @property
    def read_only(self) -> bool:
        """Whether a tool declares `readOnlyHint`."""
        if b"readOnlyHint" not in self.json:
            return False
        return self.definition.get("annotations", {}).get("readOnlyHint") is True

    @property
    def definition(self) -> dict[str, Any]:
        """What a pin covers. It has the server's own output schema, whether or not that is served."""
        definition = msgspec.json.decode(self.json, type=dict[str, Any])
        if self.given_output_schema:
            definition["outputSchema"] = msgspec.json.decode(self.given_output_schema)
        return definition


class _Icon(msgspec.Struct, rename="camel"):
    src: str
    mime_type: str = ""
    sizes: list[str] = []
    theme: Literal["light", "dark"] = "light"


class _Execution(msgspec.Struct, rename="camel"):
    task_support: Literal["forbidden", "optional", "required"] = "forbidden"


class _Annotations(msgspec.Struct, rename="camel"):
    title: str = ""
    read_only_hint: bool = False
    destructive_hint: bool = False
    idempotent_hint: bool = False
    open_world_hint: bool = False
    audience: list[Literal["user", "assistant"]] = []
    priority: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0
    last_modified: str = ""


class _Argument(msgspec.Struct):
    name: str
    title: str = ""
    description: str = ""
    required: bool = False


class _ObjectSchema(msgspec.Struct):
    type: Literal["object"]
    properties: dict[str, dict[str, Any]] = {}
    required: list[str] = []


_OPTIONAL: dict[str, Any] = {
    "title": str,
    "description": str,
    "mimeType": str,
    "size": int,
    "icons": list[_Icon],
    "annotations": _Annotations,
    "arguments": list[_Argument],
    "outputSchema": dict,
    "execution": _Execution,
    "_meta": dict,
}


@dataclass(frozen=True, eq=False)
class ListKind:
    method: str
    field: str
    key: str
    capability: str

    def entry(self, source: bytes) -> Entry:
        parts = source.count(b"{") + source.count(b"[")
        try:
            given = msgspec.json.decode(source) if len(source) <= MAX_ENTRY_BYTES else None
        except (ValueError, RecursionError):
            given = None
        key = given.get(self.key) if isinstance(given, dict) else None
        if not isinstance(given, dict) or not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_LENGTH:
            raise Unusable(f"an entry with no {self.key}, or over {MAX_ENTRY_BYTES >> 20} MiB")
        if parts > MAX_PARTS:
            raise Unusable(f"{excerpt(key)} (over {MAX_PARTS} objects and arrays)")
        if parts > MAX_NESTING and _too_deep(given):
            raise Unusable(f"{excerpt(key)} (nested more than {MAX_NESTING} deep)")
        mended = dict(given)
        for name in _OPTIONAL.keys() & given.keys():
            mended[name] = given[name] if name in ("outputSchema", "_meta") else _without_nulls(given[name])
            if not _fits(mended[name], _OPTIONAL[name]):
                del mended[name]
        if not isinstance(mended.get("name"), str):
            mended["name"] = key
        headers = _mend_tool(mended) if self is TOOLS else None
        if self is not TOOLS:
            _mend_last_modified(mended)
        schema, fault = _mend_output_schema(mended) if self is TOOLS else (None, None)
        if _repeats_a_key(source, given):
            return Entry(key, source, encode(mended), headers, True, schema, fault)
        served = source if mended == given else encode(_with_original_text(mended, given, source))
        return Entry(key, source, served, headers, False, schema, fault)


TOOLS = ListKind("tools/list", "tools", "name", "tools")
PROMPTS = ListKind("prompts/list", "prompts", "name", "prompts")
RESOURCES = ListKind("resources/list", "resources", "uri", "resources")
TEMPLATES = ListKind("resources/templates/list", "resourceTemplates", "uriTemplate", "resources")
KINDS = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)


def is_object_schema(schema: Any) -> bool:
    """The only kind of schema that legacy clients accept."""
    return _fits(schema, _ObjectSchema)


def _mend_tool(tool: dict[str, Any]) -> HeaderParams | None:
    schema = tool.get("inputSchema") or {}
    if isinstance(schema, dict):
        empty = [name for name in ("type", "properties", "required") if schema.get(name) is None]
        schema = {"type": "object"} | {name: part for name, part in schema.items() if name not in empty}
        if not isinstance(schema.get("$schema"), str | None):
            del schema["$schema"]
        if schema.get("properties") == []:  # PHP's spelling of {}.
            schema["properties"] = {}
        if isinstance(properties := schema.get("properties"), dict):
            schema["properties"] = {name: {} if part is True else part for name, part in properties.items()}
    if not is_object_schema(schema):
        raise Unusable(f"{excerpt(tool['name'])} (its inputSchema is not a JSON Schema of an object)")
    tool["inputSchema"] = schema
    if MARK.encode() not in encode(schema):  # Spares nearly every tool a slow walk.
        return None
    try:
        return header_params(schema) or None
    except ValueError as invalid:
        raise Unusable(f"{excerpt(tool['name'])} ({excerpt(str(invalid))})") from None


def _mend_output_schema(tool: dict[str, Any]) -> tuple[bytes | None, str | None]:
    """Returns the schema that was given if it had to change, and its fault if it had to go."""
    if (given := tool.get("outputSchema")) is None:
        return None, None
    try:
        tool["outputSchema"] = compilable(given)
    except SchemaFault as fault:
        del tool["outputSchema"]
        return encode(given), str(fault)
    return None if tool["outputSchema"] is given else encode(given), None


def _mend_last_modified(entry: dict[str, Any]) -> None:
    """The TypeScript SDK takes only a real date and time, with seconds and a zone."""
    if (text := entry.get("annotations", {}).get("lastModified")) is None:
        return
    with suppress(ValueError):
        if _TIME.fullmatch(text) and datetime.fromisoformat(text):
            return
    del entry["annotations"]["lastModified"]


def _repeats_a_key(source: bytes, decoded: Any) -> bool:
    # Decoding drops a repeated member along with its colon. Only an escaped colon could make up for that.
    if b"\\u003" not in source and source.count(b":") == encode(decoded).count(b":"):
        return False
    repeats: list[bool] = []
    json.loads(source, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    return any(repeats)


def _with_original_text(mended: Any, given: Any, source: bytes | msgspec.Raw) -> Any:
    """`mended`, with each unchanged part as the server spelled it, so that no number is rounded."""
    if mended == given:
        return source
    if not (isinstance(mended, dict) and isinstance(given, dict)):
        return mended
    texts = msgspec.json.decode(source, type=dict[str, msgspec.Raw])
    return {
        name: _with_original_text(part, given[name], texts[name]) if name in given else part
        for name, part in mended.items()
    }


def _without_nulls(given: Any) -> Any:
    if isinstance(given, list):
        return [_without_nulls(item) for item in given]
    return (
        {key: item for key, item in given.items() if item is not None} if isinstance(given, dict) else given
    )


def _fits(given: Any, kind: Any) -> bool:
    try:
        msgspec.convert(given, kind)
    except msgspec.ValidationError:
        return False
    return True


def _too_deep(root: Any) -> bool:
    level = [root]
    for _ in range(MAX_NESTING):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    return bool(level)
