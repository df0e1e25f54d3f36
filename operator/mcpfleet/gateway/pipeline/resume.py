"""A modern caller's retry, which brings the answers to input requests and our `requestState`."""

from collections.abc import Awaitable

from mcpfleet.gateway.context import invalid
from mcpfleet.gateway.peers.peers import Peers
from mcpfleet.gateway.pipeline.call import Call, Outcome, Refusal, Stage
from mcpfleet.gateway.pipeline.dispatch import CALL_IS_OVER, Dispatcher
from mcpfleet.gateway.pipeline.place import forward


class Resume(Stage):
    def __init__(self, peers: Peers, dispatcher: Dispatcher) -> None:
        self._peers = peers
        self._dispatcher = dispatcher

    def enter(self, call: Call) -> Awaitable[Outcome | None] | None:
        return self._resume(call) if "requestState" in call.context.params else None

    async def _resume(self, call: Call) -> Outcome | None:
        state = self._dispatcher.tickets.open_state(call)
        if state.replica != self._peers.own:
            outcome = await forward(call, self._peers.forwarder.backend(state.replica))
            if state.suspended and isinstance(outcome, Refusal):
                return Refusal(outcome.error, may_have_run=True)
            if outcome:
                return outcome
            if state.suspended:
                raise invalid(CALL_IS_OVER)
        if state.suspended:  # It was admitted and placed when it began.
            return await self._dispatcher.resume(call, state.suspended)
        call.server_state = state.server_state
        return None
