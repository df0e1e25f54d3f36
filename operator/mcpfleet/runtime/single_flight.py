"""One run of some work for each key at a time, shared by all who ask meanwhile."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """The work goes on when those who wait for it are cancelled."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._running

    def __len__(self) -> int:
        return len(self._running)

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await asyncio.shield(self.start(key, work))

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """The key's task, which is started if there is none. Nobody has to read its outcome."""
        if key not in self._running:
            self._running[key] = task = asyncio.create_task(self._run(key, work))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return self._running[key]

    async def cancel(self) -> None:
        """Cancels the work of every key, and waits until it has ended."""
        for task in (tasks := list(self._running.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        # A task that is cancelled before it starts does not remove itself.
        self._running = {key: task for key, task in self._running.items() if not task.done()}

    async def _run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        try:
            return await work()
        finally:
            del self._running[key]
