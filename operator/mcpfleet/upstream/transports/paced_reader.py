"""Reads a server's streams within its tenant's memory budget, and slows down a server that floods them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from mcpfleet.protocol.errors import too_large
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES
from mcpfleet.runtime.budget import SMALL, Budget, OverBudget
from mcpfleet.runtime.failure import Failure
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

    def discard(self) -> None:
        """Frees the unfinished item, which then ends as an overlong one does."""


class PacedReader:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.cpu = TokenBucket(_CPU_SHARE, _CPU_BURST_SECONDS)
        """The CPU seconds left for messages that nobody asked for. Each reply refills it."""
        self._noisy_until = 0.0
        self._discarded = False

    async def read(
        self,
        read: Callable[[int], Awaitable[bytes]],
        splitter: Splitter[T],
        handle: Callable[[T], None],
        until: Pending | None = None,
    ) -> None:
        """Reads a stream to its end, or until one request has its reply."""
        caller = until.listener if until else None
        budget = caller.budget if caller else self._budget
        try:
            while chunk := await read(1 << 16):
                began = time.thread_time()
                # No variable keeps the last message alive while the stream is idle.
                for count, _ in enumerate(map(handle, splitter.feed(chunk)), 1):
                    if count % 256 == 0:
                        await self._pace(began, 0)
                        await asyncio.sleep(0)
                        began = time.thread_time()
                if until and until.reply.done():
                    return
                await self._pace(began, len(chunk))
                if until and splitter.buffered > MAX_MESSAGE_BYTES:
                    raise too_large(MAX_MESSAGE_BYTES)
                if not SMALL < splitter.buffered <= MAX_MESSAGE_BYTES:  # Past the limit it keeps no bytes.
                    budget.release(splitter)
                    continue
                try:
                    await budget.reserve(splitter, splitter.buffered, caller.patience if caller else None)
                except OverBudget:
                    if until:
                        raise
                    splitter.discard()  # A shared stream loses this message, and goes on.
                    budget.release(splitter)
                    self._discarded = True
        finally:
            budget.release(splitter)

    def why_overlong(self) -> Failure:
        """The failure for the message that has just come out as `Overlong`."""
        discarded, self._discarded = self._discarded, False
        return OverBudget() if discarded else too_large(MAX_MESSAGE_BYTES)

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
