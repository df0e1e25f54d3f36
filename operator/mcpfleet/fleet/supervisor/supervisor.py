"""Keeps one server connected as its spec asks, and reports its health."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from time import monotonic
from typing import Protocol

from mcpfleet.api.names import TransportType
from mcpfleet.fleet.desired import Blocked, Desired, ScaledToZero
from mcpfleet.fleet.redaction import KnownSecrets, Redactor
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.supervisor.capability_sessions import CapabilitySessions
from mcpfleet.fleet.supervisor.cataloguer import Cataloguer
from mcpfleet.fleet.supervisor.connector import Connector, check_settings
from mcpfleet.fleet.supervisor.failed_calls import FailedCalls
from mcpfleet.health.machine import CANNOT_WORK
from mcpfleet.health.tracker import SCALED_TO_ZERO, SCALING_UP, Health
from mcpfleet.protocol.errors import JsonRpcError, NotTaken, SessionLost, Throttled, excerpt
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.targets import HttpTarget

log = logging.getLogger(__name__)

_STARTING = ("PodStarting", "Starting")
_NOT_ROUTED = ("ConnectionRefused", "ConnectionFailed", "ConnectionLost", "DnsFailure")
_ATTEMPTS_UNTIL_ROUTED = 8
"""A Service follows its Pods with a delay, so calls wait through this many attempts that reach no Pod."""
_NO_ROOM = Failure("CatalogueTooLarge", "This namespace has no room for the stored catalogue.")


class Down(Failure):
    """There is no connection to send a call on. The reason is that of the service's health."""


class SupervisorListener(Protocol):
    def supervisor_changed(self) -> None: ...

    def supervisor_heard(self, method: str, params: Fields) -> None: ...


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
        self.settled = False
        """Whether health describes the present spec."""
        self.restarted_at: str | None = None
        self.refreshed_at: str | None = None
        """The annotations' values, once they have been acted on."""
        self.server_info: ServerInfo | None = None
        self.transport_type: TransportType | None = None
        self.sessions = CapabilitySessions(self)
        self._connector = Connector(self)
        self._changed: asyncio.Event | None = None
        """Exists while a call waits for the server to start."""
        self._dismissed = False
        self._secrets = KnownSecrets()
        self._noise = KeyedRateLimiter(per_second=0.2, burst=10)
        self._secret_reads = KeyedRateLimiter(per_second=0.2, burst=1)

    @property
    def connection(self) -> Connection | None:
        return self._connector.connection

    @property
    def catalogue(self) -> Catalogue | None:
        return self.cataloguer.catalogue

    @property
    def interval(self) -> float:
        limits = self.runtime.limits
        return self.desired.spec.health.interval or (
            limits.public_interval if self._connector.public else limits.interval
        )

    @property
    def redactor(self) -> Redactor:
        return self._secrets.redactor(self.desired)

    # What the spec asks for.

    def start(self) -> None:
        target = self.desired.target
        self.failed_calls.reset()
        self.sessions.server_holds_one = False
        if self.desired.suspended:
            self.health.suspend()
            self._connector.stop()
        elif isinstance(target, ScaledToZero):
            self.server_info, self.transport_type = target.stored.server_info, target.stored.transport_type
            self.health.scaled_to_zero(target.message)
            if not self.cataloguer.restore(target.stored.catalogue, self.desired):
                self.health.impaired(_NO_ROOM)
            self._connector.stop()
        elif isinstance(target, Blocked) and self._scaling_up:
            self.health.scaling_up()
            self._connector.stop()
        elif isinstance(target, Blocked):
            self.health.blocked(Failure(target.reason, target.message), target.stalled)
            self._connector.stop()
        else:
            self.settled = False
            self._connector.start()
            self.publish()

    @property
    def _scaling_up(self) -> bool:
        """A server that was healthy when it stopped stays so while it starts, until something goes wrong."""
        desired = self.desired
        on_its_way = not isinstance(desired.target, Blocked) or desired.target.reason in _STARTING
        return desired.proven and on_its_way and self.health.reason in (SCALED_TO_ZERO, SCALING_UP)

    def configure(self, desired: Desired) -> None:
        before, self.desired = self.desired, desired
        self._secrets.rotate(before, desired)
        edited = (before.generation, before.spec) != (desired.generation, desired.spec)
        told = before.restarted_at != desired.restarted_at or before.suspended != desired.suspended
        moved = before.target != desired.target or before.spec.handshake != desired.spec.handshake
        moved |= before.activation != desired.activation
        if told or moved or ((edited or before.proven != desired.proven) and not self.connection):
            only_credentials = isinstance(desired.target, HttpTarget) and not (told or edited)
            only_credentials &= not isinstance(before.target, Blocked)
            connectable = not desired.suspended and not isinstance(desired.target, Blocked)
            if connectable and self._scaling_up:
                self.health.scaling_up()
            elif connectable and not (only_credentials and self.health.ready):
                self.health.reset()
            return self.start()
        if check_settings(before) != check_settings(desired):
            self.settled = False
            self.check_soon()
        if before.refreshed_at != desired.refreshed_at or before.spec.tools != desired.spec.tools:
            self.cataloguer.refresh()
            self._connector.retry_by(monotonic())
        if desired.ready_at not in (None, before.ready_at) and not self.health.ready:
            self._connector.retry_by(monotonic())
        if self._connector.monitor:
            self._connector.monitor.reschedule()
        if self.settled and not desired.starting:
            self.restarted_at = desired.restarted_at  # A rolling update can end with no new connection.
        self.publish()

    def dismiss(self) -> None:
        self._dismissed = True
        self.cataloguer.reservation.close()
        self.health.suspend()
        self._connector.stop()

    async def subscribe(self, added: set[str], removed: set[str]) -> None:
        self.subscriptions = self.subscriptions + Counter(added) - Counter(removed)
        with suppress(Failure):
            if connection := await self.acquire() if added else self.connection:
                uris, timeout = set(self.subscriptions), self.desired.spec.timeouts.connect
                everywhere = (connection, *self.sessions.connections)
                await asyncio.gather(*(each.notifications.subscribe(uris, timeout) for each in everywhere))

    # Calls.

    async def acquire(self) -> Connection:
        """Returns the connection. If there is none, it first makes one attempt without the backoff.

        It starts a server that is scaled to zero, and waits for one that is starting.
        """
        while True:
            if self.desired.demand:
                await self.desired.demand.hold()
            if connection := self._connector.connection:
                return connection
            if self.desired.pending and not self._dismissed:
                self._changed = self._changed or asyncio.Event()
                await self._changed.wait()
                continue
            await self._connector.try_now()
            if not self.connection and (self._dismissed or not (self.desired.pending or self._not_routed)):
                break
        if self.health.reason == "RateLimited":
            raise Throttled(self.health.reason, self.health.message, self.runtime.limits.attempt_gap)
        raise Down(self.health.reason, self.health.message)

    @property
    def _not_routed(self) -> bool:
        desired, health = self.desired, self.health
        ours = isinstance(desired.target, HttpTarget) and bool(desired.spec.command or desired.spec.image)
        return ours and health.reason in _NOT_ROUTED and health.reconnect_attempts < _ATTEMPTS_UNTIL_ROUTED

    def call_succeeded(self, connection: Connection | None, caller: str = "") -> None:
        """`connection` is None for a caller's own connection, here and in `call_errored`."""
        if not self._counts(connection):
            return
        health, state, impairment = self.health, self.health.state, self.health.impairment
        self.failed_calls.succeeded(caller)
        health.impairment = self.cataloguer.problem
        if self.desired.spec.health.call is None:
            health.passed()
        elif health.impairment is not impairment:
            self.check_soon()
        if health.state is not state or health.impairment is not impairment:
            self.publish()

    def call_errored(
        self, connection: Connection | None, error: JsonRpcError | Failure, caller: str = ""
    ) -> None:
        """Counts a call that got a JSON-RPC error, or that failed and will not be sent again."""
        if isinstance(error, Throttled) or not self._counts(connection):  # A throttle is that caller's alone.
            return
        renew = self.failed_calls.failed(caller, error)
        if problem := self.failed_calls.problem:
            self.health.impaired(problem)
            self.publish()
        if renew and connection and connection.renewable:
            self._connector.renew()
        elif self.failed_calls.calls_for_a_check(error):
            self.check_soon()

    async def call_failed(self, connection: Connection, failure: Failure, caller: str = "") -> bool:
        """Returns True when the server did not take the call, and another connection may."""
        self.call_errored(connection, failure, caller)
        if isinstance(failure, NotTaken):
            return await self._connector.refused(connection, failure)
        if failure.reason == "Unauthorized" and self._secret_reads.admit():
            await self.runtime.reread_secrets(self.desired.key)  # A server may check keys on calls alone.
        return False

    def _counts(self, connection: Connection | None) -> bool:
        """A call on a connection that has been given up says nothing about health."""
        return self.connection is not None and connection in (None, self.connection)

    def check_soon(self) -> None:
        if self._connector.monitor:
            self._connector.monitor.check_soon()
        elif self.desired.spec.personal_logins and self.health.ready:
            self._connector.retry_by(monotonic() + self.runtime.limits.attempt_gap)
        elif self.health.reason == SCALING_UP:  # A call has run out of time, so it is healthy no longer.
            self.health.reset()
            if isinstance(self.desired.target, Blocked):
                self.start()
            self.settle()

    # The connection's Watcher.

    def on_notification(self, method: str, params: Fields) -> None:
        if self.sessions.passes_on(None, method, params):
            self.heard(method, params)

    def heard(self, method: str, params: Fields) -> None:
        if not method.endswith("/list_changed"):
            for listener in self.listeners:
                listener.supervisor_heard(method, params)
            return
        self.cataloguer.changed()
        if self._connector.monitor:
            self._connector.monitor.reschedule()

    def on_noise(self, line: bytes) -> None:
        if self._noise.admit():
            self.log(logging.INFO, "Skipped output that is not JSON-RPC", line=excerpt(line))

    def on_drop(self, connection: Connection) -> None:
        if connection is not self.connection:
            return
        if isinstance(failure := connection.transport.failure, SessionLost):
            self.failed_calls.session_lost()
            self._connector.renew()
        elif failure:
            self._connector.lose(failure)
        else:
            self.cataloguer.changed()  # A notification may have been missed.
            self.check_soon()

    # For the connector.

    def attempts_allowed(self, failure: Failure) -> int:
        """How many attempts may fail in this way before the service is unreachable."""
        return 1 if failure.reason in CANNOT_WORK else self.desired.spec.reconnect.unreachable_after

    def settle(self) -> None:
        """Publishes the outcome of an attempt or a check."""
        if not self.desired.starting:
            self.restarted_at = self.desired.restarted_at
        self.settled, self.refreshed_at = True, self.cataloguer.refreshed_at
        self.publish()

    def publish(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None
        for listener in self.listeners:
            listener.supervisor_changed()

    def log(self, level: int, message: str, **texts: str) -> None:
        fields = {name: self.redactor.line(text) for name, text in texts.items()}
        log.log(level, message, extra={"service": "/".join(self.desired.key), **fields})
