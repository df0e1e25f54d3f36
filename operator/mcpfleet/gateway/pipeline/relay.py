"""Takes a request for a server through routing, placement and the call, to what its caller gets."""

import asyncio
from time import monotonic

from aiohttp import web

from mcpfleet.api.spec import SessionMode
from mcpfleet.fleet.catalogue.directory import Unresolved
from mcpfleet.fleet.session_pool import StateLost
from mcpfleet.gateway.context import RequestContext, invalid
from mcpfleet.gateway.mcp.sessions import SessionStates
from mcpfleet.gateway.peers.affinity import SessionAffinity
from mcpfleet.gateway.peers.forwarding import PeerGone, Peers, Unreached
from mcpfleet.gateway.pipeline import failures, routing
from mcpfleet.gateway.pipeline.call import Call, Cancelled, Overdue, ServersError, has_failed
from mcpfleet.gateway.pipeline.records import Records
from mcpfleet.gateway.pipeline.routing import Route
from mcpfleet.gateway.pipeline.suspended import CALL_IS_OVER, Parked, Questions, RequestState
from mcpfleet.gateway.ports import Refused
from mcpfleet.protocol import input_requests
from mcpfleet.protocol.errors import RpcError
from mcpfleet.protocol.messages import LOG_LEVEL_KEY, Params, value
from mcpfleet.runtime.coalesced_timer import CoalescedTimer
from mcpfleet.runtime.failure import Failure


class Relay:
    def __init__(
        self,
        peers: Peers,
        questions: Questions,
        seating: SessionAffinity,
        session_state: SessionStates,
        records: Records,
    ) -> None:
        self._peers = peers
        self._questions = questions
        self._affinity = seating
        self._session_states = session_state
        self._records = records
        self.on_failure = failures.answer
        self._soon = CoalescedTimer()
        self._cancellable: dict[tuple[str, object], Call] = {}

    async def serve(
        self, context: RequestContext, route: Route | None = None, seconds: float | None = None
    ) -> Params | web.StreamResponse:
        """The result, or another replica's response. A bridge gives `route` and `seconds`."""
        began, context.recorded = monotonic(), True
        call = span = key = None
        outcome: str | None = "error"
        reason: str | int | None = None
        try:
            try:
                route = route or routing.resolve(context)
            except Unresolved as unresolved:
                if not unresolved.down:
                    raise
                route = Route(unresolved.down, None, context.name[:128])
                route = await _resolve_once_connected(context, unresolved, route)
            if context.modern:
                level = context.meta.get(LOG_LEVEL_KEY)
            else:
                level = self._session_states.get(context.namespace, context.session).level
            call = Call(context, route, level, began, self._soon)
            context.writer.budget = route.supervisor.budget
            if context.session:
                key = context.session.id, context.message.id
                self._cancellable[key] = call
            if seconds:
                call.allow(seconds)
            state = self._questions.state_of(call) if "requestState" in context.params else None
            stateful = state or route.service.settings.session is SessionMode.PER_CALLER
            if stateful and (forwarded := await self._place(call, state)) is not None:
                outcome = None  # The other replica keeps the records.
                return forwarded
            span = self._records.begin(context, route, call.meta)
            if state or input_requests.can_be_asked(context.capabilities):
                result = await self._questions.run(call, state)
            else:
                result = await call.run()
            if input_requests.needs_input(result):
                outcome = "input_required"
                return self._questions.hand_over(call, result)
            outcome = "tool_error" if has_failed(result) else "ok"
            return result
        except Parked as parked:
            outcome = "input_required"
            return parked.result
        except asyncio.CancelledError:
            outcome = None if call and call.forwarded else "cancelled"
            raise
        except Refused:
            outcome = None  # Recorded like any other.
            raise
        except Cancelled:
            outcome = "cancelled"
            return await context.writer.finish()
        except Unresolved as unresolved:
            outcome, reason = "refused", unresolved.reason
            raise routing.refusal(unresolved, context) from None
        except RpcError as error:
            outcome, reason = "error" if isinstance(error, ServersError) else "refused", error.code
            raise
        except Failure as failure:
            assert route
            outcome, reason = failures.outcome_of(failure), failure.reason
            if isinstance(failure, StateLost) and call:
                await self._affinity.start_afresh(context, route.service, call.seat)
            sent = bool(call and call.sent)
            return self.on_failure(context, route.service, failures.as_seen(route, failure), sent)
        finally:
            if key and self._cancellable.get(key) is call:
                del self._cancellable[key]
            if outcome:
                self._records.end(context, route, began, span, outcome, reason)

    async def cancel(self, context: RequestContext) -> None:
        """Without a session, nothing tells one caller's request 1 from another's."""
        request_id = value(context.params, "requestId", int | str | float)
        if not context.session:
            return
        call = self._cancellable.get((context.session.id, request_id))
        if call:
            call.cancel()
        if not call or call.forwarded:
            await self._peers.tell_all(context)

    async def _place(self, call: Call, state: RequestState | None) -> web.StreamResponse | None:
        """Forwards the call when its state is on another replica."""
        if state and state.replica != self._peers.own:
            try:
                return await self._forward(call, state.replica)
            except PeerGone:
                if state.parked:
                    raise invalid(CALL_IS_OVER) from None
        if state and state.parked:
            call.sent = True
        elif call.service.settings.session is SessionMode.PER_CALLER:
            return await self._seat(call)
        return None

    async def _seat(self, call: Call) -> web.StreamResponse | None:
        gone = None
        while True:
            try:
                async with asyncio.timeout(call.time_left):
                    found = await self._affinity.find(call.context, call.service, remembered=gone is None)
            except TimeoutError:
                raise Overdue(f"Your own connection was not open within {call.seconds:g} s.") from None
            if not isinstance(found, str):
                call.seat = found
                return None
            if found == gone:
                raise StateLost
            try:
                return await self._forward(call, found)
            except PeerGone:
                gone = found  # The caller may have been told already, and have started afresh elsewhere.

    async def _forward(self, call: Call, peer: str) -> web.StreamResponse:
        if call.cancelled:
            raise Cancelled
        call.forwarded = True
        try:
            return await self._peers.forward(call.context, peer, call.time_left)
        except PeerGone:
            call.forwarded = False
            raise
        except Failure as failure:
            call.sent = not isinstance(failure, Unreached)
            raise


async def _resolve_once_connected(context: RequestContext, unresolved: Unresolved, likely: Route) -> Route:
    """A service that is down may have it after all."""
    service = likely.service
    seconds = service.settings.timeouts.call
    try:
        async with asyncio.timeout(seconds):
            await service.supervisor.acquire()
    except (Failure, TimeoutError) as error:
        if service.known:
            raise unresolved from None
        raise error if isinstance(error, Failure) else Overdue(f"No connection in {seconds:g} s.") from None
    return routing.resolve(context)
