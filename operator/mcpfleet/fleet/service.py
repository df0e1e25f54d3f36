"""One McpService: its backend, and the part of the server that it serves."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from mcpfleet.api.access import AccessRule
from mcpfleet.api.spec import McpServiceSpec, SessionMode
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.fleet.access.policy import AccessPolicy
from mcpfleet.fleet.backends.borrowing import OWNERS_TROUBLE
from mcpfleet.fleet.backends.shared import SharedBackend
from mcpfleet.fleet.catalogue.served import ServedCatalogue
from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.fleet.quota import Quota
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.stats import CallStats
from mcpfleet.fleet.status import StatusInputs, status_of
from mcpfleet.fleet.supervisor.diagnosis import Step
from mcpfleet.protocol import tasks
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.entries import KINDS, PROMPTS, TOOLS, Entry

log = logging.getLogger(__name__)


class Registry(Protocol):
    """What a service needs of the fleet that holds it."""

    runtime: FleetRuntime
    endpoint: str
    store_namespace: str

    def announce_change(self, service: "Service") -> None: ...

    def announce_notification(self, service: "Service", method: str, params: Fields) -> None: ...


class Service:
    """Its backend and its owner never change. When a loan begins or ends, the fleet makes a new Service.

    A call in flight therefore keeps the server, the quotas and the masking that it began with.
    """

    def __init__(
        self,
        registry: Registry,
        desired: Desired,
        backend: SharedBackend,
        owner: "Service | None",
        stored: McpServiceStatus | None,
        former: "Service | None",
    ) -> None:
        self._registry = registry
        self.desired = desired
        self.namespace, self.name = desired.key
        self.backend = backend
        self.health = backend.health
        self.owner = owner
        """The service that this one borrows."""
        self.stored = stored
        """The status from before the operator's restart, for what is not known yet."""
        self.stats: CallStats = former.stats if former else CallStats()
        self.quota: Quota = former.quota if former else Quota(desired.spec.limits)
        self.derived: dict[object, Any] = {}
        """What other layers have worked out from the spec, under keys of their own. A change empties it."""
        self.replaced = False
        """Whether a new Service has taken its place. It then sends no further request."""
        self.sessions_ended_at: float | None = former.sessions_ended_at if former else None
        """When `session: PerCaller` last stopped applying, and took its callers' state with it."""
        self._per_caller: bool = former._per_caller if former else False
        budget = registry.runtime.budget(self.namespace)
        self.served = ServedCatalogue(self.name, budget, read_by_owner=self.uses_owners_backend)
        self.listing = self.served.listing
        self.instructions: str | None = None
        self.rules: list[list[AccessRule]] = []
        """`spec.access` of each of its `layers` that has one."""
        self.runs_tasks = False
        """Whether its server has declared tasks, in either era's way."""
        self._policy: AccessPolicy | None = None
        self._shown: dict[str, str] = {}
        self._announced: tuple[Any, ...] = ()

    @property
    def settled(self) -> bool:
        return self.backend.snapshot().settled

    @property
    def settings(self) -> McpServiceSpec:
        """The spec that governs the connection: for a borrower, the owner's."""
        return self.backend.desired.spec

    @property
    def layers(self) -> list[Desired]:
        """Whose rules apply, each on top of the last: its class's or its owner's, and then its own."""
        return [*(self.owner.desired.layers if self.owner else ()), *self.desired.layers]

    @property
    def uses_owners_backend(self) -> bool:
        return self.owner is not None and self.backend is self.owner.backend

    @property
    def known(self) -> bool:
        """Whether its tools are known, if only from before it went down."""
        return self.served.known

    @property
    def capabilities(self) -> Mapping[str, Any]:
        """Its server's, as of the last handshake."""
        server_info = self.backend.snapshot().server_info
        return server_info.capabilities if server_info else {}

    @property
    def has_resources(self) -> bool:
        return "resources" in self.capabilities

    @property
    def tools(self) -> Mapping[str, Entry]:
        return self.served.view.served

    @property
    def offered(self) -> Mapping[str, Entry]:
        return self.served.view.offered

    @property
    def drifted(self) -> Sequence[str]:
        return self.served.view.drifted

    @property
    def policy(self) -> AccessPolicy:
        """`rules`, bound to the catalogue. It is made on first use."""
        if not self._policy or self._policy.listing is not self.listing:
            catalogue = self.backend.snapshot().catalogue
            services = [
                (layer, each.tools if layer is each.desired else each.served.class_view.served)
                for each in filter(None, (self.owner, self))
                for layer in each.desired.layers
            ]
            self._policy = AccessPolicy(self.listing, catalogue.of(TOOLS) if catalogue else (), services)
        return self._policy

    def update(self, desired: Desired, terms: Desired) -> None:
        """`terms` is what its backend follows."""
        self.desired = desired
        self.derived.clear()
        specs = [layer.spec for layer in self.layers]
        self.rules, self._policy = [spec.access for spec in specs if spec.access is not None], None
        before, self._per_caller = self._per_caller, terms.spec.session is SessionMode.PER_CALLER
        if before and not self._per_caller:
            self.sessions_ended_at = monotonic()
        if desired.spec.limits != self.quota.limits:
            self.quota.configure(desired.spec.limits)

    def status(self) -> McpServiceStatus:
        view, registry = self.served.view if self.known else None, self._registry
        snapshot, problem = self.backend.snapshot(), self.served.problem
        observed = StatusInputs(self.desired, snapshot, view, self.stored, self.explain, problem)
        return status_of(observed, self.backend.redactor, registry.endpoint, registry.store_namespace)

    async def check(self) -> list[Step]:
        return [
            step._replace(detail=step.detail and self.explain(step.detail, not step.ok))
            for step in await self.backend.diagnose()
        ]

    def explain(self, message: str, failing: bool = True) -> str:
        """A message about the backend's present state, as this service's namespace may see it."""
        if self.uses_owners_backend or (self.owner and not isinstance(self.backend.desired.target, Blocked)):
            return OWNERS_TROUBLE if failing else "Through the shared service."
        return self.backend.redactor.message(message)

    def masked(self, params: Fields) -> Fields:
        """A notification that belongs to no call, without credentials. Raises `Failure`."""
        masker = self.backend.redactor.masker
        return masker.fields(params) if masker else params

    def shown(self, name: str) -> str:
        """A name from the catalogue, as a log may hold it."""
        if name not in self._shown:
            line = self.backend.redactor.line(name, 128)
            if not (name in self.tools or name in self.listing.of(PROMPTS)):
                return line
            self._shown[name] = line
        return self._shown[name]

    # The backend's listener.

    def backend_notified(self, method: str, params: Fields) -> None:
        self._registry.announce_notification(self, method, params)

    def backend_changed(self) -> None:
        desired, snapshot, health = self.desired, self.backend.snapshot(), self.health
        self._update_view(snapshot.catalogue)
        offered = self.capabilities
        self.runs_tasks = "tasks" in offered or tasks.has_extension(offered)
        self._update_instructions(snapshot.server_info.instructions if snapshot.server_info else None)
        now = (
            *(health.state, health.reason, health.message, snapshot.settled, snapshot.refreshed_at),
            *(snapshot.server_info, self.listing, desired.generation, desired.annotations, desired.labels),
            self.rules,
        )
        if now == self._announced:
            return
        if now[:2] != self._announced[:2] and snapshot.settled:
            fields = {"service": f"{self.namespace}/{self.name}", "reason": health.reason}
            detail = {"detail": " ".join(self.explain(health.message).split())} if health.failing else {}
            log.log(
                logging.WARNING if detail else logging.INFO, "Now %s", health.state, extra=fields | detail
            )
        self._announced = now
        self._registry.announce_change(self)

    def _update_instructions(self, text: str | None) -> None:
        """Instructions are withheld under pins, since they steer a model too and no pin covers them."""
        pinned = self.desired.pinned or self.backend.desired.pinned
        shown = text and not pinned and not self.listing.hidden and any(map(self.listing.of, KINDS))
        masker = self.backend.redactor.masker
        self.instructions = None
        with suppress(Failure):
            self.instructions = (masker.text(text) if masker else text) if text and shown else None

    def _update_view(self, catalogue: Catalogue | None) -> None:
        if self.desired.spec.service_ref and not self.owner:
            catalogue = None
        layers = self.layers
        if layers[0].spec.class_name and not layers[0].service_class:
            catalogue = None  # Without its class, the class's filters are not known either.
        if self.served.update(catalogue, layers, self.backend.redactor.masker):
            self.listing = self.served.listing
            self.stats.keep(self.tools)
            self._shown.clear()
