"""When an open connection is next checked."""

import math
import random
from time import monotonic

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.supervisor.cataloguer import Cataloguer

CHECK_GAP = 0.5
"""Checks that something asks for are at least this far apart."""


class ProbeSchedule:
    def __init__(self, cataloguer: Cataloguer) -> None:
        self._cataloguer = cataloguer
        self.suspect = False
        """A call failed or a stream dropped since the last check began."""
        self._checked_at = self._prompted_at = -math.inf

    def start(self, interval: float) -> None:
        self.suspect, self._prompted_at = False, -math.inf
        self._checked_at = monotonic() - random.random() * 0.9 * interval  # Spreads a fleet's probes.

    def checked(self, prompted: bool) -> None:
        self._checked_at = monotonic()
        if prompted:
            self._prompted_at = self._checked_at

    def prompted_check(self) -> float:
        return max(-math.inf if self.suspect else self._cataloguer.wanted_at, self._prompted_at + CHECK_GAP)

    def timed_check(self, spec: McpServiceSpec, interval: float, failures: int) -> float:
        if failures:
            return self._checked_at + min(interval, 2.0 ** (failures - 1))
        due = self._checked_at + interval if spec.keep_alive else math.inf
        if self._cataloguer.problem or spec.tools.pins is not None:
            return min(due, max(self._cataloguer.reread_at, self._checked_at + CHECK_GAP))
        return due
