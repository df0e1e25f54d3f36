"""A sleep that can be cut short."""

import asyncio
import math
from time import monotonic

_TICK = 0.1


class WakeUp:
    __slots__ = ("_sleeper",)

    def __init__(self) -> None:
        self._sleeper: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def wait(self, until: float) -> None:
        """Returns at the monotonic time `until`, or when `wake` is called."""
        loop = asyncio.get_running_loop()
        sleeper: asyncio.Future[None] = loop.create_future()
        self._sleeper = sleeper
        if until == math.inf:
            return await sleeper
        now = monotonic()
        if until - now > 2:  # Long sleeps end together, since waking the loop costs more than a probe.
            until = math.ceil(until / _TICK) * _TICK
        timer = loop.call_later(until - now + 0.001, self.wake)
        try:
            await sleeper
        finally:
            timer.cancel()
