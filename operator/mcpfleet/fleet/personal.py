"""A service with `auth.login.perCaller`, as each person sees it."""

import asyncio
import weakref
from functools import cached_property
from hashlib import sha256
from time import monotonic
from typing import Any

from mcpfleet.fleet.access.policy import AccessPolicy
from mcpfleet.fleet.backends.personal import PersonalBackend, PersonalLimits, PersonalPool
from mcpfleet.fleet.catalogue.listing import Listing
from mcpfleet.fleet.catalogue.served import ServedCatalogue
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.index import UNKNOWN_TOOLS, Mark, marks_of
from mcpfleet.fleet.masking.masker import Masker
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.service import Service
from mcpfleet.protocol.messages import encode
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.catalogue import Catalogue
from mcpfleet.upstream.entries import TOOLS
from mcpfleet.upstream.targets import HttpTarget

LOGIN_TOOL = "login"
_LONGEST_PAUSE = 300


class _SharedCatalogue:
    """What is held once for all the people to whom the server shows the same catalogue."""

    def __init__(self, catalogue: Catalogue, service: str, budget: Budget) -> None:
        self.catalogue = catalogue
        self.served = ServedCatalogue(service, budget, read_by_owner=True)
        self.policy: AccessPolicy | None = None
        self.marks: tuple[Listing, frozenset[Mark]] | None = None
        weakref.finalize(self, self.served.close)


class PersonalService(Service):
    """It has one person's backend and catalogue. All else, such as quotas and rules, is the service's."""

    backend: PersonalBackend

    def __init__(self, people: "People", backend: PersonalBackend) -> None:
        self._people = people
        self._service = people.service
        self._shared: _SharedCatalogue | None = None
        self._shown = {}
        self._instructions_for: Listing | None = None
        self._loading: asyncio.Task[None] | None = None
        self._failures, self._retry_at = 0, 0.0
        self.seen_at = monotonic()
        self.backend = backend
        backend.listeners.append(self)
        self.backend_changed()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._service, name)

    @property
    def has_own_catalogue(self) -> bool:
        return self._shared is not None

    @property
    def offers_login(self) -> bool:
        """Whether its list is the tool that gives the link, since the server lists none without a token."""
        return self.listing is self._people.login_listing

    @property
    def uses_owners_backend(self) -> bool:
        return self._service.uses_owners_backend

    @property
    def policy(self) -> AccessPolicy:
        if not (shared := self._shared):
            return self._service.policy
        self._policy = shared.policy
        shared.policy, self._policy = super().policy, None
        return shared.policy

    @property
    def marks(self) -> frozenset[Mark]:
        """What the namespace's index would hold for it."""
        if not (shared := self._shared):
            unknown = {UNKNOWN_TOOLS} if self.backend.credentials else set()
            return frozenset(marks_of(self)) - {UNKNOWN_TOOLS} | unknown
        if not shared.marks or shared.marks[0] is not self.listing:
            shared.marks = self.listing, frozenset(marks_of(self))
        return shared.marks[1]

    async def await_catalogue(self, for_a_list: bool) -> None:
        """Reads the person's catalogue if it is missing or announced as changed, or for a list, too old."""
        backend, limits, now = self.backend, self._people.limits, monotonic()
        is_current = backend.read_at and not (for_a_list and now - backend.read_at > limits.list_age)
        if not backend.credentials or (self._shared and is_current):
            return
        if not self._loading and now >= self._retry_at and self.health.ready:
            self._loading = self._people.runtime.spawn(self._load())
        if self._loading:
            first = not (self._shared or self._failures)
            await asyncio.wait(
                [self._loading], timeout=self.settings.timeouts.connect if first else limits.list_wait
            )

    async def _load(self) -> None:
        try:
            await self.backend.read_catalogue()
            self._failures, self._retry_at = 0, monotonic() + self._people.runtime.limits.check_gap
        except Failure:
            self._failures += 1
            self._retry_at = monotonic() + backoff(self._failures, _LONGEST_PAUSE)
        finally:
            self._loading = None

    def backend_changed(self) -> None:
        service, backend = self._service, self.backend
        self._shown.clear()
        if backend.catalogue is None:
            self._shared, self.served, self.instructions = None, service.served, service.instructions
            self.listing = service.listing if service.listing.of(TOOLS) else self._people.login_listing
            return
        if not self._shared or self._shared.catalogue is not backend.catalogue:
            self._shared = self._people.share(backend.catalogue, backend.redactor.masker)
            backend.catalogue = self._shared.catalogue
        self.served, self.listing = self._shared.served, self._shared.served.listing
        self.instructions, self._instructions_for = None, None

    def touch(self, now: float) -> None:
        """Its instructions are masked only now, since doing it for everyone at a change would stall calls."""
        self.seen_at = now
        if self._shared and self._instructions_for is not self.listing:
            server_info, self._instructions_for = self.backend.snapshot().server_info, self.listing
            self._update_instructions(server_info.instructions if server_info else None)


class People:
    """The views of one service. They last while its connection's settings stay the same."""

    def __init__(
        self, service: Service, target: HttpTarget, runtime: FleetRuntime, limits: PersonalLimits
    ) -> None:
        self.service = service
        self.runtime = runtime
        self.limits = limits
        self._budget = runtime.budget(service.namespace)
        self._pool = PersonalPool(service.backend, target, limits)
        self.logins = self._pool.logins
        self._views: dict[str, PersonalService] = {}
        self._catalogues: weakref.WeakValueDictionary[tuple[bytes, Masker | None], _SharedCatalogue]
        self._catalogues = weakref.WeakValueDictionary()
        self._logged_out = PersonalService(self, PersonalBackend(self._pool, "", None))
        self._swept_at = monotonic()

    @cached_property
    def login_listing(self) -> Listing:
        name = self.service.name
        tool = {
            "name": LOGIN_TOOL,
            "description": f"Gives the user a link to log in to {name}, whose tools are listed afterwards.",
            "inputSchema": {"type": "object", "properties": {}},
            "annotations": {"readOnlyHint": True},
        }
        return Listing(name, {TOOLS: {LOGIN_TOOL: TOOLS.entry(encode(tool))}}, self._budget)

    def seen_by(self, person: str) -> PersonalService:
        credentials, view, now = self.logins.credentials(person), self._views.get(person), monotonic()
        if view and view.backend.credentials is not credentials:
            self._forget(person)
            view = None
        if not credentials:
            return self._logged_out
        if not view:
            view = self._views[person] = PersonalService(
                self, PersonalBackend(self._pool, person, credentials)
            )
        view.touch(now)
        if now - self._swept_at > self.limits.forget_after / 10:
            self._sweep(now)
        return view

    def share(self, catalogue: Catalogue, masker: Masker | None) -> _SharedCatalogue:
        """A catalogue that echoes its person's token is masked for that person, and so is theirs alone."""
        digest, echoes = sha256(), False
        for kind, entries in catalogue.entries.items():
            for entry in entries.values():
                digest.update(b"%b %d %b" % (kind.field.encode(), len(entry.source), entry.source))
                echoes = echoes or bool(masker and masker.may_hold(entry.json))
        key = digest.digest(), masker if echoes else None
        if not (shared := self._catalogues.get(key)):
            shared = self._catalogues[key] = _SharedCatalogue(catalogue, self.service.name, self._budget)
            self._apply_spec(shared, key[1])
        return shared

    def service_changed(self) -> None:
        for (_, masker), shared in list(self._catalogues.items()):
            self._apply_spec(shared, masker)
        for view in (self._logged_out, *self._views.values()):
            view.backend_changed()

    def close(self) -> None:
        for person in list(self._views):
            self._forget(person)
        self.login_listing.close()

    def _apply_spec(self, shared: _SharedCatalogue, masker: Masker | None) -> None:
        shared.served.update(shared.catalogue, self.service.layers, masker)
        shared.policy = None

    def _forget(self, person: str) -> None:
        backend = self._views.pop(person).backend
        backend.close()
        backend.listeners.clear()

    def _sweep(self, now: float) -> None:
        self._swept_at = now
        for person, view in list(self._views.items()):
            if now - view.seen_at > self.limits.forget_after and not view.backend.in_use:
                self._forget(person)


class PersonalServices:
    """The `People` of every service that has personal logins."""

    def __init__(self, runtime: FleetRuntime) -> None:
        self.limits = PersonalLimits()
        self.by_namespace: dict[str, dict[str, People]] = {}
        self._runtime = runtime
        self._terms: dict[People, object] = {}

    def update(self, service: Service) -> None:
        desired = service.backend.desired
        target, people = desired.target, self.by_namespace.get(service.namespace, {}).get(service.name)
        if (
            not (isinstance(target, HttpTarget) and target.logins)
            or desired.suspended
            or service.desired.suspended
        ):
            return self.remove(service)
        terms = service, target, desired.spec.handshake, _requests(desired), _requests(service.desired)
        if people and self._terms[people] == terms:
            return people.service_changed()
        self.remove(service)
        people = People(service, target, self._runtime, self.limits)
        self.by_namespace.setdefault(service.namespace, {})[service.name] = people
        self._terms[people] = terms
        return None

    def remove(self, service: Service) -> None:
        if people := self.by_namespace.get(service.namespace, {}).pop(service.name, None):
            people.close()
            del self._terms[people]
            if not self.by_namespace[service.namespace]:
                del self.by_namespace[service.namespace]


def _requests(desired: Desired) -> object:
    """After `mcpfleet restart` or `refresh`, everyone connects and lists again."""
    return desired.restarted_at, desired.refreshed_at
