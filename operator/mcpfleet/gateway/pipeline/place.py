"""Placement: which replica runs a call, and on which connection."""

import asyncio
from time import monotonic

from mcpfleet.api.spec import SessionMode
from mcpfleet.fleet import quota
from mcpfleet.fleet.backends.session_pool import StateLost
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.peers.forwarding import HEADER, PeerGone, ReplicaBackend, Unreached
from mcpfleet.gateway.peers.peers import Peers
from mcpfleet.gateway.pipeline.call import Call, Forward, Refusal, Stage
from mcpfleet.gateway.pipeline.deadline import Overdue
from mcpfleet.net.http_request import Response
from mcpfleet.runtime.failure import Failure


async def forward(call: Call, backend: ReplicaBackend) -> Forward | Refusal | None:
    """None when that replica has ended, and did not take the call."""
    call.forwarded = True
    try:
        return Forward(await backend.call(call.context, call.deadline))
    except PeerGone:
        call.forwarded = False
        return None
    except Failure as failure:
        return Refusal(failure, may_have_run=not isinstance(failure, Unreached))


class PlaceByQuota(Stage):
    """A quota that a user has set holds for the installation, so one replica admits all of its calls."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    def applies(self, service: Service) -> bool:
        return quota.is_set(service.desired.spec.limits) or quota.is_set(service.settings.limits)

    async def enter(self, call: Call) -> Forward | Refusal | None:
        peers, counted = self._peers, call.service.owner or call.service
        await peers.quotas.holder(counted)  # Also for a forwarded call: the role may have been passed to us.
        if await peers.quotas.give_up(counted) and call.context.hops:
            del call.context.writer.headers[HEADER]  # With no receipt, the sender places the call anew.
            return Forward(Response(status=410))
        if call.context.hops:
            return None  # The replica that forwarded it has placed it.
        for _ in range(3):
            holder = await peers.quotas.holder(counted)
            if holder == peers.own:
                return None
            if outcome := await forward(call, peers.forwarder.backend(holder)):
                return outcome
            await peers.quotas.take_from(counted, holder)
        raise Unreached


class PlaceBySession(Stage):
    """With `session: PerCaller`, a call goes to its caller's own connection, on whichever replica that is."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    def applies(self, service: Service) -> bool:
        return service.settings.session is SessionMode.PER_CALLER or service.sessions_ended_at is not None

    async def enter(self, call: Call) -> Forward | Refusal | None:
        affinity, context, service = self._peers.sessions, call.context, call.service
        if service.settings.session is not SessionMode.PER_CALLER:
            await affinity.report_loss(context, service)
            return None
        gone = None
        while True:
            try:
                async with asyncio.timeout(call.deadline - monotonic()):
                    found = await affinity.find(context, service, cached=gone is None)
            except TimeoutError:
                raise Overdue(f"Your own connection was not open within {call.route.timeout:g} s.") from None
            if not isinstance(found, str):
                call.backend = found
                return None
            if found == gone:
                await affinity.start_afresh(context, service)
                raise StateLost
            if outcome := await forward(call, self._peers.forwarder.backend(found)):
                return outcome
            gone = found  # The caller may have been told already, and have started afresh elsewhere.
