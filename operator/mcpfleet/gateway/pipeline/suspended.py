"""Carries a server's questions to the caller whose call raised them, and the answers back.

A legacy caller gets a request on its call's stream. A newer one gets an `input_required` result and comes
back with the answers, so a legacy server's call is parked meanwhile. Either way the caller holds a sealed
ticket that names the replica.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass

from msgspec import Raw

from mcpfleet.gateway.context import RequestContext, invalid
from mcpfleet.gateway.pipeline.call import ANSWER_SECONDS, Call
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.protocol import input_requests
from mcpfleet.protocol.errors import INTERNAL_ERROR, RpcError
from mcpfleet.protocol.messages import Fields, Params, as_fields, encode, value


class QuestionId(Sealed):
    replica: str
    key: str


class RequestState(Sealed):
    replica: str
    parked: str | None = None
    servers: bytes | None = None
    """The server's own requestState, as JSON."""


@dataclass
class _Parked:
    call: Call
    task: asyncio.Task[Fields]
    asked: asyncio.Event


class Questions:
    def __init__(self, seal: Seal, replica: str) -> None:
        self._seal = seal
        self._replica = replica
        self._open: dict[str, asyncio.Future[Fields | RpcError]] = {}
        self._parked: dict[str, _Parked] = {}

    def __len__(self) -> int:
        return len(self._open) + len(self._parked)

    async def run(self, call: Call, state: RequestState | None) -> Fields:
        """Runs a call whose caller can be asked, or has come back with answers."""
        if not call.context.modern:
            call.on_question = self._put_on_the_stream
            return await call.run()
        if state and state.parked:
            return await self._attend(self._resume(call.context, state.parked))
        if state and state.servers:
            call.params["requestState"] = Raw(state.servers)
        connection = call.seat or call.route.supervisor.connection
        if connection and connection.transport.modern:
            return await call.run()
        asked = asyncio.Event()
        call.on_question = lambda *_: asked.set()
        return await self._attend(_Parked(call, asyncio.create_task(call.run()), asked))

    # Legacy callers.

    def _put_on_the_stream(self, call: Call, number: str) -> None:
        question, key = call.questions[number], secrets.token_hex(12)
        params: Params = dict(question.params)
        if value(question.params, "mode", str) == "url":
            params.setdefault("elicitationId", key)
        ticket = self._seal.close(QuestionId(_expiry(), self._replica, key), call.context.holder)
        request = {"jsonrpc": "2.0", "id": ticket, "method": question.method, "params": params}
        if not call.context.writer.send(encode(request)):
            raise RpcError(
                INTERNAL_ERROR, "The caller is not reading its event stream, so it cannot be asked."
            )
        self._open[key] = question.answer
        question.answer.add_done_callback(lambda _: self._open.pop(key))

    def take_answer(self, context: RequestContext) -> str | None:
        """The replica that asked, if it is another."""
        message = context.message
        ticket = self._seal.open(QuestionId, str(message.id), context.holder)
        if not ticket:
            raise invalid("This answers no question that was put to this caller, or comes too late.", 400)
        if ticket.replica != self._replica:
            return ticket.replica
        if (answer := self._open.get(ticket.key)) and not answer.done():
            answer.set_result(RpcError.parse(message.error) if message.error else as_fields(message.result))
        return None

    # Modern callers.

    def state_of(self, call: Call) -> RequestState:
        text = value(call.context.params, "requestState", str) or ""
        if call.context.modern and (state := self._seal.open(RequestState, text, _holder(call))):
            return state
        raise invalid("requestState is not one that this caller got for this request, or it has expired.")

    def hand_over(self, call: Call, result: Fields) -> Fields:
        """A modern server's `input_required`, with its state sealed."""
        for method, params in input_requests.requests_in(result).values():
            input_requests.require(call.context.capabilities, method, params)
        if "requestState" in result:
            result["requestState"] = self._sealed(call, servers=bytes(result["requestState"]))
        return result

    async def _attend(self, parked: _Parked) -> Fields:
        call, task = parked.call, parked.task
        task.add_done_callback(lambda _: parked.asked.set())
        try:
            while not task.done() and not (wanted := _unanswered(call)):
                parked.asked.clear()
                await parked.asked.wait()
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            return task.result()
        key = secrets.token_hex(12)
        self._parked[key], call.away = parked, asyncio.Event()
        call.context.parked = task
        task.add_done_callback(lambda _: self._abandon(key))
        raise Parked({"inputRequests": wanted, "requestState": self._sealed(call, parked=key)})

    def _resume(self, context: RequestContext, key: str) -> _Parked:
        if input_requests.WITHDRAWN in context.meta and key in self._parked:
            self._parked[key].task.cancel()
            raise invalid(CALL_IS_OVER)
        if not (parked := self._parked.pop(key, None)):
            raise invalid(CALL_IS_OVER)
        call = parked.call
        call.context = context
        for number, answer in (value(context.params, "inputResponses", dict[str, Fields]) or {}).items():
            if (question := call.questions.get(number)) and not question.answer.done():
                question.answer.set_result(input_requests.refusal_in(answer) or answer)
        if call.away:
            call.away.set()
            call.away = None
        return parked

    def _abandon(self, key: str) -> None:
        if (parked := self._parked.pop(key, None)) and not parked.task.cancelled():
            parked.task.exception()  # Nobody is left to hear it.

    def _sealed(self, call: Call, parked: str | None = None, servers: bytes | None = None) -> Raw:
        state = RequestState(_expiry(), self._replica, parked, servers)
        return Raw(encode(self._seal.close(state, _holder(call))))

    def close(self) -> None:
        for parked in self._parked.values():
            parked.task.cancel()


CALL_IS_OVER = "The call that asked has ended, and may have run in part. Check before you call again."


class Parked(Exception):
    """The call goes on, and its caller gets this for now."""

    def __init__(self, fields: Params) -> None:
        self.result = {"resultType": "input_required"} | fields


def _unanswered(call: Call) -> Params:
    questions = call.questions.items()
    return {key: {"method": q.method, "params": q.params} for key, q in questions if not q.answer.done()}


def _holder(call: Call) -> str:
    service = call.service
    return (
        f"{call.context.holder} {service.name} {service.desired.uid} {call.context.method} {call.route.name}"
    )


def _expiry() -> float:
    return time.time() + ANSWER_SECONDS
