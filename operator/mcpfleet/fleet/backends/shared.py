"""The backend of a service: one supervised connection, which its callers share."""

from typing import Protocol

from mcpfleet.api.status import McpServiceStatus
from mcpfleet.fleet.backends.base import BackendCall, Snapshot, send
from mcpfleet.fleet.backends.pod_connections import PodConnections
from mcpfleet.fleet.backends.session_pool import SessionPool
from mcpfleet.fleet.demand import Demand
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.redaction import Redactor
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.supervisor.diagnosis import Step, diagnose
from mcpfleet.fleet.supervisor.supervisor import Supervisor
from mcpfleet.protocol.errors import JsonRpcError, SessionLost, WrongEndpoint
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.targets import HttpTarget


class BackendListener(Protocol):
    def backend_changed(self) -> None: ...

    def backend_notified(self, method: str, params: Fields) -> None:
        """The server sent a notification that belongs to no call."""


class SharedBackend:
    """Its listeners are the service that opened it and, for a stateless server, the borrowers."""

    def __init__(self, runtime: FleetRuntime, desired: Desired, namespace: str) -> None:
        self._supervisor = Supervisor(runtime, desired, namespace)
        self._supervisor.listeners.append(self)
        self.health = self._supervisor.health
        self.sessions = SessionPool(self._supervisor)
        self.listeners: list[BackendListener] = []
        self._pods: PodConnections | None = None

    def start(self, stored: McpServiceStatus | None) -> None:
        """`stored` is the status that an earlier operator wrote for the same spec."""
        if stored:
            self.health.restore(stored)
        self._report_use(None, self.desired.demand)
        self._follow_pods(self.desired)
        self._supervisor.start()

    def configure(self, desired: Desired) -> None:
        if _session_terms(self.desired) != _session_terms(desired):
            self.sessions.close_all()
        self._report_use(self.desired.demand, desired.demand)
        self._follow_pods(desired)
        self._supervisor.configure(desired)

    def close(self) -> None:
        """Calls in flight finish."""
        self.sessions.close_all()
        self._report_use(self.desired.demand, None)
        self._follow_pods(None)
        self._supervisor.dismiss()

    def _follow_pods(self, desired: Desired | None) -> None:
        target = desired.target if desired and desired.spec.keep_alive else None
        if isinstance(target, HttpTarget) and target.pods:
            self._pods = self._pods or PodConnections(self._supervisor)
            self._pods.follow(target)
        elif self._pods:
            self._pods.close()
            self._pods = None

    def _report_use(self, before: Demand | None, demand: Demand | None) -> None:
        if before:
            before.users.discard(self._in_use)
        if demand:
            demand.users.add(self._in_use)

    def _in_use(self) -> bool:
        return self.sessions.in_use or bool(self._supervisor.subscriptions)

    @property
    def desired(self) -> Desired:
        return self._supervisor.desired

    @property
    def redactor(self) -> Redactor:
        return self._supervisor.redactor

    @property
    def modern(self) -> bool:
        connection = self._supervisor.connection
        return connection is not None and connection.transport.modern

    def snapshot(self) -> Snapshot:
        supervisor = self._supervisor
        return Snapshot(
            desired=supervisor.desired,
            health=self.health,
            settled=supervisor.settled,
            connected=supervisor.connection is not None,
            public=supervisor.connection is not None and supervisor.connection.public,
            server_info=supervisor.server_info,
            transport_type=supervisor.transport_type,
            catalogue=supervisor.catalogue,
            probe_interval=supervisor.interval,
            restarted_at=supervisor.restarted_at,
            refreshed_at=supervisor.refreshed_at,
        )

    async def call(self, call: BackendCall, may_resend: bool = True, may_reopen: bool = True) -> Fields:
        """The call is sent once more if the server provably did not take it."""
        supervisor = self._supervisor
        connection = session = await supervisor.acquire()
        if not connection.transport.modern:
            try:
                session = await supervisor.sessions.get(connection, call.capabilities, call.account)
            except Failure as failure:
                if await supervisor.call_failed(connection, failure, call.account) and may_reopen:
                    return await self.call(call, may_resend, may_reopen=False)
                raise
        elif self._pods:
            if (answer := await self._pods.call(connection, call)) is not None:
                return answer
            connection = session = await supervisor.acquire()  # It may have been replaced meanwhile.
        reply = send(session, call)
        try:
            result = await reply
        except JsonRpcError as error:
            supervisor.call_errored(connection, error, call.account)
            raise
        except Failure as failure:
            if session is not connection and isinstance(failure, SessionLost | WrongEndpoint):
                # The other sessions may be sound, and keep their state.
                supervisor.call_errored(connection, failure, call.account)
                supervisor.sessions.lost(session)
                again = True
            else:
                again = await supervisor.call_failed(connection, failure, call.account)
            if again and may_resend:
                return await self.call(call, may_resend=False)
            raise
        finally:
            connection.last_used = session.last_used
        supervisor.call_succeeded(connection, call.account)
        return result

    async def connect(self) -> Connection:
        """The connection, after one prompt attempt if there is none. Raises `Failure`."""
        return await self._supervisor.acquire()

    def check_soon(self) -> None:
        self._supervisor.check_soon()

    async def subscribe(self, added: set[str], removed: set[str]) -> None:
        await self._supervisor.subscribe(added, removed)

    async def diagnose(self) -> list[Step]:
        return await diagnose(self._supervisor)

    # The supervisor's listener.

    def supervisor_changed(self) -> None:
        for listener in self.listeners:
            listener.backend_changed()

    def supervisor_heard(self, method: str, params: Fields) -> None:
        # A log message on a connection that namespaces share could be about any of them.
        if method != "notifications/message" or len(self.listeners) == 1:
            for listener in self.listeners:
                listener.backend_notified(method, params)


def _session_terms(desired: Desired) -> object:
    """What callers' own connections depend on. They end when it changes."""
    spec = desired.spec
    return desired.target, desired.restarted_at, desired.suspended, spec.session, spec.handshake
