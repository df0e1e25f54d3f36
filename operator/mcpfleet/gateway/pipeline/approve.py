"""Approval, in two stages. A call waits for it before taking a quota, and uses it just before it is sent."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from time import monotonic

from mcpfleet.api.approval import ApprovalPhase
from mcpfleet.fleet.access.conditions import AmbiguousArguments
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.approvals.approvals import MAX_ARGUMENT_BYTES, Approvals, CallToApprove
from mcpfleet.gateway.context import Recheck
from mcpfleet.gateway.pipeline.authorize import ambiguous
from mcpfleet.gateway.pipeline.call import ApprovalNeed, Call, Stage
from mcpfleet.gateway.pipeline.refusals import Denied
from mcpfleet.gateway.pipeline.suspended import SuspendedCalls
from mcpfleet.gateway.ports import Approval
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.single_flight import SingleFlight

WAIT_SECONDS = 25
"""Under the 30 to 60 s after which clients give up. A service's own call timeout shortens it."""
_POLL_SECONDS = 1
_CALLS_PER_SECOND, _CALL_BURST = 5, 50


def _has_approvers(service: Service) -> bool:
    return any(rule.approvers for rules in service.rules for rule in rules)


class AwaitApproval(Stage):
    def __init__(self, approvals: Approvals, suspended: SuspendedCalls, recheck: Recheck) -> None:
        self._recheck = recheck
        self._approvals = approvals
        self._suspended = suspended
        self._polls: SingleFlight[Approval | None] = SingleFlight()
        self._limiter = KeyedRateLimiter(_CALLS_PER_SECOND, _CALL_BURST)

    def applies(self, service: Service) -> bool:
        return _has_approvers(service)

    def enter(self, call: Call) -> Awaitable[None] | None:
        return self._await_all(call) if call.approval_needs else None

    async def _await_all(self, call: Call) -> None:
        """A borrowed service can need its owner's approval and its own. Both are asked for at once."""
        began, caller = monotonic(), call.context.caller.username
        if not self._limiter.admit(caller):  # Each such call costs requests to the API server.
            message = f"A caller may make {_CALLS_PER_SECOND} calls a second that need approval."
            raise Throttled("RateLimited", message, self._limiter.delay(caller))
        until = began + (0 if call.context.hops else min(WAIT_SECONDS, call.route.timeout))
        judged_by = [layer.spec for layer in call.service.layers]
        wanted = [_call_to_approve(call, need) for need in call.approval_needs]
        asked = [(each, await self._ask(each)) for each in wanted]
        call.approvals = [await self._await_decision(*pair, until) for pair in asked]
        call.waited = monotonic() - began
        # The caller's grant and the service's rules may have changed during the wait.
        if not call.context.hops and not (await self._recheck(call.context)).get(call.service.name):
            raise Denied("AccessDenied", "You may no longer call this service.")
        if judged_by != [layer.spec for layer in call.service.layers]:
            raise Failure("Reconfigured", "The service was changed meanwhile. Call again.")

    async def _ask(self, call: CallToApprove) -> Approval:
        try:
            name = self._approvals.name_of(call)
        except AmbiguousArguments as error:
            raise ambiguous(error) from None
        except (ValueError, RecursionError):
            raise Denied(
                "AmbiguousArguments", "Its arguments are not JSON that an approver can read."
            ) from None
        for _ in range(3):
            if found := await self._approvals.find(call.service, name) or await self._approvals.request(
                call, name
            ):
                return found
        raise Failure("ApprovalPending", f"The McpApproval {name} keeps changing. Call again.")

    async def _await_decision(self, call: CallToApprove, approval: Approval, until: float) -> Approval:
        waiting = asyncio.get_running_loop().create_future()
        self._suspended.add(waiting, approval)  # A replica that is stopping gives the approver some time.
        try:
            while approval.status.phase is ApprovalPhase.PENDING and monotonic() < until:
                poll = partial(self._poll, call, approval.name)
                # It is gone if another of the caller's calls has used it.
                approval = await self._polls.run(approval.name, poll) or await self._ask(call)
        finally:
            waiting.cancel()
        name, status = approval.name, approval.status
        if status.phase is ApprovalPhase.DENIED:
            why = f" The reason: {status.reason}" if status.reason else ""
            raise Denied(
                "ApprovalDenied", f"{status.decided_by} denied it, so do not try it again.{why}", name
            )
        if status.phase is ApprovalPhase.PENDING:
            raise _pending(approval)
        return approval

    async def _poll(self, call: CallToApprove, name: str) -> Approval | None:
        await asyncio.sleep(_POLL_SECONDS)
        return await self._approvals.find(call.service, name)


class UseApproval(Stage):
    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals

    def applies(self, service: Service) -> bool:
        return _has_approvers(service)

    def enter(self, call: Call) -> Awaitable[None] | None:
        return self._use(call) if call.approvals else None

    async def _use(self, call: Call) -> None:
        try:  # An approval is not spent on a server that is down.
            await within(call.service.backend.connect(), call.deadline - monotonic())
        except TimeoutError:
            raise Failure("Timeout", f"No connection in {call.route.timeout:g} s.") from None
        for approval in call.approvals:
            if not await self._approvals.use(approval):
                message = "Another of your calls has used its approval. Calling again asks for a new one."
                raise Denied("ApprovalUsed", message, approval.name)
        call.approver = ", ".join(approval.status.decided_by or "" for approval in call.approvals)


def _call_to_approve(call: Call, need: ApprovalNeed) -> CallToApprove:
    context, service, route = call.context, call.service, call.route
    arguments = bytes(context.params.get("arguments", b"{}")) if route.kind else b"{}"
    if len(arguments) > MAX_ARGUMENT_BYTES:
        limit = f"{MAX_ARGUMENT_BYTES >> 10} KiB"
        raise Denied("ArgumentsTooLarge", f"It needs approval, and an approval holds {limit} of arguments.")
    asking = service.owner if service.owner and service.owner.desired.key == need.service else service
    # The approver sees the server's own name, since a borrower could give any tool a harmless one.
    return CallToApprove(
        asking.desired, need.approvers, context.caller.username, context.method, route.key, arguments
    )


def _pending(approval: Approval) -> Denied:
    approvers = ", ".join(subject.name for subject in approval.spec.approvers[:10])
    message = (
        f"It is waiting for approval by {approvers}, who can run "
        f"`mcpfleet approve {approval.name} -n {approval.namespace}`. Tell the user. "
        "Once it is approved, make the same call with the same arguments again."
    )
    return Denied("ApprovalPending", message, approval.name)
