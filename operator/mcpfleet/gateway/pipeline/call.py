"""What the stages share: the call, its possible outcomes, and the shape of a stage."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from mcpfleet.api.access import Subject
from mcpfleet.fleet.backends.base import Backend
from mcpfleet.fleet.desired import Key
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.pipeline.route import Route
from mcpfleet.gateway.ports import Approval
from mcpfleet.net.http_request import Response
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import Fields, Params
from mcpfleet.runtime.failure import Failure


class ApprovalNeed(NamedTuple):
    service: Key
    """The service whose rules ask for it."""
    approvers: list[Subject]


class Call:
    """A routed request. Each attribute is set by one stage, and only read by the others."""

    asked_to_log_in = False
    """Set by the login stage when the request answers its elicitation."""
    forwarded = False
    """Set by placement while another replica has the call."""
    server_state: bytes | None = None
    """Set on resuming: the `requestState` that the server itself gave, as JSON."""
    approval_needs: tuple[ApprovalNeed, ...] = ()
    """Set by authorization."""
    approvals: Sequence[Approval] = ()
    waited = 0.0
    """Set once they are given: the approvals, and the seconds that they took."""
    approver: str | None = None
    """Set when the approvals have been used."""
    sent = answered = 0.0
    """Set by the exchange: when the request first went to the server, and when the wait for it ended."""

    def __init__(self, context: RequestContext, route: Route, began: float) -> None:
        self.context = context
        self.route = route
        self.service = route.service
        self._began = began
        self.backend: Backend = route.service.backend
        """Placement replaces it for a caller that has a connection of its own."""

    def reroute(self, route: Route) -> None:
        """Routes the call by the catalogue that its caller's login has just read. Its time starts anew."""
        self.route, self.service, self.backend = route, route.service, route.service.backend
        self._began = monotonic()

    @property
    def deadline(self) -> float:
        """An approver's time is not the server's."""
        return self._began + self.waited + self.route.timeout


@dataclass(slots=True)
class Result:
    """The server's result."""

    fields: Fields


@dataclass(slots=True)
class Refusal:
    """The call has no result. The error is ours or the server's."""

    error: Failure | JsonRpcError
    may_have_run: bool = False
    from_server: bool = False


@dataclass(slots=True)
class Forward:
    """Another replica has answered the call, and recorded it."""

    response: Response


@dataclass(slots=True)
class Suspended:
    """The caller gets `result` for now, and is expected to call again."""

    result: Params
    running: asyncio.Future[Fields] | None = None
    """The server's call, if it stays open meanwhile."""


@dataclass(slots=True)
class Cancelled:
    """The caller hung up, or sent `notifications/cancelled`."""


Outcome = Result | Refusal | Forward | Suspended | Cancelled


class Stage:
    """One step between routing and the backend."""

    def applies(self, service: Service) -> bool:
        """Asked when the service's spec has changed. A stage that does not apply costs its calls nothing."""
        return True

    def enter(self, call: Call) -> Awaitable[Outcome | None] | None:
        """None lets the call go on. A stage that must wait returns an awaitable.

        To refuse the call, it raises `Failure` or `JsonRpcError`.
        """
        raise NotImplementedError

    def leave(self, call: Call, outcome: Outcome) -> None:
        """Runs at the end of every call that this stage let go on."""
