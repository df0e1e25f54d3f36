"""A manifest that is safe to show, even where someone typed a credential straight into it."""

import re
from typing import Any

from mcpfleet.api.credentials import find_credentials, with_flags

MASK = "***"
_REFERENCE = r"\$\([^)]*\)"
_ONLY_REFERENCES = re.compile(rf"(?i)(?:(?:bearer|basic|token) )?(?:{_REFERENCE})*")
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&]*+=)([^&#]++)")


def redacted(manifest: dict[str, Any]) -> dict[str, Any]:
    """Masks the values of headers, variables and query parameters, and credentials. References stay."""
    spec = dict(manifest.get("spec", {}))
    if "headers" in spec:
        spec["headers"] = {name: _masked(value) for name, value in spec["headers"].items()}
    if "url" in spec:
        spec["url"] = _scrubbed(_QUERY_VALUE.sub(lambda pair: pair[1] + _masked(pair[2]), spec["url"]))
    return manifest | {"spec": _nested(spec)}


def _nested(value: Any, key: str = "") -> Any:
    """Finds env and args at any depth, since a Pod template has its own."""
    if isinstance(value, dict):
        as_is = ("metadata", "tools")
        if key == "arguments":
            return _scrubbed_deeply(value)
        return {name: item if name in as_is else _nested(item, name) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    if key in ("args", "command"):
        return [_scrubbed(word, flag) for flag, word in with_flags([str(word) for word in value])]
    if key == "env":
        return [_without_value(entry) for entry in value]
    return [_nested(item) for item in value]


def _scrubbed_deeply(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed_deeply(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed_deeply(item, name) for item in value]
    return _scrubbed(value, name) if isinstance(value, str) else value


def _without_value(entry: Any) -> Any:
    has_value = isinstance(entry, dict) and "value" in entry
    return entry | {"value": _masked(str(entry["value"]))} if has_value else entry


def _masked(text: str) -> str:
    return text if _ONLY_REFERENCES.fullmatch(text) else MASK


def _scrubbed(text: str, name: str = "") -> str:
    for start, end in reversed(find_credentials(text, name)):
        text = text[:start] + _masked(text[start:end]) + text[end:]
    return text
