"""What all of a fleet's supervisors share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from mcpfleet.fleet.desired import Key
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.deadline import within


class Turnstile:
    """Lets `width` tasks through per turn of the event loop, so that a crowd cannot starve calls or time out.

    A place is not held during the work: a tenant's hanging servers could hold every one.
    """

    def __init__(self, pause: float = 0, width: int = 1) -> None:
        self._pause = pause
        self._places = asyncio.Semaphore(width)

    async def wait(self) -> None:
        async with self._places:
            await asyncio.sleep(self._pause)


class FleetRuntime:
    def __init__(self, policy: AddressPolicy) -> None:
        self.policy = policy
        self.reread: Callable[[Key], Awaitable[None]] | None = None
        self.first_attempts = Turnstile()
        self.retries = Turnstile(pause=0.002)
        self.checks = Turnstile()
        self.timed_checks = Turnstile(width=16)
        """Short of CPU, probes come late. All at once they would time out, and so would the Lease."""
        self._budgets: WeakValueDictionary[str, Budget] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()

    def budget(self, namespace: str) -> Budget:
        return self._budgets.setdefault(namespace, Budget())

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def reread_secrets(self, key: Key) -> None:
        """New values reconfigure the service, which cancels whoever asked. The read must outlive that."""

        async def reread() -> None:
            if self.reread:
                with suppress(TimeoutError):
                    await within(self.reread(key), 5)

        await asyncio.shield(self.spawn(reread()))

    async def finish(self, grace: float) -> None:
        """Waits for connections to close, and then stops waiting for their calls."""
        with_grace = True
        while self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=grace if with_grace else None)
            with_grace = False
            for task in unfinished:
                task.cancel()
