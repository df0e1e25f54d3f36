"""Which of an agent's services have a name or a URI, so that finding one does not mean asking each."""

from collections.abc import Iterator, Set

from cachetools import LRUCache, TTLCache

from mcpfleet.fleet.catalogue.uris import contested
from mcpfleet.fleet.service import Service
from mcpfleet.upstream.entries import KINDS, RESOURCES, TEMPLATES, TOOLS

Mark = tuple[object, str]
"""A kind and an entry's key, or one of the following."""
TEMPLATE_HEAD = "head"
APP_TOOL = "app"
UNKNOWN_TOOLS: Mark = "unknown", ""
ANY_RESOURCE: Mark = "resources", ""
_CLAIM_SECONDS = 3600


class Index:
    """Does no work until it is asked, and then only for the services that have changed."""

    def __init__(self) -> None:
        self._having: dict[Mark, set[Service]] = {}
        self._marks: dict[Service, set[Mark]] = {}
        self._stale: set[Service] = set()
        self._contested: LRUCache[object, dict[str, frozenset[str]]] = LRUCache(16)
        self.scheme_claims: TTLCache[str, str] = TTLCache(256, _CLAIM_SECONDS)
        """By URI scheme, the service that gets the URIs which nobody lists."""

    def having(self, mark: Mark) -> Set[Service]:
        self._refresh()
        return self._having.get(mark, frozenset())

    def contested(
        self, granted: frozenset[str] | None, personal: tuple[tuple[str, frozenset[Mark]], ...]
    ) -> dict[str, frozenset[str]]:
        """By service, the URIs and templates that could also mean another granted service's.

        `personal` gives the marks of the services that show the caller a catalogue of their own.
        """
        self._refresh()
        if (view := (granted, personal)) not in self._contested:
            marks: dict[str, Set[Mark]] = {
                it.name: its for it, its in self._marks.items() if granted is None or it.name in granted
            }
            marks.update(personal)
            resources, templates = (
                [(name, key) for name, its in marks.items() for of, key in its if of is kind]
                for kind in (RESOURCES, TEMPLATES)
            )
            self._contested[view] = contested(resources, templates)
        return self._contested[view]

    def update(self, service: Service) -> None:
        self._stale.add(service)

    def remove(self, service: Service) -> None:
        self._stale.discard(service)
        self._contested.clear()
        for mark in self._marks.pop(service, ()):
            self._having[mark].remove(service)
            if not self._having[mark]:
                del self._having[mark]

    def _refresh(self) -> None:
        while self._stale:
            service = self._stale.pop()
            if (marks := set(marks_of(service))) != self._marks.get(service):
                self.remove(service)
                self._marks[service] = marks
                for each in marks:
                    self._having.setdefault(each, set()).add(service)


def marks_of(service: Service) -> Iterator[Mark]:
    listing = service.listing
    yield from ((kind, key) for kind in KINDS for key in listing.of(kind))
    # A withheld tool still counts, or its calls would fall to a neighbour.
    yield from ((TOOLS, name) for name in service.drifted)
    yield from ((TEMPLATE_HEAD, head) for head in listing.templates)
    yield from ((RESOURCES, page) for page in listing.pages)
    yield from ((APP_TOOL, name) for name in listing.names_for_apps)
    if not service.known:
        yield UNKNOWN_TOOLS
    if service.has_resources:
        yield ANY_RESOURCE
