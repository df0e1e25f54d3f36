"""Reviewing and pinning tools.

A pin is only a digest, so the approved definitions are kept beside the pins, compressed, in an annotation.
They are written by the same patch, and a definition counts as approved only if it has its pin's digest.
"""

import base64
import difflib
import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from mcpfleet.api.info import Json, pins_of
from mcpfleet.api.names import APPROVED_TOOLS
from mcpfleet.kube.kinds import Object

# All annotations together may have 256 KiB, and `kubectl apply` stores a second copy of each.
_MAX_ANNOTATION_BYTES = 96 * 2**10
_MAX_DEFINITIONS_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ToolReview:
    name: str
    change: Literal["new", "changed", "unchanged", "gone"]
    digest: str | None
    """Of the definition that the server offers now."""
    compared: bool
    """Whether the approved definition was at hand."""
    lines: list[str]
    """The whole definition. As in a diff, each line starts with "+", "-" or a space."""


def review(service: Object, offered: Sequence[Json]) -> list[ToolReview]:
    """Each offered tool against its pin, and then the pinned tools that are no longer offered."""
    pins, approved = pins_of(service["spec"]) or {}, approved_definitions(service)
    reviews = []
    for tool in offered:
        name, digest, after = tool["name"], tool["digest"], _lines(tool["definition"])
        if pins.get(name) == digest:
            reviews.append(ToolReview(name, "unchanged", digest, True, diff(after, after)))
        else:
            before = _lines(approved[name]) if name in approved else after
            change: Literal["new", "changed"] = "changed" if name in pins else "new"
            reviews.append(ToolReview(name, change, digest, name in approved, diff(before, after)))
    for name in sorted(pins.keys() - {tool["name"] for tool in offered}):
        before = _lines(approved[name]) if name in approved else []
        reviews.append(ToolReview(name, "gone", None, name in approved, diff(before, [])))
    return reviews


def diff(before: list[str], after: list[str]) -> list[str]:
    """A unified diff that leaves no line out, and has no headers."""
    changes = list(difflib.unified_diff(before, after, n=len(before) + len(after)))
    return changes[3:] or [f" {line}" for line in after]


def approved_definitions(service: Object, offered: Sequence[Json] = ()) -> dict[str, Json]:
    """The definition behind each pin, where it was kept or is still offered."""
    return _matching(pins_of(service["spec"]) or {}, service, offered)


def pin_patch(service: Object, approve: Sequence[Json], withdraw: Collection[str] = ()) -> Json:
    """A merge patch that pins these offered tools, withdraws some pins, and keeps the others."""
    before = pins_of(service["spec"]) or {}
    pins = {name: digest for name, digest in before.items() if name not in withdraw}
    pins |= {tool["name"]: tool["digest"] for tool in approve}
    kept = _packed(_matching(pins, service, approve))
    return _patch(dict(sorted((dict.fromkeys(before) | pins).items())), kept)


def unpin_patch() -> Json:
    """A merge patch after which every tool is served again, whatever its definition."""
    return _patch(None, None)


def same_definition(one: Json, other: Json | None) -> bool:
    """The API server stores 1.0 as 1, which changes a declared tool's digest but not its meaning."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    return len({_digest(json.loads(json.dumps(each), parse_float=number)) for each in (one, other)}) == 1


def _digest(definition: Json) -> str:
    from mcpfleet.api.tools import tool_digest  # It imports pydantic, which most commands do without.

    return tool_digest(definition)


def _patch(pins: Mapping[str, str | None] | None, definitions: str | None) -> Json:
    return {"metadata": {"annotations": {APPROVED_TOOLS: definitions}}, "spec": {"tools": {"pins": pins}}}


def _lines(definition: Json) -> list[str]:
    return json.dumps(definition, indent=2, ensure_ascii=False, sort_keys=True).split("\n")


def _matching(pins: Mapping[str, str], service: Object, offered: Sequence[Json]) -> dict[str, Json]:
    candidates = [*_unpacked(service).items(), *((tool["name"], tool["definition"]) for tool in offered)]
    return {name: each for name, each in candidates if name in pins and _digest(each) == pins[name]}


def _packed(definitions: Mapping[str, Json]) -> str | None:
    """When the definitions do not all fit, the longest ones are left out."""
    by_length = sorted(definitions, key=lambda name: len(json.dumps(definitions[name])))
    while by_length:
        data = json.dumps({name: definitions[name] for name in by_length}, sort_keys=True).encode()
        text = base64.b64encode(zlib.compress(data)).decode()
        if len(data) <= _MAX_DEFINITIONS_BYTES and len(text) <= _MAX_ANNOTATION_BYTES:
            return text
        del by_length[len(by_length) * 7 // 8 :]
    return None


def _unpacked(service: Object) -> dict[str, Json]:
    text = service["metadata"].get("annotations", {}).get(APPROVED_TOOLS, "")
    try:
        kept = json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _MAX_DEFINITIONS_BYTES))
    except (ValueError, zlib.error, RecursionError):
        return {}
    return kept if isinstance(kept, dict) else {}
