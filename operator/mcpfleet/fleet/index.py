"""Which of an agent's services have a name or a URI, so that finding one does not mean asking each."""

from collections.abc import Iterator, Set

from mcpfleet.fleet.service import Service
from mcpfleet.upstream.entries import KINDS, TOOLS

Mark = tuple[object, str]
"""A kind and an entry's key, or one of the following."""
TEMPLATE_HEAD = "head"
UNKNOWN_TOOLS: Mark = "unknown", ""
ANY_RESOURCE: Mark = "resources", ""


class Index:
    """Does no work until it is asked, and then only for the services that have changed."""

    def __init__(self) -> None:
        self._having: dict[Mark, set[Service]] = {}
        self._marks: dict[Service, set[Mark]] = {}
        self._stale: set[Service] = set()

    def having(self, mark: Mark) -> Set[Service]:
        while self._stale:
            service = self._stale.pop()
            self.remove(service)
            marks = self._marks[service] = set(marks_of(service))
            for each in marks:
                self._having.setdefault(each, set()).add(service)
        return self._having.get(mark, frozenset())

    def update(self, service: Service) -> None:
        self._stale.add(service)

    def remove(self, service: Service) -> None:
        self._stale.discard(service)
        for mark in self._marks.pop(service, ()):
            self._having[mark].remove(service)
            if not self._having[mark]:
                del self._having[mark]


def marks_of(service: Service) -> Iterator[Mark]:
    listing, server_info = service.listing, service.backend.snapshot().server_info
    yield from ((kind, key) for kind in KINDS for key in listing.of(kind))
    # A withheld tool still counts, or its calls would fall to a neighbour.
    yield from ((TOOLS, name) for name in service.drifted)
    yield from ((TEMPLATE_HEAD, head) for head in listing.templates)
    if not service.known:
        yield UNKNOWN_TOOLS
    if server_info and "resources" in server_info.capabilities:
        yield ANY_RESOURCE
