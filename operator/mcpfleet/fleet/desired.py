"""What the fleet is asked to keep true for one service, with every reference resolved."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from mcpfleet.api import names
from mcpfleet.api.credentials import Credential
from mcpfleet.api.service_class import McpServiceClassSpec
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.demand import Demand
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.stderr_log import StderrLog
from mcpfleet.upstream.targets import HttpTarget, Target

Key = tuple[str, str]
"""Namespace and name."""


@dataclass(frozen=True)
class Blocked:
    """There is nothing to connect to, and why."""

    reason: str
    message: str
    stalled: bool = False
    """True when waiting will not help: the state is unreachable rather than initializing."""
    accepted: bool = False
    """True when the config is usable and the trouble lies elsewhere, as with a Pod that is starting."""
    pending: bool = False
    """True when the server is on its way, so that calls wait for it."""


@dataclass(frozen=True, eq=False)
class StoredCatalogue:
    """What a server offered when it last ran."""

    catalogue: Catalogue
    server_info: ServerInfo
    transport_type: names.TransportType


@dataclass(frozen=True, kw_only=True)
class ScaledToZero(Blocked):
    stored: StoredCatalogue


@dataclass(frozen=True)
class Borrowed:
    """Another service's server, whose owner has consented."""

    owner: Key


@dataclass(frozen=True)
class AppliedClass:
    """The version of an McpServiceClass that a service's spec was made from."""

    version: int
    spec: McpServiceClassSpec
    written: McpServiceSpec
    """The service's spec as its resource has it."""


@dataclass(frozen=True)
class Desired:
    namespace: str
    name: str
    spec: McpServiceSpec
    target: Target | Borrowed | Blocked
    uid: str = ""
    generation: int = 1
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Every value from a Secret. None of them may reach status, events or logs."""
    credentials: tuple[Credential, ...] = field(default=(), repr=False)
    """The credentials that its server is given. None of them may reach a caller either."""
    service_class: AppliedClass | None = None
    demand: Demand | None = None
    """Where use is recorded, if the server scales to zero."""
    activation: str | None = None
    """Names the present run of such a server, and is empty while it is stopped."""
    proven: bool = False
    """Whether such a server was healthy with this spec and these Secrets before it was stopped."""
    rollout: Blocked | None = None
    """Why Pods of an earlier spec still take the calls."""
    stderr: StderrLog | None = None
    """Where its processes write under `--local`."""

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def layers(self) -> list["Desired"]:
        """Whose `tools`, `access` and tool timeouts apply: its class's, and then its own."""
        if self.service_class is None:
            return [self]
        return [replace(self, spec=self.service_class.spec.template, service_class=None), self]

    @property
    def pinned(self) -> bool:
        return any(layer.spec.tools.pins is not None for layer in self.layers)

    @property
    def has_approvers(self) -> bool:
        return any(rule.approvers for layer in self.layers for rule in layer.spec.access or ())

    @property
    def suspended(self) -> bool:
        return names.is_suspended(self.spec.suspend, self.annotations)

    @property
    def starting(self) -> bool:
        """Its Pod or process is on its way."""
        target = self.rollout or self.target
        return type(target) is Blocked and target.accepted and not (target.stalled or self.suspended)

    @property
    def pending(self) -> bool:
        """Calls wait for its server."""
        return isinstance(self.target, Blocked) and self.target.pending and not self.suspended

    @property
    def ready_at(self) -> float | None:
        return self.target.ready_at if isinstance(self.target, HttpTarget) else None

    @property
    def restarted_at(self) -> str | None:
        return self.annotations.get(names.RESTARTED_AT)

    @property
    def refreshed_at(self) -> str | None:
        return self.annotations.get(names.REFRESHED_AT)
