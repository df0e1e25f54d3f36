"""A bounded cache of the API server's answers. Concurrent misses of one key share one request."""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from mcpfleet.kube.errors import KubeError
from mcpfleet.runtime.single_flight import SingleFlight

V = TypeVar("V")

OUTAGE_GRACE = 300
"""Seconds for which an old answer is used while the API server cannot give a new one."""
_STALE_SECONDS = 10

Ask = Callable[[], Awaitable[tuple[V, float]]]
"""Gives the answer, and the seconds for which it holds."""


@dataclass(slots=True)
class CacheEntry(Generic[V]):
    value: V
    given_at: float
    refresh_at: float
    """Shortly before it expires, so that a busy key never waits."""
    expires_at: float


class RefreshingCache(Generic[V]):
    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._limit = limit
        self._entries: OrderedDict[Hashable, CacheEntry[V]] = OrderedDict()
        self._requests: SingleFlight[CacheEntry[V]] = SingleFlight()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def last(self, key: Hashable) -> V | None:
        return self._entries[key].value if key in self._entries else None

    def fresh(self, key: Hashable) -> CacheEntry[V] | None:
        answer = self._entries.get(key)
        return answer if answer and self._clock() < answer.refresh_at else None

    async def get(self, key: Hashable, ask: Ask[V]) -> CacheEntry[V]:
        if answer := self.fresh(key):
            return answer
        refresh, answer = partial(self._ask, key, ask), self._entries.get(key)
        if answer and self._clock() < answer.expires_at:
            self._requests.start(key, refresh)
            return answer
        return await self._requests.run(key, refresh)

    def put(self, key: Hashable, value: V, seconds: float) -> CacheEntry[V]:
        now = self._clock()
        self._entries[key] = answer = CacheEntry(value, now, now + 0.8 * seconds, now + seconds)
        self._entries.move_to_end(key)
        oldest = now - OUTAGE_GRACE
        while len(self._entries) > self._limit or next(iter(self._entries.values())).given_at < oldest:
            self._entries.popitem(last=False)
        return answer

    async def _ask(self, key: Hashable, ask: Ask[V]) -> CacheEntry[V]:
        try:
            return self.put(key, *await ask())
        except KubeError:  # This includes a 403, which an API server gives while it starts.
            now, old = self._clock(), self._entries.get(key)
            if not (old and now < old.given_at + OUTAGE_GRACE):
                raise
            old.expires_at = min(now + _STALE_SECONDS, old.given_at + OUTAGE_GRACE)
            old.refresh_at = min(now + 1, old.expires_at)
            return old
