"""Runs a call at its backend, and carries the server's input requests to the caller and the answers back.

A legacy caller gets a request on its call's stream. A modern caller gets an `input_required` result and
retries with the answers, so a legacy server's call stays open meanwhile.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from mcpfleet.gateway.context import RequestContext, invalid
from mcpfleet.gateway.pipeline.call import Call, Outcome, Refusal, Result, Suspended
from mcpfleet.gateway.pipeline.deadline import ANSWER_SECONDS
from mcpfleet.gateway.pipeline.exchange import Exchange, InputRequest, ServerError
from mcpfleet.gateway.pipeline.links import Links
from mcpfleet.gateway.pipeline.record import Trace
from mcpfleet.gateway.pipeline.suspended import SuspendedCalls
from mcpfleet.gateway.pipeline.tickets import Tickets
from mcpfleet.gateway.sessions import SessionStates
from mcpfleet.protocol import input_requests
from mcpfleet.protocol.errors import INTERNAL_ERROR, JsonRpcError, Throttled
from mcpfleet.protocol.messages import LOG_LEVEL_KEY, Fields, Params, as_fields, encode, value
from mcpfleet.runtime.coalesced_timer import CoalescedTimer
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure

CALL_IS_OVER = "The call that asked has ended, and may have run in part. Check before you call again."


class _Detached:
    """An exchange in a task of its own, which goes on while its caller is away."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.attended = asyncio.Event()
        self._changed = asyncio.Event()
        exchange.on_input_request = lambda _: self._changed.set()
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._on_done)

    async def attend(self) -> Params:
        """Returns the open input requests as soon as there are some, or none when the call has ended."""
        self.attended.set()
        try:
            while not self.task.done() and not (wanted := self._unanswered()):
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self.task.cancel()
            raise
        self.attended.clear()
        return {} if self.task.done() else wanted

    async def _run(self) -> Fields:
        result = await self.exchange.run()
        if not self.attended.is_set():  # The server did not wait for its answer.
            with self.exchange.budget.sending(sum(map(len, result.values()))):
                await within(self.attended.wait(), ANSWER_SECONDS)
        return result

    def _unanswered(self) -> Params:
        requests = self.exchange.input_requests.items()
        return {
            key: {"method": it.method, "params": it.params} for key, it in requests if not it.answer.done()
        }

    def _on_done(self, task: asyncio.Task[Fields]) -> None:
        self._changed.set()
        if not task.cancelled():
            task.exception()  # The caller may never come back for it.


class Dispatcher:
    def __init__(
        self,
        tickets: Tickets,
        suspended: SuspendedCalls,
        session_states: SessionStates,
        links: Links,
        task_exchange: Callable[..., Exchange],
    ) -> None:
        """`task_exchange` stands in for `Exchange` in a call that may become a task."""
        self.links = links
        self._task_exchange = task_exchange
        self.tickets = tickets
        self._suspended = suspended
        self._session_states = session_states
        self._timers = CoalescedTimer()

    def dispatch(self, call: Call, trace: Trace | None) -> Awaitable[Outcome]:
        context = call.context
        if context.modern:
            level = context.meta.get(LOG_LEVEL_KEY)
        else:
            level = self._session_states.get(context.namespace, context.session).level
        may_be_task = (call.service.runs_tasks or "task" in context.params) and context.method == "tools/call"
        make = self._task_exchange if may_be_task else Exchange
        exchange = make(call, level, trace and trace.meta, self._timers, self.links)
        if input_requests.can_be_asked(context.capabilities):
            if not context.modern:
                exchange.on_input_request = partial(self.put_on_the_stream, context)
            elif call.approver or not call.backend.modern:
                return self._attend(call, _Detached(exchange))
        return self._outcome(call, exchange, exchange.run())

    async def resume(self, call: Call, key: str) -> Outcome:
        """A modern caller's retry, for a legacy server's call that is still open."""
        context = call.context
        detached = self._suspended.take(key, _Detached)
        if detached and input_requests.WITHDRAWN in context.meta:
            detached.task.cancel()
        elif detached:
            exchange = detached.exchange
            exchange.listener, call.sent = context, monotonic()
            for name, answer in (value(context.params, "inputResponses", dict[str, Fields]) or {}).items():
                if (request := exchange.input_requests.get(name)) and not request.answer.done():
                    request.answer.set_result(input_requests.refusal_in(answer) or answer)
            return await self._attend(call, detached)
        raise invalid(CALL_IS_OVER)

    def take_answer(self, answer: RequestContext) -> str | None:
        """A legacy caller's JSON-RPC response. Returns the replica that asked, if it is another."""
        ticket, message = self.tickets.open_request_id(answer), answer.message
        if ticket.replica != self.tickets.replica:
            return ticket.replica
        if (request := self._suspended.take(ticket.key, InputRequest)) and not request.answer.done():
            given = JsonRpcError.parse(message.error) if message.error else as_fields(message.result)
            request.answer.set_result(given)
        return None

    async def _outcome(self, call: Call, exchange: Exchange, reply: Awaitable[Fields]) -> Outcome:
        try:
            result = await reply
            if "resultType" not in result or not input_requests.needs_input(result):
                return Result(result)
            for method, params in input_requests.requests_in(result).values():
                input_requests.require(call.context.capabilities, method, params)
        except (Failure, JsonRpcError) as error:
            return Refusal(error, exchange.deliveries > 0, isinstance(error, ServerError | Throttled))
        if "requestState" in result:
            result["requestState"] = self.tickets.state(call, server_state=bytes(result["requestState"]))
        return Suspended(result)

    async def _attend(self, call: Call, detached: _Detached) -> Outcome:
        if not (wanted := await detached.attend()):
            return await self._outcome(call, detached.exchange, detached.task)
        state = self.tickets.state(call, suspended=self._suspended.add(detached.task, detached))
        result = {"resultType": "input_required", "inputRequests": wanted, "requestState": state}
        return Suspended(result, detached.task)

    def put_on_the_stream(self, context: RequestContext, request: InputRequest) -> None:
        key, params = secrets.token_hex(12), dict[str, object](request.params)
        if value(request.params, "mode", str) == "url":
            params.setdefault("elicitationId", key)
        ticket = self.tickets.request_id(context, key)
        if not context.writer.send(
            encode({"jsonrpc": "2.0", "id": ticket, "method": request.method, "params": params})
        ):
            message = "The caller is not reading its event stream, so it cannot be asked."
            raise JsonRpcError(INTERNAL_ERROR, message)
        self._suspended.add(request.answer, request, key)
