"""Keeps one connection open, checked and catalogued, and its health true."""

import asyncio
import logging
import math
from collections import Counter
from contextlib import suppress
from time import monotonic
from typing import Protocol

from mcpfleet.api.names import State, TransportType
from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.fleet.redaction import KnownSecrets, Redactor
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.supervisor import checks
from mcpfleet.fleet.supervisor.cataloguer import Cataloguer
from mcpfleet.fleet.supervisor.draining import DrainingConnections
from mcpfleet.fleet.supervisor.probe_schedule import ProbeSchedule
from mcpfleet.health.tracker import Health
from mcpfleet.protocol.errors import NotTaken, RpcError, SessionLost, Throttled, excerpt
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.token_bucket import TokenBucket
from mcpfleet.runtime.wakeup import WakeUp
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.handshake import ServerInfo
from mcpfleet.upstream.targets import HttpTarget, StdioTarget

log = logging.getLogger(__name__)

INTERVAL, PUBLIC_INTERVAL = 10.0, 60.0
PROMPT_GAP = 1.0
"""Attempts that something asks for are at least this far apart."""
CANNOT_WORK = ("AddressNotAllowed", "InvalidConfig")


class Down(Failure):
    """There is no connection to send a call on. Health says why."""


class SupervisorListener(Protocol):
    def supervisor_changed(self) -> None: ...

    def supervisor_heard(self, method: str, params: Fields) -> None: ...


class Supervisor:
    def __init__(self, runtime: FleetRuntime, desired: Desired, namespace: str) -> None:
        self.desired = desired
        self.runtime = runtime
        self.budget = runtime.budget(namespace)
        self.health = Health()
        self.listeners: list[SupervisorListener] = []
        self.connection: Connection | None = None
        self.server_info: ServerInfo | None = None
        self.transport_type: TransportType | None = None
        self.settled = False
        self.restarted_at: str | None = None
        self.refreshed_at: str | None = None
        """The annotations' values, once they have been acted on."""
        self.subscriptions: Counter[str] = Counter()
        self.cataloguer = Cataloguer(self.budget)
        self._schedule = ProbeSchedule(self.cataloguer)
        self._secrets = KnownSecrets()
        self._task: asyncio.Task[None] | None = None
        self._draining = DrainingConnections(runtime)
        self._wakeup = WakeUp()
        self._outcome: asyncio.Event | None = None
        """Exists while a caller waits for a connection."""
        self._public = False
        self._retry_at = self._held_until = self._prompted_at = -math.inf
        self._probe_rank = 0
        self._noise = TokenBucket(rate=0.2, burst=10)

    @property
    def catalogue(self) -> Catalogue | None:
        return self.cataloguer.catalogue

    @property
    def interval(self) -> float:
        return self.desired.spec.health.interval or (PUBLIC_INTERVAL if self._public else INTERVAL)

    @property
    def redactor(self) -> Redactor:
        return self._secrets.redactor(self.desired)

    # Being told what to do.

    def start(self) -> None:
        desired, target = self.desired, self.desired.target
        self.stop()
        self.settled = False
        self._held_until, self._probe_rank = -math.inf, 0
        if desired.suspended:
            self.health.suspend()
            if self._draining:
                self._task = self.runtime.spawn(self._drain())
            else:
                self.health.drained()
        elif isinstance(target, Blocked):
            self.health.blocked(Failure(target.reason, target.message), target.stalled)
        else:
            self._task = self.runtime.spawn(self._run())
            return self._publish()
        self._conclude()

    def configure(self, desired: Desired) -> None:
        before, self.desired = self.desired, desired
        self._secrets.rotate(before, desired)
        edited = (before.generation, before.spec) != (desired.generation, desired.spec)
        told = before.restarted_at != desired.restarted_at or before.suspended != desired.suspended
        if told or before.target != desired.target or (edited and not self.connection):
            only_credentials = isinstance(desired.target, HttpTarget) and not (told or edited)
            connectable = not desired.suspended and not isinstance(desired.target, Blocked)
            if connectable and not (only_credentials and self.health.ready):
                self.health.reset()
            return self.start()
        if _proof(before) != _proof(desired):
            self.settled = False
            self.check_soon()
        if before.refreshed_at != desired.refreshed_at or before.spec.tools != desired.spec.tools:
            self.cataloguer.refresh()
            if not self.connection:
                self._retry_at = -math.inf
        if desired.ready_at not in (None, before.ready_at) and not self.health.ready:
            self._retry_at = -math.inf
        self._wakeup.wake()
        self._publish()

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
        self._retire()

    def dismiss(self) -> None:
        self.stop()
        self.cataloguer.reservation.close()
        self.health.suspend()
        self._conclude()

    async def subscribe(self, added: set[str], removed: set[str]) -> None:
        self.subscriptions = self.subscriptions + Counter(added) - Counter(removed)
        with suppress(Failure):
            if connection := await self.acquire() if added else self.connection:
                await connection.notifications.subscribe(
                    set(self.subscriptions), self.desired.spec.timeouts.connect
                )

    # Serving calls.

    async def acquire(self) -> Connection:
        """The connection, after one prompt attempt if there is none."""
        if (wait := self._held_until - monotonic()) > 0:
            raise Throttled("RateLimited", "The server is limiting our rate.", wait)
        if not self.connection and self._task and not self.desired.suspended:
            self._outcome = self._outcome or asyncio.Event()
            self._wakeup.wake()
            await self._outcome.wait()
        if not self.connection:
            raise Down(self.health.reason, self.health.message)
        return self.connection

    def call_succeeded(self, connection: Connection) -> None:
        if connection is self.connection and self.desired.spec.health.call is None:
            state = self.health.state
            self.health.passed()
            if self.health.state is not state:
                self._publish()

    def call_errored(self, connection: Connection, error: RpcError) -> None:
        """The server answered a call with a JSON-RPC error."""

    async def call_failed(self, connection: Connection, failure: Failure) -> bool:
        """True when the call was not taken, and another connection may take it."""
        if isinstance(failure, Throttled):
            self._held_until = monotonic() + failure.retry_after
            return False
        if not isinstance(failure, NotTaken):
            self.check_soon()
            return False
        if failure.reason == "Unauthorized":
            await self.runtime.reread_secrets(self.desired.key)
            if self.desired.target == connection.target:
                self._lose(connection, failure)
                return False
        self._renew(connection)
        return True

    def check_soon(self) -> None:
        self._schedule.suspect = True
        self._wakeup.wake()

    # The connection's Watcher.

    def on_notification(self, method: str, params: Fields) -> None:
        if method.endswith("/list_changed"):
            self.cataloguer.changed()
            self._wakeup.wake()
        else:
            for listener in self.listeners:
                listener.supervisor_heard(method, params)

    def on_noise(self, line: bytes) -> None:
        if not self._noise.wait(monotonic()):
            self._noise.take()
            shown = self.redactor.line(excerpt(line))
            self._log(logging.INFO, "Skipped output that is not JSON-RPC", line=shown)

    def on_drop(self, connection: Connection) -> None:
        failure = connection.transport.failure
        if isinstance(failure, SessionLost):
            self._renew(connection)
        elif failure:
            self._lose(connection, failure)
        elif connection is self.connection:
            self.cataloguer.changed()  # A notice may have been missed.
            self.check_soon()

    # The loop.

    async def _run(self) -> None:
        if isinstance(self.desired.target, StdioTarget):
            await self._draining.wait(1.5)  # The old process may hold a lock or a port.
        if not self._outcome:
            await self.runtime.first_attempts.wait()
        while True:
            try:
                if connection := await self._attempt():
                    await self._watch(connection)
            except Exception as error:
                self._log(logging.ERROR, "Supervising failed", error=self.redactor.line(repr(error)))
                self._retire()
                self._attempt_failed(Failure("InternalError", "The operator failed. Its log has more."), 0)
            await self._rest()

    async def _drain(self) -> None:
        await self._draining.wait()
        self.health.drained()
        self._publish()

    async def _rest(self) -> None:
        while True:
            prompt = self._prompted_at + PROMPT_GAP if self._outcome else math.inf
            if monotonic() >= (due := max(min(self._retry_at, prompt), self._held_until)):
                break
            await self._wakeup.wait(due)
        if self._outcome or self.health.ready:
            self._prompted_at = monotonic()
        if not self._outcome:
            await self.runtime.retries.wait()

    async def _attempt(self) -> Connection | None:
        desired, began = self.desired, monotonic()
        assert isinstance(desired.target, HttpTarget | StdioTarget)
        connection = Connection(desired.target, self)
        try:
            await connection.open(self.runtime.policy, self.budget, desired.spec.timeouts)
            self._public = connection.public
            connection.notifications.start()
            ms = (monotonic() - began) * 1000
            await self.cataloguer.read(connection, desired, self.interval)
            ms = await self._first_probe(connection) or ms
            await connection.notifications.subscribe(set(self.subscriptions), desired.spec.timeouts.connect)
            if connection.transport.failure:
                raise connection.transport.failure
        except BaseException as error:
            self._draining.close(connection)
            if not isinstance(error, Failure):
                raise
            if error.reason == "Unauthorized" and self.health.reason != error.reason:
                await self.runtime.reread_secrets(self.desired.key)
            self._attempt_failed(error, (monotonic() - began) * 1000)
            return None
        self.connection, self.server_info = connection, connection.server_info
        self.transport_type = connection.transport_type
        self.health.impairment = self.cataloguer.problem
        self.health.connected(ms)
        self._conclude()
        return connection

    async def _first_probe(self, connection: Connection) -> float | None:
        prober = connection.prober
        if not prober.proven:
            prober.rank = self._probe_rank  # Spares a wait for methods that it is known to ignore.
        elif not self.desired.spec.health.call and connection.transport_type is not TransportType.STDIO:
            return None  # The handshake was one. With a process, it measured only the start.
        with suppress(Throttled):
            ms = await checks.probe(connection, self.desired.spec.health, self.catalogue)
            self._probe_rank = prober.rank
            return ms
        return None

    def _attempt_failed(self, failure: Failure, ms: float) -> None:
        reconnect = self.desired.spec.reconnect
        if isinstance(failure, Throttled):
            self._retry_at = self._held_until = monotonic() + failure.retry_after
            self.health.postponed(failure, failure.retry_after)
        else:
            give_up_after = 1 if failure.reason in CANNOT_WORK else reconnect.unreachable_after
            wait = self.health.attempt_failed(failure, ms, give_up_after, reconnect.max_delay)
            self._retry_at = monotonic() + wait
        self._conclude()

    async def _watch(self, connection: Connection) -> None:
        schedule = self._schedule
        schedule.start(self.interval)
        connection.last_used = monotonic()  # A slow start is not idle time.
        while self.connection is connection:
            now, prompted_at = monotonic(), schedule.prompted_check()
            timed_at = schedule.timed_check(
                self.desired.spec, self.interval, self.health.consecutive_failures
            )
            due, idle_at = max(min(prompted_at, timed_at), self._held_until), self._idle_at(connection, now)
            if now >= idle_at:
                self._retire()
                self._retry_at = math.inf
                self.health.idle()
                self._publish()
            elif now >= due:
                await (self.runtime.checks if now >= prompted_at else self.runtime.timed_checks).wait()
                if self.connection is connection:
                    await self._check(connection)
                schedule.checked(prompted=now >= prompted_at)
            else:
                await self._wakeup.wait(min(due, idle_at))

    def _idle_at(self, connection: Connection, now: float) -> float:
        """When to close the connection for want of use, or to look again."""
        spec = self.desired.spec
        if spec.keep_alive:
            return math.inf
        needed = connection.busy or self.subscriptions or self.health.state is not State.HEALTHY
        return (now if needed or not self.settled else connection.last_used) + spec.timeouts.idle

    async def _check(self, connection: Connection) -> None:
        began, desired = monotonic(), self.desired
        suspect, self._schedule.suspect = self._schedule.suspect, False
        try:
            ms = await checks.probe(connection, desired.spec.health, self.catalogue)
            if self.cataloguer.due(connection):
                await self.cataloguer.read(connection, self.desired, self.interval)
        except Failure as failure:
            if connection is self.connection:
                await self._check_failed(connection, failure, (monotonic() - began) * 1000, suspect)
        else:
            if connection is self.connection:
                self.health.impairment = self.cataloguer.problem
                self.health.passed(ms)
        if connection is self.connection and _proof(desired) == _proof(self.desired):
            self._conclude()

    async def _check_failed(self, connection: Connection, failure: Failure, ms: float, suspect: bool) -> None:
        if failure.reason == "Timeout" and connection.excused():
            return
        if isinstance(failure, Throttled | SessionLost) or failure.reason == "Unauthorized":
            await self.call_failed(connection, failure)
            return
        self.cataloguer.postpone()
        # A refusal on top of a dropped stream, or a bridge's verdict, needs no second opinion.
        certain = isinstance(failure, NotTaken) and (suspect or connection.bridged)
        if certain or self.health.check_failed(failure, ms, self.desired.spec.health.failure_threshold):
            self._lose(connection, failure, ms)

    # Letting go of a connection.

    def _renew(self, connection: Connection) -> None:
        """Replaces it at once, with no change of state unless that fails."""
        if connection is self.connection:
            self._retire()
            self._retry_at = self._prompted_at + PROMPT_GAP

    def _lose(self, connection: Connection, failure: Failure, ms: float = 0) -> None:
        if connection is self.connection:
            self._retire()
            wait = self.health.lost(failure, ms, self.desired.spec.reconnect.max_delay)
            self._retry_at = monotonic() + wait
            self._conclude()

    def _retire(self) -> None:
        if self.connection:
            self._draining.close(self.connection)
            self.connection = None
            self._wakeup.wake()

    def _conclude(self) -> None:
        if not self.desired.starting:
            self.restarted_at = self.desired.restarted_at
        self.settled, self.refreshed_at = True, self.cataloguer.refreshed_at
        self._publish()
        if self._outcome:
            self._outcome.set()
            self._outcome = None

    def _publish(self) -> None:
        for listener in self.listeners:
            listener.supervisor_changed()

    def _log(self, level: int, message: str, **fields: str) -> None:
        log.log(level, message, extra={"service": "/".join(self.desired.key), **fields})


def _proof(desired: Desired) -> object:
    """What a spec asks of an open connection. When it changes, earlier checks no longer count."""
    return desired.spec.health.call, desired.spec.tools.declared is None
