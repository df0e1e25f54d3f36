"""A real API server, an operator and many services, for `bench.fleet`."""

import asyncio
import itertools
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import aiohttp

from bench.upstream import MODERN, start_upstream
from mcpfleet.apps.cli.run import allow_many_sockets
from mcpfleet.kube.client import Kube
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import MCP_SERVICE, NAMESPACE
from tests.controller.fixtures import running
from tests.support.cluster import Cluster
from tests.support.operators import Operator

PER_NAMESPACE = 10
TOOLS = 10
_AT_ONCE = 16
_CALLERS = 4
_PATIENCE = 1800


@asynccontextmanager
async def rig(size):
    allow_many_sockets()  # The servers inherit it.
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(Cluster(folder / "cluster"))
        async with Kube(str(cluster.kubeconfig)) as kube:
            yield Rig(size, folder, stack, cluster, kube)


class Rig:
    def __init__(self, size, folder, stack, cluster, kube):
        self.size = size
        self.folder = folder
        self.stack = stack
        self.cluster = cluster
        self.kube = kube
        self.keys = [(f"agent-{number // PER_NAMESPACE}", f"service-{number}") for number in range(size)]
        self.upstream = stack.enter_context(start_upstream(folder))
        self.operator = stack.enter_context(Operator(cluster.kubeconfig, folder))
        self.aside = cluster.namespace("aside")
        """For the services that are called, on a server of their own."""
        self.aside_upstream = stack.enter_context(start_upstream(folder))
        self.aside.apply("called", {"url": f"{self.aside_upstream.url}?tools={TOOLS}"})
        self.status = self.aside.wait("called")
        self._token = self.aside.caller()

    async def make_namespaces(self):
        names = dict.fromkeys(namespace for namespace, _ in self.keys)
        await _each(names, lambda name: self.kube.create(NAMESPACE, "", {"metadata": {"name": name}}))

    async def floor(self):
        """Seconds that the API server takes to create the objects and patch each status once."""
        self.operator.stop()
        began = time.monotonic()
        await self.create_all()
        await _each(
            self.keys,
            lambda key: self.kube.patch(
                MCP_SERVICE, *key, {"status": self.status}, subresource="status", metadata_only=True
            ),
        )
        seconds = time.monotonic() - began
        await _each(self.keys, lambda key: self.kube.delete(MCP_SERVICE, *key))
        self.operator.start()
        return seconds

    async def create_all(self):
        await _each(
            self.keys, lambda key: self.create(*key, {"url": f"{self.upstream.url}/{key[1]}?tools={TOOLS}"})
        )

    async def create(self, namespace, name, spec):
        return await self.kube.create(MCP_SERVICE, namespace, {"metadata": {"name": name}, "spec": spec})

    async def until_none(self, fields, namespace=""):
        """By a watch, since polling would cost the API server as much as the work that is measured."""
        left, none_left = set(), asyncio.Event()

        def changed(key, body):
            (left.add if body else left.discard)(key)
            (none_left.clear if left else none_left.set)()

        informer = Informer(self.kube, MCP_SERVICE, namespace, changed, fields=fields, metadata_only=True)
        async with running(informer), asyncio.timeout(_PATIENCE):
            await informer.has_synced.wait()
            while left:
                await none_left.wait()

    async def until_healthy(self):
        await self.until_none("status.state!=healthy")

    async def until_state(self, name, healthy):
        """For a service in `aside`."""
        await self.until_none(
            f"metadata.name={name},status.state{'!=' if healthy else '='}healthy", self.aside.name
        )

    async def scrape(self):
        async with aiohttp.request("GET", f"{self.operator.metrics_url}/metrics") as response:
            return await response.read()

    async def totals(self, *metrics):
        """The sum of each metric's series, leaving out what a rate limit dropped."""
        sums = dict.fromkeys(metrics, 0.0)
        for line in (await self.scrape()).decode().splitlines():
            if (name := line.partition("{")[0]) in sums and '"dropped"' not in line:
                sums[name] += float(line.rpartition(" ")[2])
        return list(sums.values())

    @asynccontextmanager
    async def calling(self):
        """A list that gets the ms of each call, from a few callers that pause 10 ms between calls."""
        latencies, numbers, done = [], itertools.count(), asyncio.Event()

        async def keep_calling():
            while not done.is_set():
                began = time.perf_counter()
                await self._call(session, next(numbers))
                latencies.append((time.perf_counter() - began) * 1000)
                await asyncio.sleep(0.01)

        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as callers:
            await self._call(session, -1)
            for _ in range(_CALLERS):
                callers.create_task(keep_calling())
            yield latencies
            done.set()

    async def _call(self, session, number):
        meta = {
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"name": "called_echo", "arguments": {"text": str(number)}, "_meta": meta}
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": MODERN,
            "Mcp-Method": "tools/call",
            "Mcp-Name": params["name"],
        }
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        async with session.post(
            self.operator.endpoint(self.aside), json=message, headers=headers
        ) as response:
            reply = await response.json()
        assert reply["result"]["content"][0]["text"] == str(number), reply


async def _each(items, work):
    remaining = iter(items)

    async def worker():
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))
