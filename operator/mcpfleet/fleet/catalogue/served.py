"""The part of a server's catalogue that one service serves, and the memory that this takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mcpfleet.fleet.catalogue.listing import Listing
from mcpfleet.fleet.catalogue.view import ToolView, declared_tools, view_of
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.masking.masker import Masker
from mcpfleet.runtime.budget import CATALOGUES, Budget, Reservation
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.entries import KINDS, TOOLS, Entry, ListKind

_BYTES_AROUND_AN_ENTRY = 400
"""Its listed name, and its places in the view and the namespace's index."""
_NO_VIEW = ToolView()
_NO_ROOM = Failure(
    "CatalogueTooLarge",
    f"Nothing is served: this namespace's catalogues may take {CATALOGUES >> 20} MiB in all, borrowed ones "
    "included. Narrow this service with tools.allow, or remove another.",
)


class ServedCatalogue:
    def __init__(self, service: str, budget: Budget, read_by_owner: bool) -> None:
        """A catalogue that is `read_by_owner` was charged to the owner, so the borrower pays for its part."""
        self._service = service
        self._budget = budget
        self._read_by_owner = read_by_owner
        self._reservation = Reservation(budget)
        self._inputs: tuple[Any, ...] = ()
        self._size = 0
        self.listing = Listing(service, {}, budget)
        self.view = ToolView()
        self.class_view = _NO_VIEW
        """What the service's class lets through."""
        self.timeouts: Mapping[str, float] = {}
        """The timeouts of single tools, by the server's own name."""
        self.known = False
        """Whether the tools are known, if only from before the server went down."""
        self.problem: Failure | None = None

    def update(self, catalogue: Catalogue | None, services: Sequence[Desired], masker: Masker | None) -> bool:
        """Applies the rules of `services`: each on top of the last. True if anything changed."""
        rules = [(each.spec.tools, each.spec.limits.tool_timeouts, each.spec.access) for each in services]
        inputs = (catalogue, rules, services[0].spec.timeouts.call, services[-1].suspended, masker)
        if inputs == self._inputs and not (self.problem and self._reservation.grow(self._size)):
            return False
        self._inputs = inputs
        entries = {kind: catalogue.of(kind) for kind in KINDS} if catalogue else {}
        declared = services[0].spec.tools.declared
        found = tools = entries.get(TOOLS, {}) if declared is None else declared_tools(declared)
        views = []
        for each in services:
            views.append(view_of(each.name, tools, each.spec))
            tools = views[-1].served
        entries[TOOLS] = tools
        self.class_view = views[-2] if services[-1].service_class else _NO_VIEW
        if self.class_view.drifted or self.class_view.unmatched:
            unmatched = [*views[-1].unmatched, *(f"its class's {it}" for it in self.class_view.unmatched)]
            views[-1] = replace(views[-1], unmatched=unmatched, drifted_in_class=self.class_view.drifted)

        self.listing.close()
        self._size = self._size_of(entries, views[-1], found)
        self.problem = None if self._reservation.grow(self._size) else _NO_ROOM
        self._reservation.keep(0 if self.problem else self._size)
        self.known = not self.problem and (declared is not None or bool(catalogue and catalogue.tools_known))
        self.view, entries = (ToolView(), {}) if self.problem else (views[-1], entries)
        self.timeouts = _shortest(views, services[0].spec.timeouts.call)
        self.listing = Listing(self._service, entries, self._budget, masker, hidden=services[-1].suspended)
        return True

    def close(self) -> None:
        self.listing.close()
        self._reservation.close()

    def _size_of(
        self, entries: Mapping[ListKind, Mapping[str, Entry]], view: ToolView, found: Mapping[str, Entry]
    ) -> int:
        """What this service holds beyond the catalogue that its own connection has read."""
        if not self._read_by_owner:
            return sum(len(entry.json) for entry in view.served.values() if entry is not found[entry.key])
        size = sum(
            len(entry.json) + _BYTES_AROUND_AN_ENTRY for it in entries.values() for entry in it.values()
        )
        return size + len(view.drifted) * _BYTES_AROUND_AN_ENTRY


def _shortest(views: Sequence[ToolView], call_timeout: float) -> dict[str, float]:
    """Only the first view can give a tool longer than `timeouts.call`."""
    timeouts = dict(views[0].timeouts)
    for view in views[1:]:
        timeouts |= {name: min(it, timeouts.get(name, call_timeout)) for name, it in view.timeouts.items()}
    return timeouts
