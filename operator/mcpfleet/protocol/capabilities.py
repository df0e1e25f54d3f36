"""The client capabilities that mcpfleet declares to a legacy server. They are all made here."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

from mcpfleet.protocol import apps

Capabilities = dict[str, Any]

# What the gateway can relay. It passes on no notifications/roots/list_changed, so roots has no part.
_RELAYED = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}


class Detail(IntEnum):
    """How much a handshake declares. Older servers refuse the fields that they do not know."""

    FULL = 0
    NO_PARTS = 1
    """Only the names: `"elicitation": {}`."""
    NO_ELICITATION = 2
    NOTHING = 3


def relayed(given: Mapping[str, Any]) -> Capabilities:
    """The part of a caller's capabilities that the gateway can relay, in a fixed order."""
    declared: Capabilities = {
        name: {part: {} for part in parts if part in given[name]}
        for name, parts in _RELAYED.items()
        if isinstance(given.get(name), dict)
    }
    return declared | apps.CAPABILITY if apps.is_declared(given) else declared


def of_caller(given: Mapping[str, Any]) -> Capabilities:
    """What to declare for a caller. Callers that are alike give the same JSON, byte for byte."""
    declared = relayed(given)
    if declared.get("elicitation") == {"form": {}}:
        declared["elicitation"] = {}  # It means the same, and every server takes it.
    return declared


def of_service(names: Iterable[str] | None) -> Capabilities:
    """What a service's own connection declares, from `spec.clientCapabilities`.

    It always declares MCP Apps, since the catalogue is read on it and servers hide app tools from others.
    """
    chosen = _RELAYED if names is None else names
    given: Capabilities = {name: {"form": {}, "url": {}} if name == "elicitation" else {} for name in chosen}
    return of_caller(given | apps.CAPABILITY)


def reduced(declared: Capabilities, detail: Detail) -> Capabilities:
    """`declared`, with no more than `detail` allows. It never claims what `declared` does not."""
    if detail is Detail.FULL:
        return declared
    names = [name for name in _RELAYED if name in declared and detail is not Detail.NOTHING]
    forms = detail is Detail.NO_PARTS and declared.get("elicitation") != {"url": {}}
    return {name: {} for name in names if forms or name != "elicitation"}
