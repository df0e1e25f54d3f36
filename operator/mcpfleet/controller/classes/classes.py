"""Gives each service its class's spec on every replica, and advances rollouts on the leader."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from mcpfleet.api import names
from mcpfleet.api.class_merge import WrongVariables, merged
from mcpfleet.api.service_class import McpServiceClassSpec, RolloutRate
from mcpfleet.controller.classes.rollout import ClassRollout, ClassVersion
from mcpfleet.controller.resource import faults_of
from mcpfleet.controller.workloads.workload import objects_at
from mcpfleet.fleet.desired import AppliedClass, Blocked, Desired, Key
from mcpfleet.gateway.ports import Refused
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import CONFIG_MAP, MCP_SERVICE_CLASS, Object
from mcpfleet.kube.leases import Installation
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.work_queue import Retry, WorkQueue

_LABEL = f"{names.GROUP}/rollouts-of"
_FIELD = "rollout"
_FIRST_LIST_SECONDS = 5


class Classes:
    """Nothing is watched until a service names a class, or someone asks for the list."""

    def __init__(
        self, kube: Kube, installation: Installation, leading: Callable[[], bool], reconcile: WorkQueue
    ) -> None:
        self._kube = kube
        self._installation = installation
        self._leading = leading
        self._reconcile = reconcile
        self._in_use = asyncio.Event()
        self._queue = WorkQueue("roll out the class")
        self._classes: dict[str, Object] = {}
        self._parsed: dict[str, dict[int, McpServiceClassSpec | Blocked]] = {}
        self._rollouts: dict[str, tuple[ClassRollout | None, str]] = {}
        """By the class's name, each with the resourceVersion of its ConfigMap."""
        self._members: dict[str, dict[str, Key]] = {}
        """The services of each class, by their uid."""
        self._class_watch = Informer(kube, MCP_SERVICE_CLASS, "", self._on_class)
        self._rollout_watch = Informer(
            kube, CONFIG_MAP, installation.namespace, self._on_rollout, labels=f"{_LABEL}={installation.name}"
        )

    async def run(self, services: Sequence[Informer]) -> None:
        await self._in_use.wait()
        watches = self._class_watch, self._rollout_watch
        async with asyncio.TaskGroup() as tasks:
            for informer in watches:
                tasks.create_task(informer.run())
            # A service that the leader did not know yet would not wait for its turn.
            for informer in (*watches, *services):
                await informer.has_synced.wait()
            await self._queue.run(self._advance)

    def resync(self) -> None:
        for name in {*self._members, *self._rollouts}:
            self._queue.add(("", name))

    def track(self, before: Desired | None, after: Desired | None) -> None:
        """Takes each change of an McpService, as it was written."""
        if before and (name := before.spec.class_name):
            del self._members[name][before.uid]
            if not self._members[name]:
                del self._members[name]
                self._queue.add(("", name))
        if after and (name := after.spec.class_name):
            self._members.setdefault(name, {})[after.uid] = after.key
            self._in_use.set()
            self._queue.add(("", name))

    async def manifests(self) -> list[Object]:
        """Implements `gateway.ports.ClassLister`."""
        try:
            await self._listed(self._class_watch)
        except KubeError as error:
            raise Refused(503, f"The operator cannot read the classes: {error.message}", 2) from None
        return [self._classes[name] for name in sorted(self._classes)]

    async def resolve(self, service: Desired) -> Desired | Blocked:
        """The service with its class's spec, or why it must not run. Raises `KubeError`."""
        await self._listed(self._class_watch, self._rollout_watch)
        name = service.spec.class_name or ""
        if not (body := self._classes.get(name)):
            message = (
                f"There is no McpServiceClass named {name}. `mcpfleet classes` lists the classes. "
                "Correct className, or ask an administrator to create it; it is used at once."
            )
            return Blocked("ClassNotFound", message)
        rollout = self._rollout_of(name) or ClassRollout("", _version_of(body))
        result = self._with_version(service, rollout.version_for(service.uid))
        if isinstance(result, Blocked):  # A service that cannot run its old version has no need to wait.
            result = self._with_version(service, rollout.current)
        return result

    def _with_version(self, service: Desired, version: ClassVersion) -> Desired | Blocked:
        spec = self._parse(service.spec.class_name or "", version)
        if isinstance(spec, Blocked):
            return spec
        try:
            applied = AppliedClass(version.generation, spec, service.spec)
            return replace(service, spec=merged(spec, service.spec), service_class=applied)
        except WrongVariables as error:
            return Blocked(error.reason, str(error), stalled=True)

    def _parse(self, name: str, version: ClassVersion) -> McpServiceClassSpec | Blocked:
        parsed = self._parsed.setdefault(name, {})
        if version.generation not in parsed:
            parsed[version.generation] = _read_class(name, version.spec)
        return parsed[version.generation]

    async def _listed(self, *informers: Informer) -> None:
        self._in_use.set()
        for informer in informers:
            if not (informer.has_synced.is_set() or informer.error):
                with suppress(TimeoutError):
                    await within(informer.has_synced.wait(), _FIRST_LIST_SECONDS)
            if not informer.has_synced.is_set():
                raise informer.error or KubeError(0, f"The {informer.kind.plural} have not been listed yet.")

    def _rollout_of(self, name: str) -> ClassRollout | None:
        """The rollout of a deleted class does not apply to a new class of the same name."""
        rollout, body = self._rollouts.get(name, (None, ""))[0], self._classes.get(name)
        return rollout if rollout and body and rollout.class_uid == body["metadata"]["uid"] else None

    def _on_class(self, key: Key, body: Object | None) -> None:
        name = key[1]
        self._classes.pop(name, None)
        if body and "deletionTimestamp" not in body["metadata"]:
            metadata = {field: body["metadata"][field] for field in ("name", "uid", "generation")}
            self._classes[name] = {"metadata": metadata, "spec": body.get("spec", {})}
        self._parsed.pop(name, None)
        self._queue.add(("", name))
        for service in self._members.get(name, {}).values():
            self._reconcile.add(service)

    def _on_rollout(self, key: Key, body: Object | None) -> None:
        name = key[1].removeprefix(self._config_map(""))
        before = self._rollout_of(name)
        self._rollouts.pop(name, None)
        if body:
            rollout = ClassRollout.decoded(body.get("binaryData", {}).get(_FIELD, ""))
            self._rollouts[name] = rollout, body["metadata"]["resourceVersion"]
        after = self._rollout_of(name)
        self._queue.add(("", name))
        for uid, service in self._members.get(name, {}).items():
            if _generations(before, uid) != _generations(after, uid):
                self._reconcile.add(service)

    async def _advance(self, key: Key) -> None:
        if not self._leading():
            return
        name = key[1]
        body, services, stored = self._classes.get(name), self._members.get(name), self._rollout_of(name)
        if not (body and services):
            return await self._store(name, None) if name in self._rollouts else None
        latest = _version_of(body)
        rollout = stored or ClassRollout(body["metadata"]["uid"], latest)
        if latest.generation > rollout.current.generation:
            rollout = rollout.towards(latest, services)
        if rollout.waiting:
            spec, now = self._parse(name, latest), time.time()
            rate = RolloutRate() if isinstance(spec, Blocked) else spec.rollout
            # A time in the future comes from an earlier leader whose clock was ahead.
            if 0 <= (elapsed := now - rollout.stepped_at) < rate.interval:
                self._queue.add(key, after=rate.interval - elapsed)
            else:
                rollout = rollout.stepped(services, rate.batch_size, now)
        if rollout is not stored:
            await self._store(name, rollout)
        return None

    async def _store(self, name: str, rollout: ClassRollout | None) -> None:
        """Each write is conditional on the version that was read, so two leaders cannot both take a step."""
        where = self._installation.namespace, self._config_map(name)
        unchanged = {"resourceVersion": self._rollouts[name][1]} if name in self._rollouts else None
        try:
            if rollout is None:
                await self._kube.delete(CONFIG_MAP, *where, preconditions=unchanged)
                return
            data = {"binaryData": {_FIELD: rollout.encoded()}}
            if unchanged:
                written = await self._kube.patch(CONFIG_MAP, *where, data | {"metadata": unchanged})
            else:
                metadata = {"name": where[1], "labels": {_LABEL: self._installation.name}}
                written = await self._kube.create(CONFIG_MAP, where[0], data | {"metadata": metadata})
        except KubeError as error:
            raise Retry("" if error.code == 409 else error.message) from None
        self._rollout_watch.observe("MODIFIED", written)

    def _config_map(self, name: str) -> str:
        return f"{self._installation.name}-rollout-{name}"


def _generations(rollout: ClassRollout | None, uid: str) -> tuple[int, int] | None:
    """The two versions that a service may run."""
    return (rollout.version_for(uid).generation, rollout.current.generation) if rollout else None


def _version_of(body: Object) -> ClassVersion:
    return ClassVersion(body["metadata"]["generation"], body["spec"])


def _read_class(name: str, stored: Object) -> McpServiceClassSpec | Blocked:
    try:
        spec = McpServiceClassSpec.model_validate(stored)
    except ValidationError as error:
        fault = faults_of(error)
    else:
        paths = ("spec.containers", "spec.initContainers")
        if not any(it.get("envFrom") for at in paths for it in objects_at(spec.template.pod_template, at)):
            return spec
        fault = "podTemplate has envFrom, through which a team could set any variable"
    return Blocked("InvalidClass", f"An administrator must correct the class {name}: {fault}.", stalled=True)
