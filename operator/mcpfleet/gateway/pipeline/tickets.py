"""What a caller holds while it is asked for input. A ticket is sealed, and names the asking replica."""

import time

from msgspec import Raw

from mcpfleet.gateway.context import RequestContext, invalid
from mcpfleet.gateway.pipeline.call import Call
from mcpfleet.gateway.pipeline.deadline import ANSWER_SECONDS
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.protocol.messages import encode, value


class InputRequestId(Sealed):
    """The JSON-RPC id of a request to a legacy caller."""

    replica: str
    key: str


class RequestState(Sealed):
    """The `requestState` of a modern caller."""

    replica: str
    suspended: str | None = None
    """The key of a legacy server's call that is still open."""
    server_state: bytes | None = None
    """A modern server's own `requestState`, as JSON."""


class Tickets:
    def __init__(self, seal: Seal, replica: str) -> None:
        self._seal = seal
        self.replica = replica

    def request_id(self, context: RequestContext, key: str) -> str:
        return self._seal.close(InputRequestId(_expiry(), self.replica, key), context.holder)

    def open_request_id(self, answer: RequestContext) -> InputRequestId:
        if ticket := self._seal.open(InputRequestId, str(answer.message.id), answer.holder):
            return ticket
        raise invalid("This answers no question that was put to this caller, or comes too late.", 400)

    def state(self, call: Call, suspended: str | None = None, server_state: bytes | None = None) -> Raw:
        state = RequestState(_expiry(), self.replica, suspended, server_state)
        return Raw(encode(self._seal.close(state, _holder(call))))

    def open_state(self, call: Call) -> RequestState:
        text = value(call.context.params, "requestState", str) or ""
        if call.context.modern and (state := self._seal.open(RequestState, text, _holder(call))):
            return state
        raise invalid("requestState is not one that this caller got for this request, or it has expired.")


def _holder(call: Call) -> str:
    context, service = call.context, call.service
    return f"{context.holder} {service.name} {service.desired.uid} {context.method} {call.route.name}"


def _expiry() -> float:
    return time.time() + ANSWER_SECONDS
