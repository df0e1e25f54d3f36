"""The whole way of a call, from its route to its record.

    authenticate -> route -> log in -> resume -> authorize -> approve -> place -> admit
        -> backend -> filter -> record

The HTTP server has authenticated the caller, and has limited `context.directory` to what RBAC grants.
To add a step, write a `Stage` in a file of its own and name it in `Pipeline.__init__`.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from mcpfleet.fleet.access.evaluator import Evaluator
from mcpfleet.fleet.backends.personal import LoginNeeded
from mcpfleet.fleet.personal import PersonalService
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.approvals.approvals import Approvals
from mcpfleet.gateway.context import Recheck, RequestContext
from mcpfleet.gateway.login_links import LoginLinks
from mcpfleet.gateway.peers.peers import Peers
from mcpfleet.gateway.pipeline import refusals, route
from mcpfleet.gateway.pipeline.admit import Admit
from mcpfleet.gateway.pipeline.approve import AwaitApproval, UseApproval
from mcpfleet.gateway.pipeline.authorize import Authorize
from mcpfleet.gateway.pipeline.call import (
    Call,
    Cancelled,
    Forward,
    Outcome,
    Refusal,
    Result,
    Stage,
    Suspended,
)
from mcpfleet.gateway.pipeline.cancellation import Cancellations
from mcpfleet.gateway.pipeline.dispatch import Dispatcher
from mcpfleet.gateway.pipeline.keep_running import KeepRunning
from mcpfleet.gateway.pipeline.login import RequireLogin
from mcpfleet.gateway.pipeline.place import PlaceByQuota, PlaceBySession
from mcpfleet.gateway.pipeline.record import Recorder
from mcpfleet.gateway.pipeline.resume import Resume
from mcpfleet.gateway.pipeline.suspended import SuspendedCalls
from mcpfleet.gateway.ports import Refused
from mcpfleet.net.http_request import Response
from mcpfleet.protocol.errors import INTERNAL_ERROR, JsonRpcError
from mcpfleet.protocol.messages import Params
from mcpfleet.runtime.failure import Failure

_CRASHED = Refusal(JsonRpcError(INTERNAL_ERROR, "The gateway failed."), may_have_run=True, from_server=True)


class PipelineParts(NamedTuple):
    """What the stages are built from."""

    peers: Peers
    dispatcher: Dispatcher
    recorder: Recorder
    suspended: SuspendedCalls
    evaluator: Evaluator
    approvals: Approvals | None
    login_links: LoginLinks
    recheck: Recheck


class Pipeline:
    def __init__(
        self,
        parts: PipelineParts,
        resolve: Callable[[RequestContext], route.Route] = route.resolve,
        explain: Callable[[Call, Failure, bool], Params] = refusals.explain,
    ) -> None:
        """A bridge brings its own way to `resolve` a request and to `explain` a failure."""
        self._resolve = resolve
        peers, dispatcher, recorder, suspended, evaluator, approvals, login_links, recheck = parts
        self._login = RequireLogin(login_links)
        stages = (
            self._login,
            Resume(peers, dispatcher),
            Authorize(evaluator, can_approve=approvals is not None),
            approvals and AwaitApproval(approvals, suspended, recheck),
            PlaceByQuota(peers),
            Admit(),
            KeepRunning(),
            PlaceBySession(peers),
            approvals and UseApproval(approvals),
        )
        self._stages = [stage for stage in stages if isinstance(stage, Stage)]
        self._dispatcher = dispatcher
        self._recorder = recorder
        self._explain = explain
        self.cancellations = Cancellations(peers)

    async def serve(self, context: RequestContext) -> Params | Response:
        """The result, or a whole response. Raises `JsonRpcError`."""
        began, context.recorded = monotonic(), True
        try:
            call = Call(context, self._resolve(context), began)
        except JsonRpcError as error:
            self._recorder.record(context, None, began, None, Refusal(error))
            raise
        trace = self._recorder.trace(call)
        entered: list[Stage] = []
        outcome: Outcome | None = _CRASHED
        if context.session:
            self.cancellations.add(call)
        try:
            if call.route.unresolved and not isinstance(call.service, PersonalService):
                call = Call(context, await route.resolve_once_connected(context, call.route), began)
            for stage in call.service.derived.get(self) or self._choose_stages(call.service):
                if (waiting := stage.enter(call)) and (early := await waiting):
                    outcome = early
                    break
                entered.append(stage)
            else:
                outcome = await self._dispatcher.dispatch(call, trace)
        except (Failure, JsonRpcError) as error:
            outcome = Refusal(error)
        except asyncio.CancelledError:
            outcome = None if call.forwarded else Cancelled()
            if not self.cancellations.caused_this(context):
                raise
        except Refused:
            outcome = None  # The HTTP server records its own refusals.
            raise
        finally:
            if context.session:
                self.cancellations.remove(context)
            for stage in reversed(entered):
                stage.leave(call, outcome or Cancelled())
            if outcome:
                self._recorder.record(context, call.route, began, trace, outcome, call)

        match outcome:
            case Result():
                return outcome.fields
            case Suspended():
                context.parked = outcome.running
                return outcome.result
            case Forward():
                return outcome.response
            case Refusal(error=LoginNeeded() as needed):
                return self._login.ask(call, needed, outcome.may_have_run)
            case Refusal(error=Failure() as failure):
                return self._explain(call, failure, outcome.may_have_run)
            case Refusal():
                raise outcome.error from None
        return await context.writer.finish()

    def _choose_stages(self, service: Service) -> list[Stage]:
        stages = service.derived[self] = [stage for stage in self._stages if stage.applies(service)]
        return stages
