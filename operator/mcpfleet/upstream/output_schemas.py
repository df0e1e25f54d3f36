"""Finds the faults in a tool's output schema that would cost a client its whole list of tools.

The TypeScript SDK compiles every output schema in a list with one instance of Ajv, as draft 7, and throws
at the first that does not compile. The rules here are Ajv's, and a test compares the two.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin

import msgspec
import regress

from mcpfleet.protocol.errors import excerpt

MAX_DEPTH = 200
"""Of subschemas, through references. Ajv runs out of stack on a long chain."""
MAX_BRANCHES = 1_000
"""Of one `oneOf` or `anyOf`, for the same reason."""
MAX_SUBSCHEMAS = 5_000
"""Checking one schema does not pause for calls, so it must be brief."""
MAX_PATTERN_LENGTH = 4_096
MAX_PATTERNS_LENGTH = 32_768
MAX_URI_LENGTH = 1_024

_SCHEMA, _NUMBER = (dict, bool), (int, float)
_ONE = ("additionalItems", "additionalProperties", "contains", "else", "if", "not", "propertyNames", "then")
_LISTS = ("allOf", "anyOf", "oneOf")
_MAPS = ("dependencies", "patternProperties", "properties")
_BOUNDS = ("maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum", "multipleOf")
_COUNTS = ("maxLength", "minLength", "maxItems", "minItems", "maxProperties", "minProperties")
_FORMAT_BOUNDS = ("formatMaximum", "formatMinimum", "formatExclusiveMaximum", "formatExclusiveMinimum")
_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_ONE, _SCHEMA),
    **dict.fromkeys((*_LISTS, "enum", "required"), (list,)),
    **dict.fromkeys(_MAPS, (dict,)),
    **dict.fromkeys(_BOUNDS + _COUNTS, _NUMBER),
    **dict.fromkeys(("$ref", "$schema", "format", "pattern", *_FORMAT_BOUNDS), (str,)),
    **dict.fromkeys(("nullable", "uniqueItems"), (bool,)),
    **dict.fromkeys(("id", "$async"), ()),
    "items": (*_SCHEMA, list),
    "type": (str, list),
}
_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_ORDERED_FORMATS = ("date", "time", "date-time", "iso-time", "iso-date-time")
_DRAFT_7 = ("http://json-schema.org/draft-07/schema", "http://json-schema.org/draft-07/schema#")
_ANCHOR = re.compile(r"[A-Za-z_][-\w.]*", re.ASCII)
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_ESCAPE_OR_CLASS = re.compile(r"\\[^bB]|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)
# regress accepts both. No JavaScript engine repeats a word boundary, and Node 22 has no inline flags.
_UNSUPPORTED = re.compile(r"\\[bB][*+?{]|\(\?[-ims]")

Schema = dict[str, Any]
Path = tuple[str | int, ...]


class SchemaFault(Exception):
    """Its text names what the schema has, such as "an empty enum"."""


class _Place(NamedTuple):
    schema: Schema
    path: Path
    base: str
    """The URI against which its references are resolved."""


def compilable(schema: Schema) -> Schema:
    """`schema`, or a copy with no `$id`. Raises `SchemaFault`.

    Ajv keeps each `$id` for all of a client's tools. Two schemas with the same one fail the list, or one
    tool's results are checked against the other's schema, even when they come from different services.
    """
    try:
        if any("$id" in place.schema for place in _places(schema)):
            schema = _without_ids(msgspec.json.decode(msgspec.json.encode(schema)))
        _Check(schema).run()
    except ValueError:
        raise SchemaFault("an $id or $ref that is not a URI") from None
    return schema


def _places(root: Schema) -> Iterator[_Place]:
    """Every object in which Ajv looks for `$id` and anchors, which includes those under unknown keywords."""
    stack = [_Place(root, (), "")]
    for _ in range(MAX_SUBSCHEMAS + 1):
        if not stack:
            return
        schema, path, base = stack.pop()
        if isinstance(own := schema.get("$id"), str):
            base = _absolute(base, own)[0]
        yield _Place(schema, path, base)
        for keyword, part in schema.items():
            children: Any = ()
            if isinstance(part, list) and keyword in (*_LISTS, "items", "prefixItems"):
                children = enumerate(part)
            elif isinstance(part, dict) and keyword in (*_MAPS, "$defs", "definitions", "dependentSchemas"):
                children = part.items()
            elif isinstance(part, dict) and keyword not in ("const", "default"):
                stack.append(_Place(part, (*path, keyword), base))
            stack += [_Place(it, (*path, keyword, key), base) for key, it in children if isinstance(it, dict)]
    raise SchemaFault(f"over {MAX_SUBSCHEMAS} subschemas")


def _absolute(base: str, reference: str) -> tuple[str, str]:
    """The URI of a schema, and the fragment within it."""
    uri, _, fragment = reference.partition("#")
    if len(uri := urljoin(base, uri) if uri else base) > MAX_URI_LENGTH:
        raise SchemaFault(f"an $id or $ref of over {MAX_URI_LENGTH} characters")
    return uri, fragment


def _without_ids(root: Schema) -> Schema:
    """Turns each reference within `root` into a JSON pointer from its top, which needs no `$id` or anchor."""
    places = list(_places(root))
    named: dict[tuple[str, str], _Place] = {("", ""): places[0]}
    for place in places:
        own, anchor = place.schema.get("$id"), place.schema.get("$anchor")
        for name in (own.partition("#")[2] if isinstance(own, str) else None, anchor):
            if isinstance(name, str):
                named.setdefault((place.base, name), place)
    for schema, _, base in places:
        if isinstance(reference := schema.get("$ref"), str):
            uri, fragment = _absolute(base, reference)
            pointer = fragment if fragment.startswith("/") else ""
            if target := named.get((uri, "" if pointer else fragment)):
                if sum(len(str(step)) for step in target.path) > MAX_URI_LENGTH:
                    raise SchemaFault(f"an $id or $ref of over {MAX_URI_LENGTH} characters")
                steps = (str(step).replace("~", "~0").replace("/", "~1") for step in target.path)
                schema["$ref"] = "#" + "".join(f"/{quote(step, safe='$')}" for step in steps) + pointer
            elif uri not in _DRAFT_7:
                schema["$ref"] = f"{uri}#{fragment}"  # It stays a fault, and cannot find something else.
        schema.pop("$id", None)
        schema.pop("$anchor", None)
    return root


class _Check:
    """Visits what Ajv compiles: the subschemas that the root applies, and those that they refer to."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._anchors: dict[str, Schema] = {}
        self._visited: set[int] = set()
        self._patterns: set[str] = set()
        self._patterns_length = 0

    def run(self) -> None:
        for schema, path, _ in _places(self._root):
            for name in (schema.get("$anchor"), schema.get("$dynamicAnchor")):
                if path and isinstance(name, str):
                    if not _ANCHOR.fullmatch(name) or name in self._anchors:
                        raise SchemaFault(f"an invalid or repeated anchor, {excerpt(name, 80)}")
                    self._anchors[name] = schema
        self._visit(self._root, 0, ())

    def _visit(self, schema: Any, depth: int, referrers: tuple[int, ...]) -> None:
        """`referrers` are the schemas that lead here by `$ref` alone."""
        if not isinstance(schema, _SCHEMA):
            raise SchemaFault("a subschema that is not an object")
        if id(schema) in referrers:
            raise SchemaFault("a $ref that leads only to itself")
        if isinstance(schema, bool) or id(schema) in self._visited:
            return
        if depth > MAX_DEPTH:
            raise SchemaFault(f"subschemas over {MAX_DEPTH} deep")
        self._visited.add(id(schema))
        _check_keywords(schema)
        for pattern in (*schema.get("patternProperties", ()), schema.get("pattern", "")):
            self._check_pattern(pattern)
        if "$ref" in schema:
            self._visit(self._target(schema["$ref"]), depth + 1, (*referrers, id(schema)))
        for subschema in _subschemas(schema):
            self._visit(subschema, depth + 1, ())

    def _target(self, reference: str) -> Any:
        if reference in _DRAFT_7:
            return True
        uri, _, fragment = reference.partition("#")
        found: Any = None if uri or _STRAY_PERCENT.search(fragment) else self._root
        if found is not None and not fragment.startswith("/"):
            found = self._anchors.get(fragment) if fragment else found
        elif fragment != "/":
            for step in fragment.split("/")[1:]:
                key = unquote(step).replace("~1", "/").replace("~0", "~")
                if isinstance(found, list) and key.isdecimal() and str(int(key)) == key:
                    found = found[int(key)] if int(key) < len(found) else None
                else:
                    found = found.get(key) if isinstance(found, dict) else None
        if found is None:
            raise SchemaFault(f"a $ref to {excerpt(reference, 120)}, which is not in it")
        return found

    def _check_pattern(self, pattern: str) -> None:
        if not pattern or pattern in self._patterns:
            return
        self._patterns.add(pattern)
        self._patterns_length += len(pattern)
        if len(pattern) > MAX_PATTERN_LENGTH or self._patterns_length > MAX_PATTERNS_LENGTH:
            raise SchemaFault("patterns that are too long to check")
        if not _is_javascript_pattern(pattern):
            raise SchemaFault(f"a pattern that JavaScript refuses, {excerpt(pattern, 80)}")


def _check_keywords(schema: Schema) -> None:
    for keyword, part in schema.items():
        if keyword in _KEYWORD_TYPES and type(part) not in _KEYWORD_TYPES[keyword]:
            raise SchemaFault(f"an invalid {keyword}")
        if keyword in _FORMAT_BOUNDS and schema.get("format") not in _ORDERED_FORMATS:
            raise SchemaFault(f"{keyword} without a format that has an order")
        if keyword in _LISTS and len(part) > MAX_BRANCHES:
            raise SchemaFault(f"over {MAX_BRANCHES} branches in one {keyword}")
    types = [given] if isinstance(given := schema.get("type", []), str) else given
    if not all(name in _TYPES for name in types):
        raise SchemaFault("an unknown type")
    if "nullable" in schema and (not types or ("null" in types and not schema["nullable"])):
        raise SchemaFault("nullable without a type that fits it")
    if schema.get("enum") == []:
        raise SchemaFault("an empty enum")


def _subschemas(schema: Schema) -> Iterator[Any]:
    for keyword, part in schema.items():
        if keyword in _MAPS:
            yield from (it for it in part.values() if keyword != "dependencies" or not isinstance(it, list))
        elif keyword in _LISTS or keyword in _ONE or keyword == "items":
            yield from part if isinstance(part, list) else [part]


@lru_cache(maxsize=256)
def _is_javascript_pattern(pattern: str) -> bool:
    if _UNSUPPORTED.search(_ESCAPE_OR_CLASS.sub("x", pattern)):
        return False
    try:
        regress.Regex(pattern, "u")
    except regress.RegressError:
        return False
    return True
