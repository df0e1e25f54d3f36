"""The REST views of approvals."""

from functools import partial
from typing import Any

from mcpfleet.api.approval import ApprovalPhase
from mcpfleet.api.info import Json
from mcpfleet.fleet.directory import Directory, Unresolved
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.approvals.approvals import Approvals
from mcpfleet.gateway.pipeline.record import Recorder
from mcpfleet.gateway.ports import Access, Approval, Caller, Refused, forbidden
from mcpfleet.gateway.rest.routes import AGENT, RestRequest, RestRoute, counted
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

_REQUESTS_PER_SECOND, _REQUEST_BURST = 5, 50


class ApprovalViews:
    def __init__(self, fleet: Fleet, access: Access, approvals: Approvals, recorder: Recorder) -> None:
        self._fleet = fleet
        self._access = access
        self._approvals = approvals
        self._recorder = recorder
        self._limiter = KeyedRateLimiter(_REQUESTS_PER_SECOND, _REQUEST_BURST)
        one = rf"{AGENT}/approvals/(?P<name>[-a-z0-9]{{1,63}})"
        self.routes: list[RestRoute] = [
            ("GET", f"{AGENT}/approvals", self._list),
            ("POST", f"{one}/approve", partial(self._decide, ApprovalPhase.APPROVED)),
            ("POST", f"{one}/deny", partial(self._decide, ApprovalPhase.DENIED)),
        ]

    async def _list(self, request: RestRequest, namespace: str) -> tuple[Any, str]:
        """Those that the caller asked for, or may decide."""
        caller, directory, shown = request.caller, await self._callable(request.caller, namespace), []
        in_use = any(service.desired.has_approvers for service in directory)
        for approval in await self._approvals.of(namespace) if in_use else ():
            concerned = approval.spec.caller == caller.username or self._approvals.may_decide(
                approval, caller
            )
            if concerned and self._is_genuine(approval, directory):
                request.charge.add(2 * len(approval.spec.sealed_arguments))
                shown.append(self._shown(approval, caller))
        return sorted(shown, key=lambda it: it["created_at"]), counted(shown, "approval")

    async def _decide(
        self, phase: ApprovalPhase, request: RestRequest, namespace: str, name: str
    ) -> tuple[Any, str]:
        caller, query = request.caller, request.http.query
        directory = await self._callable(caller, namespace)
        approval = await self._approvals.get(namespace, name)
        if not (
            approval
            and self._is_genuine(approval, directory)
            and query.get("uid", approval.uid) == approval.uid
        ):
            raise Unresolved(
                "NotFound",
                f"There is no approval {name} in {namespace}. It may have been used, or have expired.",
            )
        decided = await self._approvals.decide(approval, caller, phase, query.get("reason", ""))
        self._recorder.decided(caller, decided)
        return self._shown(decided, caller), f"{name} is {phase.lower()}."

    async def _callable(self, caller: Caller, namespace: str) -> Directory:
        granted = await self._access.permitted(caller, "call", namespace, self._fleet.names(namespace))
        if granted is not None and not granted:
            raise forbidden(caller, "call", namespace)
        if not self._limiter.admit((caller.username, namespace)):
            raise Refused(
                429, f"A caller may make {_REQUESTS_PER_SECOND} requests a second about approvals.", 1
            )
        return self._fleet.directory(namespace, granted)

    def _is_genuine(self, approval: Approval, directory: Directory) -> bool:
        service = directory.get(approval.spec.service)
        return service is not None and self._approvals.is_genuine(approval, service.desired)

    def _shown(self, approval: Approval, caller: Caller) -> Json:
        spec, status = approval.spec, approval.status
        return {
            "name": approval.name,
            "uid": approval.uid,
            "service": spec.service,
            "caller": spec.caller,
            "method": spec.method,
            "tool": spec.tool,
            # As text, since a client that parsed them could round a number.
            "arguments": self._approvals.arguments(approval).decode(),
            "approvers": [subject.manifest() for subject in spec.approvers],
            "phase": status.phase,
            "decided_by": status.decided_by,
            "reason": status.reason,
            "created_at": approval.created_at,
            "expires_at": spec.expires_at,
            "may_decide": status.phase is ApprovalPhase.PENDING
            and self._approvals.may_decide(approval, caller),
        }
