"""Where a server is. Two equal targets are the same connection."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from mcpfleet.api.login import LoginState
from mcpfleet.api.names import TransportType
from mcpfleet.net.tls import TlsMaterial
from mcpfleet.protocol.capabilities import Capabilities

PROCESS_HEADER = "Mcpfleet-Process"
"""Asks a bridge for the process of this key, in place of its shared one."""
CAPABILITIES_HEADER = "Mcpfleet-Capabilities"
"""Tells a bridge what to declare to that process, as JSON, in place of `spec.clientCapabilities`."""


class Credentials(Protocol):
    """A source of bearer tokens. Both methods may raise `Failure`."""

    async def authorization(self) -> str:
        """The Authorization header to send now."""

    async def rejected(self, authorization: str, challenge: str) -> bool:
        """The server answered 401 with this WWW-Authenticate. True when there is a new token to try."""

    def scope_advice(self, scopes: Sequence[str]) -> str:
        """Tells a person how to get a token that has these scopes too."""

    def secrets(self) -> tuple[str, ...]:
        """Tokens handed out lately, to keep them out of messages."""


class PersonalLogins(Protocol):
    """Each caller's own login to one server. A person is a user name. Coroutines may raise `Failure`."""

    binding: str
    """Stands for the service and the URL that the logins are for."""
    origin: str

    def credentials(self, person: str) -> Credentials | None:
        """The same object for as long as one login works."""

    def state(self, person: str) -> LoginState: ...

    async def await_first_list(self) -> None:
        """Waits briefly until the stored logins are known."""

    async def reread(self, person: str) -> None:
        """Looks for a login that the watch has yet to report."""

    async def wait_for(self, person: str) -> None: ...

    async def begin(self, person: str, redirect_uri: str, scopes: Sequence[str]) -> tuple[str, bytes]:
        """Returns the consent page's URL, and the secrets that `finish` needs."""

    async def finish(self, person: str, pending: bytes, answer: Mapping[str, str]) -> None: ...

    async def log_out(self, person: str) -> bool:
        """False if there was no login."""


@dataclass(frozen=True)
class HttpTarget:
    url: str = field(repr=False)
    namespace: str
    """Whose address policy applies."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    transport: TransportType | None = None
    """None detects it."""
    tls: TlsMaterial | None = None
    credentials: Credentials | None = None
    logins: PersonalLogins | None = field(default=None, kw_only=True)
    """With these, the service's own connection has no token, and takes no calls."""
    bridged: bool = False
    """The URL is a bridge of ours, in front of a stdio server."""
    incarnation: str = ""
    """Changes when the Pod behind the URL is replaced, which reconnects at once."""
    connect_timeout: float | None = None
    """The seconds that opening a socket may take, where that is less than the request may."""
    pods: tuple[str, ...] = ()
    """For a server with several replicas, the URL of each Pod that is ready."""
    ready_at: float | None = field(default=None, compare=False)
    """When that Pod last turned ready. It cuts a backoff short, but a live connection keeps its state."""


class ServerProcess(Protocol):
    """One running stdio server."""

    @property
    def stdin(self) -> asyncio.StreamWriter: ...

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    async def ended(self) -> str:
        """Waits until the server is gone, and says how it went, with the tail of its stderr."""

    async def stop(self) -> None:
        """Ends the server and all that it started."""


class Launcher(Protocol):
    """Starts a stdio server. Implementations compare by value."""

    async def launch(self) -> ServerProcess:
        """May raise `Failure`."""


@dataclass(frozen=True)
class StdioTarget:
    launcher: Launcher
    capabilities: Capabilities | None = None
    """Those of the one caller whose process this is, in a bridge."""


Target = HttpTarget | StdioTarget


def own_process(target: Target, key: str, capabilities: Capabilities | None = None) -> Target:
    """Asks a bridge for a separate process. Any other connection is a separate session already."""
    if isinstance(target, HttpTarget) and target.bridged:
        declared = {} if capabilities is None else {CAPABILITIES_HEADER: json.dumps(capabilities)}
        return replace(target, headers={**target.headers, PROCESS_HEADER: key, **declared})
    return target
