"""Connections that belong to one caller each, for `session: PerCaller`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from mcpfleet.fleet.backends.base import BackendCall, send
from mcpfleet.fleet.supervisor.own_session import OwnSession
from mcpfleet.fleet.supervisor.supervisor import Supervisor
from mcpfleet.protocol import capabilities
from mcpfleet.protocol.errors import JsonRpcError, NotTaken, SessionLost, Throttled
from mcpfleet.protocol.messages import Fields, encode
from mcpfleet.protocol.versions import MODERN_VERSIONS
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection


class StateLost(Failure):
    def __init__(self) -> None:
        super().__init__(
            "SessionLost",
            "Your own connection to this server has ended, and the state in it, such as open pages or "
            "shells, is gone. This call was not run. The next call starts afresh.",
        )


@dataclass(eq=False)
class CallerBackend:
    """A caller's own connection. It is never reconnected, since that would hide the loss of its state."""

    connection: Connection
    account: str
    supervisor: Supervisor
    on_lost: Callable[["CallerBackend"], Awaitable[None]]
    """Runs before the caller is told of the loss, so that its next call starts afresh."""
    _session: OwnSession = field(default_factory=OwnSession, init=False)

    @property
    def modern(self) -> bool:
        return self.connection.transport.modern

    async def call(self, call: BackendCall) -> Fields:
        supervisor = self.supervisor
        try:
            listed = not supervisor.cataloguer.problem
            if await self._session.is_lost(self.connection, supervisor.desired.spec, listed):
                raise SessionLost
            result = await send(self.connection, call)
        except (JsonRpcError, Failure) as error:
            # A failed DNS look-up or a refused socket says nothing about the session.
            ended = isinstance(error, SessionLost) or self.connection.transport.failure
            if not (ended and isinstance(error, NotTaken)):
                self._session.failed(error)
                supervisor.call_errored(None, error, self.account)
                raise
        else:
            self._session.succeeded()
            supervisor.call_succeeded(None, self.account)
            return result
        await self.on_lost(self)
        raise StateLost


class SessionPool:
    """One service's callers' connections on this replica, shared fairly between accounts."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._sessions: dict[str, CallerBackend] = {}
        self._opening: Counter[str] = Counter()
        """By account."""
        self._generation = 0
        """Counts `close_all`, which also applies to connections that are still opening."""
        self._sweep: asyncio.TimerHandle | None = None

    @property
    def in_use(self) -> bool:
        return bool(self._sessions or self._opening)

    def get(self, key: str) -> CallerBackend | None:
        return self._sessions.get(key)

    async def learn_era(self) -> None:
        """Connects if the server's era is unknown, so that `variant` is the same on every replica."""
        if not self._supervisor.server_info:
            with suppress(Failure):
                await self._supervisor.acquire()

    def variant(self, given: Mapping[str, Any]) -> str:
        """Tells apart one account's clients that need separate connections, by their capabilities."""
        if not (declared := capabilities.of_caller(given)):
            return ""
        server_info = self._supervisor.server_info
        # A modern server is told the capabilities with each request.
        return "" if server_info and server_info.version in MODERN_VERSIONS else encode(declared).decode()

    async def open(
        self,
        key: str,
        account: str,
        given: Mapping[str, Any],
        on_lost: Callable[[CallerBackend], Awaitable[None]],
    ) -> CallerBackend:
        """`given` is the caller's capabilities."""
        supervisor = self._supervisor
        shared, spec = await supervisor.acquire(), supervisor.desired.spec
        if len(self._sessions) + self._opening.total() >= spec.limits.sessions:
            self._make_room(account)
        connection = shared.for_caller(capabilities.of_caller(given), self)
        self._opening[account] += 1
        generation = self._generation
        try:
            await connection.open(supervisor.runtime.dialer, supervisor.budget, spec.timeouts)
            if connection.renewable and shared.renewable:
                connection.prober.learn_from(shared.prober)
            connection.notifications.start()
            if generation != self._generation:
                raise Failure("Reconfigured", "The service was changed meanwhile. Call again.")
        except BaseException:
            supervisor.runtime.spawn(connection.close())
            raise
        finally:
            self._opening -= Counter([account])
        connection.last_used = monotonic()
        session = self._sessions[key] = CallerBackend(connection, account, supervisor, on_lost)
        self._close_idle()
        return session

    def close(self, key: str) -> None:
        """Calls in flight finish."""
        if session := self._sessions.pop(key, None):
            self._supervisor.runtime.spawn(session.connection.close(drain=True))

    def close_all(self) -> None:
        self._generation += 1
        for key in list(self._sessions):
            self.close(key)
        self._close_idle()

    def _make_room(self, account: str) -> None:
        """Closes the idlest connection of the account with the most, if it has two more than `account`."""
        spec, sessions = self._supervisor.desired.spec, self._sessions
        held = Counter(session.account for session in sessions.values()) + self._opening
        over_their_share = [key for key, it in sessions.items() if held[it.account] > held[account] + 1]
        if not over_their_share:
            oldest = min((it.connection.last_used for it in sessions.values()), default=monotonic())
            message = (
                f"All {spec.limits.sessions} of its connections for callers are taken (spec.limits.sessions)."
            )
            raise Throttled("TooManySessions", message, max(oldest + spec.timeouts.session - monotonic(), 1))

        def rank(key: str) -> tuple[int, bool, float]:
            session = sessions[key]
            return -held[session.account], session.connection.busy, session.connection.last_used

        self.close(min(over_their_share, key=rank))

    def _close_idle(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        timeout = self._supervisor.desired.spec.timeouts.session
        for key, session in list(self._sessions.items()):
            if not session.connection.busy and monotonic() - session.connection.last_used >= timeout:
                self.close(key)
        if self._sessions:
            self._sweep = asyncio.get_running_loop().call_later(min(timeout / 4, 10), self._close_idle)

    # Each connection's Watcher.

    def on_notification(self, method: str, params: Fields) -> None:
        """The catalogue and subscriptions belong to the shared connection."""

    def on_noise(self, line: bytes) -> None:
        self._supervisor.on_noise(line)

    def on_drop(self, connection: Connection) -> None:
        if connection.transport.failure:
            for key in [key for key, session in self._sessions.items() if session.connection is connection]:
                self.close(key)
