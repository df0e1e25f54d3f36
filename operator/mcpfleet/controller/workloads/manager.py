"""Turns a workload into a target on every replica, and into Kubernetes objects on the leader."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from mcpfleet.controller.workloads.diagnosis import diagnose, is_ready, readiness_changed_at, without_pod
from mcpfleet.controller.workloads.manifests import KINDS
from mcpfleet.controller.workloads.observed import Observed
from mcpfleet.controller.workloads.pod import Build
from mcpfleet.controller.workloads.workload import REVISION, Settings, Workload, token_digest
from mcpfleet.controller.workloads.writer import Writer
from mcpfleet.fleet.desired import Blocked, Key
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Object
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget

log = logging.getLogger(__name__)

_PAUSE = 0.5  # Between two writes for one service, so that no fight over an object can spin.
_MAX_RETRY_DELAY = 30
_NO_IMAGE = Blocked(
    "NoBridgeImage",
    "This operator cannot run servers in Pods. Install the chart, or start it with --image or --local.",
    stalled=True,
)


class Workloads:
    """`on_change(key)` asks for `apply` to be called again. The namespace "" is the whole cluster."""

    def __init__(
        self,
        kube: Kube,
        policy: AddressPolicy,
        settings: Settings,
        namespaces: Sequence[str],
        key: Callable[[], bytes],
        leading: Callable[[], bool],
        on_change: Callable[[Key], None],
    ) -> None:
        self._settings = settings
        self._key = key
        self._leading = leading
        self._on_change = on_change
        self._observed = Observed(kube, (namespaces or [""]) if settings.image else [], self._changed)
        self._writer = Writer(kube, policy, self._observed, leading)
        self._wanted: dict[Key, Workload] = {}
        self._unwanted: set[Key] = set()
        self._refusals: dict[Key, Blocked] = {}
        self._deadlines: dict[Key, asyncio.TimerHandle] = {}
        self._writing: dict[Key, asyncio.Event] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._tasks.update(asyncio.create_task(informer.run()) for informer in self._observed.informers)
        for informer in self._observed.informers:
            await informer.has_synced.wait()

    async def close(self) -> None:
        for deadline in self._deadlines.values():
            deadline.cancel()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def resync(self) -> None:
        for key in (*self._wanted, *self._unwanted):
            self._write_soon(key)

    def apply(self, workload: Workload) -> HttpTarget | Blocked:
        if not self._settings.image:
            return _NO_IMAGE
        key = workload.key
        if self._wanted.get(key) != workload:
            self._wanted[key] = workload
            self._unwanted.discard(key)
            self._refusals.pop(key, None)
            self._write_soon(key)
        if deadline := self._deadlines.pop(key, None):
            deadline.cancel()
        if workload.suspended:
            return Blocked("Suspended", "The Deployment is scaled to zero.", accepted=True)
        return self._target(workload)

    def remove(self, key: Key) -> None:
        self._wanted.pop(key, None)
        self._refusals.pop(key, None)
        self._writer.forget(key)
        if self._has_objects(key):
            self._unwanted.add(key)
        if key in self._unwanted or key in self._writing:
            self._write_soon(key)

    def _target(self, workload: Workload) -> HttpTarget | Blocked:
        revision = workload.revision(self._key(), self._settings)
        refusal = self._refusals.get(workload.key)
        pod = self._newest(kinds.POD, workload.key, revision)
        if not pod:
            return refusal or without_pod(workload, self._newest(kinds.DEPLOYMENT, workload.key, revision))
        now = time.time()
        if trouble := diagnose(workload, pod, now):
            left = readiness_changed_at(pod) + workload.spec.timeouts.startup - now
            if left > 0:
                loop = asyncio.get_running_loop()
                self._deadlines[workload.key] = loop.call_later(
                    left + 0.1, self._deadline_passed, workload.key
                )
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
            headers = {"Authorization": f"Bearer {workload.token(self._key())}"}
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

    def _deadline_passed(self, key: Key) -> None:
        del self._deadlines[key]
        if key in self._wanted:
            self._on_change(key)

    def _changed(self, key: Key) -> None:
        if key in self._wanted:
            self._write_soon(key)
            self._on_change(key)
        elif key in self._unwanted and not self._has_objects(key):
            self._unwanted.remove(key)

    def _write_soon(self, key: Key) -> None:
        if key in self._writing:
            self._writing[key].set()
        elif self._leading():
            self._writing[key] = asyncio.Event()
            task = asyncio.create_task(self._write_until_done(key, self._writing[key]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _write_until_done(self, key: Key, again: asyncio.Event) -> None:
        failures = 0
        while self._leading():
            again.clear()
            failures = 0 if await self._attempt(key) else failures + 1
            await asyncio.sleep(_PAUSE)
            if failures:
                waiter = asyncio.create_task(again.wait())
                await asyncio.wait([waiter], timeout=min(2 ** min(failures - 1, 5), _MAX_RETRY_DELAY))
                waiter.cancel()
            elif not again.is_set():
                break
        del self._writing[key]
        if not self._leading():
            self._set_refusal(key, None)  # The next leader may have put it right.

    async def _attempt(self, key: Key) -> bool:
        workload = self._wanted.get(key)
        refusal = None
        try:
            await self._write(key, workload)
        except Failure as failure:
            refusal = Blocked(failure.reason, failure.message, stalled=True)
        except KubeError as error:
            log.log(
                logging.DEBUG if error.code == 409 else logging.WARNING, "Will retry %s/%s: %s", *key, error
            )
            return False
        except Exception:  # One odd resource must not stop its own later writes, or anyone else's.
            log.exception("Could not write the workload of %s/%s", *key)
            return False
        if self._wanted.get(key) is workload:
            self._set_refusal(key, refusal)
        return refusal is None

    async def _write(self, key: Key, workload: Workload | None) -> None:
        if workload is None:
            self._writer.forget(key)
            await self._writer.delete(key)
        elif workload.suspended:
            await self._writer.suspend(workload)
        elif workload.inputs is not None:
            revision = workload.revision(self._key(), self._settings)
            digest = token_digest(workload.token(self._key()))
            await self._writer.run(workload, Build(self._settings, revision, digest))

    def _set_refusal(self, key: Key, refusal: Blocked | None) -> None:
        before = self._refusals.pop(key, None)
        if refusal:
            self._refusals[key] = refusal
        if refusal != before:
            self._on_change(key)
