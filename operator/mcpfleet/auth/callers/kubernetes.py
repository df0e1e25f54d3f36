"""The gateway's `Access`, by TokenReview and SubjectAccessReview."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from mcpfleet.auth.callers.grants import AccessRequest, Grants
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.callers.tokens import TokenAuthenticator
from mcpfleet.gateway.ports import Caller, Refused, Right
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.runtime.deadline import within

_START_UP_WAIT = 30


def _unavailable() -> Refused:
    return Refused(503, "The Kubernetes API server cannot confirm this caller's access. Retry shortly.", 2)


class Authenticator(Protocol):
    """Finds the holder of one kind of token, other than a ServiceAccount's."""

    def known(self, token: str) -> Caller | None:
        """The holder, if the answer is cached and fresh. It runs on every request, with any kind of token."""

    def recognizes(self, token: str) -> bool:
        """Whether the token looks like one of this kind. No other authenticator is asked then."""

    async def holder(self, token: str) -> Caller:
        """Raises `Refused`, or `KubeError` when the API server cannot answer."""


class KubernetesAccess:
    """Lets nobody in before `ready`: a replica that does not know its services yet would give wrong lists."""

    def __init__(
        self, kube: Kube, policy: ReviewPolicy, ready: asyncio.Event, others: Sequence[Authenticator] = ()
    ) -> None:
        self._tokens = TokenAuthenticator(kube, policy)
        self._others = others
        self._grants = Grants(kube, policy)
        self._ready = ready
        self._clock = policy.clock

    async def authenticate(self, token: str) -> Caller:
        if caller := self._tokens.known(token):
            return caller
        for other in self._others:
            if caller := other.known(token):
                return caller
        try:
            if not self._ready.is_set():
                await within(self._ready.wait(), _START_UP_WAIT)
            for other in self._others:
                if other.recognizes(token):
                    return await other.holder(token)
            return await self._tokens.holder(token)
        except TimeoutError:
            raise Refused(503, "This replica is still starting. Retry shortly.", 2) from None
        except KubeError:
            raise _unavailable() from None

    async def permitted(
        self, caller: Caller, right: Right, namespace: str, names: frozenset[str]
    ) -> frozenset[str] | None:
        if caller.namespace and caller.namespace != namespace:
            return frozenset()
        try:
            request = AccessRequest(caller.username, caller.groups, right, namespace)
            return await self._grants.among(request, names)
        except KubeError:
            raise _unavailable() from None

    async def lends(self, owner: tuple[str, str], borrower: str) -> tuple[bool | None, float]:
        """The controller's `Lends`. An unconfirmed loan ends, or a flood of reviews could prolong it."""
        request = AccessRequest("", (f"system:serviceaccounts:{borrower}",), "borrow", owner[0])
        try:
            answer = await self._grants.decide(request, owner[1])
        except (KubeError, Refused):
            return None, 2
        return answer.value, max(0.1, answer.expires_at - self._clock())
