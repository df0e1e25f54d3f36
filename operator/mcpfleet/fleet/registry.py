"""Every service that this process keeps connected."""

from collections.abc import Awaitable, Callable, Mapping

from mcpfleet.api.names import STORE_NAMESPACE
from mcpfleet.api.spec import SessionMode
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.fleet.access.rules import Identity, checked
from mcpfleet.fleet.backends.borrowing import on_loan
from mcpfleet.fleet.backends.shared import SharedBackend
from mcpfleet.fleet.desired import Blocked, Borrowed, Desired, Key
from mcpfleet.fleet.directory import Directory, SingleService
from mcpfleet.fleet.index import Index
from mcpfleet.fleet.personal import PersonalServices
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.service import Service
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.budget import MemoryPool
from mcpfleet.upstream.connection import Dialer

_NONE: frozenset[str] = frozenset()
_NO_INDEX = Index()


class Fleet:
    def __init__(
        self,
        dialer: Dialer,
        endpoint: str = "",
        store_namespace: str = STORE_NAMESPACE,
        memory: MemoryPool | None = None,
    ) -> None:
        self.runtime = FleetRuntime(dialer, memory or MemoryPool())
        self.personal = PersonalServices(self.runtime)
        self.endpoint = endpoint.rstrip("/")
        self.store_namespace = store_namespace
        self._services: dict[Key, Service] = {}
        self._agents: dict[str, dict[str, Service]] = {}
        self._names: dict[str, frozenset[str]] = {}
        self._indexes: dict[str, Index] = {}
        self._borrowers: dict[Key, set[Key]] = {}
        self._on_change: list[Callable[[Service], None]] = []
        self._on_remove: list[Callable[[Service], None]] = []
        self._on_notification: list[Callable[[Service, str, Fields], None]] = []

    @property
    def services(self) -> Mapping[Key, Service]:
        return self._services

    @property
    def reread(self) -> Callable[[Key], Awaitable[None]] | None:
        """Reads a service's Secrets again and applies them. Used when its server answers 401."""
        return self.runtime.reread

    @reread.setter
    def reread(self, reread: Callable[[Key], Awaitable[None]]) -> None:
        self.runtime.reread = reread

    def get(self, key: Key) -> Service | None:
        return self._services.get(key)

    def names(self, namespace: str) -> frozenset[str]:
        """The same object until the set changes."""
        if namespace not in self._names and namespace in self._agents:
            self._names[namespace] = frozenset(self._agents[namespace])
        return self._names.get(namespace, _NONE)

    def directory(
        self,
        namespace: str,
        granted: frozenset[str] | None,
        caller: Identity | None = None,
        read_only: bool = False,
    ) -> Directory:
        services, index = self._agents.get(namespace, {}), self._indexes.get(namespace, _NO_INDEX)
        return Directory(
            services, index, granted, caller, read_only, self.personal.by_namespace.get(namespace)
        )

    def single(self, namespace: str, name: str, caller: Identity, read_only: bool = False) -> Directory:
        people = self.personal.by_namespace.get(namespace)
        return SingleService(self._services[namespace, name], caller, read_only, people)

    def apply(self, desired: Desired, stored: McpServiceStatus | None = None) -> None:
        desired, service = checked(desired), self._services.get(desired.key)
        if service and service.desired.uid != desired.uid:
            self.remove(desired.key)
        elif service and service.desired == desired and service.desired.ready_at == desired.ready_at:
            return
        elif service:
            self._forget_loan(service.desired)
        if isinstance(desired.target, Borrowed):
            self._borrowers.setdefault(desired.target.owner, set()).add(desired.key)
        self._sync(desired, stored)
        self._sync_borrowers(desired.key)

    def remove(self, key: Key) -> None:
        """Calls in flight finish."""
        if not (service := self._services.pop(key, None)):
            return
        self._detach(service)
        del self._agents[service.namespace][service.name]
        if not self._agents[service.namespace]:
            del self._agents[service.namespace], self._indexes[service.namespace]
        self._names.pop(service.namespace, None)
        self._forget_loan(service.desired)
        self._sync_borrowers(key)
        self._release(service)
        for callback in self._on_remove:
            callback(service)

    async def close(self, grace: float = 6) -> None:
        self._on_change.clear()
        self._borrowers.clear()
        for key in list(self._services):
            self.remove(key)
        await self.runtime.finish(grace)

    def on_change(self, callback: Callable[[Service], None]) -> None:
        self._on_change.append(callback)

    def on_remove(self, callback: Callable[[Service], None]) -> None:
        self._on_remove.append(callback)

    def on_notification(self, callback: Callable[[Service, str, Fields], None]) -> None:
        self._on_notification.append(callback)

    def announce_change(self, service: Service) -> None:
        self._indexes[service.namespace].update(service)
        self.personal.update(service)
        for callback in self._on_change:
            callback(service)

    def announce_notification(self, service: Service, method: str, params: Fields) -> None:
        for callback in self._on_notification:
            callback(service, method, params)

    def _sync(self, desired: Desired, stored: McpServiceStatus | None = None) -> None:
        """Reconfigures the service, or makes a new one if it needs another backend."""
        owner, terms = None, desired
        if isinstance(desired.target, Borrowed):
            owner = self.get(desired.target.owner)
            terms = on_loan(desired, owner.desired if owner else None)
            if owner and owner.desired.spec.service_ref:
                owner = None  # A borrowed service cannot be lent on.
        usable = terms.pending or not (isinstance(terms.target, Blocked) or terms.suspended)
        shares = owner is not None and usable and terms.spec.session is SessionMode.STATELESS
        service = former = self._services.get(desired.key)
        if service and service.owner is owner and service.uses_owners_backend == shares:
            service.update(desired, terms)
            return service.backend_changed() if shares else service.backend.configure(terms)

        backend = owner.backend if owner and shares else SharedBackend(self.runtime, terms, desired.namespace)
        service = Service(self, desired, backend, owner, former.stored if former else stored, former)
        service.update(desired, terms)
        self._attach(service)
        if former:
            former.replaced = True
            self._detach(former)
            self._release(former)
        if shares:
            return service.backend_changed()
        return backend.start(stored if stored and stored.observed_generation == desired.generation else None)

    def _attach(self, service: Service) -> None:
        namespace = service.namespace
        if service.desired.key not in self._services:
            self._names.pop(namespace, None)
        self._services[service.desired.key] = self._agents.setdefault(namespace, {})[service.name] = service
        self._indexes.setdefault(namespace, Index()).update(service)
        service.backend.listeners.append(service)

    def _detach(self, service: Service) -> None:
        service.backend.listeners.remove(service)
        service.served.close()
        self.personal.remove(service)
        self._indexes[service.namespace].remove(service)

    def _release(self, service: Service) -> None:
        if not service.uses_owners_backend:
            service.backend.close()

    def _sync_borrowers(self, owner: Key) -> None:
        for borrower in list(self._borrowers.get(owner, ())):
            self._sync(self._services[borrower].desired)

    def _forget_loan(self, desired: Desired) -> None:
        target = desired.target
        if isinstance(target, Borrowed) and (borrowers := self._borrowers.get(target.owner)):
            borrowers.discard(desired.key)
            if not borrowers:
                del self._borrowers[target.owner]
