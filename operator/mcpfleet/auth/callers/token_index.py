"""The McpTokens that exist. The leader removes expired ones, and lets the others' users reach the gateway."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from mcpfleet.api.tokens import LONGEST_SECONDS
from mcpfleet.auth.callers.admission import AdmissionProof
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError, ignoring
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import MCP_TOKEN, ROLE_BINDING, Object, created_at
from mcpfleet.kube.leases import Installation
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.work_queue import Key

log = logging.getLogger(__name__)

MAX_PROXY_USERS = 3000
_SWEEP_SECONDS = 10
_PAUSE_SECONDS = 0.25


def expiry_of(token: Object) -> float:
    seconds: int = token["spec"]["expirationSeconds"]
    return created_at(token) + min(seconds, LONGEST_SECONDS)


class _Entry(NamedTuple):
    user: str
    created_at: float
    expires_at: float


class TokenIndex:
    def __init__(
        self,
        kube: Kube,
        installation: Installation,
        scopes: list[str],
        admission: AdmissionProof,
        leading: Callable[[], bool],
    ) -> None:
        self._kube = kube
        self._binding = installation.namespace, f"{installation.name}-proxy-callers"
        self._admission = admission
        self._leading = leading
        self._entries: dict[Key, _Entry] = {}
        self._changed = asyncio.Event()
        self._warnings = KeyedRateLimiter(1 / 600, 1)
        self.informers = [Informer(kube, MCP_TOKEN, scope, self._on_change) for scope in scopes]

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def _on_change(self, key: Key, token: Object | None) -> None:
        if token is None or "deletionTimestamp" in token["metadata"]:
            self._entries.pop(key, None)
        else:
            self._entries[key] = _Entry(token["spec"]["user"], created_at(token), expiry_of(token))
        self._changed.set()

    async def remove_expired(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.time()
            for key in [key for key, entry in self._entries.items() if entry.expires_at <= now]:
                if self._leading():
                    try:
                        await self._kube.delete(MCP_TOKEN, *key)
                    except KubeError as error:
                        log.warning("Cannot remove an expired McpToken in %s: %s", key[0], error)
                        if error.transient:
                            break

    async def bind_proxy_users(self) -> NoReturn:
        """Keeps the tokens' users in the chart's RoleBinding for the gateway's Service proxy.

        That Service is in the operator's namespace, which no RoleBinding in a tenant's namespace can open.
        """
        for ready in (self._admission.tried, *(informer.has_synced for informer in self.informers)):
            await ready.wait()
        while True:
            while not self._leading():
                await asyncio.sleep(1)
            self._changed.clear()
            again = bool(self._entries)
            try:
                with ignoring(404):  # Without the chart there is no such binding.
                    await self._bind(self._users())
            except KubeError as error:
                again = again or error.transient
                if self._warnings.admit():
                    log.warning("Cannot let callers use the Service proxy: %s", error)
            await asyncio.sleep(_PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_SECONDS if again else None):
                    await self._changed.wait()

    def _users(self) -> list[str]:
        """Past the limit, the namespaces with the most users lose theirs first."""
        if not (proof := self._admission.latest):
            return []
        trusted = {(key[0], it.user) for key, it in self._entries.items() if it.created_at >= proof.since}
        counts: Counter[str] = Counter()
        ranks: dict[str, int] = {}
        for namespace, user in sorted(trusted):
            counts[namespace] += 1
            ranks[user] = min(counts[namespace], ranks.get(user, counts[namespace]))
        return sorted(sorted(ranks, key=ranks.__getitem__)[:MAX_PROXY_USERS])

    async def _bind(self, users: list[str]) -> None:
        subjects = [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": it} for it in users]
        if (await self._kube.get(ROLE_BINDING, *self._binding)).get("subjects", []) != subjects:
            await self._kube.patch(ROLE_BINDING, *self._binding, {"subjects": subjects})
