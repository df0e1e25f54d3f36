"""Reads a server's streams within its tenant's memory budget, and slows down a server that floods them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from mcpfleet.protocol.errors import too_large
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES
from mcpfleet.runtime.budget import LARGE, Budget
from mcpfleet.runtime.token_bucket import TokenBucket
from mcpfleet.upstream.transports.listeners import Pending

T = TypeVar("T", covariant=True)

_CPU_SHARE, _CPU_BURST_SECONDS = 0.03, 0.05
_NOISY_FOR_SECONDS = 10.0


class Splitter(Protocol[T]):
    """Cuts a byte stream into lines or events."""

    @property
    def buffered(self) -> int: ...

    def feed(self, chunk: bytes) -> Sequence[T]: ...


class PacedReader:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.cpu = TokenBucket(_CPU_SHARE, _CPU_BURST_SECONDS)
        """The CPU seconds left for messages that nobody asked for. Each reply refills it."""
        self._noisy_until = 0.0

    async def read(
        self,
        read: Callable[[int], Awaitable[bytes]],
        splitter: Splitter[T],
        handle: Callable[[T], None],
        until: Pending | None = None,
    ) -> None:
        """Reads a stream to its end, or until one request has its reply."""
        try:
            while chunk := await read(1 << 16):
                began = time.thread_time()
                for count, item in enumerate(splitter.feed(chunk), 1):
                    handle(item)
                    if count % 256 == 0:
                        await self._pace(began, 0)
                        await asyncio.sleep(0)
                        began = time.thread_time()
                if until and until.reply.done():
                    return
                await self._pace(began, len(chunk))
                if until and splitter.buffered > MAX_MESSAGE_BYTES:
                    raise too_large(MAX_MESSAGE_BYTES)
                if LARGE < splitter.buffered <= MAX_MESSAGE_BYTES:  # Past the limit it keeps no bytes.
                    await self._budget.reserve(splitter, splitter.buffered)
                else:
                    self._budget.release(splitter)
        finally:
            self._budget.release(splitter)

    async def _pace(self, began: float, size: int) -> None:
        """Pauses if the connection has had more than its share of the CPU."""
        cost, now = time.thread_time() - began + 1e-5 + size * 5e-10, time.monotonic()
        self.cpu.take(cost)
        delay = self.cpu.wait(now, 0)
        if now < self._noisy_until:  # All of a tenant's noisy connections have one share between them.
            delay = max(delay, self._budget.rest(cost))
        if delay:
            self._noisy_until = now + delay + _NOISY_FOR_SECONDS
            await asyncio.sleep(delay)
