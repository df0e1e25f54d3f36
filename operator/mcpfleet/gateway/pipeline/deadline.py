"""The time limit of a call at its backend."""

import asyncio
from time import monotonic

from mcpfleet.runtime.coalesced_timer import CoalescedTimer
from mcpfleet.runtime.failure import Failure

ANSWER_SECONDS = 600
"""How long a caller may take to answer an input request."""


class Overdue(Failure):
    def __init__(self, message: str) -> None:
        super().__init__("Timeout", message)


class Deadline:
    """Drives an `asyncio.timeout`. It stands still while the caller is being asked for input.

    Most calls end within milliseconds, so the costly timer is set only for those that last.
    """

    __slots__ = ("_left", "_timeout", "_timers", "at")

    def __init__(self, at: float, timers: CoalescedTimer) -> None:
        self.at = at
        self._timers = timers
        self._timeout: asyncio.Timeout | None = None
        self._left: float | None = None
        """The server's remaining time, while paused."""

    @property
    def running(self) -> bool:
        return self._timeout is not None and not self._timeout.expired()

    @property
    def paused(self) -> bool:
        return self._left is not None

    def start(self) -> asyncio.Timeout:
        self._timeout = asyncio.timeout(None)
        self._timers.call(self._arm)
        return self._timeout

    def stop(self) -> None:
        self._timers.discard(self._arm)
        self._timeout = None

    def pause(self) -> None:
        self._left = self.at - monotonic()
        self._end_in(ANSWER_SECONDS)

    def resume(self) -> None:
        if self.running and self._left is not None:
            self.at, self._left = monotonic() + self._left, None
            self._arm()

    def _arm(self) -> None:
        if self._left is None:
            self._end_in(self.at - monotonic())

    def _end_in(self, seconds: float) -> None:
        if self._timeout and self.running:
            self._timeout.reschedule(asyncio.get_running_loop().time() + seconds)
