"""Decides whether each server with `scaleToZeroAfter` runs: it does while any replica holds its Lease."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

from mcpfleet.controller.events import Events
from mcpfleet.controller.replicas import LeaseReplicas
from mcpfleet.controller.scaling.activations import Activations, holders_of, service_of
from mcpfleet.controller.scaling.catalogues import StoredCatalogues, fingerprint_of
from mcpfleet.fleet.backends.base import Snapshot
from mcpfleet.fleet.demand import Demand
from mcpfleet.fleet.desired import Blocked, Desired, Key, ScaledToZero
from mcpfleet.fleet.registry import Fleet
from mcpfleet.health.tracker import SCALED_TO_ZERO
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import CONFIG_MAP, LEASE, MCP_SERVICE, Object, key_of
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.work_queue import Retry, WorkQueue

log = logging.getLogger(__name__)

_STARTING = Blocked("Starting", "Starting the server to read its catalogue.", accepted=True, pending=True)
_STOPPED = "Stopped while unused. The next call starts it."
_LEADER_SECONDS = 2
_SWEEP_SECONDS = 600
_STORE_AGAIN_SECONDS = 300


@dataclass
class _Scaled:
    """What this replica knows of one service."""

    desired: Desired
    demand: Demand
    lease: Object | None
    """Only `_sync` changes it, so it never goes back to an older version."""
    stale: bool = False
    """Whether the Lease may have changed since it was read."""
    fingerprint: str = ""
    stored_for: str = ""
    """The fingerprint for which a stored catalogue was last found."""
    stopped: ScaledToZero | None = None
    unlisted: bool = False
    """The server must run, since no catalogue is stored for its fingerprint."""
    store_at: float = 0
    """When to try again to store a catalogue that could not be stored."""

    @property
    def activation(self) -> str:
        return str(self.lease["metadata"]["uid"]) if self.lease else ""


class Scaler:
    """It makes no request until a service has `scaleToZeroAfter`."""

    def __init__(
        self,
        kube: Kube,
        fleet: Fleet,
        replicas: LeaseReplicas,
        leading: Callable[[], bool],
        reconcile: WorkQueue,
        events: Events,
    ) -> None:
        self._kube = kube
        self._fleet = fleet
        self._replicas = replicas
        self._leading = leading
        self._reconcile = reconcile
        self._events = events
        self._activations = Activations(kube, replicas.installation, self._lease_changed)
        self._catalogues = StoredCatalogues(kube, replicas.installation, replicas.key)
        self._scaled: dict[Key, _Scaled] = {}
        self._queue = WorkQueue("scale", workers=64, workers_per_namespace=16, longest_backoff=5)
        self._used = asyncio.Event()
        self._sweep_at = 0.0

    async def run(self) -> None:
        await self._used.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._activations.informer.run())
            tasks.create_task(self._queue.run(self._sync))
            tasks.create_task(self._lead())

    async def resolve(self, desired: Desired, inputs: str, settings: Any) -> Desired:
        """Sets `activation`, and the target if the server is not to run. Raises `KubeError`."""
        if desired.spec.scale_to_zero_after is None:
            self.forget(desired.key)
            return desired
        scaled = self._scaled.get(desired.key) or await self._add(desired)
        fingerprint, stopped = fingerprint_of(desired, inputs, settings), None
        if not (scaled.lease or desired.suspended):
            stopped = scaled.stopped if scaled.stored_for == fingerprint else None
            if not stopped and (stored := await self._catalogues.load(desired.uid, fingerprint)):
                stopped = ScaledToZero(SCALED_TO_ZERO, _STOPPED, accepted=True, pending=True, stored=stored)
                scaled.stored_for = fingerprint
        scaled.desired, scaled.fingerprint = desired, fingerprint
        scaled.stopped = None if scaled.lease else stopped
        scaled.unlisted = not (scaled.lease or stopped)
        self._queue.add(desired.key)
        if desired.suspended:
            return desired
        return replace(
            desired,
            target=desired.target if scaled.lease else stopped or _STARTING,
            demand=scaled.demand,
            activation=scaled.activation,
            proven=scaled.stored_for == fingerprint,
        )

    def forget(self, key: Key) -> None:
        if scaled := self._scaled.pop(key, None):
            self._queue.forget(key)
            scaled.demand.held.set()  # Calls that wait go on, and meet whatever has taken its place.
            self._sweep_at = 0

    async def _add(self, desired: Desired) -> _Scaled:
        self._used.set()
        informer = self._activations.informer
        try:
            await within(informer.has_synced.wait(), self._kube.prompt_timeout)
        except TimeoutError:
            raise informer.error or KubeError(0, "The Leases have not been listed yet.") from None
        demand = Demand(partial(self._queue.add, desired.key))
        scaled = self._scaled[desired.key] = _Scaled(
            desired, demand, self._activations.last_seen(desired.uid)
        )
        return scaled

    def _lease_changed(self, key: Key) -> None:
        if scaled := self._scaled.get(key):
            scaled.stale = True
            self._queue.add(key)

    # Holding and releasing.

    async def _sync(self, key: Key) -> None:
        if not (scaled := self._scaled.get(key)):
            return
        activation, demand = scaled.activation, scaled.demand
        try:
            wanted = await self._update_lease(scaled)
        except KubeError as error:
            scaled.stale = True
            if error.code in (404, 409):
                return self._queue.add(key)
            if error.transient and scaled.lease and demand.calls:
                demand.held.set()  # Calls do not wait out an outage, during which nothing is scaled down.
            raise Retry(error.message) from None
        finally:
            if scaled.activation != activation:
                self._reconcile.add(key)
        if wanted and not demand.held.is_set():
            await self._reconcile.add_and_wait(key)  # No call may go to the Pod of an earlier Lease.
        if wanted or scaled.desired.suspended:
            demand.held.set()
        if wanted:
            self._queue.add(key, after=max(self._time_left(scaled), 0.1))
        return None

    async def _update_lease(self, scaled: _Scaled) -> bool:
        """Returns whether this replica now holds it."""
        own, demand, desired = self._replicas.own, scaled.demand, scaled.desired
        if scaled.stale:
            scaled.stale = False
            scaled.lease = await self._activations.read(desired.uid)
        holders = holders_of(scaled.lease)
        # The leader inherits the holds of replicas that have gone, as it cannot know their last calls.
        gone = holders - await self._live() if self._leading() else set()
        if gone or (scaled.unlisted and not holders):
            demand.touch()
        wanted = self._time_left(scaled) > 0
        if own in holders and not wanted:
            if not await self._store(scaled):
                demand.touch()
            wanted = self._time_left(scaled) > 0  # A call may have come meanwhile.
        if not (wanted and own in holders):
            demand.held.clear()
        changed = (holders - gone - {own}) | ({own} if wanted else set())
        if changed != holders or (scaled.lease and not changed):
            scaled.lease = await self._activations.write(desired.key, desired.uid, scaled.lease, changed)
        return wanted

    def _time_left(self, scaled: _Scaled) -> float:
        """Seconds until this replica no longer needs the server."""
        if scaled.desired.suspended:
            return -math.inf
        if scaled.demand.busy:
            scaled.demand.touch()
        return scaled.demand.used_at + (scaled.desired.spec.scale_to_zero_after or 0) - monotonic()

    async def _store(self, scaled: _Scaled) -> bool:
        """Whether the server may stop. One that is not healthy runs on, so that status stays true."""
        key, uid, fingerprint = scaled.desired.key, scaled.desired.uid, scaled.fingerprint
        service = self._fleet.get(key)
        if scaled.desired.suspended:
            return True
        if not (service and _is_proven(snapshot := service.backend.snapshot())):
            return False
        if monotonic() < scaled.store_at:
            return False
        try:
            await self._catalogues.save(key, uid, fingerprint, snapshot)
        except (Failure, KubeError) as error:
            if not (isinstance(error, KubeError) and error.transient):
                scaled.store_at = monotonic() + _STORE_AGAIN_SECONDS
                message = f"Not scaled to zero, since its catalogue cannot be stored. {error.message}"
                self._events.post(key, uid, True, "CatalogueNotStored", message)
            return False
        return fingerprint == scaled.fingerprint

    async def _live(self) -> set[str]:
        return {self._replicas.own, *await self._replicas.peers()}

    # The leader's work.

    async def _lead(self) -> None:
        while True:
            await asyncio.sleep(_LEADER_SECONDS)
            if not self._leading():
                continue
            live = await self._live()
            for lease in self._activations.watched.values():
                if holders_of(lease) - live:
                    self._queue.add(service_of(lease)[0])
            if monotonic() >= self._sweep_at:
                self._sweep_at = monotonic() + _SWEEP_SECONDS
                try:
                    await self._sweep()
                except KubeError as error:
                    log.warning("Cannot remove the stored catalogues of deleted services: %s", error)

    async def _sweep(self) -> None:
        """Deletes the Leases and catalogues of services that are gone, or that no longer scale to zero."""
        stored = [(CONFIG_MAP, body) for body in await self._catalogues.all()]
        for kind, body in (*stored, *((LEASE, it) for it in self._activations.watched.values())):
            key, uid = service_of(body)
            if not all(key) or (key in self._scaled and self._scaled[key].desired.uid == uid):
                continue
            found = await self._kube.find(MCP_SERVICE, *key)
            needed = found and found["metadata"]["uid"] == uid and "scaleToZeroAfter" in found["spec"]
            if not needed and self._leading():
                await self._kube.delete(kind, *key_of(body), preconditions={"uid": body["metadata"]["uid"]})


def _is_proven(snapshot: Snapshot) -> bool:
    """Whether the catalogue was read from a healthy server that runs the present spec."""
    desired = snapshot.desired
    current = snapshot.settled and snapshot.refreshed_at == desired.refreshed_at and not desired.rollout
    return current and snapshot.health.reason in ("Connected", "Idle")
