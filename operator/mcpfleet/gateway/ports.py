"""What the gateway needs from its surroundings: the operator, or a bridge."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from mcpfleet.api.approval import McpApprovalSpec, McpApprovalStatus
from mcpfleet.api.names import GROUP, PLURAL
from mcpfleet.fleet.desired import Desired
from mcpfleet.net.http_request import Request, Response


@dataclass(frozen=True, slots=True)
class Caller:
    username: str
    uid: str = ""
    groups: tuple[str, ...] = ()
    pod: str = ""
    """The uid of the Pod that the token is bound to, if any."""
    namespace: str = ""
    """The only namespace in which the token is good, if it has one."""
    endpoints: tuple[str, ...] = ()
    """The only paths at which the token is good, if its audience names endpoints. None ends in a slash."""


OPERATOR_UID = "mcpfleet-operator"
"""The uid of a bridge's only caller, which alone may say on whose behalf it calls."""


class Refused(Exception):
    """A request that gets an HTTP error, and goes no further."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.retry_after = retry_after


Right = Literal["call", "get", "list", "update"]


def forbidden(caller: Caller, right: Right, namespace: str) -> Refused:
    if caller.namespace not in ("", namespace):
        return Refused(
            403, f"This token is for {caller.namespace}. Get one with `mcpfleet token -n {namespace}`."
        )
    verb = f"create on {PLURAL}/call" if right == "call" else f"{right} on {PLURAL}"
    grant = f"{verb} (group {GROUP}) in the namespace {namespace}"
    return Refused(403, f"{caller.username} may not do this. It takes the RBAC grant {grant}.")


class Access(Protocol):
    """Both methods run on every request, and raise `Refused` when they cannot say yes or no."""

    async def authenticate(self, token: str) -> Caller: ...

    async def permitted(
        self, caller: Caller, right: Right, namespace: str, names: frozenset[str]
    ) -> frozenset[str] | None:
        """Those of `names` that the caller has the right on; None when it holds for the whole namespace.

        The namespace "" is the whole cluster. `names` is the same object until the set changes.
        """


class BrowserSignIn(Protocol):
    async def identify(self, request: Request) -> Caller | Response:
        """The person whose browser sent this GET, or a redirect that signs them in and comes back to it.

        The caller has a username and no groups. It may raise `Refused`.
        """


class SignIn(Protocol):
    """Company sign-in: the routes by which a client gets a token, which take none themselves."""

    def serves(self, path: str) -> bool: ...

    async def serve(self, request: Request) -> Response: ...

    def challenge(self, path: str, had_token: bool) -> str:
        """The WWW-Authenticate header of a 401."""


class Replicas(Protocol):
    """This process among its peers. A replica's id is `<random per start>@<base URL of its gateway>`."""

    @property
    def own(self) -> str: ...

    @property
    def key(self) -> bytes:
        """32 bytes that all replicas share."""

    async def peers(self) -> Sequence[str]:
        """The other live replicas."""

    async def claim(self, name: str, holder: str | None = None) -> tuple[str, bool]:
        """The holder of the DNS label `name`, and whether this call took it. A claim outlives restarts.

        It is made for this replica, or for `holder`: another replica, or a service as `namespace/name`.
        """

    async def holder(self, name: str) -> str | None:
        """The replica that holds `name`, if any does."""

    async def release(self, name: str, holder: str) -> None:
        """Frees `name` if `holder` still has it."""


class Approval(NamedTuple):
    """An McpApproval, as it was when it was read."""

    namespace: str
    name: str
    uid: str
    version: str
    created_at: str
    spec: McpApprovalSpec
    status: McpApprovalStatus


ClassLister = Callable[[], Awaitable[list[dict[str, Any]]]]
"""Gives the manifest of every McpServiceClass. Raises `Refused`."""


class ApprovalStore(Protocol):
    """Each method raises `Refused` when the store cannot be reached."""

    async def get(self, namespace: str, name: str) -> Approval | None: ...

    async def of(self, namespace: str) -> list[Approval]: ...

    async def count(self, namespace: str, caller: str) -> tuple[int, int]:
        """How many the namespace has, and how many of them are pending for `caller`, a digest."""

    async def create(
        self, service: Desired, name: str, spec: McpApprovalSpec, caller: str
    ) -> Approval | None:
        """None when one of that name exists."""

    async def update(self, approval: Approval) -> bool:
        """False when it has changed since it was read."""

    async def delete(self, approval: Approval) -> bool:
        """False when it has changed since it was read."""


class Span(Protocol):
    @property
    def trace_id(self) -> str: ...

    @property
    def context(self) -> Mapping[str, str]:
        """traceparent and its companions, for the server."""

    def end(self, outcome: str, error_code: int | None) -> None: ...


class Tracer(Protocol):
    def start(self, method: str, name: str, namespace: str, service: str, parent: Mapping[str, str]) -> Span:
        """`parent` holds the caller's traceparent, tracestate and baggage, where it sent them."""


class AuditLine(msgspec.Struct, gc=False, tag_field="event", tag="audit", omit_defaults=True):
    """Never holds arguments or results."""

    time: datetime
    caller: str | None
    pod: str | None
    agent: str | None
    service: str | None
    method: str | None
    tool: str | None
    outcome: str
    reason: str | None
    duration_ms: float
    trace_id: str | None
    approver: str | None = None


class Audit(Protocol):
    def record(self, line: AuditLine) -> None:
        """Runs on every call, and must not block."""
