"""What the gateway asks of its other replicas."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.gateway.selection import Selection
from mcpfleet.gateway.sessions import SESSION_HEADER
from mcpfleet.net.http_request import Response
from mcpfleet.protocol.messages import Fields, Params
from mcpfleet.runtime.failure import Failure

PATH = "/replica"
HEADER = "Mcpfleet-Replica"


class PeerGone(Exception):
    """That replica has ended, and did not take the request."""


class Sender(NamedTuple):
    """On whose behalf a message goes to another replica."""

    caller: Caller
    namespace: str
    only: str | None
    selection: Selection
    session_header: str

    @classmethod
    def of(cls, context: RequestContext) -> "Sender":
        session = context.headers.get(SESSION_HEADER, "")
        return cls(context.caller, context.namespace, context.only, context.selection, session)


class Forwarder:
    """That of a process with no other replicas, such as a bridge. `HttpForwarder` reaches real ones."""

    def backend(self, peer: str) -> "ReplicaBackend":
        return ReplicaBackend(self, peer)

    async def peers(self) -> Sequence[str]:
        return ()

    async def forward(self, context: RequestContext, peer: str, patience: float) -> Response:
        """Raises `PeerGone` or `Failure`."""
        raise PeerGone

    async def tell_all(self, context: RequestContext) -> None:
        """For what any replica may need to know. One that is away misses it."""

    async def notify_all(self, sender: Sender, method: str, params: Params) -> None:
        """Sends the other replicas a notification of our own. One that is away misses it."""

    async def ask_all(self, context: RequestContext) -> list[Fields]:
        """The results that the other replicas give to this request. One that is away gives none."""
        return []

    def unpack(self, context: RequestContext, sealed: bytes) -> None:
        """Gives a forwarded request its headers and its body. Raises `Refused`."""
        raise Refused(410, "This request is not for this replica.")

    async def close(self) -> None:
        """Closes the connections to the other replicas."""


@dataclass(frozen=True)
class ReplicaBackend:
    """Another replica. It runs the pipeline itself, so the request and the response pass whole."""

    forwarder: Forwarder
    peer: str

    async def call(self, context: RequestContext, deadline: float) -> Response:
        """Raises `PeerGone` or `Failure`."""
        return await self.forwarder.forward(context, self.peer, deadline - time.monotonic())


class Unreached(Failure):
    def __init__(self) -> None:
        super().__init__("ReplicaUnreachable", "The replica that must run this call cannot be reached now.")
