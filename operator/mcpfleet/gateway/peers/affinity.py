"""For `session: PerCaller`: which replica holds a caller's own connection, and whether it still exists.

A claim outlives its connection. Whoever finds a claim and no connection knows that state was lost.
"""

import asyncio
from hashlib import sha256
from time import monotonic

from cachetools import LRUCache, TTLCache

from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.fleet.session_pool import StateLost
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.ports import Replicas
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.token_bucket import TokenBucket
from mcpfleet.upstream.connection import Connection

CLAIMS_PER_SECOND, CLAIM_BURST = 10, 100
LOST_CLAIMS_PER_AGENT = 1000
"""The callers of one agent that are still told of their loss. Older claims are released."""
_HOLDER_SECONDS = 30


class SessionAffinity:
    def __init__(self, fleet: Fleet, replicas: Replicas) -> None:
        self._fleet = fleet
        self._replicas = replicas
        self._holders: TTLCache[str, str] = TTLCache(10_000, _HOLDER_SECONDS)
        self._opening: dict[str, asyncio.Task[Connection | str]] = {}
        self._rates: LRUCache[str, TokenBucket] = LRUCache(10_000)
        self._claims: dict[str, dict[str, str]] = {}
        """Ours, by agent and oldest first, each with its service."""

    async def find(self, context: RequestContext, service: Service, remembered: bool) -> Connection | str:
        """The caller's connection, or the replica that has it, if only as `remembered`. Raises `Failure`."""
        name = _claim_name(context, service)
        if seat := service.session_pool.get(name):
            return seat
        if remembered and not context.hops and (holder := self._holders.get(name)):
            return holder
        if name not in self._opening:
            self._charge(service.namespace)
            # It goes on if the caller hangs up, or a claim would be left that looks like lost state.
            self._opening[name] = asyncio.create_task(self._claim(name, service))
            self._opening[name].add_done_callback(lambda task: self._opened(name, task))
        return await asyncio.shield(self._opening[name])

    async def start_afresh(self, context: RequestContext, service: Service, lost: Connection | None) -> None:
        """The caller is being told of its loss. Another of its calls may have started afresh already."""
        name = _claim_name(context, service)
        if name not in self._opening and service.session_pool.get(name) in (None, lost):
            await self._release(name, service)

    async def end_session(self, context: RequestContext) -> None:
        ours = self._claims.get(context.namespace, {})
        for service in map(context.directory.get, set(ours.values())):
            if service and (name := _claim_name(context, service)) in ours:
                await self._release(name, service)

    async def _claim(self, name: str, service: Service) -> Connection | str:
        self._holders.pop(name, None)
        holder, fresh = await self._replicas.claim(name)
        if holder != self._replicas.own:
            self._holders[name] = holder
            return holder
        if not fresh:
            raise StateLost
        try:
            seat = await service.session_pool.open(name)
        except Exception:
            await self._release(name, service)
            raise
        self._claims.setdefault(service.namespace, {})[name] = service.name
        self._fleet.runtime.spawn(self._forget_oldest(service.namespace))
        return seat

    def _opened(self, name: str, task: asyncio.Task[Connection | str]) -> None:
        del self._opening[name]
        if not task.cancelled():
            task.exception()  # Its caller may have left.

    async def _release(self, name: str, service: Service) -> None:
        service.session_pool.close(name)
        self._claims.get(service.namespace, {}).pop(name, None)
        await self._replicas.release(name, self._holders.pop(name, self._replicas.own))

    async def _forget_oldest(self, namespace: str) -> None:
        ours = self._claims[namespace]
        services = {name: self._fleet.get((namespace, service)) for name, service in ours.items()}
        lost = [
            name for name, service in services.items() if not (service and service.session_pool.get(name))
        ]
        for name in lost[:-LOST_CLAIMS_PER_AGENT]:
            if ours.pop(name, None):
                await self._replicas.release(name, self._replicas.own)

    def _charge(self, namespace: str) -> None:
        """Each claim is a request to the API server."""
        bucket = self._rates.setdefault(namespace, TokenBucket(CLAIMS_PER_SECOND, CLAIM_BURST))
        if wait := bucket.wait(monotonic()):
            message = f"An agent may open {CLAIMS_PER_SECOND} connections for callers a second."
            raise Throttled("TooManySessions", message, wait)
        bucket.take()


def _claim_name(context: RequestContext, service: Service) -> str:
    return sha256(f"{service.namespace}/{service.name} {context.user}".encode()).hexdigest()[:32]
