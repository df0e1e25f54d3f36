"""Which tools a name or a glob in a spec means. It may give the server's own name, or the listed one."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from mcpfleet.fleet.catalogue.naming import listed_names, prefix_of

MAX_MATCHING = 100_000_000
"""The length of all globs times the length of all names, which bounds the time that matching takes."""


class ToolNames:
    """Each method gives the server's own names."""

    def __init__(self, service: str, own: Collection[str], renames: Mapping[str, str]) -> None:
        """`renames` maps a name that an override gives to the server's own."""
        self._service = service
        self._own = own
        self._renames = {new: old for new, old in renames.items() if old in own}

    def one(self, name: str) -> str | None:
        """The tool with exactly this name. The server's own names come first."""
        return name if name in self._own else self._renames.get(name) or self._listed.get(name)

    def allowed_by(self, pattern: str) -> set[str]:
        """A pattern that matches own names means only those, so that `git_*` cannot open all of `git`."""
        return set(_matching(pattern, self._own)) or self._by_other_names(pattern)

    def denied_by(self, pattern: str) -> set[str]:
        """A pattern denies every tool that it could mean, but for one that was renamed to take its place."""
        if pattern in self._own:
            return {pattern} | self._by_listed_names(pattern)
        return set(_matching(pattern, self._own)) | self._by_other_names(pattern)

    def _by_other_names(self, pattern: str) -> set[str]:
        return {self._renames[new] for new in _matching(pattern, self._renames)} | self._by_listed_names(
            pattern
        )

    def _by_listed_names(self, pattern: str) -> set[str]:
        """Only a pattern that spells out the prefix counts, or `*search*` would match all of `search`."""
        if not pattern.startswith((f"{self._service}_", f"{prefix_of(self._service)}_", "*_")):
            return set()
        return {self._listed[name] for name in _matching(pattern, self._listed)}

    @cached_property
    def _listed(self) -> dict[str, str]:
        """Every name by which the agent's endpoint takes a tool, before and after it is renamed."""
        service, listed = self._service, dict[str, str]()
        for own_by_name in ({name: name for name in self._own}, self._renames):
            listed |= {
                f"{service}{sign}{name}": own for sign in ("__", "_") for name, own in own_by_name.items()
            }
            listed |= {full: own_by_name[name] for full, name in listed_names(service, own_by_name).items()}
        return listed


def too_many_globs(patterns: Iterable[str], names: Collection[str]) -> int:
    """How many globs there are, if matching them would take too long. Otherwise 0."""
    globs = list(filter(_is_glob, patterns))
    # Each attempt to match has a fixed cost, however short the texts are.
    work = (
        sum(max(len(glob), 10) for glob in globs) * sum(max(len(name), 10) for name in names) if globs else 0
    )
    return len(globs) if work > MAX_MATCHING else 0


def _is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    """A name always matches itself, even if it has a bracket in it."""
    by_glob = filter(re.compile(fnmatch.translate(pattern)).match, names) if _is_glob(pattern) else ()
    return [*by_glob, *([pattern] if pattern in names else [])]
