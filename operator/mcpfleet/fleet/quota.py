"""A service's limits on calls."""

from collections import Counter
from collections.abc import Callable
from time import monotonic

from cachetools import LRUCache

from mcpfleet.api.spec import CALLS_IN_FLIGHT, CALLS_IN_FLIGHT_PER_CALLER, Limits
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

_DELAYS_REMEMBERED = 1000


def is_set(limits: Limits) -> bool:
    """Whether the user has set a quota. The defaults only protect each replica."""
    quotas = (it.calls_per_second or it.calls_in_flight for it in (limits, limits.per_caller))
    return any(quotas) or "sessions" in limits.model_fields_set


class Quota:
    def __init__(self, limits: Limits, clock: Callable[[], float] = monotonic) -> None:
        self.in_flight = 0
        self._clock = clock
        self.by_caller: dict[str, int] = {}
        self.elsewhere: Counter[str] | None = None
        """By caller: the calls that are still in flight on draining replicas."""
        self._delayed: LRUCache[tuple[str, str], float] | None = None
        """When the server takes a caller's next use of a name, if it has said so."""
        self.configure(limits)

    def configure(self, limits: Limits) -> None:
        self.limits = limits
        self._most = limits.calls_in_flight or CALLS_IN_FLIGHT
        self._most_per_caller = limits.per_caller.calls_in_flight or CALLS_IN_FLIGHT_PER_CALLER
        self._rates = [
            (KeyedRateLimiter(rate, max(rate, 1)), rate, it is not limits)
            for it in (limits.per_caller, limits)
            if (rate := it.calls_per_second)
        ]

    def enter(self, caller: str, name: str, owners: "Quota | None" = None) -> None:
        """Raises `Throttled`, or counts the call until `leave`. A borrower's also counts for its owner."""
        own, total = self.by_caller.get(caller, 0), self.in_flight
        if self.elsewhere:
            own, total = own + self.elsewhere[caller], total + self.elsewhere.total()
        if own >= self._most_per_caller:
            message = f"You already have {own} calls in flight, the limit per caller."
            raise Throttled("TooManyCalls", message, 1)
        if total >= self._most:
            raise Throttled("TooManyCalls", f"It already has {total} calls in flight, its limit.", 1)
        if self._delayed is not None and (wait := self._delayed.get((caller, name), 0) - self._clock()) > 0:
            raise Throttled(
                "RateLimited", "The server has asked you to wait before you use this again.", wait
            )
        if self._rates:
            self._charge(caller)
        if owners:
            owners.enter(caller, name)
        self.in_flight += 1
        self.by_caller[caller] = self.by_caller.get(caller, 0) + 1

    def leave(self, caller: str, owners: "Quota | None" = None) -> None:
        if owners:
            owners.leave(caller)
        self.in_flight -= 1
        if own := self.by_caller.pop(caller) - 1:
            self.by_caller[caller] = own

    def delay(self, caller: str, name: str, seconds: float) -> None:
        """Remembers a server's Retry-After. It concerns only the caller and the tool that got it."""
        if self._delayed is None:
            self._delayed = LRUCache(_DELAYS_REMEMBERED)
        self._delayed[caller, name] = self._clock() + seconds

    def _charge(self, caller: str) -> None:
        for limiter, rate, per_caller in self._rates:
            if wait := limiter.delay(caller if per_caller else None):
                message = f"The limit for {'each caller' if per_caller else 'all callers'} is {rate:g}"
                raise Throttled("RateLimited", f"{message} calls a second.", wait)
        for limiter, _, per_caller in self._rates:
            limiter.take(caller if per_caller else None)
