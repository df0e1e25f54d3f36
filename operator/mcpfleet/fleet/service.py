"""One McpService: its connection, and what of the server it serves."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from mcpfleet.api.spec import McpServiceSpec, SessionMode
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.fleet import borrowing, status
from mcpfleet.fleet.catalogue.index import Index
from mcpfleet.fleet.catalogue.listing import Listing
from mcpfleet.fleet.catalogue.view import ToolView, declared_tools, view_of
from mcpfleet.fleet.desired import Blocked, Borrowed, Desired
from mcpfleet.fleet.quota import Quota
from mcpfleet.fleet.redaction import Redactor
from mcpfleet.fleet.session_pool import SessionPool
from mcpfleet.fleet.stats import CallStats
from mcpfleet.fleet.supervisor.diagnosis import Step, diagnose
from mcpfleet.fleet.supervisor.supervisor import Supervisor
from mcpfleet.health.tracker import Health
from mcpfleet.protocol.messages import Fields, Params, encode
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import KINDS, PROMPTS, TOOLS, Entry

if TYPE_CHECKING:
    from mcpfleet.fleet.registry import Fleet

log = logging.getLogger(__name__)


class Service:
    def __init__(self, fleet: "Fleet", desired: Desired, stored: McpServiceStatus | None) -> None:
        self.fleet = fleet
        self.desired = desired
        self.namespace, self.name = desired.key
        self.owner: Service | None = None
        """The service that this one borrows."""
        self.stats = CallStats()
        self.quota = Quota(desired.spec.limits)
        self.listing = Listing(self.name, {}, None)
        self.known = False
        """Whether its tools are known, if only from before it went down."""
        self.stored = stored
        """The status from before a restart, for what is not known yet."""
        self._view = ToolView()
        self._shown: dict[str, str] = {}
        self._view_inputs: tuple[Any, ...] = ()
        self._published: tuple[Any, ...] = ()
        self.index: Index = fleet.directory(self.namespace, None).index
        self.index.update(self)
        self.supervisor = Supervisor(fleet.runtime, desired, self.namespace)
        self.supervisor.listeners.append(self)
        self.session_pool = SessionPool(self.supervisor)
        self._started = False
        self._shares = False
        """Whether the supervisor is the owner's."""
        if stored and stored.observed_generation == desired.generation:
            self.health.restore(stored)

    @property
    def health(self) -> Health:
        return self.supervisor.health

    @property
    def settled(self) -> bool:
        return self.supervisor.settled

    @property
    def settings(self) -> McpServiceSpec:
        """The spec that governs the connection: for a borrower, the owner's."""
        return self.supervisor.desired.spec

    @property
    def tools(self) -> Mapping[str, Entry]:
        return self._view.served

    @property
    def offered(self) -> Mapping[str, Entry]:
        return self._view.offered

    @property
    def drifted(self) -> Sequence[str]:
        return self._view.drifted

    @cached_property
    def instructions(self) -> str | None:
        """Withheld under pins, since they steer a model too and no pin covers them."""
        server_info, specs = self.supervisor.server_info, (self.desired.spec, self.settings)
        if not (server_info and server_info.instructions and self.listing.fingerprints):
            return None
        if any(spec.tools.pins is not None for spec in specs):
            return None
        return self.supervisor.redactor.text(server_info.instructions)

    def status(self) -> McpServiceStatus:
        return status.status_of(self)

    async def check(self) -> list[Step]:
        return [
            step._replace(detail=step.detail and self.explain(step.detail, not step.ok))
            for step in await diagnose(self.supervisor)
        ]

    def explain(self, message: str, failing: bool = True) -> str:
        """A message as this service's namespace may see it."""
        if self._shares or (self.owner and not isinstance(self.supervisor.desired.target, Blocked)):
            return borrowing.OWNERS_TROUBLE if failing else "Through the shared service."
        return self.supervisor.redactor.line(message)

    def redacted(self, fields: Params, redactor: Redactor | None = None) -> Fields:
        """A server's message, without any Secret's value. Raises `Failure`."""
        try:
            encoded = encode(fields)
        except RecursionError:  # It was decoded on a shallower stack.
            raise Failure("InvalidReply", "The reply is nested too deeply.") from None
        cleared = (redactor or self.supervisor.redactor).json(encoded)
        return dict(fields) if cleared is encoded else msgspec.json.decode(cleared, type=Fields)

    def shown(self, name: str) -> str:
        """A name from the catalogue, as a log may hold it."""
        if name not in self._shown:
            line = self.supervisor.redactor.line(name, 128)
            if not (name in self.tools or name in self.listing.of(PROMPTS)):
                return line
            self._shown[name] = line
        return self._shown[name]

    def apply(self, desired: Desired) -> None:
        self.desired = desired
        if desired.spec.limits != self.quota.limits:
            self.quota.configure(desired.spec.limits)
        former_owner, self.owner = self.owner, None
        if isinstance(desired.target, Borrowed):
            self.owner = self.fleet.get(desired.target.owner)
            desired = borrowing.on_loan(desired, self.owner.desired if self.owner else None)
        lent = self.owner and not isinstance(desired.target, Blocked) and not desired.suspended
        if self.owner and lent and desired.spec.session is SessionMode.STATELESS:
            self._follow(self.owner.supervisor, shared=True)
            self.supervisor_changed()
        elif not self._started:
            self.supervisor.desired = desired
            self.supervisor.start()
        elif self._shares or self.owner is not former_owner:
            # The old one knows the owner's whole catalogue, and the secrets that its calls may still echo.
            self._follow(Supervisor(self.fleet.runtime, desired, self.namespace), shared=False)
            self.supervisor.start()
        else:
            if _seat_terms(self.supervisor.desired) != _seat_terms(desired):
                self.session_pool.close_all()
            self.supervisor.configure(desired)
        self._started = True

    def close(self) -> None:
        self._leave()
        self.index.remove(self)

    def _follow(self, supervisor: Supervisor, shared: bool) -> None:
        if supervisor is not self.supervisor:
            self._leave()
            self.supervisor, self._shares, self.session_pool = supervisor, shared, SessionPool(supervisor)
            supervisor.listeners.append(self)

    def _leave(self) -> None:
        self.supervisor.listeners.remove(self)
        self.session_pool.close_all()
        if not self._shares:
            self.supervisor.dismiss()

    # The supervisor's Follower.

    def supervisor_heard(self, method: str, params: Fields) -> None:
        # A log line on a connection that tenants share could be any of theirs.
        if method != "notifications/message" or len(self.supervisor.listeners) == 1:
            self.fleet.announce_notification(self, method, params)

    def supervisor_changed(self) -> None:
        desired, supervisor, health = self.desired, self.supervisor, self.health
        self._update_view()
        self.__dict__.pop("instructions", None)
        now = (
            *(health.state, health.reason, health.message, supervisor.settled, supervisor.refreshed_at),
            *(supervisor.server_info, self.listing, desired.generation, desired.annotations, desired.labels),
        )
        if now != self._published:
            if now[:2] != self._published[:2] and supervisor.settled:
                fields = {"service": f"{self.namespace}/{self.name}", "reason": health.reason}
                detail = {"detail": self.explain(health.message)} if health.failing else {}
                log.log(
                    logging.WARNING if detail else logging.INFO, "Now %s", health.state, extra=fields | detail
                )
            self._published = now
            self.index.update(self)
            self.fleet.announce_change(self)

    def _update_view(self) -> None:
        desired, catalogue = self.desired, self.supervisor.catalogue
        withdrawn = desired.spec.service_ref is not None and (not self.owner or self.owner.owner is not None)
        rules = [self.owner.desired.spec.tools, desired.spec.tools] if self.owner else [desired.spec.tools]
        secrets = self.owner and self.owner.desired.secrets
        inputs = (None if withdrawn else catalogue, rules, desired.suspended, secrets)
        if inputs == self._view_inputs:
            return
        self._view_inputs = inputs
        entries = {kind: catalogue.of(kind) for kind in KINDS} if catalogue and not withdrawn else {}
        declared = rules[0].declared
        self.known = declared is not None or bool(entries and catalogue and catalogue.tools_known)
        found = entries.get(TOOLS, {}) if declared is None else declared_tools(declared)
        for rule in rules:
            self._view = view_of(found, rule)
            found = self._view.served
        redactor = self.supervisor.redactor if self.owner else None
        self.listing = Listing(self.name, entries | {TOOLS: found}, redactor, hidden=desired.suspended)
        self.stats.keep(found)
        self._shown.clear()


def _seat_terms(desired: Desired) -> tuple[Any, ...]:
    return desired.target, desired.restarted_at, desired.suspended, desired.spec.session
