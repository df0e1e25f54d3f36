"""The gateway's `ApprovalStore`, and the removal of expired McpApprovals."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

from pydantic import ValidationError

from mcpfleet.api.approval import ApprovalPhase, McpApprovalSpec, McpApprovalStatus
from mcpfleet.api.names import GROUP, reference_to
from mcpfleet.controller.events import Events
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.ports import Approval, Refused
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import MCP_APPROVAL, Object, key_of
from mcpfleet.observability.metrics import APPROVALS, APPROVALS_PENDING

log = logging.getLogger(__name__)
T = TypeVar("T")

# Labels let us count and sweep from metadata, without reading arguments.
_CALLER, _SERVICE, _PHASE, _EXPIRES = (
    f"{GROUP}/{name}" for name in ("caller", "service", "phase", "expires")
)
_SWEEP_SECONDS = 15


class KubernetesApprovals:
    def __init__(
        self, kube: Kube, scopes: Sequence[str], fleet: Fleet, events: Events, leading: Callable[[], bool]
    ) -> None:
        self._kube = kube
        self._scopes = scopes
        self._fleet = fleet
        self._events = events
        self._leading = leading
        self._in_use = asyncio.Event()
        """Set from the first rule with approvers on. Until then nothing is listed."""
        fleet.on_change(lambda service: self._on_change(service.desired))

    async def get(self, namespace: str, name: str) -> Approval | None:
        found = await self._available(self._kube.find(MCP_APPROVAL, namespace, name))
        return _parsed(found) if found else None

    async def of(self, namespace: str) -> list[Approval]:
        return [
            it
            for found in await self._available(self._kube.list(MCP_APPROVAL, namespace)) or ()
            if (it := _parsed(found))
        ]

    async def count(self, namespace: str, caller: str) -> tuple[int, int]:
        found = await self._available(self._kube.list(MCP_APPROVAL, namespace, metadata_only=True))
        labels = [each["metadata"].get("labels", {}) for each in found or ()]
        return len(labels), sum(
            (it.get(_CALLER), it.get(_PHASE)) == (caller, ApprovalPhase.PENDING) for it in labels
        )

    async def create(
        self, service: Desired, name: str, spec: McpApprovalSpec, caller: str
    ) -> Approval | None:
        body = _body(spec, McpApprovalStatus(phase=ApprovalPhase.PENDING))
        body["metadata"] |= {"name": name, "ownerReferences": [reference_to(service.name, service.uid)]}
        body["metadata"]["labels"] |= {_CALLER: caller, _SERVICE: service.name}
        if not (made := await self._available(self._kube.create(MCP_APPROVAL, service.namespace, body))):
            return None
        APPROVALS.labels(service.namespace, "requested").inc()
        what = spec.tool if spec.method != "resources/read" else "a resource"  # A URI may hold arguments.
        command = f"mcpfleet approvals {name} -n {service.namespace}"
        message = f"{spec.caller} asks to use {what}. To see the call, run `{command}`."
        self._events.post(service.key, service.uid, False, "ApprovalRequested", message)
        return _parsed(made)

    async def update(self, approval: Approval) -> bool:
        patch = _body(approval.spec, approval.status)
        patch["metadata"]["resourceVersion"] = approval.version
        if updated := await self._available(
            self._kube.patch(MCP_APPROVAL, approval.namespace, approval.name, patch)
        ):
            APPROVALS.labels(approval.namespace, approval.status.phase.lower()).inc()
        return bool(updated)

    async def delete(self, approval: Approval) -> bool:
        unchanged = {"uid": approval.uid, "resourceVersion": approval.version}
        deleting = self._kube.delete(MCP_APPROVAL, approval.namespace, approval.name, preconditions=unchanged)
        return bool(await self._available(deleting))

    async def run(self) -> NoReturn:
        await self._in_use.wait()
        while True:
            try:
                await self.sweep()
            except KubeError as error:
                log.warning("Cannot list the McpApprovals: %s", error)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def sweep(self) -> None:
        """The leader removes expired approvals, and exports the number that are pending."""
        pending: Counter[tuple[str, str]] = Counter()
        leading = self._leading()
        if leading:
            pending.update({key: 0 for key, it in self._fleet.services.items() if it.desired.has_approvers})
        for scope in self._scopes if leading else ():
            for found in await self._kube.list(MCP_APPROVAL, scope, metadata_only=True):
                (namespace, name), labels = key_of(found), found["metadata"].get("labels", {})
                if not (expires := labels.get(_EXPIRES, "")).isdigit() or int(expires) <= time.time():
                    with suppress(KubeError):
                        unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]}
                        await self._kube.delete(MCP_APPROVAL, namespace, name, preconditions=unchanged)
                elif labels.get(_PHASE) == ApprovalPhase.PENDING:
                    pending[namespace, labels.get(_SERVICE, "")] += 1
        APPROVALS_PENDING.clear()
        for service, count in pending.items():
            APPROVALS_PENDING.labels(*service).set(count)

    async def _available(self, request: Awaitable[T]) -> T | None:
        """None when another writer was quicker."""
        try:
            return await self._kube.promptly(request)
        except KubeError as error:
            if error.code == 409:
                return None
            log.warning("Cannot use McpApprovals: %s", error)
            raise Refused(503, "Approvals need the Kubernetes API server. Retry shortly.", 2) from error

    def _on_change(self, desired: Desired) -> None:
        if desired.has_approvers:
            self._in_use.set()


def _body(spec: McpApprovalSpec, status: McpApprovalStatus) -> Object:
    labels = {_PHASE: status.phase, _EXPIRES: str(int(spec.expires_at.timestamp()))}
    return {"metadata": {"labels": labels}, "spec": spec.manifest(), "status": status.manifest()}


def _parsed(body: Object) -> Approval | None:
    """None for one that a finalizer keeps after its deletion, which has been used."""
    metadata = body["metadata"]
    if "deletionTimestamp" in metadata:
        return None
    try:
        spec, status = McpApprovalSpec(**body["spec"]), McpApprovalStatus(**body.get("status", {}))
    except ValidationError:
        return None
    return Approval(
        *key_of(body),
        metadata["uid"],
        metadata["resourceVersion"],
        metadata["creationTimestamp"],
        spec,
        status,
    )
