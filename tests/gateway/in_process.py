"""Gateways in the test's own process, which let everyone in. A caller's token is its account."""

from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from mcpfleet.apps.dev.child import free_port
from mcpfleet.gateway import ports
from mcpfleet.gateway.server import Gateway
from tests.fleet.rig import Rig
from tests.gateway.callers import Caller


class Everyone:
    granted = None

    async def authenticate(self, token):
        return ports.Caller(token)

    async def permitted(self, *_):
        return self.granted


class Claims:
    """The gateway's `Replicas`, for those that share the dict `held`."""

    key = bytes(32)

    def __init__(self, own, held, live):
        self.own, self.held, self.live = own, held, live
        live.append(own)

    async def peers(self):
        return [each for each in self.live if each != self.own]

    async def claim(self, name, holder=None):
        fresh = name not in self.held
        return self.held.setdefault(name, holder or self.own), fresh

    async def holder(self, name):
        return self.held.get(name)

    async def release(self, name, holder):
        if self.held.get(name) == holder:
            del self.held[name]


@asynccontextmanager
async def replicas():
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        held, live = {}, []

        async def start(peered=False, **options):
            """Replicas share their claims. Those that are `peered` also tell each other of changes."""
            replica, port = Rig(), free_port()
            replica.url = f"http://127.0.0.1:{port}"
            replica.access = Everyone()
            replica.gateway = Gateway(
                replica.fleet,
                replica.access,
                Claims(f"one@{replica.url}", held, live if peered else []),
                **options,
            )
            replica.connect = lambda era, account="ann", namespace="team", capabilities=None: Caller(
                http, replica, f"/agents/{namespace}/mcp", account, era, capabilities or {"roots": {}}
            ).connect()
            await replica.gateway.listen("127.0.0.1", port)
            stack.push_async_callback(replica.fleet.close)
            stack.push_async_callback(replica.gateway.close, 0)
            return replica

        yield start
