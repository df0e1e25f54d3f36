"""The Lease that exists while a server with `scaleToZeroAfter` runs. It names the replicas that use it.

Each write is conditional on the version that was read, and the last holder deletes the Lease. A Pod belongs
to one Lease's uid. So a replica either joins before the scale-down is decided, or waits for a new Pod.
"""

from collections.abc import Callable

from mcpfleet.api import names
from mcpfleet.fleet.desired import Key
from mcpfleet.kube.client import Kube
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import LEASE, Object, key_of
from mcpfleet.kube.leases import Installation, holder_of

SERVICE = f"{names.GROUP}/service"
SERVICE_UID = f"{names.GROUP}/service-uid"


def belonging_to(key: Key, uid: str) -> dict[str, str]:
    """Annotations in place of an owner reference, which cannot cross namespaces."""
    return {SERVICE: "/".join(key), SERVICE_UID: uid}


def service_of(body: Object) -> tuple[Key, str]:
    annotations = body["metadata"].get("annotations", {})
    namespace, _, name = annotations.get(SERVICE, "").partition("/")
    return (namespace, name), annotations.get(SERVICE_UID, "")


def holders_of(lease: Object | None) -> set[str]:
    return set(holder_of(lease).split())


class Activations:
    """Methods raise `KubeError`, with the code 404 or 409 when another replica has written first."""

    def __init__(self, kube: Kube, installation: Installation, changed: Callable[[Key], None]) -> None:
        self._kube = kube
        self._installation = installation
        self._changed = changed
        self.watched: dict[str, Object] = {}
        """By name. This can be behind a write of our own."""
        self.informer = Informer(
            kube, LEASE, installation.namespace, self._on_lease, labels=installation.selector("activation")
        )

    def last_seen(self, uid: str) -> Object | None:
        return self.watched.get(self._key(uid)[1])

    async def read(self, uid: str) -> Object | None:
        return await self._kube.promptly(self._kube.find(LEASE, *self._key(uid)))

    async def write(self, key: Key, uid: str, lease: Object | None, holders: set[str]) -> Object | None:
        """Gives `lease` these holders, and returns what is then stored."""
        kube, body = self._kube, self._installation.lease("activation", uid, " ".join(sorted(holders)), 0)
        del body["spec"]["leaseDurationSeconds"]  # It is never renewed: the replicas' own Leases are.
        body["metadata"]["annotations"] = belonging_to(key, uid)
        if lease is None:
            return await kube.promptly(kube.create(LEASE, self._installation.namespace, body))
        unchanged = {field: lease["metadata"][field] for field in ("uid", "resourceVersion")}
        if holders:
            return await kube.promptly(kube.replace(LEASE, body | {"metadata": body["metadata"] | unchanged}))
        await kube.promptly(kube.delete(LEASE, *key_of(lease), preconditions=unchanged))
        return None

    def _key(self, uid: str) -> Key:
        return key_of(self._installation.lease("activation", uid, "", 0))

    def _on_lease(self, key: Key, lease: Object | None) -> None:
        before = self.watched.pop(key[1], None)
        if lease:
            self.watched[key[1]] = lease
        if known := lease or before:
            self._changed(service_of(known)[0])
