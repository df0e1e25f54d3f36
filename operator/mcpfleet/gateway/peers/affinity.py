"""For `session: PerCaller`: which replica holds a caller's own connection, and whether it still exists.

A claim outlives its connection. Whoever finds a claim and no connection knows that state was lost.
"""

from functools import partial
from hashlib import sha256
from time import monotonic

from cachetools import LRUCache, TTLCache

from mcpfleet.fleet.backends.session_pool import CallerBackend, StateLost
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.ports import Replicas
from mcpfleet.protocol.capabilities import Capabilities
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.single_flight import SingleFlight

CLAIMS_PER_SECOND, CLAIM_BURST = 10, 100
LOST_CLAIMS_PER_AGENT = 1000
"""The callers of one agent that are still told of their loss. Older claims are released."""
_HOLDER_SECONDS = 30
_CALLERS_REMEMBERED = 10_000


class SessionAffinity:
    def __init__(self, fleet: Fleet, replicas: Replicas) -> None:
        self._fleet = fleet
        self._replicas = replicas
        self._holders: TTLCache[str, str] = TTLCache(_CALLERS_REMEMBERED, _HOLDER_SECONDS)
        self._told: LRUCache[tuple[str, float], bool] = LRUCache(_CALLERS_REMEMBERED)
        """The callers that have nothing more to learn about the end of `session: PerCaller`."""
        self._opening: SingleFlight[CallerBackend | str] = SingleFlight()
        self._limiter = KeyedRateLimiter(CLAIMS_PER_SECOND, CLAIM_BURST)
        self._claims: dict[str, dict[str, str]] = {}
        """Ours, by agent and oldest first, each with its service."""

    async def find(self, context: RequestContext, service: Service, cached: bool) -> CallerBackend | str:
        """The caller's connection, or the replica that has it. Raises `Failure`."""
        await service.backend.sessions.learn_era()
        name = _claim_name(context, service)
        if session := service.backend.sessions.get(name):
            return session
        if cached and not context.hops and (holder := self._holders.get(name)):
            return holder
        if name not in self._opening:
            self._charge(service.namespace)
        # It goes on if the caller hangs up, or a claim would be left that looks like lost state.
        claim = partial(self._claim, name, service, context.caller.username, context.capabilities)
        return await self._opening.run(name, claim)

    async def report_loss(self, context: RequestContext, service: Service) -> None:
        """Raises `StateLost` once for a caller whose connection ended with `session: PerCaller`."""
        name, ended_at = _claim_name(context, service), service.sessions_ended_at
        if ended_at is None or monotonic() > ended_at + service.settings.timeouts.session:
            return
        if (name, ended_at) in self._told:
            return
        self._charge(service.namespace)
        holder = await self._replicas.holder(name)
        self._told[name, ended_at] = True
        if holder:
            self._holders[name] = holder
            await self._release(name, service)
            raise StateLost

    async def start_afresh(self, context: RequestContext, service: Service) -> None:
        await self._forget(_claim_name(context, service), service, None)

    async def end_session(self, context: RequestContext) -> None:
        ours = self._claims.get(context.namespace, {})
        for service in map(context.directory.get, set(ours.values())):
            if service and (name := _claim_name(context, service)) in ours:
                await self._release(name, service)

    async def _claim(
        self, name: str, service: Service, account: str, capabilities: Capabilities
    ) -> CallerBackend | str:
        self._holders.pop(name, None)
        holder, fresh = await self._replicas.claim(name)
        if holder != self._replicas.own:
            self._holders[name] = holder
            return holder
        try:
            if not fresh:
                raise StateLost
            on_lost = partial(self._forget, name, service)
            session = await service.backend.sessions.open(name, account, capabilities, on_lost)
        except Exception:
            await self._release(name, service)
            raise
        self._claims.setdefault(service.namespace, {})[name] = service.name
        self._fleet.runtime.spawn(self._forget_oldest(service.namespace))
        return session

    async def _forget(self, name: str, service: Service, lost: CallerBackend | None) -> None:
        """The caller is being told of its loss. Another of its calls may have started afresh already."""
        if name not in self._opening and service.backend.sessions.get(name) in (None, lost):
            await self._release(name, service)

    async def _release(self, name: str, service: Service) -> None:
        service.backend.sessions.close(name)
        self._claims.get(service.namespace, {}).pop(name, None)
        await self._replicas.release(name, self._holders.pop(name, self._replicas.own))

    async def _forget_oldest(self, namespace: str) -> None:
        ours = self._claims[namespace]
        services = {name: self._fleet.get((namespace, service)) for name, service in ours.items()}
        lost = [name for name, it in services.items() if not (it and it.backend.sessions.get(name))]
        for name in lost[:-LOST_CLAIMS_PER_AGENT]:
            if ours.pop(name, None):
                await self._replicas.release(name, self._replicas.own)

    def _charge(self, namespace: str) -> None:
        """Each look at a claim is a request to the API server."""
        if wait := self._limiter.delay(namespace):
            message = f"An agent may open {CLAIMS_PER_SECOND} connections for callers a second."
            raise Throttled("TooManySessions", message, wait)
        self._limiter.take(namespace)


def _claim_name(context: RequestContext, service: Service) -> str:
    variant = service.backend.sessions.variant(context.capabilities)
    return sha256(f"{service.namespace}/{service.name} {context.user}{variant}".encode()).hexdigest()[:32]
