"""The Deployments, Services, NetworkPolicies and Pods that carry our labels, by service."""

from collections.abc import Callable, Iterable
from functools import partial

from mcpfleet.controller.workloads.manifests import KINDS
from mcpfleet.controller.workloads.workload import MANAGED_BY, SERVICE_LABEL
from mcpfleet.fleet.desired import Key
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import Kind, Object


class Observed:
    def __init__(self, kube: Kube, namespaces: Iterable[str], changed: Callable[[Key], None]) -> None:
        labels = f"{MANAGED_BY}=mcpfleet,{SERVICE_LABEL}"
        self.informers = [
            Informer(kube, kind, namespace, partial(self._record, kind), labels=labels)
            for namespace in namespaces
            for kind in (*KINDS, kinds.POD)
        ]
        self._unsynced = self.informers
        self._changed = changed
        self._objects: dict[tuple[Kind, Key], dict[str, Object]] = {}
        self._services: dict[tuple[Kind, Key], Key] = {}

    def of(self, kind: Kind, service: Key) -> dict[str, Object]:
        """By name, without their specs. A Deployment has its `replicas`."""
        return self._objects.get((kind, service), {})

    def unsynced(self, namespace: str) -> Informer | None:
        """An informer that covers the namespace and has not listed its kind yet."""
        self._unsynced = [it for it in self._unsynced if not it.has_synced.is_set()]
        return next((it for it in self._unsynced if it.namespace in ("", namespace)), None)

    def _record(self, kind: Kind, key: Key, body: Object | None) -> None:
        namespace, name = key
        if before := self._services.pop((kind, key), None):
            del self._objects[kind, before][name]
            if not self._objects[kind, before]:
                del self._objects[kind, before]
        service = None
        if body:
            metadata = {field: value for field, value in body["metadata"].items() if field != "managedFields"}
            service = self._services[kind, key] = (namespace, metadata["labels"][SERVICE_LABEL])
            kept = {"metadata": metadata, "status": body.get("status", {})}
            if kind is kinds.DEPLOYMENT:
                kept["replicas"] = body["spec"].get("replicas")
            self._objects.setdefault((kind, service), {})[name] = kept
        for affected in {before, service}:
            if affected:
                self._changed(affected)
