"""Further MCP sessions with a legacy HTTP server: one for each set of capabilities that its callers have.

They are opened on demand, and end with the service's own connection.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Protocol

from cachetools import TTLCache

from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.supervisor.failed_calls import FailedCalls
from mcpfleet.protocol import capabilities
from mcpfleet.protocol.capabilities import Capabilities
from mcpfleet.protocol.errors import HttpServerError, SessionLost, Throttled
from mcpfleet.protocol.messages import Fields, encode
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.upstream.connection import Connection

REFUSAL_SECONDS = 300.0
"""How long callers use the service's own session after the server has refused them another."""
_COPY_SECONDS = 2.0
"""The time within which the same notification in two sessions is one event."""
_REFUSALS = ("HandshakeFailed", "NotAnMcpServer", "HttpError", "SessionLost", "Timeout")


class SessionOwner(Protocol):
    """What the sessions need of their supervisor."""

    runtime: FleetRuntime
    budget: Budget
    failed_calls: FailedCalls
    subscriptions: Counter[str]

    @property
    def desired(self) -> Desired: ...

    @property
    def connection(self) -> Connection | None: ...

    def heard(self, method: str, params: Fields) -> None: ...

    def on_noise(self, line: bytes) -> None: ...


@dataclass(eq=False)
class _Session:
    """It is the Watcher of its connection."""

    sessions: "CapabilitySessions"
    owner: SessionOwner
    account: str
    """Who opened it."""
    has_own_lists: bool = False

    def on_notification(self, method: str, params: Fields) -> None:
        self.has_own_lists |= method.endswith("/list_changed")
        if self.sessions.passes_on(self, method, params):
            self.owner.heard(method, params)

    def on_noise(self, line: bytes) -> None:
        self.owner.on_noise(line)

    def on_drop(self, connection: Connection) -> None:
        if connection.transport.failure:
            self.sessions.close(connection)


class CapabilitySessions:
    def __init__(self, owner: SessionOwner) -> None:
        self._owner = owner
        self._by_capabilities: dict[bytes, Connection] = {}
        self._sessions: dict[Connection, _Session] = {}
        self._refused_until: dict[bytes, float] = {}
        self._opening: SingleFlight[Connection] = SingleFlight()
        self._being_opened = 0
        self._probing: SingleFlight[None] = SingleFlight()
        self._copies: TTLCache[int, Counter[object]] | None = None
        """How often each session has had each recent notification. It exists once a session is opened."""
        self.server_holds_one = False
        """Whether a second session has been seen to end the first."""

    @property
    def connections(self) -> list[Connection]:
        return list(self._sessions)

    @property
    def busy(self) -> bool:
        return bool(self._being_opened) or any(connection.busy for connection in self._sessions)

    def with_own_lists(self) -> list[Connection]:
        """The sessions in which the server has announced a change, as when one tool switches others on."""
        return [connection for connection, session in self._sessions.items() if session.has_own_lists]

    async def get(self, main: Connection, given: Mapping[str, Any], account: str) -> Connection:
        """The session for a caller with these capabilities, which may be `main`. Raises `Failure`."""
        if self._copies:  # What this call brings about is a new event, even in the same words.
            self._copies.clear()
        if self.server_holds_one or self._owner.desired.spec.client_capabilities is not None:
            return main
        if not main.has_session:
            return main
        declared = capabilities.reduced(capabilities.of_caller(given), main.offer.detail)
        if connection := self._by_capabilities.get(key := encode(declared)):
            return connection
        if declared == main.terms.declared(main.offer) or monotonic() < self._refused_until.get(
            key, -math.inf
        ):
            return main
        return await self._opening.run((main, key), partial(self._open, main, declared, account))

    def lost(self, connection: Connection) -> None:
        """The server no longer knows this session. The next call that needs it opens another."""
        if connection in self._sessions:
            self._owner.failed_calls.session_lost()
            self.close(connection)

    def close(self, connection: Connection) -> None:
        """Calls in flight finish."""
        if self._sessions.pop(connection, None):
            self._by_capabilities = {k: it for k, it in self._by_capabilities.items() if it is not connection}
            self._owner.runtime.spawn(connection.close(drain=True))

    def detach(self) -> list[Connection]:
        """Gives up every session, for the connector to close along with the service's own."""
        connections = self.connections
        self._sessions, self._by_capabilities, self._refused_until, self._copies = {}, {}, {}, None
        return connections

    def probe(self) -> None:
        """Probes each session in the background. That keeps it from expiring, and finds one that is stuck."""
        for connection in self._sessions:
            self._probing.start(connection, partial(self._probe, connection))

    def passes_on(self, source: object, method: str, params: Fields) -> bool:
        """Whether a notification that belongs to no call is news. A server may send it in every session."""
        if self._copies is None or method.endswith("/list_changed"):
            return True
        if method == "notifications/message":
            return False  # It may be about any caller's call.
        key = hash(encode((method, params)))
        counts = self._copies.get(key) or Counter()
        counts[source] += 1
        self._copies[key] = counts
        return all(count < counts[source] for other, count in counts.items() if other is not source)

    def excused(self) -> bool:
        """Whether a single-threaded server may be at work on a call in one of these sessions."""
        return any(connection.excused() for connection in self._sessions)

    def _at_work(self) -> bool:
        main = self._owner.connection
        return self.excused() or (main is not None and main.excused())

    async def _probe(self, connection: Connection) -> None:
        try:
            await connection.probe(self._owner.desired.spec.health.timeout)
        except TimeoutError:
            if not self._at_work():
                self.close(connection)
        except SessionLost:
            self.close(connection)

    async def _open(self, main: Connection, declared: Capabilities, account: str) -> Connection:
        """Probes `main` before and after, since some servers hold one session and drop it for the next."""
        owner, spec = self._owner, self._owner.desired.spec
        self._make_room()
        connection = main.for_caller(declared, session := _Session(self, owner, account))
        self._being_opened += 1
        try:
            proven = await self._answers(main)
            opened = await self._shake_hands(connection)
            try:
                lost = proven and not await self._answers(main) and not self._at_work()
            except SessionLost:
                lost = True
            self.server_holds_one |= lost and main is owner.connection
            if opened and not lost:
                connection.prober.learn_from(main.prober)
                connection.notifications.start()
                await connection.notifications.subscribe(set(owner.subscriptions), spec.timeouts.connect)
            if lost or main is not owner.connection:
                raise SessionLost
            if not opened:
                if proven:  # Otherwise the server may only have been busy.
                    self._refused_until[encode(declared)] = monotonic() + REFUSAL_SECONDS
                return main
            self._by_capabilities[encode(declared)], self._sessions[connection] = connection, session
            if self._copies is None:
                self._copies = TTLCache(256, _COPY_SECONDS)
            if session.has_own_lists:
                owner.heard("notifications/tools/list_changed", {})
            return connection
        finally:
            self._being_opened -= 1
            if connection not in self._sessions:
                await connection.close()

    async def _shake_hands(self, connection: Connection) -> bool:
        """False when the server refuses another session. An outage raises `Failure`."""
        owner = self._owner
        try:
            await connection.open(owner.runtime.dialer, owner.budget, owner.desired.spec.timeouts)
        except Failure as failure:
            if failure.reason in _REFUSALS or (
                isinstance(failure, HttpServerError) and failure.status == 500
            ):
                return False
            raise
        return True

    async def _answers(self, main: Connection) -> bool:
        """False when it is silent. Raises `Failure`."""
        try:
            await main.probe(self._owner.desired.spec.health.timeout)
        except TimeoutError:
            return False
        return True

    def _make_room(self) -> None:
        """Closes the idlest session of the account that has opened the most."""
        limit = self._owner.desired.spec.limits.sessions
        if len(self._sessions) + self._being_opened < limit:
            return
        opened = Counter(session.account for session in self._sessions.values())
        if not (idle := [connection for connection in self._sessions if not connection.busy]):
            message = f"All {limit} of its sessions for callers are in use (spec.limits.sessions)."
            raise Throttled("TooManySessions", message, 1)
        self.close(min(idle, key=lambda it: (-opened[self._sessions[it].account], it.last_used)))
