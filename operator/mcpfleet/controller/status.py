"""Writes each service's status when it changes. Failures are written at once, and recoveries are damped."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from mcpfleet.controller.events import Events
from mcpfleet.controller.summary import Summary
from mcpfleet.fleet.desired import Blocked, Key
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import MCP_SERVICE, Object
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.observability.metrics import STATUS_WRITES
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.fair_queue import FairQueue
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

log = logging.getLogger(__name__)

SETTLE_SECONDS = 2
"""How long a new spec may take to connect before its status says that it is still trying."""
_WRITES_AT_ONCE = 8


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
    timer: asyncio.TimerHandle | None = None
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
        self._awaited = FairQueue()  # Answers to a new spec, which someone may be waiting for.
        self._routine = FairQueue()
        self._queued = asyncio.Event()
        self._per_service = KeyedRateLimiter(per_second=1 / policy.damping_seconds, burst=policy.burst)
        self._overall = KeyedRateLimiter(per_second=50, burst=100)
        self._complaints = KeyedRateLimiter(per_second=1 / 30, burst=1)

    def observe(self, key: Key, body: Object) -> None:
        uid, version = body["metadata"]["uid"], int(body["metadata"]["resourceVersion"])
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
        record = self._records.pop(key, None)
        if record and record.timer:
            record.timer.cancel()
        self._per_service.refill(key)

    def consider_all(self) -> None:
        for key in self._records:
            self.consider(key)

    def consider(self, key: Key) -> None:
        """Something may have changed. What to write is worked out at the service's turn."""
        record, service = self._records.get(key), self._fleet.get(key)
        if record is None or service is None:
            return
        request = service.desired.generation, service.desired.annotations
        if request != record.request:
            record.request, record.requested_at = request, time.monotonic()
            self._per_service.refill(key)  # An edit is not a flap.
        if self._election.leading and not record.writing:
            new_spec = record.stored.generation != service.desired.generation
            if service.settled or not new_spec:
                awaited = service.settled and (new_spec or record.answer_owed)
                (self._awaited if awaited else self._routine).add(key)
            elif (wait := record.requested_at + SETTLE_SECONDS - time.monotonic()) > 0:
                self._later(key, record, wait)
            else:
                self._routine.add(key)
            self._queued.set()

    async def run(self) -> NoReturn:
        slots = asyncio.Semaphore(_WRITES_AT_ONCE)
        async with asyncio.TaskGroup() as writes:
            while True:
                await slots.acquire()
                key, record, status = await self._next()
                record.writing = True
                writes.create_task(self._write(key, record, status)).add_done_callback(
                    lambda _: slots.release()
                )

    async def _next(self) -> tuple[Key, _Record, Object]:
        while True:
            routine = not self._awaited
            if routine and (not self._routine or self._overall.delay()):
                self._queued.clear()
                with suppress(TimeoutError):
                    await within(self._queued.wait(), self._overall.delay() if self._routine else None)
                continue
            key = (self._routine if routine else self._awaited).pop()
            record, service = self._records.get(key), self._fleet.get(key)
            try:
                status = self._due(key, record, service) if record and service else None
            except Exception:
                log.exception("Could not work out the status of %s/%s", *key)
                continue
            if record and status:
                if routine:
                    self._overall.take()
                return key, record, status
            await asyncio.sleep(0)

    def _due(self, key: Key, record: _Record, service: Service) -> Object | None:
        if record.writing or not self._election.leading:
            return None
        # A replica that has only just started knows less than the status does.
        if not service.settled and record.stored.answers(service.desired):
            return None
        status = service.status().model_dump(mode="json", exclude_none=True)
        wait = self._delay(key, record, Summary.of(status), isinstance(service.desired.target, Blocked))
        if wait > 0:
            self._later(key, record, wait)
            return None
        new_spec = record.stored.generation != service.desired.generation
        record.answer_owed = not service.settled and (new_spec or record.answer_owed)
        return record.stored.with_transition_times(status)

    def _delay(self, key: Key, record: _Record, now: Summary, by_message: bool) -> float:
        """Seconds until this status may be written.

        A status can only get worse a few times in a row, so damping all other changes bounds the writes.
        """
        if now.severity > record.stored.severity:
            return 0
        if now.differs(record.stored, by_message):
            return self._per_service.delay(key)
        return record.heartbeat_at - time.monotonic()

    def _later(self, key: Key, record: _Record, seconds: float) -> None:
        if record.timer:
            record.timer.cancel()
        record.timer = asyncio.get_running_loop().call_later(seconds, self.consider, key)

    async def _write(self, key: Key, record: _Record, status: Object) -> None:
        # The test keeps one object's status off a new one of the same name.
        patch: list[Object] = [
            {"op": "test", "path": "/metadata/uid", "value": record.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        before = record.stored
        try:
            async with self._election.term():
                written = await self._kube.patch(
                    MCP_SERVICE, *key, patch, subresource="status", metadata_only=True
                )
        except Exception as error:
            STATUS_WRITES.labels("error").inc()
            self._failed(key, record, error)
            return
        finally:
            record.writing = False
        STATUS_WRITES.labels("ok").inc()
        self._per_service.admit(key)  # A write beyond the limit does not delay the recovery further.
        record.heartbeat_at = self._policy.next_heartbeat()
        version = int(written["metadata"]["resourceVersion"])
        if version >= record.version or record.stored is before:
            record.version, record.stored = version, Summary.of(status)
        self._events.announce(key, record.uid, before, status)
        self.consider(key)

    def _failed(self, key: Key, record: _Record, error: Exception) -> None:
        refused = isinstance(error, KubeError) and not error.transient
        if not (isinstance(error, KubeError) and error.code == 404) and self._complaints.admit():
            log.warning(
                "Cannot write the status of %s/%s, and will keep trying: %s",
                *key,
                str(error) or "no answer in time",
            )
        self._later(key, record, random.uniform(15, 30) if refused else random.uniform(1, 3))
