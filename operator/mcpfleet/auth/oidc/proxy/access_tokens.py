"""The gateway's own access tokens. Each names a sign-in, and works only while that lasts."""

from functools import partial

from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.oidc.issuer import invalid_token
from mcpfleet.auth.oidc.jwts import MAX_TOKENS, RememberedTokens
from mcpfleet.auth.oidc.proxy.store import SignInStore
from mcpfleet.gateway.ports import Caller
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.kube.refreshing_cache import RefreshingCache

_PREFIX = "mcpfleet-at."


class AccessGrant(Sealed):
    sign_in: str
    client_id: str


class AccessTokens(RememberedTokens):
    """An `Authenticator`. A sign-in is read as often as a ServiceAccount's token is reviewed."""

    def __init__(self, seal: Seal, store: SignInStore, policy: ReviewPolicy) -> None:
        super().__init__(policy)
        self._seal = seal
        self._store = store
        self._sign_ins: RefreshingCache[Caller | None] = RefreshingCache(MAX_TOKENS, policy.clock)

    def issue(self, grant: AccessGrant) -> str:
        return _PREFIX + self._seal.close(grant, "")

    def open(self, token: str) -> AccessGrant | None:
        return self._seal.open(AccessGrant, token.removeprefix(_PREFIX), "")

    def recognizes(self, token: str) -> bool:
        return token.startswith(_PREFIX)

    async def holder(self, token: str) -> Caller:
        if not (grant := self.open(token)):
            raise invalid_token("it has expired, or this gateway did not issue it.")
        entry = await self._sign_ins.get(grant.sign_in, partial(self._read, grant.sign_in))
        if entry.value is None:
            raise invalid_token("its sign-in has ended.")
        fresh_for = entry.refresh_at - self._policy.clock()
        self._holders.put(token, entry.value, min(fresh_for, self._seconds_left(grant.expires)))
        return entry.value

    async def _read(self, sign_in: str) -> tuple[Caller | None, float]:
        stored = await self._store.find(sign_in)
        return stored.state.person.caller if stored else None, self._policy.ttl
