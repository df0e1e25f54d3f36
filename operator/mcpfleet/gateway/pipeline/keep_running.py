"""Keeps a server that scales to zero running during a call, and while its input requests are open."""

from msgspec import Raw

from mcpfleet.fleet.demand import Demand
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.pipeline.call import Call, Outcome, Stage, Suspended
from mcpfleet.gateway.pipeline.deadline import ANSWER_SECONDS
from mcpfleet.protocol.messages import Params


class KeepRunning(Stage):
    def __init__(self) -> None:
        self._demands: dict[Call, Demand] = {}
        """A service's spec, and with it its demand, can change during a call."""

    def applies(self, service: Service) -> bool:
        return (service.owner or service).desired.demand is not None

    def enter(self, call: Call) -> None:
        if demand := call.service.backend.desired.demand:
            self._demands[call] = demand
            demand.enter()
            if call.context.params.keys() & {"requestState", "inputResponses"}:
                demand.drop(_input_request(call, call.context.params))

    def leave(self, call: Call, outcome: Outcome) -> None:
        if not (demand := self._demands.pop(call, None)):
            return
        if type(outcome) is Suspended and outcome.running:
            outcome.running.add_done_callback(lambda _: demand.leave())
            return
        if type(outcome) is Suspended:
            demand.keep(_input_request(call, outcome.result), ANSWER_SECONDS)
        demand.leave()


def _input_request(call: Call, message: Params) -> int:
    """The same number for an `input_required` result and for the retry that answers it."""
    state = message.get("requestState")
    return hash((call.context.user, call.route.name, bytes(state) if isinstance(state, Raw) else None))
