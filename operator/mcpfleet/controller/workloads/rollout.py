"""Which Pods of a rolling update may take calls, and what status says of the update."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mcpfleet.api import names
from mcpfleet.api.credentials import Credential
from mcpfleet.controller.workloads.diagnosis import diagnose, is_ready, revision_of
from mcpfleet.controller.workloads.workload import Workload
from mcpfleet.fleet.desired import Blocked
from mcpfleet.kube.kinds import Object

TERMS = f"{names.GROUP}/terms"
"""On a Deployment: for each revision that has Pods, a keyed digest of its `RolloutSettings`."""
READINESS_SECONDS = 8
"""How long a bridge that has tried to start its server may take to turn ready: two readiness probes."""

_KEPT = "The previous Pod goes on serving."


class RolloutSettings(NamedTuple):
    """How a revision's Pods are called, and what must be masked in their answers."""

    address: str
    """A digest of the port, the path, the headers and the activation."""
    secrets: tuple[str, ...]
    credentials: tuple[Credential, ...]
    digest: str

    @classmethod
    def of(cls, workload: Workload, key: bytes) -> "RolloutSettings":
        spec = workload.spec
        reached = [workload.port, spec.path, spec.transport, dict(workload.headers), workload.activation]
        hidden = workload.secrets, workload.credentials
        return cls(workload.signed(key, reached), *hidden, workload.signed(key, [reached, *hidden])[:16])


@dataclass
class Rollout:
    """One service's revisions, as this replica has seen them."""

    _terms: dict[str, RolloutSettings] = field(default_factory=dict, repr=False)
    _started_at: dict[str, float] = field(default_factory=dict)
    """By Pod: when its bridge was first seen to be started but not ready."""

    def record(self, revision: str, terms: RolloutSettings, pods: list[Object]) -> None:
        live = set(map(revision_of, pods))
        self._terms = {it: known for it, known in self._terms.items() if it in live} | {revision: terms}

    @property
    def revisions(self) -> list[RolloutSettings]:
        return list(self._terms.values())

    def can_call(self, pod: Object, revision: str, deployment: Object | None) -> bool:
        """An older Pod is called only if it is reached in the same way, and we can mask its credentials."""
        wanted = self._terms[revision]
        if known := self._terms.get(revision_of(pod)):
            return known.address == wanted.address
        return _recorded(deployment).get(revision_of(pod)) == wanted.digest

    def annotation(self, pods: list[Object], deployment: Object | None) -> str:
        """It lets a replica that starts during an update tell whether the older Pods have today's terms."""
        live = set(map(revision_of, pods))
        recorded = {it: digest for it, digest in _recorded(deployment).items() if it in live}
        return json.dumps(recorded | {it: terms.digest for it, terms in self._terms.items()}, sort_keys=True)

    def of_a_new_pod(self, workload: Workload, pod: Object) -> tuple[Blocked | None, float]:
        """Why it takes no calls, and the seconds after which that may change with no event."""
        name, now = pod["metadata"]["name"], time.time()
        if is_ready(pod):
            return None, 0
        if trouble := diagnose(workload, pod, now):
            return trouble, 0
        self._started_at = {name: self._started_at.get(name, now)}
        if (left := self._started_at[name] + READINESS_SECONDS - now) > 0:
            return Blocked("PodStarting", f"The Pod {name} is starting.", accepted=True, pending=True), left
        logs = f"`kubectl logs -n {workload.namespace} {name} --all-containers` shows why."
        message = f"The server in the Pod {name} does not start or does not answer. {logs}"
        return Blocked("ServerNotReady", message, accepted=True), 0


def progress(trouble: Blocked | None) -> Blocked:
    """What status says while older Pods take calls. `trouble` is that of the new Pod."""
    if trouble is None or trouble.reason == "PodStarting":
        message = f"{trouble.message} {_KEPT}" if trouble else "The previous Pods are being replaced."
        return Blocked("RollingUpdate", message, accepted=True, pending=True)
    return replace(trouble, message=f"The new spec does not work. {_KEPT} {trouble.message}", pending=False)


def _recorded(deployment: Object | None) -> dict[str, str]:
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        return dict(json.loads((deployment or {})["metadata"]["annotations"][TERMS]))
    return {}
