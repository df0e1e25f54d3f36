"""McpApprovals, as the gateway makes, decides and uses them.

An approval's name is a keyed hash of the call, its server and its approvers. Every replica therefore finds
the same one for the same call, and an edited one matches no call. A decision is signed with the object's
uid, and using an approval deletes it, so a copy of it approves nothing.
"""

import asyncio
import hmac
import json
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw

from mcpfleet.api.access import Subject
from mcpfleet.api.approval import ApprovalPhase, McpApprovalSpec, McpApprovalStatus
from mcpfleet.fleet.access.conditions import unique_keys
from mcpfleet.fleet.access.rules import Subjects
from mcpfleet.fleet.desired import Desired
from mcpfleet.gateway.ports import Approval, ApprovalStore, Caller, Refused
from mcpfleet.gateway.seal import Seal
from mcpfleet.protocol.errors import Throttled

MAX_ARGUMENT_BYTES = 128 << 10
PENDING_PER_CALLER, PER_NAMESPACE = 20, 200
LIFETIMES = {
    ApprovalPhase.PENDING: timedelta(hours=1),
    ApprovalPhase.APPROVED: timedelta(hours=1),
    ApprovalPhase.DENIED: timedelta(minutes=10),
}
_MAX_REASON = 1000
_SERVER_FIELDS = {"url", "headers", "command", "args", "image", "env", "env_from", "service_ref"}
"""What says where a call takes effect, as in staging or in production."""


class CallToApprove(NamedTuple):
    service: Desired
    """The service whose rule asks for approval."""
    approvers: list[Subject]
    caller: str
    method: str
    tool: str
    arguments: bytes


class Approvals:
    def __init__(self, store: ApprovalStore, seal: Seal) -> None:
        self._store = store
        self._seal = seal
        self._creating: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def name_of(self, call: CallToApprove) -> str:
        """Raises `AmbiguousArguments`. The order of keys and white space do not count."""
        # Numbers stay as they were written, so that none is rounded.
        parsed = json.loads(call.arguments, object_pairs_hook=unique_keys, parse_float=Raw, parse_int=Raw)
        arguments = msgspec.json.encode(parsed, order="sorted").decode()
        approvers = [subject.manifest() for subject in call.approvers]
        parts = [
            call.service.key,
            call.service.uid,
            call.service.spec.model_dump(mode="json", include=_SERVER_FIELDS),
            approvers,
            call.caller,
            call.method,
            call.tool,
            arguments,
        ]
        return f"{call.service.name[:40]}-{self._seal.sign(json.dumps(parts, sort_keys=True))[:20]}"

    async def find(self, service: Desired, name: str) -> Approval | None:
        """One that has expired, or that someone else wrote, is removed."""
        approval = await self._store.get(service.namespace, name)
        if approval and not self.is_genuine(approval, service):
            await self._store.delete(approval)
            return None
        return approval

    async def request(self, call: CallToApprove, name: str) -> Approval | None:
        """None when another replica was quicker. Raises `Throttled`."""
        service, caller = call.service, self._seal.sign(call.caller)[:32]
        spec = McpApprovalSpec(
            service=service.name,
            caller=call.caller,
            method=call.method,
            tool=call.tool,
            approvers=call.approvers,
            sealed_arguments=b64encode(self._seal.encrypt(call.arguments, name)).decode(),
            expires_at=_expiry(ApprovalPhase.PENDING),
        )
        async with self._creating.setdefault(service.namespace, asyncio.Lock()):
            total, pending = await self._store.count(service.namespace, caller)
            if pending >= PENDING_PER_CALLER or total >= PER_NAMESPACE:
                limits = f"{PENDING_PER_CALLER} for a caller and {PER_NAMESPACE} for a namespace"
                message = f"Too many calls are waiting for approval. The limits are {limits}."
                raise Throttled("TooManyApprovals", message, 60)
            return await self._store.create(service, name, spec, caller)

    async def decide(
        self, approval: Approval, approver: Caller, phase: ApprovalPhase, reason: str
    ) -> Approval:
        """Raises `Refused`."""
        if approver.username == approval.spec.caller:
            raise Refused(403, "Nobody decides on their own call. Ask another of its approvers.")
        if not self.may_decide(approval, approver):
            raise Refused(403, f"{approver.username} is not among the approvers of {approval.name}.")
        if (status := approval.status).phase is not ApprovalPhase.PENDING:
            raise Refused(409, f"{approval.name} has been {status.phase.lower()} by {status.decided_by}.")
        decided = approval._replace(
            spec=approval.spec.model_copy(update={"expires_at": _expiry(phase)}),
            status=McpApprovalStatus(
                phase=phase, decided_by=approver.username, reason=reason[:_MAX_REASON] or None
            ),
        )
        signed = decided.status.model_copy(update={"signature": self._signature(decided)})
        if not await self._store.update(decided._replace(status=signed)):
            raise Refused(409, f"{approval.name} has just changed. List the approvals again.")
        return decided

    async def use(self, approval: Approval) -> bool:
        """True for exactly one of the replicas that try."""
        return await self._store.delete(approval)

    async def of(self, namespace: str) -> list[Approval]:
        """Unchecked: see `is_genuine`."""
        return await self._store.of(namespace)

    async def get(self, namespace: str, name: str) -> Approval | None:
        """Unchecked: see `is_genuine`."""
        return await self._store.get(namespace, name)

    def may_decide(self, approval: Approval, caller: Caller) -> bool:
        approvers = Subjects(approval.spec.approvers, approval.namespace)
        return caller.username != approval.spec.caller and caller in approvers

    def arguments(self, approval: Approval) -> bytes:
        return self._seal.decrypt(b64decode(approval.spec.sealed_arguments), approval.name)

    def is_genuine(self, approval: Approval, service: Desired) -> bool:
        """Whether the operator wrote it for this service, and it has not expired."""
        spec, status = approval.spec, approval.status
        with suppress(ValueError, RecursionError):
            call = CallToApprove(
                service, spec.approvers, spec.caller, spec.method, spec.tool, self.arguments(approval)
            )
            signed = hmac.compare_digest(
                (status.signature or "").encode(), self._signature(approval).encode()
            )
            live = spec.expires_at.timestamp() > datetime.now(UTC).timestamp()
            return (
                live
                and self.name_of(call) == approval.name
                and (signed or status.phase is ApprovalPhase.PENDING)
            )
        return False

    def _signature(self, approval: Approval) -> str:
        status, expiry = approval.status, approval.spec.expires_at.timestamp()
        return self._seal.sign(
            json.dumps([approval.uid, status.phase, status.decided_by, status.reason, expiry])
        )


def _expiry(phase: ApprovalPhase) -> datetime:
    return datetime.now(UTC).replace(microsecond=0) + LIFETIMES[phase]
