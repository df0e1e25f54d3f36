"""Writes each service's status when it changes. Failures are written at once, and recoveries are damped."""

import asyncio
import random
import time
from dataclasses import dataclass
from functools import partial

from mcpfleet.controller.events import Events
from mcpfleet.controller.summary import Summary
from mcpfleet.fleet.desired import Blocked, Key
from mcpfleet.fleet.registry import Fleet
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import MCP_SERVICE, Object, version_of
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.observability.metrics import STATUS_WRITES
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.work_queue import Retry, WorkQueue

SETTLE_SECONDS = 2
"""How long a new spec may take to connect before its status says that it is still trying."""


@dataclass(frozen=True)
class WritePolicy:
    """How often one service's status is written."""

    burst: int = 10
    damping_seconds: float = 30
    """The time between writes once the burst is used up. A change for the worse does not wait for it."""
    heartbeat_seconds: tuple[float, float] = (300, 720)

    def next_heartbeat(self) -> float:
        return time.monotonic() + random.uniform(*self.heartbeat_seconds)


@dataclass(slots=True)
class _Record:
    uid: str
    version: int
    stored: Summary
    heartbeat_at: float
    request: object = None
    """What the user last asked for: the generation and our annotations."""
    requested_at: float = 0
    writing: bool = False
    answer_owed: bool = False
    """The status of a new spec says only that it is still trying."""


class StatusWriter:
    """Every replica tracks what is stored, so that a new leader writes only what differs."""

    def __init__(
        self,
        kube: Kube,
        fleet: Fleet,
        election: LeaderElector,
        events: Events,
        policy: WritePolicy | None = None,
    ) -> None:
        self._policy = policy = policy or WritePolicy()
        self._kube = kube
        self._fleet = fleet
        self._election = election
        self._events = events
        self._records: dict[Key, _Record] = {}
        self._per_service = KeyedRateLimiter(per_second=1 / policy.damping_seconds, burst=policy.burst)
        self._overall = KeyedRateLimiter(per_second=50, burst=100)
        queue = partial(WorkQueue, "write the status of", workers=8, longest_backoff=30)
        self._awaited = queue()  # The results of new specs, which someone may be waiting for.
        self._routine = queue(limiter=self._overall)

    def observe(self, key: Key, body: Object) -> None:
        uid, version = body["metadata"]["uid"], version_of(body)
        record = self._records.get(key)
        if record is None:
            self._records[key] = _Record(
                uid, version, Summary.of(body.get("status", {})), self._policy.next_heartbeat()
            )
        elif version > record.version:  # Else it is the echo of a write of ours, or older.
            record.version, record.stored = version, Summary.of(body.get("status", {}))
            # Without this, a standby would take over with every heartbeat overdue.
            record.heartbeat_at = self._policy.next_heartbeat()
            self.consider(key)

    def forget(self, key: Key) -> None:
        self._records.pop(key, None)
        self._awaited.forget(key)
        self._routine.forget(key)
        self._per_service.refill(key)

    def consider_all(self) -> None:
        for key in self._records:
            self.consider(key)

    def consider(self, key: Key) -> None:
        """Queues a service whose status may have changed. What to write is decided at its turn."""
        record, service = self._records.get(key), self._fleet.get(key)
        if record is None or service is None:
            return
        request = service.desired.generation, service.desired.annotations
        if request != record.request:
            record.request, record.requested_at = request, time.monotonic()
            self._per_service.refill(key)  # An edit is not a flap.
        if self._election.leading and not record.writing:
            new_spec = record.stored.generation != service.desired.generation
            awaited = service.settled and (new_spec or record.answer_owed)
            (self._awaited if awaited else self._routine).add(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._awaited.run(self._sync))
            tasks.create_task(self._routine.run(partial(self._sync, routine=True)))

    async def _sync(self, key: Key, routine: bool = False) -> None:
        record, service = self._records.get(key), self._fleet.get(key)
        if record is None or service is None or record.writing or not self._election.leading:
            return
        new_spec = record.stored.generation != service.desired.generation
        if not service.settled:
            if record.stored.answers(service.desired):
                return  # A replica that has only just started knows less than the status does.
            if new_spec and (wait := record.requested_at + SETTLE_SECONDS - time.monotonic()) > 0:
                return self._routine.add(key, after=wait)
        status = service.status().model_dump(mode="json", exclude_none=True)
        status["lease"] = self._election.lease_name
        wait = self._delay(key, record, Summary.of(status), isinstance(service.desired.target, Blocked))
        if wait > 0:
            return self._routine.add(key, after=wait)
        if routine:
            self._overall.take()
        record.answer_owed = not service.settled and (new_spec or record.answer_owed)
        await self._write(key, record, record.stored.with_transition_times(status))

    def _delay(self, key: Key, record: _Record, now: Summary, by_message: bool) -> float:
        """Seconds until this status may be written.

        A status can only get worse a few times in a row, so damping all other changes bounds the writes.
        """
        if now.severity > record.stored.severity:
            return 0
        if now.differs(record.stored, by_message):
            return self._per_service.delay(key)
        return record.heartbeat_at - time.monotonic()

    async def _write(self, key: Key, record: _Record, status: Object) -> None:
        # The test keeps one object's status off a new one of the same name.
        patch: list[Object] = [
            {"op": "test", "path": "/metadata/uid", "value": record.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        before, record.writing = record.stored, True
        try:
            async with self._election.term():
                written = await self._kube.patch(
                    MCP_SERVICE, *key, patch, subresource="status", metadata_only=True
                )
        except (KubeError, TimeoutError) as error:
            STATUS_WRITES.labels("error").inc()
            deleted = isinstance(error, KubeError) and error.code == 404
            raise Retry("" if deleted else str(error) or "no answer in time") from None
        finally:
            record.writing = False
        STATUS_WRITES.labels("ok").inc()
        self._per_service.admit(key)  # A write beyond the limit does not delay the recovery further.
        record.heartbeat_at = self._policy.next_heartbeat()
        version = version_of(written)
        if version >= record.version or record.stored is before:
            record.version, record.stored = version, Summary.of(status)
        self._events.announce(key, record.uid, before, status)
        self.consider(key)
