"""Turns a workload into a target on every replica, and into Kubernetes objects on the leader."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mcpfleet.controller.inputs import Inputs
from mcpfleet.controller.workloads.diagnosis import (
    diagnose,
    is_ready,
    readiness_changed_at,
    revision_of,
    without_pod,
)
from mcpfleet.controller.workloads.manifests import KINDS
from mcpfleet.controller.workloads.observed import Observed
from mcpfleet.controller.workloads.pod import Build
from mcpfleet.controller.workloads.rollout import TERMS, Rollout, RolloutSettings, progress
from mcpfleet.controller.workloads.workload import PodSettings, Workload, token_digest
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

_CONNECT_SECONDS = 2
"""A Service can still lead to a Pod that has gone, where nothing answers and nothing refuses."""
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
        self._rollouts: dict[Key, Rollout] = {}
        # One namespace's slow registry must not take every worker.
        self._queue = WorkQueue("write the workload of", workers_per_namespace=8, longest_backoff=30)
        # A pause lets the informers see our writes, and slows any fight with another controller.
        self._pace = KeyedRateLimiter(per_second=2, burst=1)

    async def run(self) -> None:
        await self._queue.run(self._sync)

    def resync(self) -> None:
        for key in (*self._wanted, *self._unwanted):
            self._queue.add(key)

    @property
    def defaults(self) -> object:
        """What decides how a server runs, besides its spec."""
        return self._settings.runner_image, self._settings.pod_template

    def serve(self, desired: Desired, inputs: Inputs | None, digest: str | None) -> Desired:
        asked = desired.namespace, desired.name, desired.uid, desired.spec, desired.suspended
        given = inputs.headers() if inputs else {}, digest, desired.activation
        workload = Workload(*asked, desired.restarted_at, *given, desired.secrets, desired.credentials)
        target, update = self.apply(workload)
        if desired.activation == "" and self._settings.image:
            return desired
        if rollout := self._rollouts.get(desired.key):  # Older Pods still have their credentials.
            secrets = {secret for terms in rollout.revisions for secret in terms.secrets}
            credentials = {credential for terms in rollout.revisions for credential in terms.credentials}
            desired = replace(desired, secrets=tuple(sorted(secrets)), credentials=tuple(sorted(credentials)))
        return replace(desired, target=target, rollout=update)

    def lacks_inputs(self, desired: Desired) -> None:
        """A Pod whose Secret has gone is left as it is, but can still be suspended."""
        self.serve(desired, None, None)

    def apply(self, workload: Workload) -> tuple[HttpTarget | Blocked, Blocked | None]:
        """The target, and the progress of any rolling update.

        Raises `KubeError` until every kind of object has been listed in the workload's namespace.
        """
        if not self._settings.image:
            return _NO_IMAGE, None
        if informer := self._observed.unsynced(workload.namespace):
            raise informer.error or KubeError(0, f"The {informer.kind.plural} have not been listed yet.")
        key = workload.key
        if self._wanted.get(key) != workload:
            self._wanted[key] = workload
            self._unwanted.discard(key)
            self._refusals.pop(key, None)
            self._queue.add(key)
        if workload.suspended or workload.activation == "":
            return Blocked("Suspended", "The Deployment is scaled to zero.", accepted=True), None
        if not workload.rolling:
            self._rollouts.pop(key, None)
        elif workload.inputs is not None:
            revision, terms = (
                workload.revision(self._key, self._settings),
                RolloutSettings.of(workload, self._key),
            )
            self._rollouts.setdefault(key, Rollout()).record(revision, terms, self._pods(key))
        return self._target(workload)

    def remove(self, key: Key) -> None:
        wanted = self._wanted.pop(key, None)
        self._rollouts.pop(key, None)
        self._refusals.pop(key, None)
        self._writer.forget(key)
        if wanted or self._has_objects(key) or self._observed.unsynced(key[0]):
            self._unwanted.add(key)
            self._queue.add(key)

    def _target(self, workload: Workload) -> tuple[HttpTarget | Blocked, Blocked | None]:
        key, revision = workload.key, workload.revision(self._key, self._settings)
        pods, deployment = self._pods(key), self._deployment(workload)
        current = [pod for pod in pods if revision_of(pod) == revision]
        trouble = self._refusals.get(key)
        if not current:
            made = deployment if deployment and revision_of(deployment) == revision else None
            trouble = trouble or without_pod(workload, made)
        elif not all(map(is_ready, current)):
            left = readiness_changed_at(current[-1]) + workload.spec.timeouts.startup - time.time()
            if left > 0:
                self._reconcile.add(key, after=left + 0.1)
        rollout = self._rollouts.get(key)
        ready = [pod for pod in pods if is_ready(pod)] if rollout and workload.inputs is not None else []
        if not (rollout and ready):
            trouble = trouble or diagnose(workload, current[-1], time.time())
            return trouble or self._address(workload, current[-1:]), None
        if all(revision_of(pod) == revision for pod in ready):
            return self._address(workload, ready), trouble and progress(trouble)
        if not trouble:
            trouble, seconds = rollout.of_a_new_pod(workload, current[-1])
            if seconds:
                self._reconcile.add(key, after=seconds + 0.1)
        if all(rollout.can_call(pod, revision, deployment) for pod in ready):
            return self._address(workload, ready), progress(trouble)
        return trouble or progress(None), None

    def _address(self, workload: Workload, pods: list[Object]) -> HttpTarget:
        spec = workload.spec
        rest = f":{workload.port}{'/mcp' if workload.bridged else spec.path}"
        addresses = [pod["status"].get("podIP") for pod in pods if spec.replicas > 1 and is_ready(pod)]
        # The Service may lead to these for a moment yet, so we connect again when they have gone.
        every = self._observed.of(kinds.POD, workload.key) if workload.rolling else {}
        ending = [pod for _, pod in sorted(every.items()) if "deletionTimestamp" in pod["metadata"]]
        reach = partial(
            HttpTarget,
            f"http://{workload.object_name}.{workload.namespace}.svc{rest}",
            pods=tuple(f"http://{f'[{ip}]' if ':' in ip else ip}{rest}" for ip in addresses if ip),
            namespace=workload.namespace,
            connect_timeout=_CONNECT_SECONDS,
            incarnation=" ".join(pod["metadata"]["uid"] for pod in (*pods, *ending)),
            ready_at=readiness_changed_at(pods[-1]) if is_ready(pods[-1]) else None,
        )
        if workload.bridged:
            headers = {"Authorization": f"Bearer {workload.token(self._key)}"}
            return reach(headers=headers, bridged=True)
        return reach(headers=workload.headers, transport=spec.chosen_transport)

    def _pods(self, key: Key) -> list[Object]:
        """Those that are not ending, oldest first."""
        live = [
            pod
            for pod in self._observed.of(kinds.POD, key).values()
            if "deletionTimestamp" not in pod["metadata"]
            and pod["status"].get("phase") not in ("Failed", "Succeeded")
        ]
        return sorted(live, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))

    def _deployment(self, workload: Workload) -> Object | None:
        return self._observed.of(kinds.DEPLOYMENT, workload.key).get(workload.object_name)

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
        elif workload.suspended or workload.activation == "":
            await self._writer.scale_to_zero(workload)
        elif workload.inputs is not None:
            revision = workload.revision(self._key, self._settings)
            digest = token_digest(workload.token(self._key))
            build, pods = Build(self._settings, revision, digest), self._pods(key)
            if rollout := self._rollouts.get(key):
                terms = rollout.annotation(pods, self._deployment(workload))
                build = replace(build, serving=any(map(is_ready, pods)), annotations={TERMS: terms})
            await self._writer.run(workload, build)

    def _set_refusal(self, key: Key, refusal: Blocked | None) -> None:
        before = self._refusals.pop(key, None)
        if refusal:
            self._refusals[key] = refusal
        if refusal != before:
            self._reconcile.add(key)
