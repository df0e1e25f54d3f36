"""A rate limit for each key."""

from collections.abc import Hashable
from time import monotonic

from mcpfleet.runtime.token_bucket import TokenBucket


class KeyedRateLimiter:
    """A token bucket for each key. Those that are full again are forgotten."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = burst
        self._buckets: dict[Hashable, TokenBucket] = {}
        self._sweep_at = 1024

    def delay(self, key: Hashable = None) -> float:
        """Seconds until the key has a token."""
        return self._buckets[key].wait(monotonic()) if key in self._buckets else 0

    def take(self, key: Hashable = None, cost: float = 1) -> None:
        now = monotonic()
        bucket = self._buckets.setdefault(key, TokenBucket(self._per_second, self._burst))
        bucket.wait(now)
        bucket.take(cost)
        if len(self._buckets) > self._sweep_at:
            self._buckets = {key: it for key, it in self._buckets.items() if it.wait(now, self._burst)}
            self._sweep_at = 1024 + 2 * len(self._buckets)

    def admit(self, key: Hashable = None) -> bool:
        """Takes a token if the key has one now."""
        if self.delay(key):
            return False
        self.take(key)
        return True

    def refill(self, key: Hashable = None) -> None:
        self._buckets.pop(key, None)
