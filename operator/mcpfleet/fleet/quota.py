"""A service's limits on calls, as one replica enforces them."""

from time import monotonic

from cachetools import LRUCache

from mcpfleet.api.spec import CallerLimits, Limits
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.token_bucket import TokenBucket

IN_FLIGHT_PER_SERVICE = 512
IN_FLIGHT_PER_CALLER = 256
_CALLERS_REMEMBERED = 10_000


class Quota:
    def __init__(self, limits: Limits) -> None:
        self.in_flight = 0
        self._by_caller: dict[str, int] = {}
        self.configure(limits)

    def configure(self, limits: Limits) -> None:
        self.limits = limits
        self._most = limits.calls_in_flight or IN_FLIGHT_PER_SERVICE
        self._most_per_caller = limits.per_caller.calls_in_flight or IN_FLIGHT_PER_CALLER
        self._bucket = _bucket(limits)
        self._buckets: LRUCache[str, TokenBucket | None] | None = (
            LRUCache(_CALLERS_REMEMBERED) if limits.per_caller.calls_per_second else None
        )

    def enter(self, caller: str, owners: "Quota | None" = None) -> None:
        """Raises `Throttled`, or counts the call until `leave`. A borrower's also counts for its owner."""
        own = self._by_caller.get(caller, 0)
        if own >= self._most_per_caller:
            raise Throttled(
                "TooManyCalls", f"You already have {own} calls in flight, the limit per caller.", 1
            )
        if self.in_flight >= self._most:
            raise Throttled("TooManyCalls", f"It already has {self.in_flight} calls in flight, its limit.", 1)
        if self._bucket or self._buckets is not None:
            self._charge(caller)
        if owners:
            owners.enter(caller)
        self.in_flight += 1
        self._by_caller[caller] = own + 1

    def leave(self, caller: str, owners: "Quota | None" = None) -> None:
        if owners:
            owners.leave(caller)
        self.in_flight -= 1
        if own := self._by_caller.pop(caller) - 1:
            self._by_caller[caller] = own

    def _charge(self, caller: str) -> None:
        now, limits = monotonic(), self.limits
        own = None if self._buckets is None else self._buckets.setdefault(caller, _bucket(limits.per_caller))
        for bucket, limit, whose in (
            (own, limits.per_caller, "each caller"),
            (self._bucket, limits, "all callers"),
        ):
            if bucket and (wait := bucket.wait(now)):
                message = f"The limit for {whose} is {limit.calls_per_second:g} calls a second."
                raise Throttled("RateLimited", message, wait)
        for bucket in filter(None, (own, self._bucket)):
            bucket.take()


def _bucket(limits: CallerLimits) -> TokenBucket | None:
    rate = limits.calls_per_second
    return TokenBucket(rate, max(rate, 1)) if rate else None
