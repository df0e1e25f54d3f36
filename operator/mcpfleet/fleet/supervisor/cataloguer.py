"""Holds a server's last known catalogue, and decides when to read it again."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from time import monotonic

from mcpfleet.fleet.catalogue.view import fault_of
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.supervisor import checks
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.budget import Budget, Reservation
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.entries import TOOLS

PROBES_PER_REREAD = 6
PROBES_PER_REREAD_WHEN_NOTIFIED = 30
_CPU_SHARE = 0.05
"""The share of a core that one server can take by announcing changes."""


class Cataloguer:
    def __init__(self, budget: Budget, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self.reservation = Reservation(budget)
        self.catalogue: Catalogue | None = None
        self.problem: Failure | None = None
        self.refreshed_at: str | None = None
        """The annotation's value when the last read began."""
        self.reread_at = self._notified_reread_at = clock()
        """The first check after this time reads again. It is later for a server that announces changes."""
        self.wanted_at: float | None = None
        """When to read because of a change, without waiting for a timed check."""
        self._rested_at = clock()
        """The earliest time at which the CPU share allows another read."""
        self._failed_reads = 0
        self._stored = False
        """A stored catalogue never stands in for a list that fails, or pins would pass unchecked."""

    def due(self, connection: Connection) -> bool:
        timed = self._notified_reread_at if connection.notifications.heard else self.reread_at
        return self._clock() >= (timed if self.wanted_at is None else min(timed, self.wanted_at))

    def changed(self) -> None:
        """The server announced a change, which is read as soon as the CPU share allows."""
        if self.wanted_at is None:
            self.wanted_at = self._rested_at

    def refresh(self) -> None:
        """The user asked for a read, which is made at once."""
        self.wanted_at = self._clock()

    def postpone(self) -> None:
        """Reads at the next check that passes. By then it may be another server."""
        self.wanted_at = None
        self.reread_at = self._notified_reread_at = self._clock()

    def serve_nothing(self, desired: Desired) -> None:
        """The server shows no catalogue without a token."""
        if self.catalogue != Catalogue():
            self.catalogue = Catalogue()
        self.problem, self.refreshed_at = None, desired.refreshed_at
        self.reservation.keep(0)

    def restore(self, catalogue: Catalogue, desired: Desired) -> bool:
        """Takes the stored catalogue of a server that is scaled to zero. False if there is no room for it."""
        self.refreshed_at = desired.refreshed_at
        if not self.reservation.grow(catalogue.size):
            return False
        self.reservation.keep(catalogue.size)
        self._stored = True
        if catalogue != self.catalogue:
            self.catalogue = catalogue
        return True

    async def read(
        self, connection: Connection, desired: Desired, interval: float, others: Sequence[Connection] = ()
    ) -> None:
        """`others` are further sessions with the server. What only they list is added."""
        self.postpone()
        try:
            previous = None if self._stored else self.catalogue
            catalogue = await checks.read(connection, desired.spec, previous, self.reservation)
            if catalogue.timed_out and connection.excused() and previous:
                return
            for other in others:
                with suppress(Failure), closing(Reservation(self.reservation.budget)) as reservation:
                    merged = catalogue.plus(await checks.read(other, desired.spec, catalogue, reservation))
                    catalogue = merged if self.reservation.grow(merged.size) else catalogue
            self._stored = False
            if catalogue != self.catalogue:  # Listeners compare by identity first.
                self.catalogue = catalogue
        finally:
            self.reservation.keep(self.catalogue.size if self.catalogue else 0)
        self.problem = fault_of(catalogue.of(TOOLS), desired.spec.tools) or catalogue.problem
        self.refreshed_at = desired.refreshed_at
        self._failed_reads = self._failed_reads + 1 if self.problem else 0
        now, wait = self._clock(), interval * PROBES_PER_REREAD
        wait = backoff(self._failed_reads, wait) if self.problem else wait
        self._rested_at = now + max(catalogue.cost / _CPU_SHARE, self.reservation.budget.rest(catalogue.cost))
        self.reread_at = self._notified_reread_at = max(now + wait, self._rested_at)
        if not self.problem and not desired.pinned:  # Pins do not rely on the server's word.
            self._notified_reread_at = max(now + interval * PROBES_PER_REREAD_WHEN_NOTIFIED, self._rested_at)
        if self.wanted_at is not None:
            self.wanted_at = max(self.wanted_at, self._rested_at)
