"""The tools that a service serves: its catalogue after declarations, filters, pins and overrides."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.api.tools import DeclaredTool, ToolOverride, Tools, tool_digest
from mcpfleet.fleet.catalogue.filters import ToolNames, too_many_globs
from mcpfleet.protocol.messages import Fields, encode
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import TOOLS, Entry, Unusable


@dataclass(frozen=True)
class ToolView:
    offered: Mapping[str, Entry] = field(default_factory=dict)
    """What the filters let through, before pins and overrides."""
    served: Mapping[str, Entry] = field(default_factory=dict)
    """By the name that callers use. An entry's key stays the server's own name."""
    drifted: Sequence[str] = ()
    timeouts: Mapping[str, float] = field(default_factory=dict)
    """`limits.toolTimeouts`, by the server's own name."""
    unmatched: Sequence[str] = ()
    """The rules of the spec that name no tool, such as "tools.deny wirte"."""
    drifted_in_class: Sequence[str] = ()
    """The tools that the pins of the service's class withhold."""


def declared_tools(declared: Sequence[DeclaredTool]) -> dict[str, Entry]:
    entries = {}
    for tool in declared:
        with suppress(Unusable):
            entries[tool.name] = TOOLS.entry(encode(tool.manifest()))
    return entries


def fault_of(found: Mapping[str, Entry], rules: Tools) -> Failure | None:
    """Why the spec keeps tools from being served that it seems to ask for."""
    if rules.declared is not None:
        found = declared_tools(rules.declared)
        if lost := [tool.name for tool in rules.declared if tool.name not in found]:
            fix = "Its inputSchema must be a JSON Schema of an object."
            return Failure("UnusableTools", f"{lost[0]} in spec.tools.declared is left out. {fix}")
    return _too_costly(found, rules)


def _too_costly(found: Mapping[str, Entry], rules: Tools) -> Failure | None:
    if not (globs := too_many_globs((*(rules.allow or ()), *rules.deny), found)):
        return None
    message = f"{globs} globs are too many for {len(found)} tools, so none is served. Use plain names."
    return Failure("CatalogueTooLarge", message)


def view_of(service: str, found: Mapping[str, Entry], spec: McpServiceSpec) -> ToolView:
    """For a borrower, `found` is what its owner serves, so the view shows nothing of the other tools."""
    rules, given_timeouts = spec.tools, spec.limits.tool_timeouts
    in_access = [(index, it) for index, rule in enumerate(spec.access or ()) for it in rule.tools or ()]
    given = rules.deny or rules.overrides or given_timeouts or in_access
    if rules.allow is None and rules.pins is None and not given:
        return ToolView(found, found)
    if _too_costly(found, rules):
        return ToolView()
    unmatched = []
    before_renaming = ToolNames(service, found, {})
    overrides: dict[str, ToolOverride] = {}
    for override in rules.overrides:
        if (own := before_renaming.one(override.name)) is None:
            unmatched.append(f"tools.overrides {override.name}")
        overrides[own or override.name] = override
    renames = {override.rename: own for own, override in overrides.items() if override.rename}
    names = ToolNames(service, found, renames) if renames else before_renaming

    kept = set(found) if rules.allow is None else set()
    for pattern in rules.allow or ():
        kept |= (tools := names.allowed_by(pattern))
        unmatched += [] if tools else [f"tools.allow {pattern}"]
    for pattern in rules.deny:
        kept -= (tools := names.denied_by(pattern))
        unmatched += [] if tools else [f"tools.deny {pattern}"]
    if not too_many_globs((pattern for _, pattern in in_access), found):
        unmatched += [f"access[{index}].tools {it}" for index, it in in_access if not names.denied_by(it)]
    timeouts = {}
    for name, seconds in given_timeouts.items():
        own = names.one(name)
        timeouts[found[own].key if own else name] = seconds
        unmatched += [] if own else [f"limits.toolTimeouts {name}"]

    offered = {name: entry for name, entry in found.items() if name in kept}
    approved = _approved(offered, rules.pins)
    served = _overridden(approved, overrides, renames)
    return ToolView(offered, served, sorted(offered.keys() - approved.keys()), timeouts, unmatched)


def _approved(offered: Mapping[str, Entry], pins: Mapping[str, str] | None) -> Mapping[str, Entry]:
    if pins is None:
        return offered
    return {
        name: entry
        for name, entry in offered.items()
        if name in pins and not entry.repeats_a_key and pins[name] == tool_digest(entry.definition)
    }


def _overridden(
    approved: Mapping[str, Entry], overrides: Mapping[str, ToolOverride], renames: Mapping[str, str]
) -> dict[str, Entry]:
    served = {}
    for name, entry in approved.items():
        override = overrides.get(name)
        listed = (override and override.rename) or name
        if renames.get(listed, name) != name:
            continue  # The server cannot take a name that an override gives to another tool.
        if override:
            described = {} if override.description is None else {"description": override.description}
            json = encode(msgspec.json.decode(entry.json, type=Fields) | {"name": listed} | described)
            entry = replace(entry, json=json, source=json)
        served[listed] = entry
    return dict(sorted(served.items()))
