"""Checks one open connection: on a timer, and at once when something casts doubt on it."""

import random
from collections import Counter
from time import monotonic
from typing import Protocol

from mcpfleet.api.names import State
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.supervisor import checks
from mcpfleet.fleet.supervisor.capability_sessions import CapabilitySessions
from mcpfleet.fleet.supervisor.cataloguer import Cataloguer
from mcpfleet.fleet.supervisor.failed_calls import RUN, FailedCalls
from mcpfleet.health.tracker import Health
from mcpfleet.protocol.errors import NotTaken, SessionLost, Throttled
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.wakeup import WakeUp
from mcpfleet.upstream.connection import Connection


class Monitored(Protocol):
    """What a monitor needs of its supervisor."""

    desired: Desired
    runtime: FleetRuntime
    health: Health
    cataloguer: Cataloguer
    failed_calls: FailedCalls
    sessions: CapabilitySessions
    subscriptions: Counter[str]
    settled: bool

    @property
    def interval(self) -> float: ...


class Monitor:
    def __init__(self, connection: Connection, service: Monitored) -> None:
        self._connection = connection
        self._service = service
        self._wakeup = WakeUp()
        self._doubts = 0
        """Failed calls and dropped streams since the last check began."""
        self._session_test = checks.SessionTest()
        self._next_prompt = connection.last_used = monotonic()  # A slow start is not idle time.
        self._checked_at = monotonic() - random.random() * 0.9 * service.interval  # This spreads probes out.

    def reschedule(self) -> None:
        self._wakeup.wake()

    def check_soon(self) -> None:
        self._doubts += 1
        self._wakeup.wake()

    async def wait_for_check(self) -> bool:
        """Returns True when a check is due, and False when the connection has been idle for too long."""
        runtime = self._service.runtime
        while True:
            now = monotonic()
            prompted, timed, idle = self._prompted_at(), self._timed_at(), self._idle_at(now)
            if idle is not None and now >= idle:
                return False
            if prompted is not None and now >= prompted:
                await runtime.checks.wait()
                self._next_prompt = monotonic() + runtime.limits.check_gap
                return True
            if timed is not None and now >= timed:
                await runtime.timed_checks.wait()
                return True
            await self._wakeup.wait(min(at for at in (prompted, timed, idle) if at is not None))

    def _prompted_at(self) -> float | None:
        wanted = self._next_prompt if self._doubts else self._service.cataloguer.wanted_at
        return None if wanted is None else max(wanted, self._next_prompt)

    def _timed_at(self) -> float | None:
        service, spec = self._service, self._service.desired.spec
        if failures := service.health.consecutive_failures:
            return self._checked_at + backoff(failures, service.interval)
        times = []
        if spec.keep_alive or service.health.state is not State.HEALTHY:
            times.append(self._checked_at + service.interval)
        if service.cataloguer.problem or service.desired.pinned:
            times.append(
                max(
                    service.cataloguer.reread_at,
                    self._checked_at + service.runtime.limits.check_gap,
                    self._next_prompt,
                )
            )
        return min(times, default=None)

    def _idle_at(self, now: float) -> float | None:
        """When to close the connection as unused, or to look again."""
        service, connection = self._service, self._connection
        if service.desired.spec.keep_alive:
            return None
        proven = service.settled and service.health.state is State.HEALTHY
        needed = connection.busy or service.sessions.busy or service.subscriptions or not proven
        return (now if needed else connection.last_used) + service.desired.spec.timeouts.idle

    async def check(self) -> tuple[Failure, float] | None:
        """Records the outcome in health. If it ends the connection, returns the failure and the ms taken."""
        service, connection, began = self._service, self._connection, monotonic()
        doubted, self._doubts = bool(self._doubts), 0
        try:
            ms = await checks.probe(connection, service.desired.spec.health, service.cataloguer.catalogue)
            service.sessions.probe()
            if doubted and service.failed_calls.total >= RUN:
                await self._test_session()
            if service.cataloguer.due(connection):
                others = service.sessions.with_own_lists()
                await service.cataloguer.read(connection, service.desired, service.interval, others)
        except Throttled as failure:
            self._next_prompt = monotonic() + min(failure.retry_after, service.runtime.limits.throttled_gap)
            service.health.check_throttled(
                failure, max(service.runtime.limits.unchecked, 3 * service.interval)
            )
        except Failure as failure:
            ms = (monotonic() - began) * 1000
            if self._ends_connection(failure, ms, doubted):
                return failure, ms
        else:
            service.health.impairment = service.failed_calls.problem or service.cataloguer.problem
            service.health.passed(ms)
        finally:
            self._checked_at = monotonic()
        return None

    async def _test_session(self) -> None:
        service, test = self._service, self._session_test
        if not service.cataloguer.problem and await test.error(self._connection, service.desired.spec):
            raise SessionLost

    def _ends_connection(self, failure: Failure, ms: float, doubted: bool) -> bool:
        service = self._service
        if failure.reason == "Timeout" and (self._connection.excused() or service.sessions.excused()):
            return False
        if isinstance(failure, SessionLost) or failure.reason == "Unauthorized":
            return True
        service.cataloguer.postpone()
        service.failed_calls.clear()  # Probes see this fault too, so they will see it end.
        # A refusal after a dropped stream, or a bridge's report, needs no second check.
        certain = isinstance(failure, NotTaken) and (doubted or self._connection.bridged)
        return certain or service.health.check_failed(
            failure, ms, service.desired.spec.health.failure_threshold
        )
