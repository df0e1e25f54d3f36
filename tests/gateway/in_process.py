"""Gateways in the test's own process, which let everyone in. A caller's token is its account."""

from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from mcpfleet.apps.dev.child import free_port
from mcpfleet.gateway import ports
from mcpfleet.gateway.server import Gateway
from tests.fleet.rig import Rig
from tests.gateway.callers import Caller


class Everyone:
    async def authenticate(self, token):
        return ports.Caller(token)

    async def permitted(self, *_):
        return None


class Claims:
    """The gateway's `Replicas`, for those that share the dict `held`."""

    key = bytes(32)

    def __init__(self, own, held):
        self.own, self.held = own, held

    async def peers(self):
        return ()

    async def claim(self, name):
        fresh = name not in self.held
        return self.held.setdefault(name, self.own), fresh

    async def holder(self, name):
        return self.held.get(name)

    async def release(self, name, holder):
        if self.held.get(name) == holder:
            del self.held[name]


@asynccontextmanager
async def replicas():
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        held = {}

        async def start(**options):
            replica, port = Rig(), free_port()
            replica.url = f"http://127.0.0.1:{port}"
            replica.gateway = Gateway(
                replica.fleet, Everyone(), Claims(f"one@{replica.url}", held), **options
            )
            replica.connect = lambda era, account="ann", namespace="team": Caller(
                http, replica, f"/agents/{namespace}/mcp", account, era, {"roots": {}}
            ).connect()
            await replica.gateway.listen("127.0.0.1", port)
            stack.push_async_callback(replica.fleet.close)
            stack.push_async_callback(replica.gateway.close, 0)
            return replica

        yield start
