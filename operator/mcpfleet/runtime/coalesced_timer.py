"""One timer for many callbacks, for work that most calls finish too early to need."""

import asyncio
from collections.abc import Callable

_SECONDS = 0.05
"""Half of the shortest timeout that a spec may set."""


class CoalescedTimer(set[Callable[[], None]]):
    """Callbacks that run within 50 ms unless they are discarded. They share one costly timer."""

    _due = False

    def call(self, callback: Callable[[], None]) -> None:
        self.add(callback)
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(_SECONDS, self._run)

    def _run(self) -> None:
        self._due = False
        while self:
            self.pop()()
