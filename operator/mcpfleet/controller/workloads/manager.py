"""Turns a workload into a target on every replica, and into Kubernetes objects on the leader."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from mcpfleet.controller.inputs import Inputs
from mcpfleet.controller.workloads.diagnosis import diagnose, is_ready, readiness_changed_at, without_pod
from mcpfleet.controller.workloads.manifests import KINDS
from mcpfleet.controller.workloads.observed import Observed
from mcpfleet.controller.workloads.pod import Build
from mcpfleet.controller.workloads.workload import REVISION, PodSettings, Workload, token_digest
from mcpfleet.controller.workloads.writer import WorkloadWriter
from mcpfleet.fleet.desired import Blocked, Desired, Key
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Object
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.work_queue import Retry, WorkQueue
from mcpfleet.upstream.targets import HttpTarget

_NO_IMAGE = Blocked(
    "NoBridgeImage",
    "This operator cannot run servers in Pods. Install the chart, or start it with --image or --local.",
    stalled=True,
)


class Workloads:
    """A key is added to `reconcile` when `apply` should be called again for it."""

    def __init__(
        self,
        kube: Kube,
        policy: AddressPolicy,
        settings: PodSettings,
        namespaces: Sequence[str],
        key: bytes,
        leading: Callable[[], bool],
        reconcile: WorkQueue,
    ) -> None:
        self._settings = settings
        self._key = key
        self._leading = leading
        self._reconcile = reconcile
        self._observed = Observed(kube, namespaces if settings.image else [], self._changed)
        self.informers = self._observed.informers
        self._writer = WorkloadWriter(kube, policy, self._observed, leading)
        self._wanted: dict[Key, Workload] = {}
        self._unwanted: set[Key] = set()
        self._refusals: dict[Key, Blocked] = {}
        # One namespace's slow registry must not take every worker.
        self._queue = WorkQueue("write the workload of", workers_per_namespace=8, longest_backoff=30)
        # A pause lets the informers see our writes, and slows any fight with another controller.
        self._pace = KeyedRateLimiter(per_second=2, burst=1)

    async def run(self) -> None:
        await self._queue.run(self._sync)

    def resync(self) -> None:
        for key in (*self._wanted, *self._unwanted):
            self._queue.add(key)

    def serve(self, desired: Desired, inputs: Inputs | None, digest: str | None) -> HttpTarget | Blocked:
        asked = desired.namespace, desired.name, desired.uid, desired.spec, desired.suspended
        return self.apply(Workload(*asked, desired.restarted_at, inputs.headers() if inputs else {}, digest))

    def lacks_inputs(self, desired: Desired) -> None:
        """A Pod whose Secret has gone is left as it is, but can still be suspended."""
        self.serve(desired, None, None)

    def apply(self, workload: Workload) -> HttpTarget | Blocked:
        """Raises `KubeError` until every kind of object has been listed in the workload's namespace."""
        if not self._settings.image:
            return _NO_IMAGE
        if informer := self._observed.unsynced(workload.namespace):
            raise informer.error or KubeError(0, f"The {informer.kind.plural} have not been listed yet.")
        key = workload.key
        if self._wanted.get(key) != workload:
            self._wanted[key] = workload
            self._unwanted.discard(key)
            self._refusals.pop(key, None)
            self._queue.add(key)
        if workload.suspended:
            return Blocked("Suspended", "The Deployment is scaled to zero.", accepted=True)
        return self._target(workload)

    def remove(self, key: Key) -> None:
        wanted = self._wanted.pop(key, None)
        self._refusals.pop(key, None)
        self._writer.forget(key)
        if wanted or self._has_objects(key) or self._observed.unsynced(key[0]):
            self._unwanted.add(key)
            self._queue.add(key)

    def _target(self, workload: Workload) -> HttpTarget | Blocked:
        revision = workload.revision(self._key, self._settings)
        refusal = self._refusals.get(workload.key)
        pod = self._newest(kinds.POD, workload.key, revision)
        if not pod:
            return refusal or without_pod(workload, self._newest(kinds.DEPLOYMENT, workload.key, revision))
        now = time.time()
        if trouble := diagnose(workload, pod, now):
            left = readiness_changed_at(pod) + workload.spec.timeouts.startup - now
            if left > 0:
                self._reconcile.add(workload.key, after=left + 0.1)
        return refusal or trouble or self._address(workload, pod)

    def _address(self, workload: Workload, pod: Object) -> HttpTarget:
        origin = f"http://{workload.object_name}.{workload.namespace}.svc:{workload.port}"
        reach = partial(
            HttpTarget,
            namespace=workload.namespace,
            incarnation=pod["metadata"]["uid"],
            ready_at=readiness_changed_at(pod) if is_ready(pod) else None,
        )
        if workload.bridged:
            headers = {"Authorization": f"Bearer {workload.token(self._key)}"}
            return reach(f"{origin}/mcp", headers=headers, bridged=True)
        spec = workload.spec
        return reach(origin + spec.path, headers=workload.headers, transport=spec.chosen_transport)

    def _newest(self, kind: kinds.Kind, key: Key, revision: str) -> Object | None:
        current = [
            body
            for body in self._observed.of(kind, key).values()
            if body["metadata"].get("annotations", {}).get(REVISION) == revision
            and "deletionTimestamp" not in body["metadata"]
            and body["status"].get("phase") not in ("Failed", "Succeeded")
        ]
        return max(current, key=lambda body: str(body["metadata"]["creationTimestamp"]), default=None)

    def _has_objects(self, key: Key) -> bool:
        return any(self._observed.of(kind, key) for kind in KINDS)

    def _changed(self, key: Key) -> None:
        if key in self._wanted:
            self._reconcile.add(key)
        if key in self._wanted or key in self._unwanted:
            self._queue.add(key)

    async def _sync(self, key: Key) -> None:
        if wait := self._pace.delay(key):
            return self._queue.add(key, after=wait)
        workload, refusal = self._wanted.get(key), None
        try:
            if self._leading():  # Otherwise any refusal is dropped, since the leader may have got past it.
                await self._write(key, workload)
        except Failure as failure:
            refusal = Blocked(failure.reason, failure.message, stalled=True)
        except KubeError as error:
            raise Retry("" if error.code == 409 else error.message) from None
        finally:
            self._pace.admit(key)
        if self._wanted.get(key) is workload:
            self._set_refusal(key, refusal)
        if not (workload or self._has_objects(key) or self._observed.unsynced(key[0])):
            self._unwanted.discard(key)
        if refusal:
            raise Retry

    async def _write(self, key: Key, workload: Workload | None) -> None:
        if workload is None:
            self._writer.forget(key)
            await self._writer.delete(key)
        elif workload.suspended:
            await self._writer.suspend(workload)
        elif workload.inputs is not None:
            revision = workload.revision(self._key, self._settings)
            digest = token_digest(workload.token(self._key))
            await self._writer.run(workload, Build(self._settings, revision, digest))

    def _set_refusal(self, key: Key, refusal: Blocked | None) -> None:
        before = self._refusals.pop(key, None)
        if refusal:
            self._refusals[key] = refusal
        if refusal != before:
            self._reconcile.add(key)
