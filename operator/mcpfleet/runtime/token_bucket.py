"""A token bucket."""


class TokenBucket:
    __slots__ = ("_at", "_burst", "_rate", "_tokens")

    def __init__(self, rate: float, burst: float) -> None:
        self._rate = rate
        self._burst = self._tokens = burst
        self._at = float("-inf")

    def wait(self, now: float, cost: float = 1) -> float:
        """Seconds until `cost` tokens are there; 0 when they are."""
        self._tokens = min(self._burst, self._tokens + (now - self._at) * self._rate)
        self._at = now
        return max(0.0, (cost - self._tokens) / self._rate)

    def take(self, cost: float = 1) -> None:
        self._tokens -= cost

    def refill(self) -> None:
        self._tokens = self._burst
