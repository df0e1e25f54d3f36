"""What all of a fleet's supervisors share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcpfleet.fleet.desired import Key
from mcpfleet.runtime.budget import Budget, MemoryPool
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.upstream.connection import Dialer


@dataclass(frozen=True)
class SupervisorLimits:
    """The times that no spec sets, in seconds."""

    interval: float = 10
    public_interval: float = 60
    """The default times between probes, for private and for public addresses."""
    first_retry: float = 1
    attempt_gap: float = 1
    """The least time between connection attempts that callers cause."""
    check_gap: float = 0.5
    """The least time between checks that failed calls and notifications cause."""
    throttled_gap: float = 5
    """The most that Retry-After delays such a check."""
    unchecked: float = 60
    """How long a server that throttles every check stays healthy."""


class Turnstile:
    """Lets `width` tasks through per turn of the event loop, so that a burst of work does not delay calls.

    A task holds no place during its work, since one tenant's hanging servers could then hold them all.
    """

    def __init__(self, pause: float = 0, width: int = 1) -> None:
        self._pause = pause
        self._places = asyncio.Semaphore(width)

    async def wait(self) -> None:
        async with self._places:
            await asyncio.sleep(self._pause)


class FleetRuntime:
    def __init__(self, dialer: Dialer, memory: MemoryPool) -> None:
        self.dialer = dialer
        self.limits = SupervisorLimits()
        self.tasks = TaskSet()
        self.reread: Callable[[Key], Awaitable[None]] | None = None
        self.first_attempts = Turnstile()
        self.retries = Turnstile(pause=0.002)
        self.checks = Turnstile()
        self.timed_checks = Turnstile(width=16)
        """When CPU is short, this delays probes. Run all at once, they and the Lease would time out."""
        self._memory = memory

    def budget(self, namespace: str) -> Budget:
        return self._memory.budget(namespace)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.tasks.spawn(work)

    async def reread_secrets(self, key: Key) -> None:
        """Reads the service's Secrets again. It is shielded, since new values cancel the task that asked."""

        async def reread() -> None:
            if self.reread:
                with suppress(TimeoutError):
                    await within(self.reread(key), 5)

        await asyncio.shield(self.spawn(reread()))

    async def finish(self, grace: float) -> None:
        """Gives calls in flight `grace` seconds, and then closes their connections."""
        await self.tasks.wait(grace)
        await self.tasks.cancel()
        while self.tasks:  # A cancelled attempt starts a task that closes its connection.
            await self.tasks.wait()
