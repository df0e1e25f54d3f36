"""Which idle sockets are used again. The sockets are real, and the pool's clock is the test's."""

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mcpfleet.net import http_pool
from tests.support.waiting import eventually_async


class Scene:
    def __init__(self):
        self.now = 0
        self.sockets = []
        self.connector = aiohttp.TCPConnector()
        self.pool = http_pool.Pool(self.connector, lambda: self.now)

    async def serve(self, request):
        self.sockets.append(request.transport)
        return web.Response(status=204)

    async def request(self, after=0):
        self.now += after
        await self.pool.request("GET", self.url, {}, None)
        return self.sockets[-1]

    async def server_closes(self, after):
        self.now += after
        [[(protocol, _)]] = self.connector._conns.values()
        self.sockets[-1].close()
        await eventually_async(lambda: not protocol.is_connected())


@pytest.fixture
async def scene():
    scene = Scene()
    async with RawTestServer(scene.serve) as server, scene.connector:
        scene.url = server.make_url("/")
        yield scene


@pytest.mark.parametrize(
    ("closed_after", "idle", "reused"),
    [
        *((None, 3.5, True), (None, 4.5, False), (None, 5.5, False), (None, 10, True)),
        *((2, 0.5, True), (2, 1.9, False), (20, 5, True), (20, 19.5, False)),
        *((0.1, 0.1, True), (0.1, 5, False)),
    ],
)
async def test_a_socket_is_not_used_when_its_server_is_about_to_close_it(scene, closed_after, idle, reused):
    if closed_after:
        await scene.request()
        await scene.server_closes(closed_after)
    first = await scene.request()
    assert (await scene.request(after=idle) is first) == reused
