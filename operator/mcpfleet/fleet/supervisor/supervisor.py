"""Keeps one connection to a server open, and reports the server's health."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from time import monotonic
from typing import Protocol

from mcpfleet.api.names import TransportType
from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.fleet.redaction import KnownSecrets, Redactor
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.supervisor import checks
from mcpfleet.fleet.supervisor.cataloguer import Cataloguer
from mcpfleet.fleet.supervisor.failed_calls import RUN, FailedCalls, Layer
from mcpfleet.fleet.supervisor.monitor import Monitor
from mcpfleet.health.tracker import Health
from mcpfleet.protocol.errors import NotTaken, RpcError, SessionLost, Throttled, excerpt
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.runtime.token_bucket import TokenBucket
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.handshake import ServerInfo
from mcpfleet.upstream.targets import HttpTarget, StdioTarget

log = logging.getLogger(__name__)

CANNOT_WORK = ("AddressNotAllowed", "InvalidConfig")


class Down(Failure):
    """There is no connection to send a call on. The reason is that of the service's health."""


class SupervisorListener(Protocol):
    def supervisor_changed(self) -> None: ...

    def supervisor_heard(self, method: str, params: Fields) -> None: ...


class Phase(Enum):
    """What a supervisor is doing. Each phase has at most one task, which is cancelled when it ends."""

    STOPPED = auto()
    """Suspended, blocked or dismissed. A call does not start it."""
    CONNECTING = auto()
    CONNECTED = auto()
    WAITING = auto()
    """Waiting for the time of the next attempt."""
    IDLE = auto()
    """Closed by `keepAlive: false` until the next call."""


class Supervisor:
    def __init__(self, runtime: FleetRuntime, desired: Desired, namespace: str) -> None:
        self.desired = desired
        self.runtime = runtime
        self.budget = runtime.budget(namespace)
        self.health = Health(first_retry=runtime.limits.first_retry)
        self.cataloguer = Cataloguer(self.budget)
        self.failed_calls = FailedCalls()
        self.listeners: list[SupervisorListener] = []
        self.subscriptions: Counter[str] = Counter()
        self.phase = Phase.STOPPED
        self.connection: Connection | None = None
        self.server_info: ServerInfo | None = None
        self.transport_type: TransportType | None = None
        self.settled = False
        """Whether health describes the present spec."""
        self.restarted_at: str | None = None
        self.refreshed_at: str | None = None
        """The annotations' values, once they have been acted on."""
        self._task: asyncio.Task[None] | None = None
        self._monitor: Monitor | None = None
        self._draining = TaskSet(runtime.tasks)
        self._attempt_ended: asyncio.Event | None = None
        """Exists while a caller waits for a connection."""
        self._retry_at = self._next_prompt = monotonic()
        self._public = False
        self._probe_rank = 0
        self._secrets = KnownSecrets()
        self._noise = TokenBucket(rate=0.2, burst=10)

    @property
    def catalogue(self) -> Catalogue | None:
        return self.cataloguer.catalogue

    @property
    def interval(self) -> float:
        limits = self.runtime.limits
        return self.desired.spec.health.interval or (
            limits.public_interval if self._public else limits.interval
        )

    @property
    def redactor(self) -> Redactor:
        return self._secrets.redactor(self.desired)

    # What the spec asks for.

    def start(self) -> None:
        target = self.desired.target
        self.stop()
        self.settled, self._probe_rank, self.failed_calls = False, 0, FailedCalls()
        if self.desired.suspended:
            self.health.suspend()
            if self._draining:
                self._enter(Phase.STOPPED, self._drain)
            else:
                self.health.drained()
        elif isinstance(target, Blocked):
            self.health.blocked(Failure(target.reason, target.message), target.stalled)
        else:
            self._enter(Phase.CONNECTING, self._connect_first)
            return self._publish()
        self._settle()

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
        if _check_settings(before) != _check_settings(desired):
            self.settled = False
            self.check_soon()
        if before.refreshed_at != desired.refreshed_at or before.spec.tools != desired.spec.tools:
            self.cataloguer.refresh()
            self._retry_by(monotonic())
        if desired.ready_at not in (None, before.ready_at) and not self.health.ready:
            self._retry_by(monotonic())
        if self._monitor:
            self._monitor.reschedule()
        self._publish()

    def stop(self) -> None:
        self._enter(Phase.STOPPED)

    def dismiss(self) -> None:
        self.stop()
        self.cataloguer.reservation.close()
        self.health.suspend()
        self._settle()

    async def subscribe(self, added: set[str], removed: set[str]) -> None:
        self.subscriptions = self.subscriptions + Counter(added) - Counter(removed)
        with suppress(Failure):
            if connection := await self.acquire() if added else self.connection:
                await connection.notifications.subscribe(
                    set(self.subscriptions), self.desired.spec.timeouts.connect
                )

    # Calls.

    async def acquire(self) -> Connection:
        """Returns the connection. If there is none, it first makes one attempt without the backoff."""
        if not self.connection and self.phase is not Phase.STOPPED:
            self._attempt_ended = self._attempt_ended or asyncio.Event()
            self._retry_by(self._next_prompt)
            await self._attempt_ended.wait()
        if self.connection:
            return self.connection
        if self.health.reason == "RateLimited":
            raise Throttled(self.health.reason, self.health.message, self.runtime.limits.attempt_gap)
        raise Down(self.health.reason, self.health.message)

    def call_succeeded(self, connection: Connection, caller: str = "") -> None:
        if connection is not self.connection:
            return
        health, state, impairment = self.health, self.health.state, self.health.impairment
        self.failed_calls.succeeded(caller)
        health.impairment = self.cataloguer.problem
        if self.desired.spec.health.call is None:
            health.passed()
        elif health.impairment is not impairment:
            self.check_soon()
        if health.state is not state or health.impairment is not impairment:
            self._publish()

    def call_errored(self, connection: Connection, error: RpcError | Failure, caller: str = "") -> None:
        """Counts a call that got a JSON-RPC error, or that failed and will not be sent again."""
        if connection is not self.connection:
            return
        renew = self.failed_calls.failed(caller, error)
        if problem := self.failed_calls.problem:
            self.health.impaired(problem)
            self._publish()
        if renew and connection.transport_type is not TransportType.STDIO and not connection.transport.modern:
            self._renew()
        elif self.failed_calls.total >= RUN or Layer.of(error) in (Layer.SESSION, Layer.TRANSPORT):
            self.check_soon()

    async def call_failed(self, connection: Connection, failure: Failure, caller: str = "") -> bool:
        """Returns True when the server did not take the call, and another connection may."""
        if isinstance(failure, Throttled):  # It concerns that caller and tool alone.
            return False
        self.call_errored(connection, failure, caller)
        return isinstance(failure, NotTaken) and await self._refused(connection, failure)

    def check_soon(self) -> None:
        if self._monitor:
            self._monitor.check_soon()

    # The connection's Watcher.

    def on_notification(self, method: str, params: Fields) -> None:
        if not method.endswith("/list_changed"):
            for listener in self.listeners:
                listener.supervisor_heard(method, params)
            return
        self.cataloguer.changed()
        if self._monitor:
            self._monitor.reschedule()

    def on_noise(self, line: bytes) -> None:
        if not self._noise.wait(monotonic()):
            self._noise.take()
            self._log(logging.INFO, "Skipped output that is not JSON-RPC", line=excerpt(line))

    def on_drop(self, connection: Connection) -> None:
        if connection is not self.connection:
            return
        if isinstance(failure := connection.transport.failure, SessionLost):
            self.failed_calls.session_lost()
            self._renew()
        elif failure:
            self._lose(failure)
        else:
            self.cataloguer.changed()  # A notification may have been missed.
            self.check_soon()

    # Changes of phase.

    def _enter(self, phase: Phase, work: Callable[[], Awaitable[None]] | None = None) -> None:
        """Ends the present phase. A task that calls this is cancelled too, and must return."""
        if self._task:
            self._task.cancel()
        if self.connection:
            self._draining.spawn(self.connection.close(drain=True))
        self.phase, self.connection, self._monitor = phase, None, None
        self._task = self.runtime.spawn(self._run(work)) if work else None

    def _retry(self, when: float) -> None:
        self._retry_at = when
        self._enter(Phase.WAITING, self._connect_later)

    def _retry_by(self, when: float) -> None:
        if self.phase is Phase.IDLE or (self.phase is Phase.WAITING and when < self._retry_at):
            self._retry(when)

    def _renew(self) -> None:
        """Replaces the connection. Health changes only if that fails."""
        self._retry(self._next_prompt)

    def _lose(self, failure: Failure, ms: float = 0) -> None:
        self.failed_calls = FailedCalls()
        self._retry(monotonic() + self.health.lost(failure, ms, self.desired.spec.reconnect.max_delay))
        self._settle()

    async def _refused(self, connection: Connection, failure: Failure) -> bool:
        """Gives up a connection on which a request was refused. Returns True if a new one may do better."""
        if failure.reason == "Unauthorized":
            await self.runtime.reread_secrets(self.desired.key)
            if self.desired.target == connection.target:
                if connection is self.connection:
                    self._lose(failure)
                return False
        if connection is self.connection:
            self.failed_calls.session_lost()
            self._renew()
        return True

    def _attempt_failed(self, failure: Failure, ms: float) -> None:
        reconnect = self.desired.spec.reconnect
        if isinstance(failure, Throttled):
            self.health.postponed(failure, wait := min(failure.retry_after, reconnect.max_delay))
        else:
            give_up_after = 1 if failure.reason in CANNOT_WORK else reconnect.unreachable_after
            wait = self.health.attempt_failed(failure, ms, give_up_after, reconnect.max_delay)
        self.failed_calls = FailedCalls()
        self._retry(monotonic() + wait)
        self._settle()

    # The task of each phase.

    async def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self._log(logging.ERROR, "Supervising failed", error=repr(error))
            self._attempt_failed(Failure("InternalError", "The operator failed. Its log has more."), 0)

    async def _drain(self) -> None:
        await self._draining.wait()
        self.health.drained()
        self._publish()

    async def _connect_first(self) -> None:
        if isinstance(self.desired.target, StdioTarget):
            await self._draining.wait(1.5)  # The old process may hold a lock or a port.
        if not self._attempt_ended:
            await self.runtime.first_attempts.wait()
        await self._connect()

    async def _connect_later(self) -> None:
        await asyncio.sleep(self._retry_at - monotonic())
        if self._attempt_ended or self.health.ready:
            self._next_prompt = monotonic() + self.runtime.limits.attempt_gap
        if not self._attempt_ended:
            await self.runtime.retries.wait()
        self.phase = Phase.CONNECTING
        await self._connect()

    async def _connect(self) -> None:
        target, began = self.desired.target, monotonic()
        assert isinstance(target, HttpTarget | StdioTarget)
        connection = Connection(target, self)
        try:
            ms = await self._open(connection)
        except BaseException as error:
            self._draining.spawn(connection.close(drain=True))
            if not isinstance(error, Failure):
                raise
            if error.reason == "Unauthorized" and self.health.reason != error.reason:
                await self.runtime.reread_secrets(self.desired.key)
            return self._attempt_failed(error, (monotonic() - began) * 1000)
        self.phase, self.connection = Phase.CONNECTED, connection
        self._monitor = monitor = Monitor(connection, self)
        self.server_info, self.transport_type = connection.server_info, connection.transport_type
        self.health.impairment = self.failed_calls.problem or self.cataloguer.problem
        self.health.connected(ms)
        self._settle()
        await self._watch(connection, monitor)

    async def _open(self, connection: Connection) -> float:
        """Makes the handshake, reads the catalogue and subscribes. Returns the latency in milliseconds."""
        desired, began = self.desired, monotonic()
        await connection.open(self.runtime.policy, self.budget, desired.spec.timeouts)
        ms, self._public = (monotonic() - began) * 1000, connection.public
        connection.notifications.start()
        await self.cataloguer.read(connection, desired, self.interval)
        prober, health = connection.prober, self.desired.spec.health
        if not prober.proven:
            prober.rank = self._probe_rank  # This skips the methods that the server is known to ignore.
        # The handshake counts as the first check. For stdio it times start-up, so it is not used as latency.
        if not prober.proven or health.call or connection.transport_type is TransportType.STDIO:
            with suppress(Throttled):
                ms = await checks.probe(connection, health, self.catalogue)
                self._probe_rank = prober.rank
        await connection.notifications.subscribe(set(self.subscriptions), desired.spec.timeouts.connect)
        if connection.transport.failure:
            raise connection.transport.failure
        return ms

    async def _watch(self, connection: Connection, monitor: Monitor) -> None:
        while await monitor.wait_for_check():
            settings = _check_settings(self.desired)
            if ended := await monitor.check():
                failure, ms = ended
                if isinstance(failure, SessionLost) or failure.reason == "Unauthorized":
                    await self._refused(connection, failure)
                else:
                    self._lose(failure, ms)
                return
            if settings == _check_settings(self.desired):
                self._settle()
        self._enter(Phase.IDLE)
        self.health.idle()
        self._publish()

    # Reporting.

    def _settle(self) -> None:
        """Publishes the outcome of an attempt or a check, and wakes the callers that wait for it."""
        if not self.desired.starting:
            self.restarted_at = self.desired.restarted_at
        self.settled, self.refreshed_at = True, self.cataloguer.refreshed_at
        self._publish()
        if self._attempt_ended:
            self._attempt_ended.set()
            self._attempt_ended = None

    def _publish(self) -> None:
        for listener in self.listeners:
            listener.supervisor_changed()

    def _log(self, level: int, message: str, **texts: str) -> None:
        fields = {name: self.redactor.line(text) for name, text in texts.items()}
        log.log(level, message, extra={"service": "/".join(self.desired.key), **fields})


def _check_settings(desired: Desired) -> object:
    """The parts of a spec that say what a check is. When they change, earlier checks no longer count."""
    return desired.spec.health.call, desired.spec.tools.declared is None
