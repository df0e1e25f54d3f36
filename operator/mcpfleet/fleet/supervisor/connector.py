"""The life of a supervisor's connection: opening it, watching it, and retrying when it is lost."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from time import monotonic
from typing import Protocol

from mcpfleet.api.names import TransportType
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.supervisor import checks
from mcpfleet.fleet.supervisor.monitor import Monitor, Monitored
from mcpfleet.protocol import capabilities
from mcpfleet.protocol.errors import SessionLost, Throttled
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.upstream.connection import Connection, Watcher
from mcpfleet.upstream.offers import Terms
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.targets import HttpTarget, StdioTarget


class Phase(Enum):
    """What a connector is doing. Each phase has at most one task, which is cancelled when it ends."""

    STOPPED = auto()
    """Suspended, blocked or dismissed. A call does not start it."""
    CONNECTING = auto()
    CONNECTED = auto()
    WAITING = auto()
    """Waiting for the time of the next attempt."""
    IDLE = auto()
    """Closed by `keepAlive: false` until the next call."""


class Supervised(Monitored, Watcher, Protocol):
    """What a connector needs of its supervisor."""

    budget: Budget
    server_info: ServerInfo | None
    transport_type: TransportType | None

    def attempts_allowed(self, failure: Failure) -> int: ...

    def settle(self) -> None: ...

    def publish(self) -> None: ...

    def log(self, level: int, message: str, **texts: str) -> None: ...


class Connector:
    def __init__(self, service: Supervised) -> None:
        self._service, self._runtime = service, service.runtime
        self.phase = Phase.STOPPED
        self.connection: Connection | None = None
        self.monitor: Monitor | None = None
        """Both exist in the phase CONNECTED alone."""
        self.public = False
        """Whether the server's address was public at the last handshake."""
        self._task: asyncio.Task[None] | None = None
        self._draining = TaskSet(service.runtime.tasks)
        self._attempt_ended: asyncio.Event | None = None
        """Exists while a caller waits for a connection."""
        self._retry_at = self._next_prompt = monotonic()
        self._probe_rank = 0
        self._terms = Terms()

    def start(self) -> None:
        self._probe_rank, self._terms = 0, terms_of(self._service.desired)
        self._enter(Phase.CONNECTING, self._connect_first)

    def stop(self) -> None:
        """Closes the connection once its calls have finished. A suspended service then counts as drained."""
        self._enter(Phase.STOPPED)
        if self._service.desired.suspended and self._draining:
            self._enter(Phase.STOPPED, self._drain)
        elif self._service.desired.suspended:
            self._service.health.drained()
        self._settle()

    async def try_now(self) -> None:
        """Waits for the attempt that is running, or makes one without waiting for the backoff."""
        if self.phase not in (Phase.STOPPED, Phase.CONNECTED):
            self._attempt_ended = self._attempt_ended or asyncio.Event()
            self.retry_by(self._next_prompt)
            await self._attempt_ended.wait()

    # Changes of phase.

    def _enter(self, phase: Phase, work: Callable[[], Awaitable[None]] | None = None) -> None:
        """Ends the present phase. A task that calls this is cancelled too, and must return."""
        if self._task:
            self._task.cancel()
        if self.connection:
            for connection in (self.connection, *self._service.sessions.detach()):
                self._draining.spawn(connection.close(drain=True))
        self.phase, self.connection, self.monitor = phase, None, None
        self._task = self._runtime.spawn(self._run(work)) if work else None

    def _retry(self, when: float) -> None:
        self._retry_at = when
        self._enter(Phase.WAITING, self._connect_later)

    def retry_by(self, when: float) -> None:
        if self.phase is Phase.IDLE or (self.phase is Phase.WAITING and when < self._retry_at):
            self._retry(when)

    def renew(self) -> None:
        """Replaces the connection. Health changes only if that fails."""
        self._retry(self._next_prompt)

    def lose(self, failure: Failure, ms: float = 0) -> None:
        self._service.failed_calls.reset()
        self._retry(
            monotonic()
            + self._service.health.lost(failure, ms, self._service.desired.spec.reconnect.max_delay)
        )
        self._settle()

    async def refused(self, connection: Connection, failure: Failure) -> bool:
        """Gives up a connection on which a request was refused. Returns True if a new one may do better."""
        if failure.reason == "Unauthorized":
            await self._runtime.reread_secrets(self._service.desired.key)
            if self._service.desired.target == connection.target:
                if connection is self.connection:
                    self.lose(failure)
                return False
        if connection is self.connection:
            self._service.failed_calls.session_lost()
            self.renew()
        return True

    def _attempt_failed(self, failure: Failure, ms: float) -> None:
        reconnect = self._service.desired.spec.reconnect
        if isinstance(failure, Throttled):
            self._service.health.postponed(failure, wait := min(failure.retry_after, reconnect.max_delay))
        else:
            give_up_after = self._service.attempts_allowed(failure)
            wait = self._service.health.attempt_failed(failure, ms, give_up_after, reconnect.max_delay)
        self._service.failed_calls.reset()
        self._retry(monotonic() + wait)
        self._settle()

    def _asks_for_a_login(self, connection: Connection, ms: float) -> None:
        """With personal logins we send no token, so a 401 is a passed probe. Each probe is a new attempt."""
        service, self.public = self._service, connection.public
        service.cataloguer.serve_nothing(service.desired)
        service.health.impairment = None
        service.health.connected(ms)
        self._retry(monotonic() + service.interval)
        self._settle()

    # The task of each phase.

    async def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self._service.log(logging.ERROR, "Supervising failed", error=repr(error))
            self._attempt_failed(Failure("InternalError", "The operator failed. Its log has more."), 0)

    async def _drain(self) -> None:
        await self._draining.wait()
        self._service.health.drained()
        self._service.publish()

    async def _connect_first(self) -> None:
        if isinstance(self._service.desired.target, StdioTarget):
            await self._draining.wait(1.5)  # The old process may hold a lock or a port.
        if not self._attempt_ended:
            await self._runtime.first_attempts.wait()
        await self._connect()

    async def _connect_later(self) -> None:
        await asyncio.sleep(self._retry_at - monotonic())
        if self._attempt_ended or self._service.health.ready:
            self._next_prompt = monotonic() + self._runtime.limits.attempt_gap
        if not self._attempt_ended:
            await self._runtime.retries.wait()
        self.phase = Phase.CONNECTING
        await self._connect()

    async def _connect(self) -> None:
        target, began = self._service.desired.target, monotonic()
        assert isinstance(target, HttpTarget | StdioTarget)
        connection = Connection(target, self._service, self._terms)
        try:
            ms = await self._open(connection)
        except BaseException as error:
            self._draining.spawn(connection.close(drain=True))
            if not isinstance(error, Failure):
                raise
            if error.reason == "Unauthorized" and self._service.desired.spec.personal_logins:
                return self._asks_for_a_login(connection, (monotonic() - began) * 1000)
            if error.reason == "Unauthorized" and self._service.health.reason != error.reason:
                await self._runtime.reread_secrets(self._service.desired.key)
            return self._attempt_failed(error, (monotonic() - began) * 1000)
        self.phase, self.connection = Phase.CONNECTED, connection
        self.monitor = monitor = Monitor(connection, self._service)
        self._service.server_info, self._service.transport_type = (
            connection.server_info,
            connection.transport_type,
        )
        self._service.health.impairment = (
            self._service.failed_calls.problem or self._service.cataloguer.problem
        )
        self._service.health.connected(ms)
        self._settle()
        await self._watch(connection, monitor)

    async def _open(self, connection: Connection) -> float:
        """Makes the handshake, reads the catalogue and subscribes. Returns the latency in milliseconds."""
        desired, began = self._service.desired, monotonic()
        await connection.open(self._runtime.dialer, self._service.budget, desired.spec.timeouts)
        ms, self.public = (monotonic() - began) * 1000, connection.public
        connection.notifications.start()
        await self._service.cataloguer.read(connection, desired, self._service.interval)
        prober, health = connection.prober, self._service.desired.spec.health
        if not prober.proven:
            prober.rank = self._probe_rank  # This skips the methods that the server is known to ignore.
        # The handshake counts as the first check. For stdio it times start-up, so it is not used as latency.
        if not prober.proven or health.call or connection.transport_type is TransportType.STDIO:
            with suppress(Throttled):
                ms = await checks.probe(connection, health, self._service.cataloguer.catalogue)
                self._probe_rank = prober.rank
        await connection.notifications.subscribe(
            set(self._service.subscriptions), desired.spec.timeouts.connect
        )
        if connection.transport.failure:
            raise connection.transport.failure
        return ms

    async def _watch(self, connection: Connection, monitor: Monitor) -> None:
        while await monitor.wait_for_check():
            settings = check_settings(self._service.desired)
            if ended := await monitor.check():
                failure, ms = ended
                if isinstance(failure, SessionLost) or failure.reason == "Unauthorized":
                    await self.refused(connection, failure)
                else:
                    self.lose(failure, ms)
                return
            if settings == check_settings(self._service.desired):
                self._settle()
        self._enter(Phase.IDLE)
        self._service.health.idle()
        self._service.publish()

    def _settle(self) -> None:
        self._service.settle()
        if self._attempt_ended:
            self._attempt_ended.set()
            self._attempt_ended = None


def terms_of(desired: Desired) -> Terms:
    """What the service's handshakes offer. When it changes, the connection is replaced."""
    spec, target = desired.spec, desired.target
    if isinstance(target, StdioTarget) and target.capabilities is not None:
        return Terms(target.capabilities, spec.protocol_version, shared=False)
    return Terms(capabilities.of_service(spec.client_capabilities), spec.protocol_version)


def check_settings(desired: Desired) -> object:
    """The parts of a spec that say what a check is. When they change, earlier checks no longer count."""
    return desired.spec.health.call, desired.spec.tools.declared is None
