"""What a backend offers, and what it needs to know of a call."""

from collections.abc import Awaitable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple, Protocol

from mcpfleet.api.names import TransportType
from mcpfleet.fleet.desired import Desired
from mcpfleet.health.tracker import Health
from mcpfleet.protocol.errors import NotTaken, Throttled
from mcpfleet.protocol.messages import Fields, Params
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.transports.listeners import CallListener

TIMEOUT_HEADER = "Mcpfleet-Timeout"
"""Tells a bridge the seconds that a call may take."""
CALLER_HEADER = "Mcpfleet-Caller"
ACCOUNT_HEADER = "Mcpfleet-Account"
"""These let a bridge tell the operator's clients apart, and their accounts."""


class Snapshot(NamedTuple):
    """What is known of a service's server at one moment."""

    desired: Desired
    """What the connection follows. For a borrower it is derived from the owner's."""
    health: Health
    settled: bool
    """Whether an attempt to connect has ended since `desired` last changed."""
    connected: bool
    public: bool
    """Whether the connection goes to a public address."""
    server_info: ServerInfo | None
    transport_type: TransportType | None
    catalogue: Catalogue | None
    probe_interval: float
    restarted_at: str | None
    refreshed_at: str | None
    """The values of these two annotations that have been acted on."""


class BackendCall(CallListener, Protocol):
    """One request for a server. It also receives what the server says before its reply."""

    deliveries: int
    """How often the server may have taken it. The backend counts."""

    @property
    def method(self) -> str: ...

    @property
    def account(self) -> str: ...

    @property
    def capabilities(self) -> dict[str, Any]:
        """As the caller declared them."""

    @property
    def timeout(self) -> float: ...

    @property
    def deadline(self) -> float: ...

    def prepare(self, connection: Connection) -> tuple[Params, Mapping[str, str]]:
        """The params and routing headers. It runs last, since connecting may have changed the catalogue."""


class Backend(Protocol):
    """The end of the pipeline."""

    @property
    def modern(self) -> bool:
        """Whether the server is known to return its input requests, and so never asks during a call."""

    async def call(self, call: BackendCall) -> Fields:
        """The server's result. Raises `RpcError` for the server's error, and otherwise `Failure`."""


def headers_for_a_bridge(call: BackendCall) -> dict[str, str]:
    return {
        TIMEOUT_HEADER: f"{call.timeout:g}",
        CALLER_HEADER: sha256(str(call.owner).encode(errors="replace")).hexdigest()[:32],
        ACCOUNT_HEADER: sha256(call.account.encode(errors="replace")).hexdigest()[:32],
    }


def send(connection: Connection, call: BackendCall) -> Awaitable[Fields]:
    """An error that this raises at once is the call's own, and says nothing about the server."""
    params, headers = call.prepare(connection)
    if connection.bridged:
        headers = {**headers, **headers_for_a_bridge(call)}
    return _deliver(connection, call, params, headers)


async def _deliver(
    connection: Connection, call: BackendCall, params: Params, headers: Mapping[str, str]
) -> Fields:
    call.deliveries += 1
    try:
        return await connection.call(call.method, params, headers, call, call.deadline)
    except (NotTaken, Throttled) as refusal:
        call.deliveries -= not (isinstance(refusal, Throttled) and refusal.may_have_run)
        raise
