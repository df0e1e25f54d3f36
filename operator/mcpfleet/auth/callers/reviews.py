"""Questions to the API server about callers, paced so that no caller can flood it."""

import asyncio
import logging

from mcpfleet.gateway.ports import Refused
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Kind, Object
from mcpfleet.kube.refreshing_cache import promptly
from mcpfleet.observability.metrics import ACCESS_REVIEWS
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

log = logging.getLogger(__name__)

PER_SECOND = 50
BURST = 100
_LANES_PER_NAMESPACE = 4
_LONGEST_WAIT = 2


def _namespace_of(lane: str) -> str:
    """Of system:serviceaccount:NAMESPACE:NAME, or of the group system:serviceaccounts:NAMESPACE."""
    return ":".join(lane.split(":")[:3])


class Reviews:
    """Each lane, such as an account, has a budget. So has a namespace, which can make many accounts."""

    def __init__(self, kube: Kube, kind: Kind) -> None:
        self._kube = kube
        self._kind = kind
        self._limiter = KeyedRateLimiter(PER_SECOND, BURST)
        self._namespaces = KeyedRateLimiter(_LANES_PER_NAMESPACE * PER_SECOND, _LANES_PER_NAMESPACE * BURST)
        self._complaints = KeyedRateLimiter(1 / 30, 1)

    def over_budget(self, lane: str) -> bool:
        return self._delay(lane) > 0

    def _delay(self, lane: str) -> float:
        return max(self._limiter.delay(lane), self._namespaces.delay(_namespace_of(lane)))

    async def ask(self, lane: str, spec: Object) -> Object:
        """The review's status. Raises `KubeError`, or `Refused` when the lane is far over its budget."""
        delay = self._delay(lane)
        if delay > _LONGEST_WAIT:
            ACCESS_REVIEWS.labels(self._kind.kind, "limited").inc()
            raise Refused(429, "This caller needs too many access checks at once. Retry shortly.", delay)
        self._limiter.take(lane)
        self._namespaces.take(_namespace_of(lane))
        await asyncio.sleep(delay)
        try:
            review = await promptly(self._kube.create(self._kind, "", {"spec": spec}))
        except KubeError as error:
            ACCESS_REVIEWS.labels(self._kind.kind, "error").inc()
            if self._complaints.admit():
                log.warning("Cannot check callers' access: %s", error)
            raise
        status: Object = review.get("status", {})
        passed = status.get("allowed") or status.get("authenticated")
        ACCESS_REVIEWS.labels(self._kind.kind, "allowed" if passed else "denied").inc()
        return status
