"""The backend of one person under `auth.login.perCaller`: a connection that carries their own token."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from time import monotonic
from weakref import WeakKeyDictionary

from mcpfleet.api.login import LoginState
from mcpfleet.fleet.backends.base import BackendCall, Snapshot, send
from mcpfleet.fleet.backends.shared import SharedBackend
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.redaction import KnownSecrets, Redactor
from mcpfleet.fleet.supervisor import checks
from mcpfleet.fleet.supervisor.capability_sessions import CapabilitySessions
from mcpfleet.fleet.supervisor.connector import terms_of
from mcpfleet.fleet.supervisor.failed_calls import FailedCalls
from mcpfleet.fleet.supervisor.own_session import OwnSession
from mcpfleet.protocol import capabilities
from mcpfleet.protocol.errors import InsufficientScope, JsonRpcError, NotTaken, SessionLost, Throttled
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.budget import Reservation
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.targets import Credentials, HttpTarget, PersonalLogins


@dataclass(frozen=True)
class PersonalLimits:
    """For one service on one replica. Times are in seconds."""

    idle_connections: int = 48
    handshakes: int = 32
    list_age: float = 30
    """A list request reads the person's catalogue again when it is older than this."""
    list_wait: float = 2
    """How long such a request waits before it serves the old catalogue."""
    forget_after: float = 3600
    tick: float = 5
    """How often an open connection looks for idleness and for a logout."""


class LoginNeeded(Failure):
    """The person must consent before the server takes this request."""

    def __init__(self, reason: str, scopes: Sequence[str] = ()) -> None:
        causes = {
            LoginState.REQUIRED.value: "It needs your own login.",
            LoginState.EXPIRED.value: "Your login has expired or was revoked.",
        }
        lacking = f"Your login lacks a scope that this needs: {' '.join(scopes) or 'the server names none'}."
        super().__init__(str(reason), causes.get(reason, lacking))
        self.scopes = scopes


class PersonalPool:
    """What the personal backends of one service share."""

    def __init__(self, shared: SharedBackend, target: HttpTarget, limits: PersonalLimits) -> None:
        assert target.logins
        self.shared = shared
        self.target = target
        self.logins: PersonalLogins = target.logins
        self.limits = limits
        self.handshakes = asyncio.Semaphore(limits.handshakes)
        self.idle: dict[PersonalBackend, None] = {}
        """Those whose connection is open and unused, the longest unused first."""


class PersonalBackend(SharedBackend):
    """It connects on demand, and reports the service's health without ever changing it."""

    def __init__(self, pool: PersonalPool, person: str, credentials: Credentials | None) -> None:
        """With no `credentials` it stands for everyone who has not logged in."""
        self._supervisor, self.health = pool.shared._supervisor, pool.shared.health
        self.runtime, self.budget = self._supervisor.runtime, self._supervisor.budget
        self.failed_calls = FailedCalls()
        self.listeners = []
        self.logins = pool.logins
        self.credentials = credentials
        self.catalogue: Catalogue | None = None
        """What the server shows this person."""
        self.read_at = 0.0
        self.subscriptions: Counter[str] = Counter()
        self._pool = pool
        self._person = person
        self._server_info: ServerInfo | None = None
        self._connection: Connection | None = None
        self._capability_sessions = CapabilitySessions(self)
        self._own_sessions: WeakKeyDictionary[Connection, OwnSession] = WeakKeyDictionary()
        self._terms = terms_of(self.desired)
        self._flights: SingleFlight[None] = SingleFlight()
        self._users = 0
        self._has_called = self._closed = False
        self._timer: asyncio.TimerHandle | None = None
        self._secrets: tuple[Desired, Desired, KnownSecrets] | None = None

    @property
    def redactor(self) -> Redactor:
        """It is large, so it is kept only while there is a connection."""
        desired, secrets = self.desired, self._secrets
        if not secrets or secrets[0] is not desired:
            secrets = desired, replace(desired, target=self._target()), KnownSecrets()
        self._secrets = secrets if self._connection else None
        return secrets[2].redactor(secrets[1])

    @property
    def modern(self) -> bool:
        return self._connection is not None and self._connection.transport.modern

    @property
    def connection(self) -> Connection | None:
        return self._connection

    @property
    def in_use(self) -> bool:
        return bool(self._users or self.subscriptions)

    def snapshot(self) -> Snapshot:
        shared = self._pool.shared.snapshot()
        if self.catalogue is None:
            return shared
        return shared._replace(catalogue=self.catalogue, server_info=self._server_info)

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    async def call(self, call: BackendCall, may_resend: bool = True, may_reopen: bool = True) -> Fields:
        with self._using():
            if not self._has_called:
                self._declare(call)
            connection = await self.connect()
            try:
                self._has_called, session = True, connection
                if not connection.transport.modern:
                    session = await self._capability_sessions.get(connection, call.capabilities, call.account)
                return await self._send(session, call)
            except Failure as failure:
                if isinstance(failure, NotTaken) and connection is self._connection:
                    self._disconnect()
                if not (may_resend and isinstance(failure, NotTaken)) or self._is_about_the_login(failure):
                    raise
            finally:
                connection.last_used = monotonic()
            return await self.call(call, may_resend=False)

    async def connect(self) -> Connection:
        with self._using():
            if not self._connection:
                await self._flights.run("open", self._open)
            if not self._connection:
                raise NotTaken("ConnectionLost", "The connection ended as soon as it was open.")
            return self._connection

    async def read_catalogue(self) -> None:
        """Raises `Failure`."""
        await self._flights.run("read", self._read)

    async def subscribe(self, added: set[str], removed: set[str]) -> None:
        self.subscriptions = self.subscriptions + Counter(added) - Counter(removed)
        with suppress(Failure), self._using():
            if connection := await self.connect() if self.subscriptions else self._connection:
                await connection.notifications.subscribe(
                    set(self.subscriptions), self.desired.spec.timeouts.connect
                )

    async def _send(self, session: Connection, call: BackendCall) -> Fields:
        if not (own := self._own_sessions.get(session)):
            own = self._own_sessions[session] = OwnSession()
        if await own.is_lost(session, self.desired.spec, bool(self.catalogue and self.catalogue.tools_known)):
            raise SessionLost
        reply = send(session, call)
        try:
            result = await reply
        except (JsonRpcError, Failure) as error:
            own.failed(error)
            raise
        own.succeeded()
        return result

    def _declare(self, call: BackendCall) -> None:
        """Gives the connection its first caller's capabilities, so that most people need only one session."""
        declared = capabilities.of_caller(call.capabilities)
        if self.desired.spec.client_capabilities is None and declared != self._terms.capabilities:
            self._terms = replace(self._terms, capabilities=declared, shared=False)
            if (
                self._connection
                and self._connection.has_session
                and self._users == 1
                and not self.subscriptions
            ):
                self._disconnect()

    def _target(self) -> HttpTarget:
        return replace(self._pool.target, credentials=self.credentials, logins=None)

    async def _open(self) -> None:
        if not self.credentials:
            raise LoginNeeded(LoginState.REQUIRED)
        timeouts = self.desired.spec.timeouts
        connection = Connection(self._target(), self, self._terms)
        with self._using():
            try:
                self._require_open()
                await self.credentials.authorization()  # A slow refresh must not hold a place.
                async with self._pool.handshakes:
                    await connection.open(self.runtime.dialer, self.budget, timeouts)
                connection.notifications.start()
                await connection.notifications.subscribe(set(self.subscriptions), timeouts.connect)
                self._require_open()
            except BaseException:
                self.runtime.spawn(connection.close())
                raise
            self._connection, self._server_info = connection, connection.server_info

    def _require_open(self) -> None:
        if self._closed:
            raise Failure("Reconfigured", "The service or your login was changed meanwhile. Call again.")

    async def _read(self, may_retry: bool = True) -> None:
        with self._using(), closing(Reservation(self.budget)) as reservation:
            connection = await self.connect()
            try:
                catalogue = await checks.read(connection, self.desired.spec, self.catalogue, reservation)
            except Failure as failure:
                if isinstance(failure, Throttled) or not may_retry or self._is_about_the_login(failure):
                    raise
                self._disconnect()
                return await self._read(may_retry=False)
            if catalogue.problem and not catalogue.tools_known:
                raise catalogue.problem
            self.catalogue, self.read_at = catalogue, monotonic()
            return self.supervisor_changed()

    def _is_about_the_login(self, failure: Failure) -> bool:
        refused = isinstance(failure, NotTaken) and failure.reason == "Unauthorized"
        gone = failure.reason in ("Unauthorized", *LoginState) and not self.logins.credentials(self._person)
        return refused or gone or failure.reason == LoginState.EXPIRED

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Keeps the connection from being closed as idle, and turns a refused token into `LoginNeeded`."""
        idle = self._pool.idle
        idle.pop(self, None)
        self._users += 1
        try:
            yield
        except (LoginNeeded, Throttled, JsonRpcError):
            raise
        except InsufficientScope as failure:
            raise LoginNeeded(failure.reason, failure.scopes) from None
        except Failure as failure:
            if not self._is_about_the_login(failure):
                self.check_soon()
                raise
            self.catalogue = None
            self.supervisor_changed()
            raise LoginNeeded(LoginState.EXPIRED) from None
        finally:
            self._users -= 1
            if not self._timer and not self._closed:
                self._timer = asyncio.get_running_loop().call_later(self._pool.limits.tick, self._on_tick)
            if self._connection and not self.in_use:
                idle[self] = None
                if len(idle) > self._pool.limits.idle_connections:
                    next(iter(idle))._disconnect()

    def _on_tick(self) -> None:
        self._timer, connection = None, self._connection
        if self._closed or self.logins.credentials(self._person) is not self.credentials:
            return self._disconnect()
        if self.subscriptions and not connection and self.catalogue and self.health.ready:
            self.runtime.spawn(self.subscribe(set(), set()))
        if self.in_use or (
            connection and monotonic() - connection.last_used < self.desired.spec.timeouts.idle
        ):
            self._timer = asyncio.get_running_loop().call_later(self._pool.limits.tick, self._on_tick)
            return None
        return self._disconnect()

    def _disconnect(self) -> None:
        """Calls in flight finish."""
        self._pool.idle.pop(self, None)
        self._has_called = False
        connection, self._connection, self._secrets = self._connection, None, None
        for each in (connection, *self._capability_sessions.detach()) if connection else ():
            self.runtime.spawn(each.close(drain=True))

    # The connection's Watcher.

    def on_notification(self, method: str, params: Fields) -> None:
        if self._capability_sessions.passes_on(None, method, params):
            self.heard(method, params)

    def heard(self, method: str, params: Fields) -> None:
        if method.endswith("/list_changed"):
            self.read_at = 0
        else:
            self.supervisor_heard(method, params)

    def on_noise(self, line: bytes) -> None:
        """It may hold the person's data, so it is not logged."""

    def on_drop(self, connection: Connection) -> None:
        if connection is self._connection and connection.transport.failure:
            self._disconnect()
