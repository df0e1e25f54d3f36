"""The Mcp-Param headers, which repeat the arguments that a tool's schema marks with `x-mcp-header`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from multidict import MultiMapping

from mcpfleet.protocol.headers import at_most_one, decode_value, encode_value, mismatch

Path = tuple[str, ...]
HeaderParams = Mapping[Path, str]
"""The header of each marked argument, by the argument's path."""

MARK = "x-mcp-header"
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_WHOLE_NUMBER = re.compile(r"(-?)0*([1-9][0-9]*|0)(?:\.0+)?")
# The keywords of JSON Schema that hold schemas: one or a list of them, and an object of them.
_APPLICATORS = frozenset(
    (
        *("items", "prefixItems", "contains", "unevaluatedItems", "contentSchema"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames"),
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    )
)
_SCHEMAS_BY_NAME = frozenset(("properties", "patternProperties", "dependentSchemas", "$defs", "definitions"))


def header_params(input_schema: Any) -> HeaderParams:
    """Raises `ValueError` for a mark that the specification forbids, since clients must drop such a tool."""
    found: dict[Path, str] = {}
    taken: set[str] = set()
    for path, schema in _marked(input_schema):
        if not path:
            raise ValueError(f"{MARK} is allowed only on a property that is reached through properties alone")
        name, where = schema[MARK], f"{MARK} of {'.'.join(path)!r}"
        if not (isinstance(name, str) and _TOKEN.fullmatch(name)):
            raise ValueError(f"{where} is not a header's name")
        if schema.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{where} needs the type string, integer or boolean")
        if name.lower() in taken:
            raise ValueError(f"{where} repeats that of another property")
        taken.add(name.lower())
        found[path] = f"Mcp-Param-{name}"
    return found


def mirror(params: HeaderParams, arguments: Any) -> dict[str, str]:
    """The headers to send with these arguments."""
    texts = {header: _as_text(_at(arguments, path)) for path, header in params.items()}
    return {header: encode_value(text) for header, text in texts.items() if text is not None}


def check_mirrored(params: HeaderParams, arguments: Any, headers: MultiMapping[str]) -> None:
    """Raises `JsonRpcError` unless each header and its argument are equal, or are both absent."""
    for path, header in params.items():
        sent, argument = at_most_one(header, headers.getall(header, ())), _at(arguments, path)
        if sent is None and _as_text(argument) is not None:
            raise mismatch(header, f"is missing, and must repeat the argument {'.'.join(path)!r}")
        if sent is not None and not _says(decode_value(sent), argument):
            raise mismatch(header, f"does not match the argument {'.'.join(path)!r}")


def _marked(root: Any) -> Iterator[tuple[Path | None, dict[str, Any]]]:
    """Each schema that has the mark. It has a path only if `properties` alone lead to it."""
    waiting: list[tuple[Path | None, Any]] = [((), root)]
    while waiting:
        path, schema = waiting.pop()
        if not isinstance(schema, dict):
            continue
        if MARK in schema:
            yield path, schema
        for keyword, held in schema.items():
            if keyword in _APPLICATORS:
                waiting += ((None, each) for each in (held if isinstance(held, list) else [held]))
            elif keyword in _SCHEMAS_BY_NAME and isinstance(held, dict):
                parent = path if keyword == "properties" else None
                waiting += ((None if parent is None else (*parent, key), each) for key, each in held.items())


def _at(arguments: Any, path: Path) -> Any:
    for key in path:
        arguments = arguments.get(key) if isinstance(arguments, Mapping) else None
    return arguments


def _as_text(argument: Any) -> str | None:
    if isinstance(argument, bool):
        return str(argument).lower()
    return str(argument) if isinstance(argument, str | int | float) else None


def _says(text: str | None, argument: Any) -> bool:
    """Whole numbers are compared by value, so that 42.0 matches 42."""
    if text is None:
        return False
    whole = type(argument) is int or (type(argument) is float and argument.is_integer())
    if whole and (number := _WHOLE_NUMBER.fullmatch(text)):
        return ("0" if number[2] == "0" else number[1] + number[2]) == str(int(argument))
    return text == _as_text(argument)
