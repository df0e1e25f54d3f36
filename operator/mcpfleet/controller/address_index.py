"""Finds the Service or Pod that owns an address inside the cluster, for the address policy."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from mcpfleet.api.names import ALLOW_NAMESPACES
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import POD, SERVICE, Kind, Object
from mcpfleet.kube.refreshing_cache import OUTAGE_GRACE, RefreshingCache
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.work_queue import Key

_OWNED_SECONDS = 5  # This is short, since a Pod's address soon passes to another Pod.
_NOT_OWNED_SECONDS = 1
_LONGEST_WAIT = 5


@dataclass(slots=True)
class _Owner:
    """A Service or a Pod."""

    namespace: str
    addresses: Sequence[str] = ()
    open_to: Sequence[str] = ()
    selector: Mapping[str, str] | None = None
    """A headless Service's selector. Its name resolves to its Pods, so opening it opens them."""
    labels: Mapping[str, str] | None = None
    """A Pod's labels."""
    asked_by: set[str] = field(default_factory=set)

    @classmethod
    def service(cls, body: Object) -> "_Owner":
        metadata, spec = body["metadata"], body["spec"]
        listed = metadata.get("annotations", {}).get(ALLOW_NAMESPACES, "").replace(",", " ").split()
        if spec.get("clusterIP") == "None":
            return cls(metadata["namespace"], (), listed, spec.get("selector"))
        return cls(metadata["namespace"], spec.get("clusterIPs", ()), listed)

    def admits(self, namespace: str) -> bool:
        return namespace == self.namespace or namespace in self.open_to or "*" in self.open_to


class AddressIndex:
    """Services are watched, since a server that closes idle sockets is connected to anew for each probe."""

    def __init__(self, kube: Kube, namespaces: Sequence[str]) -> None:
        self.informers = [Informer(kube, SERVICE, scope, self._on_service) for scope in namespaces]
        self.on_verdict: Callable[[str, bool], None] = lambda _namespace, _allowed: None
        """Told when a Service that a namespace has asked for is opened or closed to it."""
        self._kube = kube
        self._namespaces = namespaces
        self._services: dict[str, dict[str, _Owner]] = {}
        self._by_address: dict[str, _Owner] = {}
        self._looked_up: RefreshingCache[list[_Owner]] = RefreshingCache(20_000)
        self._limiter = KeyedRateLimiter(per_second=50, burst=200)

    async def open_to(self, namespace: str, address: str) -> bool:
        """Raises `KubeError` when the look-up fails, which the policy takes as a denial."""
        if (service := self._by_address.get(address)) and self._current():
            return _ask(service, namespace)
        look_up = partial(self._look_up, namespace, address)
        owners = (await self._looked_up.get((namespace, address), look_up)).value
        # Two Pods claim an address while one is being replaced: then both must agree.
        return bool(owners) and all(self._admits(owner, namespace) for owner in owners)

    async def claimed(self, namespace: str, address: str) -> bool:
        """Whether any Service or Pod has the address. The look-up is charged to `namespace`."""
        look_up = partial(self._look_up, namespace, address)
        return address in self._by_address or bool(
            (await self._looked_up.get((namespace, address), look_up)).value
        )

    def _current(self) -> bool:
        return all(time.monotonic() < informer.heard_at + OUTAGE_GRACE for informer in self.informers)

    def _admits(self, owner: _Owner, namespace: str) -> bool:
        if owner.admits(namespace):
            return True
        if owner.labels is None or not self._current():
            return False
        services = self._services.get(owner.namespace, {}).values()
        selecting = (it for it in services if it.selector and it.selector.items() <= owner.labels.items())
        return any(_ask(service, namespace) for service in selecting)

    async def _look_up(self, namespace: str, address: str) -> tuple[list[_Owner], float]:
        if (delay := self._limiter.delay(namespace)) > _LONGEST_WAIT:
            raise KubeError(429, f"The namespace {namespace} needs too many look-ups at once.")
        self._limiter.take(namespace)
        await asyncio.sleep(delay)
        owners = [_Owner.service(it) for it in await self._find(SERVICE, f"spec.clusterIP={address}")] or [
            _Owner(pod["metadata"]["namespace"], labels=pod["metadata"].get("labels", {}))
            for pod in await self._find(POD, f"status.podIP={address}")
            if not pod["spec"].get("hostNetwork")
            and pod["status"].get("phase") not in ("Succeeded", "Failed")
        ]
        return owners, _OWNED_SECONDS if owners else _NOT_OWNED_SECONDS

    async def _find(self, kind: Kind, fields: str) -> list[Object]:
        lists = (
            self._kube.promptly(self._kube.list(kind, scope, fields=fields)) for scope in self._namespaces
        )
        return [item for items in await asyncio.gather(*lists) for item in items]

    def _on_service(self, key: Key, body: Object | None) -> None:
        namespace, name = key
        services = self._services.setdefault(namespace, {})
        old, new = services.pop(name, _Owner(namespace)), _Owner.service(body) if body else _Owner(namespace)
        for address in old.addresses:
            if self._by_address.get(address) is old:
                del self._by_address[address]
        if body:
            services[name], new.asked_by = new, old.asked_by
            self._by_address.update(dict.fromkeys(new.addresses, new))
        elif not services:
            del self._services[namespace]
        for asker in old.asked_by:
            if old.admits(asker) != new.admits(asker):
                self.on_verdict(asker, new.admits(asker))


def _ask(service: _Owner, namespace: str) -> bool:
    service.asked_by.add(namespace)
    return service.admits(namespace)
