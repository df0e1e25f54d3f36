"""Qualified URIs, which name their service, and which listed URIs need to be qualified."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from mcpfleet.api.names import GROUP

QUALIFIED_KEY = f"{GROUP}/qualified"
"""True in the `_meta` of a result, a notification or a list's entry in which a URI was qualified."""

_PARAMETER = "mcpfleet-service="
_QUALIFIER = re.compile(f"[#&]{_PARAMETER}([a-z0-9-]{{1,63}})\\Z")
_SCHEME = re.compile("([A-Za-z][A-Za-z0-9+.-]{0,63}):")
_COMPARED_HEAD = 128


def qualified(uri: str, service: str) -> str:
    """The service goes in the fragment, so the URI keeps its scheme and a browser can still open it."""
    return f"{uri}{'&' if '#' in uri else '#'}{_PARAMETER}{service}"


def split(uri: str) -> tuple[str, str | None]:
    """The server's own URI, and the service if `uri` names one."""
    found = _QUALIFIER.search(uri, max(len(uri) - 100, 0))
    return (uri[: found.start()], found[1]) if found else (uri, None)


def scheme_of(uri: str) -> str:
    """Empty for a relative reference."""
    return found[1].lower() if (found := _SCHEME.match(uri)) else ""


@dataclass
class _Group:
    """One URI, or all templates with one fixed start."""

    members: list[tuple[str, str]] = field(default_factory=list)
    owners: set[str] = field(default_factory=set)
    overlapping: set[str] = field(default_factory=set)
    """Services with an entry that overlaps. Two from each other group are enough to show a clash."""


def contested(
    resources: Iterable[tuple[str, str]], templates: Iterable[tuple[str, str]]
) -> dict[str, frozenset[str]]:
    """Each service's URIs and templates that could also mean another's. Entries are (service, text)."""
    groups: dict[tuple[str, bool], _Group] = {}
    found: dict[str, set[str]] = {}
    for pairs, is_exact in ((resources, True), (templates, False)):
        for service, text in pairs:
            start = text if is_exact else text[:_COMPARED_HEAD].partition("{")[0]
            group = groups.setdefault((start, is_exact), _Group())
            group.members.append((service, text))
            if len(group.owners) < 2:
                group.owners.add(service)
            if split(text)[1]:  # A server cannot pass its entry off as a neighbour's.
                found.setdefault(service, set()).add(text)
    enclosing: list[tuple[str, _Group]] = []
    for start, is_exact in sorted(groups):
        group = groups[start, is_exact]
        while enclosing and not start.startswith(enclosing[-1][0]):
            enclosing.pop()
        for _, outer in enclosing:
            outer.overlapping |= group.owners
            group.overlapping |= outer.owners
        if not is_exact:
            enclosing.append((start, group))
    for group in groups.values():
        if len(group.owners | group.overlapping) > 1:
            for service, text in group.members:
                found.setdefault(service, set()).add(text)
    return {service: frozenset(texts) for service, texts in found.items()}
