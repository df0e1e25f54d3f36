"""The work queue under every controller: it merges repeated keys, is fair to namespaces, and retries."""

import asyncio
import logging
import math
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

log = logging.getLogger(__name__)

Key = tuple[str, str]
"""A namespace and a name."""

_STARTS_PER_TURN = 25


class Retry(Exception):
    """An expected failure of a handler. Its message, if it has one, is logged without a traceback."""


class WorkQueue:
    """Runs a handler for each key that is added, never twice at once, and again with backoff if it raises.

    Namespaces take turns. No handler starts while `limiter` is empty; handlers take its tokens themselves.
    """

    def __init__(
        self,
        action: str,
        *,
        workers: float = math.inf,
        workers_per_namespace: float = math.inf,
        longest_backoff: float = 10,
        limiter: KeyedRateLimiter | None = None,
    ) -> None:
        self._action = action
        self._workers = workers
        self._workers_per_namespace = workers_per_namespace
        self._longest_backoff = longest_backoff
        self._limiter = limiter
        self._waiting: OrderedDict[str, OrderedDict[str, None]] = OrderedDict()
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._running_in: Counter[str] = Counter()
        self._added_again: set[Key] = set()
        self._timers: dict[Key, tuple[float, asyncio.TimerHandle]] = {}
        self._failures: Counter[Key] = Counter()
        self._waiters: dict[Key, asyncio.Event] = {}
        self._changed = asyncio.Event()
        self._warnings = KeyedRateLimiter(per_second=1 / 30, burst=3)

    def add(self, key: Key, after: float = 0) -> None:
        """A key has one timer: the earliest wins, and the start of its handler clears it."""
        if after > 0:
            loop = asyncio.get_running_loop()
            if key not in self._timers or loop.time() + after < self._timers[key][0]:
                self._clear_timer(key)
                self._timers[key] = loop.time() + after, loop.call_later(after, self.add, key)
        elif key in self._running:
            self._added_again.add(key)
        else:
            self._waiting.setdefault(key[0], OrderedDict())[key[1]] = None
            self._changed.set()

    async def add_and_wait(self, key: Key) -> None:
        """Returns when a handler that started after this call has ended."""
        self.add(key)
        await self._waiters.setdefault(key, asyncio.Event()).wait()

    def forget(self, key: Key) -> None:
        """Cancels the key's running handler and its timer, and resets its backoff."""
        self._clear_timer(key)
        del self._failures[key]
        if key in self._running:
            self._running[key].cancel()

    async def run(self, handler: Callable[[Key], Awaitable[None]]) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.wait()
                await asyncio.sleep(self._limiter.delay() if self._limiter else 0)
                for _ in range(_STARTS_PER_TURN):
                    if not (key := self._pop()):
                        self._changed.clear()
                        break
                    self._running[key] = task = tasks.create_task(self._handle(handler, key))
                    self._running_in[key[0]] += 1
                    task.add_done_callback(partial(self._finish, key, self._waiters.pop(key, None)))

    def _pop(self) -> Key | None:
        eligible = (it for it in self._waiting if self._running_in[it] < self._workers_per_namespace)
        if len(self._running) >= self._workers or (namespace := next(eligible, None)) is None:
            return None
        names = self._waiting.pop(namespace)
        name, _ = names.popitem(last=False)
        if names:
            self._waiting[namespace] = names
        return namespace, name

    async def _handle(self, handler: Callable[[Key], Awaitable[None]], key: Key) -> None:
        self._clear_timer(key)
        try:
            await handler(key)
            del self._failures[key]
        except Exception as error:
            self._failures[key] += 1
            self.add(key, backoff(self._failures[key], self._longest_backoff))
            unexpected = not isinstance(error, Retry)
            if (unexpected or str(error)) and self._warnings.admit(unexpected):
                message = "Cannot %s %s/%s, and will keep trying: %s"
                log.warning(message, self._action, *key, error, exc_info=unexpected)

    def _finish(self, key: Key, waiter: asyncio.Event | None, _: object) -> None:
        del self._running[key]
        self._running_in[key[0]] -= 1
        if not self._running_in[key[0]]:
            del self._running_in[key[0]]
        if key in self._added_again:
            self._added_again.remove(key)
            self.add(key)
        if waiter:
            waiter.set()
        self._changed.set()

    def _clear_timer(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer[1].cancel()
