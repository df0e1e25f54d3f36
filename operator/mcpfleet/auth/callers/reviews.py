"""TokenReviews and SubjectAccessReviews, rate-limited so that no caller can flood the API server."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from mcpfleet.gateway.ports import Refused
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Kind, Object
from mcpfleet.observability.metrics import ACCESS_REVIEWS
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

log = logging.getLogger(__name__)

_NAMESPACE_FACTOR = 4
_LONGEST_WAIT = 2


@dataclass(frozen=True)
class ReviewPolicy:
    """How long an answer is trusted, and how many reviews one account may cause."""

    ttl: float = 10
    per_second: float = 50
    burst: int = 100
    clock: Callable[[], float] = time.monotonic
    wall_clock: Callable[[], float] = time.time


def _namespace_of(subject: str) -> str:
    """The subject is system:serviceaccount:NAMESPACE:NAME or system:serviceaccounts:NAMESPACE."""
    return ":".join(subject.split(":")[:3])


class Reviews:
    """Each subject has a budget. So has each namespace, since it can make many accounts."""

    def __init__(self, kube: Kube, kind: Kind, policy: ReviewPolicy) -> None:
        self._kube = kube
        self._kind = kind
        self._limiter = KeyedRateLimiter(policy.per_second, policy.burst)
        self._namespaces = KeyedRateLimiter(
            _NAMESPACE_FACTOR * policy.per_second, _NAMESPACE_FACTOR * policy.burst
        )
        self._warnings = KeyedRateLimiter(1 / 30, 1)

    def over_budget(self, subject: str) -> bool:
        return self._delay(subject) > 0

    def _delay(self, subject: str) -> float:
        return max(self._limiter.delay(subject), self._namespaces.delay(_namespace_of(subject)))

    async def ask(self, subject: str, spec: Object) -> Object:
        """The review's status. Raises `KubeError`, or `Refused` when the subject is far over its budget."""
        delay = self._delay(subject)
        if delay > _LONGEST_WAIT:
            ACCESS_REVIEWS.labels(self._kind.kind, "limited").inc()
            raise Refused(429, "This caller needs too many access checks at once. Retry shortly.", delay)
        self._limiter.take(subject)
        self._namespaces.take(_namespace_of(subject))
        await asyncio.sleep(delay)
        try:
            review = await self._kube.promptly(self._kube.create(self._kind, "", {"spec": spec}))
        except KubeError as error:
            ACCESS_REVIEWS.labels(self._kind.kind, "error").inc()
            if self._warnings.admit():
                log.warning("Cannot check callers' access: %s", error)
            raise
        status: Object = review.get("status", {})
        passed = status.get("allowed") or status.get("authenticated")
        ACCESS_REVIEWS.labels(self._kind.kind, "allowed" if passed else "denied").inc()
        return status
