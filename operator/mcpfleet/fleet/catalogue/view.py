"""The tools that a service serves: its catalogue after declarations, filters, pins and overrides."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from mcpfleet.api.tools import DeclaredTool, Tools, tool_digest
from mcpfleet.protocol.messages import encode
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import TOOLS, Entry, Unusable

MAX_MATCHING = 100_000_000
"""The length of all globs times the length of all names, which bounds the time that matching takes."""


@dataclass(frozen=True)
class ToolView:
    offered: Mapping[str, Entry] = field(default_factory=dict)
    """What the filters let through, before pins and overrides."""
    served: Mapping[str, Entry] = field(default_factory=dict)
    """By the name that callers use. An entry's key stays the server's own name."""
    drifted: Sequence[str] = ()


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
    globs = [glob for glob in (*(rules.allow or ()), *rules.deny) if _is_glob(glob)]
    if sum(map(len, globs)) * sum(map(len, found)) <= MAX_MATCHING:
        return None
    message = f"{len(globs)} globs are too many for {len(found)} tools, so none is served. Use plain names."
    return Failure("CatalogueTooLarge", message)


def view_of(found: Mapping[str, Entry], rules: Tools) -> ToolView:
    if rules.allow is None and not rules.deny and rules.pins is None and not rules.overrides:
        return ToolView(found, found)
    if _too_costly(found, rules):
        return ToolView()
    allow, deny = _any_of(["*"] if rules.allow is None else rules.allow), _any_of(rules.deny)
    offered = {name: entry for name, entry in found.items() if allow(name) and not deny(name)}
    pins = rules.pins
    approved = {
        name: entry
        for name, entry in offered.items()
        if pins is None
        or (name in pins and not entry.repeats_a_key and pins[name] == tool_digest(entry.definition))
    }
    overrides = {override.name: override for override in rules.overrides}
    # A name that an override hands out is never the server's to take.
    reserved = {override.rename: override.name for override in rules.overrides if override.rename}
    served = {}
    for name, entry in approved.items():
        override = overrides.get(name)
        listed = (override and override.rename) or name
        if reserved.get(listed, name) != name:
            continue
        if override:
            described = {} if override.description is None else {"description": override.description}
            json = encode(entry.definition | {"name": listed} | described)
            entry = replace(entry, json=json, source=json)
        served[listed] = entry
    return ToolView(offered, dict(sorted(served.items())), sorted(offered.keys() - approved.keys()))


def unmatched_rules(found: Mapping[str, Entry], rules: Tools) -> list[str]:
    """A glob is judged by the text before its first wildcard, which takes no second round of matching."""
    if rules.declared is not None:
        found = declared_tools(rules.declared)
    if not (rules.allow or rules.deny or rules.overrides) or _too_costly(found, rules):
        return []
    lines = "".join(f"\n{name}" for name in found)

    def may_match(pattern: str) -> bool:
        start = re.split(r"[*?[]", pattern, maxsplit=1)[0]
        return pattern in found or (start != pattern and f"\n{start}" in lines)

    return [
        *(f"tools.deny {pattern}" for pattern in rules.deny if not may_match(pattern)),
        *(f"tools.allow {pattern}" for pattern in rules.allow or () if not may_match(pattern)),
        *(f"tools.overrides {each.name}" for each in rules.overrides if each.name not in found),
    ]


def _is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _any_of(patterns: Sequence[str]) -> Callable[[str], bool]:
    """A name always matches itself, even if it has a bracket in it."""
    plain = set(patterns)
    globs = re.compile("|".join(map(fnmatch.translate, filter(_is_glob, patterns))) or "(?!)")
    return lambda name: name in plain or globs.match(name) is not None
