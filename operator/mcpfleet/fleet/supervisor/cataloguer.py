"""Holds a server's last known catalogue, and decides when to read it again."""

import math
from time import monotonic

from mcpfleet.api.tools import Tools
from mcpfleet.fleet.catalogue.view import fault_of, unmatched_rules
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.supervisor import checks
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.budget import Budget, Reservation
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.entries import TOOLS

PROBES_PER_REREAD, PROBES_PER_REREAD_WHEN_TOLD = 6, 30
_CPU_SHARE = 0.05
"""A server that announces change after change cannot keep us parsing."""


class Cataloguer:
    def __init__(self, budget: Budget) -> None:
        self.reservation = Reservation(budget)
        self.catalogue: Catalogue | None = None
        self.problem: Failure | None = None
        self.refreshed_at: str | None = None
        """The annotation's value when the last read began."""
        self.reread_at = -math.inf
        self.wanted_at = math.inf
        """When to read because of a change, without waiting for a timed check."""
        self._rested_at = self._trusted_until = -math.inf
        self._failed_reads = 0
        self._compared: tuple[Catalogue, Tools] | None = None
        self._unmatched: list[str] = []

    def unmatched(self, rules: Tools) -> list[str]:
        """The rules that name no tool. Remembered, since every status asks."""
        if self.problem or not self.catalogue:
            return []
        if self._compared != (self.catalogue, rules):
            self._compared = self.catalogue, rules
            self._unmatched = unmatched_rules(self.catalogue.of(TOOLS), rules)
        return self._unmatched

    def due(self, connection: Connection) -> bool:
        timed = max(self.reread_at, self._trusted_until) if connection.notifications.heard else self.reread_at
        return monotonic() >= min(timed, self.wanted_at)

    def changed(self) -> None:
        """The server says so."""
        self.wanted_at = min(self.wanted_at, self._rested_at)

    def refresh(self) -> None:
        """The user says so."""
        self.wanted_at = -math.inf

    def postpone(self) -> None:
        """Reads at the next check that passes. By then it may be another server."""
        self.wanted_at = math.inf
        self.reread_at = self._trusted_until = -math.inf

    async def read(self, connection: Connection, desired: Desired, interval: float) -> None:
        self.postpone()
        try:
            catalogue = await checks.read(connection, desired.spec, self.catalogue, self.reservation)
            if catalogue.timed_out and connection.excused() and self.catalogue:
                return
            if catalogue != self.catalogue:  # Followers compare by identity first.
                self.catalogue = catalogue
        finally:
            self.reservation.keep(self.catalogue.size if self.catalogue else 0)
        self.problem = fault_of(catalogue.of(TOOLS), desired.spec.tools) or catalogue.problem
        self.refreshed_at = desired.refreshed_at
        self._failed_reads = self._failed_reads + 1 if self.problem else 0
        if not self.problem and desired.spec.tools.pins is None:  # A hostile server sends no notice.
            self._trusted_until = monotonic() + interval * PROBES_PER_REREAD_WHEN_TOLD
        wait = interval * PROBES_PER_REREAD
        wait = backoff(self._failed_reads, wait) if self.problem else wait
        self._rested_at = monotonic() + max(
            catalogue.cost / _CPU_SHARE, self.reservation.budget.rest(catalogue.cost)
        )
        self.reread_at = max(monotonic() + wait, self._rested_at)
        self.wanted_at = max(self.wanted_at, self._rested_at)
