"""Who holds a kubeconfig user's token, by its McpToken."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple, NoReturn

from mcpfleet.api import tokens
from mcpfleet.auth.callers.admission import AdmissionProof, NotInForce
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.callers.token_index import TokenIndex, expiry_of
from mcpfleet.auth.callers.tokens import MAX_TOKENS
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.kube.client import Kube
from mcpfleet.kube.kinds import MCP_TOKEN, created_at
from mcpfleet.kube.leases import Installation
from mcpfleet.kube.refreshing_cache import RefreshingCache
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.work_queue import Key

_NEW_ONE = "`mcpfleet token -n NAMESPACE` prints a new one."
_UNKNOWN = f"The token has expired, or its McpToken has been deleted. {_NEW_ONE}"
_UNPROVEN = (
    f"The token was made when the policy {tokens.POLICY_NAME} was not known to be in force. {_NEW_ONE}"
)
_WATCH_DELAY = 0.5


class _Holder(NamedTuple):
    caller: Caller
    expires_at: float
    object_uid: str


class KubeconfigUsers:
    def __init__(
        self,
        kube: Kube,
        policy: ReviewPolicy,
        installation: Installation,
        scopes: list[str],
        leading: Callable[[], bool],
    ) -> None:
        self._kube = kube
        self._scopes = scopes
        self._ttl, self._wall_clock = policy.ttl, policy.wall_clock
        self.admission = AdmissionProof(kube, installation, scopes)
        self._index = TokenIndex(kube, installation, scopes, self.admission, leading)
        self._holders: RefreshingCache[_Holder | str] = RefreshingCache(MAX_TOKENS, policy.clock)
        """A token's holder, or why it is refused."""
        self._unlisted = KeyedRateLimiter(per_second=5, burst=20)
        self._reads = KeyedRateLimiter(4 * policy.per_second, 4 * policy.burst)

    def loops(self) -> list[Coroutine[Any, Any, NoReturn]]:
        informers = (it.run() for it in (*self.admission.informers, *self._index.informers))
        return [
            *informers,
            self.admission.run(),
            self._index.remove_expired(),
            self._index.bind_proxy_users(),
        ]

    def known(self, token: str) -> Caller | None:
        """The token's holder, if the answer is cached and fresh."""
        answer = self._holders.fresh(token)
        if answer and isinstance(answer.value, _Holder) and self._wall_clock() < answer.value.expires_at:
            return answer.value.caller
        return None

    def recognizes(self, token: str) -> bool:
        return token.startswith(tokens.PREFIX)

    async def holder(self, token: str) -> Caller:
        if not (key := tokens.key_of_token(token)):
            raise Refused(401, f"The token is malformed. {_NEW_ONE}")
        if self._scopes != [""] and key[0] not in self._scopes:
            raise Refused(403, f"The token is for the namespace {key[0]}, which this gateway does not serve.")
        # Made-up tokens share a small budget. A real one needs none of it once the watch has shown it.
        if key not in self._index and token not in self._holders and not self._unlisted.admit():
            await asyncio.sleep(_WATCH_DELAY)
            if key not in self._index:
                synced = all(it.has_synced.is_set() and not it.error for it in self._index.informers)
                raise Refused(401, _UNKNOWN) if synced else Refused(429, "Too many unknown tokens.", 1)
        try:
            holder = (await self._holders.get(token, partial(self._read, token, key))).value
        except NotInForce as error:
            raise Refused(503, f"The gateway cannot trust a kubeconfig user's token. {error}", 2) from None
        if isinstance(holder, str):
            raise Refused(401, holder)
        if self._wall_clock() >= holder.expires_at:
            raise Refused(401, _UNKNOWN)
        return holder.caller

    async def _read(self, token: str, key: Key) -> tuple[_Holder | str, float]:
        if key in self._index and not self._reads.admit(key[0]):
            raise Refused(429, "This namespace has too many tokens in use at once. Retry shortly.", 1)
        found = await self._kube.promptly(self._kube.find(MCP_TOKEN, *key))
        if not found or "deletionTimestamp" in found["metadata"]:
            return _UNKNOWN, self._ttl
        metadata, spec = found["metadata"], found["spec"]
        if metadata["generation"] != 1 or not tokens.is_made_for(token, key[0], spec["user"]):
            return _UNKNOWN, self._ttl
        last = self._holders.last(token)
        proven = isinstance(last, _Holder) and last.object_uid == metadata["uid"]
        if not proven and created_at(found) < (await self.admission.current()).since:
            return _UNPROVEN, self._ttl
        caller = Caller(spec["user"], spec["uid"], tuple(spec["groups"]), namespace=key[0])
        return _Holder(caller, expiry_of(found), metadata["uid"]), self._ttl
