"""Who holds a JWT of the company's issuer."""

import asyncio
from base64 import urlsafe_b64decode
from collections.abc import Callable
from dataclasses import replace

import msgspec

from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.oidc.claims import ClaimMapping
from mcpfleet.auth.oidc.issuer import CompanyIssuer, invalid_token, key_id_of, strings
from mcpfleet.gateway.ports import Caller
from mcpfleet.kube.refreshing_cache import RefreshingCache

MAX_JWT_BYTES = 16 << 10
MAX_TOKENS = 10_000


class _Unverified(msgspec.Struct):
    iss: str


class RememberedTokens:
    """The part of an `Authenticator` that answers for tokens which were checked a moment ago."""

    def __init__(self, policy: ReviewPolicy) -> None:
        self._policy = policy
        self._holders: RefreshingCache[Caller] = RefreshingCache(MAX_TOKENS, policy.clock)

    def known(self, token: str) -> Caller | None:
        entry = self._holders.fresh(token)
        return entry.value if entry else None

    def _seconds_left(self, expiry: float) -> float:
        if (seconds := expiry - self._policy.wall_clock()) <= 0:
            raise invalid_token("it has expired.")
        return seconds


class JwtAuthenticator(RememberedTokens):
    def __init__(
        self,
        issuer: CompanyIssuer,
        mapping: ClaimMapping,
        path_of: Callable[[str], str | None],
        policy: ReviewPolicy,
    ) -> None:
        """`path_of` gives an audience's endpoint: "" for the whole gateway, and None if it is not ours."""
        super().__init__(policy)
        self._issuer = issuer
        self._mapping = mapping
        self._path_of = path_of
        self._verifying = asyncio.Lock()

    def recognizes(self, token: str) -> bool:
        try:
            _, payload, _ = token.split(".")
            named = msgspec.json.decode(urlsafe_b64decode(payload + "=="), type=_Unverified).iss
        except (ValueError, RecursionError):
            return False
        return named.rstrip("/") == self._issuer.url.rstrip("/")

    async def holder(self, token: str) -> Caller:
        if len(token) > MAX_JWT_BYTES:
            raise invalid_token(f"it is over the limit of {MAX_JWT_BYTES >> 10} KiB.")
        keys = await self._issuer.keys(key_id_of(token))
        # One signature is checked in each turn of the event loop, so forgeries cannot hold up other calls.
        async with self._verifying:
            await asyncio.sleep(0)
            if caller := self.known(token):
                return caller
            claims = self._issuer.verify(token, keys)
        audiences = strings(claims["aud"])
        paths = tuple(path for path in map(self._path_of, audiences) if path is not None)
        if not paths:
            raise invalid_token(f"its audience {', '.join(audiences)[:200]!r} is not this gateway's.")
        if "cnf" in claims:
            raise invalid_token("it is bound to a key, and the gateway takes bearer tokens only.")
        caller = replace(self._mapping.caller(claims), endpoints=() if "" in paths else paths)
        self._holders.put(token, caller, min(self._policy.ttl, self._seconds_left(claims["exp"])))
        return caller
