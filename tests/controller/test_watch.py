"""When the watch counts as dead."""

import asyncio

from mcpfleet.api.names import GROUP, PLURAL
from mcpfleet.apps.dev.child import free_port
from mcpfleet.apps.operator.probes import Probes
from mcpfleet.apps.operator.settings import Address
from mcpfleet.controller import watch
from mcpfleet.kube.client import Kube
from tests.controller.fixtures import running
from tests.support.cluster import RBAC
from tests.support.operators import http
from tests.support.waiting import eventually_async


async def test_healthz_fails_while_the_watch_is_refused(namespace, monkeypatch):
    monkeypatch.setattr(watch, "DEAD_AFTER", 0.2)
    account, seen, address = namespace.account(), {}, Address("127.0.0.1", free_port())
    namespace.grant(account)  # It may list, but not watch.

    async def healthz(status):
        response = await asyncio.to_thread(http.get, f"http://{address}/healthz")
        return response.status_code == status and response.text

    async with Kube(str(namespace.kubeconfig(namespace.token(account, audience=None)))) as kube:
        watching, probes = (
            watch.ServiceWatch(kube, [namespace.name], seen.__setitem__, lambda: None),
            Probes(),
        )
        probes.unhealthy = lambda: watching.dead
        async with probes.serving(address):
            tasks = len(asyncio.all_tasks())
            async with running(watching):
                assert "cannot watch" in await eventually_async(lambda: healthz(503))
                rule = {"apiGroups": [GROUP], "resources": [PLURAL], "verbs": ["watch"]}
                namespace.put(RBAC, "Role", "watch", rules=[rule])
                role = {"kind": "Role", "name": "watch"}
                namespace.put(RBAC, "RoleBinding", "watch", subjects=[account], roleRef=role)
                await eventually_async(lambda: healthz(200))
                namespace.apply("late", {"command": "true", "suspend": True})
                await eventually_async(lambda: seen.get((namespace.name, "late")))
            # kopf was started more than once. One task may be serving the probes' connection.
            await eventually_async(lambda: len(asyncio.all_tasks()) <= tasks + 1)
