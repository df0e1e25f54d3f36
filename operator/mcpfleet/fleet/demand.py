"""What this replica needs of a server that scales to zero. Its owner and its borrowers share one."""

import asyncio
import math
from collections.abc import Callable, Hashable
from time import monotonic

_MAX_KEPT = 1000


class Demand:
    """The fleet records use here. The controller reads it, and sets `held`."""

    def __init__(self, wanted: Callable[[], None]) -> None:
        """`wanted` asks the controller to start the server, or to keep it running for this replica."""
        self._wanted = wanted
        self.held = asyncio.Event()
        """Set while no replica may scale the server down. Calls are sent only then."""
        self.used_at = -math.inf
        self.calls = 0
        self.users: set[Callable[[], bool]] = set()
        """Each tells whether a backend has sessions or subscriptions."""
        self._kept: dict[Hashable, float] = {}

    @property
    def busy(self) -> bool:
        now = monotonic()
        self._kept = {key: until for key, until in self._kept.items() if until > now}
        return bool(self.calls or self._kept) or any(in_use() for in_use in self.users)

    def touch(self) -> None:
        self.used_at = monotonic()

    def enter(self) -> None:
        self.calls += 1

    def leave(self) -> None:
        self.calls -= 1
        self.touch()

    def keep(self, key: Hashable, seconds: float) -> None:
        """Keeps the server up for work that outlives its call, until `drop` or for `seconds`."""
        if key not in self._kept and len(self._kept) >= _MAX_KEPT:
            key = None  # Further work shares one entry, which can only expire.
        self._kept[key] = max(monotonic() + seconds, self._kept.get(None, 0) if key is None else 0)

    def drop(self, key: Hashable) -> None:
        self._kept.pop(key, None)

    async def hold(self) -> None:
        """Returns once the server cannot be scaled down. It may still be starting."""
        self.enter()
        try:
            while not self.held.is_set():
                self._wanted()
                await self.held.wait()
        finally:
            self.leave()
