"""A bounded cache of the API server's answers, which asks each question once at a time."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from mcpfleet.kube.errors import KubeError
from mcpfleet.runtime.deadline import within

V = TypeVar("V")

OUTAGE_GRACE = 300
"""Seconds for which an answer stands in while the API server cannot give a new one."""
_STAND_IN_SECONDS = 10
_ASK_SECONDS = 5

Ask = Callable[[], Awaitable[tuple[V, float]]]
"""Gives the answer, and the seconds for which it holds."""


@dataclass(slots=True)
class CacheEntry(Generic[V]):
    value: V
    given_at: float
    refresh_at: float
    """Shortly before it expires, so that a busy key never waits."""
    expires_at: float

    def useless(self, now: float) -> bool:
        return now > max(self.expires_at, self.given_at + OUTAGE_GRACE)


class RefreshingCache(Generic[V]):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: OrderedDict[Hashable, CacheEntry[V]] = OrderedDict()
        self._asking: dict[Hashable, asyncio.Task[CacheEntry[V]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held

    def last(self, key: Hashable) -> V | None:
        return self._held[key].value if key in self._held else None

    def fresh(self, key: Hashable) -> CacheEntry[V] | None:
        answer = self._held.get(key)
        return answer if answer and time.monotonic() < answer.refresh_at else None

    async def get(self, key: Hashable, ask: Ask[V]) -> CacheEntry[V]:
        if answer := self.fresh(key):
            return answer
        if key not in self._asking:
            self._asking[key] = task = asyncio.create_task(self._ask(key, ask))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody may wait.
        answer = self._held.get(key)
        if answer and time.monotonic() < answer.expires_at:
            return answer
        return await asyncio.shield(self._asking[key])

    def put(self, key: Hashable, value: V, seconds: float) -> CacheEntry[V]:
        now = time.monotonic()
        self._held[key] = answer = CacheEntry(value, now, now + 0.8 * seconds, now + seconds)
        self._held.move_to_end(key)
        while len(self._held) > self._limit or next(iter(self._held.values())).useless(now):
            self._held.popitem(last=False)
        return answer

    async def _ask(self, key: Hashable, ask: Ask[V]) -> CacheEntry[V]:
        try:
            return self.put(key, *await ask())
        except KubeError:  # Even a refusal: an API server that is starting forbids what it will allow.
            now, old = time.monotonic(), self._held.get(key)
            if not (old and now < old.given_at + OUTAGE_GRACE):
                raise
            old.expires_at = min(now + _STAND_IN_SECONDS, old.given_at + OUTAGE_GRACE)
            old.refresh_at = min(now + 1, old.expires_at)
            return old
        finally:
            del self._asking[key]


async def promptly(request: Awaitable[V]) -> V:
    """For a request that a caller is waiting on: a hung API server counts as one that is down."""
    try:
        return await within(request, _ASK_SECONDS)
    except TimeoutError:
        raise KubeError(0, f"The Kubernetes API server gave no answer in {_ASK_SECONDS} s.") from None
