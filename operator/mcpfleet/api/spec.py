"""What a platform team declares."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from mcpfleet.api.access import AccessRule
from mcpfleet.api.auth import Auth
from mcpfleet.api.base import DnsLabel, Duration, FreeForm, Model, rule, rules
from mcpfleet.api.egress import EgressRule
from mcpfleet.api.names import TransportType
from mcpfleet.api.references import EnvFrom, EnvVar, Tls
from mcpfleet.api.tools import ToolName, Tools

CALLS_IN_FLIGHT, CALLS_IN_FLIGHT_PER_CALLER = 512, 256
"""What each replica allows a service that sets no limit."""


class Timeouts(Model):
    connect: Duration = 10
    """For reaching an HTTP server and shaking hands."""
    startup: Duration = 120
    """For a process or Pod to start and shake hands."""
    call: Duration = 60
    """For one call. Past it the call is cancelled."""
    idle: Duration = 60
    """How long an unused connection stays open when keepAlive is false."""
    session: Duration = 900
    """How long a caller's unused connection stays open when session is PerCaller."""


class HealthCall(Model):
    name: ToolName
    """The server's own name for the tool."""
    arguments: FreeForm = Field({})
    """Its arguments."""


class HealthSettings(Model):
    interval: Duration | None = None
    """Time between checks. Default: 10s, or 60s for a public address."""
    timeout: Duration = 5
    """How long a check may take."""
    failure_threshold: int = Field(2, ge=1, le=100)
    """Failed checks in a row after which the connection counts as lost."""
    call: HealthCall | None = None
    """A tool to call as the check, in place of a ping. An error result fails the check."""


class Reconnect(Model):
    max_delay: Duration = 300
    """The longest wait between attempts once the service is unreachable."""
    unreachable_after: int = Field(10, ge=1, le=10_000)
    """Failed attempts after which the state is unreachable. Attempts go on."""


class CallerLimits(Model):
    calls_per_second: float | None = Field(None, ge=0.001)
    """Calls admitted per second by all replicas together, with a burst of one second's worth."""
    calls_in_flight: int | None = Field(None, ge=1, le=10_000)
    """Calls that all replicas run at once. Default, on each replica: 512, and 256 per caller."""


class Limits(CallerLimits):
    per_caller: CallerLimits = CallerLimits()
    """The same limits for each calling ServiceAccount or user."""
    tool_timeouts: dict[str, Duration] = Field({}, max_length=1000)
    """Timeouts of single tools, by the server's own name, in place of timeouts.call."""
    sessions: int = Field(16, ge=1, le=1000)
    """Connections held for callers: their own, or one for each set of capabilities."""


class SessionMode(StrEnum):
    SHARED = "Shared"
    PER_CALLER = "PerCaller"
    STATELESS = "Stateless"


class ServiceRef(Model):
    namespace: DnsLabel
    """The owner's namespace."""
    name: DnsLabel
    """The McpService there."""


_RUNS = "(has(self.command) || has(self.image))"
_HTTP = "(has(self.url) || has(self.port))"
_TRANSPORT = "(has(self.transport) ? self.transport : 'auto')"
_OWNERS_FIELDS = ("env", "envFrom", "timeouts", "health", "reconnect", "session", "keepAlive")
_HANDSHAKE_FIELDS = ("protocolVersion", "clientCapabilities")

_SPEC_RULES = rules(
    rule(
        f"has(self.url) || {_RUNS} || has(self.serviceRef) || has(self.className)",
        "set url, command, image or serviceRef, or className for an approved server",
    ),
    rule(f"!(has(self.url) && {_RUNS})", "set either url, or command and/or image, not both", "url"),
    rule(
        f"!(has(self.serviceRef) && (has(self.url) || {_RUNS}))",
        "serviceRef borrows a server: remove url, command and image",
        "serviceRef",
    ),
    rule(
        f"!has(self.serviceRef) || !({' || '.join(f'has(self.{name})' for name in _OWNERS_FIELDS)})",
        f"with serviceRef, only the owner sets {', '.join(_OWNERS_FIELDS)}: remove them",
        "serviceRef",
    ),
    rule(
        f"!has(self.serviceRef) || !({' || '.join(f'has(self.{name})' for name in _HANDSHAKE_FIELDS)})",
        f"with serviceRef, only the owner sets {' and '.join(_HANDSHAKE_FIELDS)}: remove them",
        "serviceRef",
    ),
    rule(
        "!has(self.serviceRef) || !has(self.tools) || !has(self.tools.declared)",
        "with serviceRef, tools can only be narrowed: remove tools.declared",
        "tools",
    ),
    rule(
        f"{_TRANSPORT} != 'stdio' || ({_RUNS} && !has(self.port))",
        "stdio needs command or image, and no url or port",
        "transport",
    ),
    rule(
        f"{_TRANSPORT} in ['auto', 'stdio'] || {_HTTP}",
        "an HTTP transport needs url, or image with port",
        "transport",
    ),
    *(
        rule(f"!has(self.{name}) || {_RUNS}", f"{name} needs command or image", name)
        for name in ("args", "workingDir", "podTemplate", "port", "scaleToZeroAfter", "replicas")
    ),
    rule(
        "!has(self.replicas) || self.replicas == 1 || (has(self.session) && self.session == 'Stateless')",
        "more than one replica needs session: Stateless",
        "replicas",
    ),
    rule(f"!has(self.egress) || {_RUNS}", "egress needs command or image", "egress"),
    rule("!has(self.path) || has(self.port)", "path needs port", "path"),
    rule(f"!has(self.headers) || {_HTTP}", "headers need url or port; a stdio server takes env", "headers"),
    *(rule(f"!has(self.{name}) || has(self.url)", f"{name} needs url", name) for name in ("tls", "auth")),
    rule(
        "!(has(self.session) && self.session == 'PerCaller' && has(self.auth) && has(self.auth.login)"
        " && has(self.auth.login.perCaller) && self.auth.login.perCaller)",
        "with auth.login.perCaller, each person has a connection of their own already: remove session",
        "session",
    ),
)

_URL_RULES = rules(
    rule(
        r"self.matches('^((?i:https?)://[^/?#\\s]|[$][(][^)]+[)])\\S*$')",
        "must start with http:// or https:// and a host, and hold no spaces",
    )
)
_COMMAND_RULES = rules(
    rule(
        r"!self.matches('^[^/\\\\\\s]*\\s')",
        "is the program alone, such as npx: move its arguments to args",
    )
)
_HEADER_RULES = rules(
    rule(
        r"self.all(name, name.matches('^[-!#$%&*+.^_`|~0-9A-Za-z]+$'))",
        "a header name holds only letters, digits and -_. and no colon or space",
    )
)
HeaderValue = Annotated[
    str,
    Field(
        max_length=16_384,
        json_schema_extra=rules(rule(r"!self.trim().matches('[\\r\\n]')", "a header value is one line")),
    ),
]


class McpServiceSpec(Model):
    model_config = ConfigDict(json_schema_extra=_SPEC_RULES)

    display_name: str | None = Field(None, max_length=253)
    """A name for people, in any script."""
    description: str | None = Field(None, max_length=4096)
    """What the server is for."""
    metadata: FreeForm | None = None
    """Free-form notes: kept and shown, never acted on."""

    class_name: DnsLabel | None = None
    """The McpServiceClass to take the spec from. `mcpfleet classes` lists them."""

    url: str | None = Field(None, max_length=8192, json_schema_extra=_URL_RULES)
    """Address of an HTTP server. $(NAME) expands from env."""
    transport: Literal["auto", "streamable-http", "sse", "stdio"] = "auto"
    """How to talk to the server. auto detects it."""
    protocol_version: Literal["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] | None = (
        None
    )
    """The only revision of MCP to offer and accept. Default: the newest that the server takes."""
    client_capabilities: list[Literal["elicitation", "sampling", "roots"]] | None = Field(None, max_length=3)
    """What a shared legacy server is told of every caller. Default: all; over HTTP, each caller's own."""
    headers: dict[str, HeaderValue] = Field({}, max_length=64, json_schema_extra=_HEADER_RULES)
    """Headers of every request. $(NAME) expands from env."""
    env: list[EnvVar] = Field([], max_length=256)
    """Variables, as in a container: for $(NAME) in url, headers and args, and for the process."""
    env_from: list[EnvFrom] = Field([], max_length=32)
    """Secrets and ConfigMaps whose keys all become variables. env wins over them."""
    tls: Tls | None = None
    """Certificates for an https url."""
    auth: Auth | None = None
    """OAuth to the server."""

    command: str | None = Field(None, min_length=1, max_length=4096, json_schema_extra=_COMMAND_RULES)
    """The program to run, such as npx or uvx."""
    args: list[str] = Field([], max_length=256)
    """The arguments of the command or image. $(NAME) expands from env."""
    working_dir: str | None = Field(None, min_length=1, max_length=4096)
    """The directory in which the server runs."""
    image: str | None = Field(None, pattern=r"^[A-Za-z0-9]\S*$", max_length=1024)
    """The container image to run. It speaks stdio unless port is set."""
    port: int | None = Field(None, ge=1, le=65535)
    """The port on which the container serves HTTP itself."""
    path: str = Field("/mcp", pattern=r"^/\S*$", max_length=2048)
    """The path of the MCP endpoint, when port is set."""
    pod_template: FreeForm | None = None
    """Merged over the server's Pod template. The server's container is named server."""
    egress: list[EgressRule] | None = Field(None, max_length=64)
    """All that the server's Pod may connect to besides DNS, as in a NetworkPolicy. Default: anything."""
    replicas: int = Field(1, ge=1, le=100)
    """How many Pods run the server. More than one needs session: Stateless."""
    scale_to_zero_after: Duration | None = None
    """With no call for this long, the server stops. It stays listed, and a call starts it and waits."""

    service_ref: ServiceRef | None = None
    """Another namespace's service to offer to this agent. Its owner must grant the call right."""
    session: SessionMode = SessionMode.SHARED
    """Who shares a connection: Shared (this agent's callers), PerCaller (nobody) or Stateless (everyone)."""

    keep_alive: bool = True
    """False closes the connection when idle, reconnects on use and sends no timed probes."""
    suspend: bool = False
    """True disconnects and stays disconnected."""
    timeouts: Timeouts = Timeouts()
    """Deadlines."""
    health: HealthSettings = HealthSettings()
    """How the connection is checked."""
    reconnect: Reconnect = Reconnect()
    """How a lost connection is retried."""
    tools: Annotated[Tools, BeforeValidator(lambda given: given or {})] = Field(default_factory=Tools)
    """Which tools the agent sees."""
    limits: Limits = Field(default_factory=Limits)
    """Quotas on calls."""
    access: list[AccessRule] | None = Field(None, max_length=32)
    """Rules that narrow what RBAC grants. Once it is set, a call needs a rule that matches."""

    @property
    def handshake(self) -> object:
        """The fields that a handshake depends on. A change to them reconnects."""
        return self.protocol_version, self.client_capabilities

    @property
    def chosen_transport(self) -> TransportType | None:
        return None if self.transport == "auto" else TransportType(self.transport)

    @property
    def personal_logins(self) -> bool:
        return bool(self.auth and self.auth.login and self.auth.login.per_caller)
