"""Every service that this process keeps connected."""

from collections.abc import Awaitable, Callable, Mapping

from mcpfleet.api.names import STORE_NAMESPACE
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.fleet.catalogue.directory import Directory, SingleService
from mcpfleet.fleet.desired import Borrowed, Desired, Key
from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.fleet.service import Service
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.protocol.messages import Fields

_NONE: frozenset[str] = frozenset()


class Fleet:
    def __init__(
        self, policy: AddressPolicy, endpoint: str = "", store_namespace: str = STORE_NAMESPACE
    ) -> None:
        self.runtime = FleetRuntime(policy)
        self.endpoint = endpoint.rstrip("/")
        self.store_namespace = store_namespace
        self._services: dict[Key, Service] = {}
        self._agents: dict[str, dict[str, Service]] = {}
        self._names: dict[str, frozenset[str]] = {}
        self._borrowers: dict[Key, set[Service]] = {}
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

    def directory(self, namespace: str, granted: frozenset[str] | None) -> Directory:
        return Directory(self._agents.get(namespace, {}), granted)

    def single(self, namespace: str, name: str) -> Directory:
        return SingleService(self._services[namespace, name])

    def apply(self, desired: Desired, stored: McpServiceStatus | None = None) -> None:
        service = self._services.get(desired.key)
        if service and service.desired.uid != desired.uid:
            self.remove(desired.key)
            service = None
        if service is None:
            service = self._services[desired.key] = Service(self, desired, stored)
            self._agents.setdefault(desired.namespace, {})[desired.name] = service
            self._names.pop(desired.namespace, None)
        elif service.desired == desired and service.desired.ready_at == desired.ready_at:
            return
        self._forget_loan(service)
        if isinstance(desired.target, Borrowed):
            self._borrowers.setdefault(desired.target.owner, set()).add(service)
        service.apply(desired)
        self._update_borrowers(desired.key)

    def remove(self, key: Key) -> None:
        """Calls in flight finish."""
        if not (service := self._services.pop(key, None)):
            return
        del self._agents[service.namespace][service.name]
        if not self._agents[service.namespace]:
            del self._agents[service.namespace]
        self._names.pop(service.namespace, None)
        self._forget_loan(service)
        self._update_borrowers(key)
        service.close()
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
        for callback in self._on_change:
            callback(service)

    def announce_notification(self, service: Service, method: str, params: Fields) -> None:
        for callback in self._on_notification:
            callback(service, method, params)

    def _update_borrowers(self, owner: Key) -> None:
        for borrower in list(self._borrowers.get(owner, ())):
            borrower.apply(borrower.desired)

    def _forget_loan(self, service: Service) -> None:
        target = service.desired.target
        if isinstance(target, Borrowed) and (borrowers := self._borrowers.get(target.owner)):
            borrowers.discard(service)
            if not borrowers:
                del self._borrowers[target.owner]
