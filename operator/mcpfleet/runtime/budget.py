"""Bounds what all of one tenant's servers take together: memory for replies and catalogues, and CPU."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from mcpfleet.runtime.token_bucket import TokenBucket

LARGE = 256 << 10
"""Smaller messages are bounded by the limits on calls in flight."""
LIMIT = 64 << 20
CATALOGUES = 64 << 20
_CPU_SHARE, _CPU_BURST_SECONDS = 0.2, 1.0


class Budget:
    def __init__(self, limit: int = LIMIT) -> None:
        self._limit = limit
        self._reading: dict[object, int] = {}
        self._sending = 0
        self._freed = asyncio.Event()
        self._cpu = TokenBucket(_CPU_SHARE, _CPU_BURST_SECONDS)
        self.reserved = 0
        """Bytes of catalogues."""

    def rest(self, cpu_seconds: float) -> float:
        """How long to pause after this much work that no caller asked for."""
        wait = self._cpu.wait(monotonic(), cpu_seconds)
        self._cpu.take(cpu_seconds)
        return wait

    async def reserve(self, reader: object, size: int) -> None:
        """Notes that `reader` holds `size` bytes, and returns when it may read more."""
        self._reading[reader] = size
        while sum(self._reading.values()) + self._sending > self._limit:
            if not self._sending and next(iter(self._reading)) is reader:
                return  # Someone must finish, or nothing is ever freed.
            self._freed.clear()
            await self._freed.wait()

    def release(self, reader: object) -> None:
        if self._reading.pop(reader, None) is not None:
            self._freed.set()

    @contextmanager
    def sending(self, size: int) -> Iterator[None]:
        """A result counts until its caller has read it."""
        self._sending += size
        try:
            yield
        finally:
            self._sending -= size
            self._freed.set()


class Reservation:
    """One catalogue's part of a budget. The one that is kept and the one being read count once."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._size = 0
        self._closed = False

    def grow(self, size: int) -> bool:
        """False when the tenant has no room for that much."""
        if size > self._size:
            if self.budget.reserved - self._size + size > CATALOGUES:
                return False
            self.keep(size)
        return True

    def keep(self, size: int) -> None:
        if not self._closed:
            self.budget.reserved += size - self._size
            self._size = size

    def close(self) -> None:
        self.keep(0)
        self._closed = True
