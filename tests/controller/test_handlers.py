"""kopf and the informers behind it, on a real API server."""

import asyncio
import json
import traceback

from mcpfleet.api.names import API_VERSION, GROUP, KIND, PLURAL
from mcpfleet.apps.dev.child import free_port
from mcpfleet.apps.operator.probes import Probes
from mcpfleet.apps.operator.settings import Address
from mcpfleet.controller.handlers import Handlers
from mcpfleet.kube.client import Kube
from mcpfleet.kube.kinds import CLUSTER_ROLE, MCP_SERVICE
from tests.controller.fixtures import running
from tests.support.cluster import RBAC
from tests.support.operators import http
from tests.support.waiting import eventually_async

IDLE = {"command": "true", "suspend": True}


class Seen(dict):
    """Each object that exists, by name, and whether its last version came from a kopf handler."""

    def __call__(self, key, body):
        self.pop(key[1], None)
        if body:
            self[key[1]] = any(frame.name == "on_event" for frame in traceback.extract_stack())

    async def through_kopf(self, change, name):
        """Changes the object until kopf is the one that reports it."""
        versions = iter(range(10_000))
        await eventually_async(lambda: self.get(name) or not change({"version": str(next(versions))}))


def watching(kube, namespace):
    handlers, seen = Handlers(kube, [namespace.name], lambda: None), Seen()
    handlers.watch(MCP_SERVICE, seen)
    return handlers, seen


async def test_healthz_fails_while_the_watch_is_refused(namespace):
    account, address = namespace.account(), Address("127.0.0.1", free_port())
    namespace.grant(account)  # It may list, but not watch.

    async def healthz(status):
        response = await asyncio.to_thread(http.get, f"http://{address}/healthz")
        return response.status_code == status and response.text

    async with Kube(str(namespace.kubeconfig(namespace.token(account, audience=None)))) as kube:
        (handlers, seen), probes = watching(kube, namespace), Probes()
        probes.unhealthy = lambda: handlers.trouble(patience=0.2)
        async with probes.serving(address):
            tasks = len(asyncio.all_tasks())
            async with running(handlers):
                assert "cannot watch" in await eventually_async(lambda: healthz(503))
                rule = {"apiGroups": [GROUP], "resources": [PLURAL], "verbs": ["watch"]}
                namespace.put(RBAC, "Role", "watch", rules=[rule])
                role = {"kind": "Role", "name": "watch"}
                namespace.put(RBAC, "RoleBinding", "watch", subjects=[account], roleRef=role)
                await eventually_async(lambda: healthz(200))
                namespace.apply("late", IDLE)
                await eventually_async(lambda: "late" in seen)
            # One task may be serving the probes' connection.
            await eventually_async(lambda: len(asyncio.all_tasks()) <= tasks + 1)


async def test_a_deletion_during_a_gap_in_kopfs_watch_is_reported(spare_cluster, spare_namespace):
    async with Kube(str(spare_cluster.kubeconfig)) as kube:
        handlers, seen = watching(kube, spare_namespace)
        async with running(handlers):
            await seen.through_kopf(lambda notes: spare_namespace.apply("last", IDLE, notes), "last")
            # These calls block the event loop, so kopf finds only that its watch has expired.
            spare_cluster.plane.api_server.kill()
            spare_cluster.plane.start()
            spare_namespace.delete("last")
            await eventually_async(lambda: not seen)


async def test_a_cluster_scoped_kind_is_watched_beside_the_services(kube, cluster, namespace):
    def role(notes):
        metadata = {"name": namespace.name, "annotations": notes}
        return cluster.apply({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata})

    (handlers, services), roles = watching(kube, namespace), Seen()
    handlers.watch(CLUSTER_ROLE, roles, namespaced=False)
    async with running(handlers):
        await roles.through_kopf(role, namespace.name)
        await services.through_kopf(lambda notes: namespace.apply("one", IDLE, notes), "one")
    assert list(services) == ["one"]


async def test_an_object_too_deep_for_kopf_hides_no_change_and_no_deletion(spare_cluster, spare_namespace):
    namespace, deep = spare_namespace, '{"a":' * 2000 + "1" + "}" * 2000
    body = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "deep"}}
    text = json.dumps(body | {"spec": IDLE | {"metadata": "DEEP"}}).replace('"DEEP"', deep)
    async with Kube(str(spare_cluster.kubeconfig)) as kube:
        handlers, seen = watching(kube, namespace)
        async with running(handlers):
            await seen.through_kopf(lambda notes: namespace.apply("old", IDLE, notes), "old")
            headers = {"Content-Type": "application/json"}
            spare_cluster.http.post(namespace.services_path, content=text, headers=headers).raise_for_status()
            try:
                namespace.delete("old")
                namespace.apply("new", IDLE)
                await eventually_async(lambda: set(seen) == {"deep", "new"})
            finally:
                spare_cluster.http.delete(f"{namespace.services_path}/deep").raise_for_status()
