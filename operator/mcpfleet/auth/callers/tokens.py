"""Who holds a ServiceAccount token."""

from functools import partial

import jwt

from mcpfleet.api.names import AUDIENCE
from mcpfleet.auth.callers.reviews import ReviewPolicy, Reviews
from mcpfleet.auth.callers.signatures import Signatures
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.refreshing_cache import RefreshingCache
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

MAX_TOKENS = 10_000
_POD_UID = "authentication.kubernetes.io/pod-uid"
_EXPIRED = (
    "The token has expired. In a Pod, read the projected token's file again for each request, "
    "as mcpfleet.sdk.auth.TokenFileAuth does. `mcpfleet token -n NAMESPACE` prints a new one."
)
_CLAIM_CHECKS: jwt.types.Options = {
    "verify_signature": False,
    "verify_aud": True,
    "verify_exp": True,
    "require": ["exp", "sub"],
}


def _unknown() -> Refused:
    return Refused(
        401,
        f"Send a live ServiceAccount token with the audience {AUDIENCE}; "
        "`mcpfleet token -n NAMESPACE` prints one.",
    )


class TokenAuthenticator:
    def __init__(self, kube: Kube, policy: ReviewPolicy) -> None:
        self._ttl, self._wall_clock = policy.ttl, policy.wall_clock
        self._reviews = Reviews(kube, kinds.TOKEN_REVIEW, policy)
        self._signatures = Signatures(kube)
        self._unverified = KeyedRateLimiter(per_second=5, burst=20)
        self._holders: RefreshingCache[tuple[Caller | None, float]] = RefreshingCache(
            MAX_TOKENS, policy.clock
        )

    def known(self, token: str) -> Caller | None:
        """The token's holder, if the answer is cached and fresh."""
        answer = self._holders.fresh(token)
        return answer.value[0] if answer and self._wall_clock() < answer.value[1] else None

    async def holder(self, token: str) -> Caller:
        try:
            claims = jwt.decode(token, options=_CLAIM_CHECKS, audience=AUDIENCE)
            genuine = await self._signatures.genuine(token)
        except jwt.ExpiredSignatureError:
            raise Refused(401, _EXPIRED) from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise _unknown() from None
        if genuine is False:
            raise _unknown()
        # Claims can be forged, so only a token with a valid signature is charged to its account.
        subject = claims["sub"] if genuine else ""
        if not genuine and token not in self._holders and not self._unverified.admit():
            raise Refused(429, "Too many tokens signed by an unknown key. Retry shortly.", 1)
        answer = await self._holders.get(token, partial(self._review, token, subject, int(claims["exp"])))
        if answer.value[0] is None:
            raise _unknown()
        return answer.value[0]

    async def _review(
        self, token: str, subject: str, expiry: float
    ) -> tuple[tuple[Caller | None, float], float]:
        status = await self._reviews.ask(subject, {"token": token, "audiences": [AUDIENCE]})
        if not status.get("authenticated") or AUDIENCE not in status.get("audiences", ()):
            return (None, expiry), self._ttl
        user = status["user"]
        pod = next(iter(user.get("extra", {}).get(_POD_UID, ())), "")
        caller = Caller(user["username"], user.get("uid", ""), tuple(user.get("groups", ())), pod)
        return (caller, expiry), self._ttl
