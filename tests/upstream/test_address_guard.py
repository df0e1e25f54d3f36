"""No socket is opened unless the policy has passed its address. Every address here is our own server's."""

import asyncio

import aiohttp
import pytest
from yarl import URL

from mcpfleet.net.address_guard import GuardedConnector, UncheckedAddress
from mcpfleet.net.addresses import AddressPolicy, AddressRule
from mcpfleet.net.http_client import HttpClient
from mcpfleet.net.http_pool import Pool
from mcpfleet.protocol.errors import NotTaken
from tests.fleet.rig import Names

HOSTS = ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"]


class Listener:
    accepted = 0

    async def serve(self, reader, writer):
        self.accepted += 1
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()


@pytest.fixture
async def listener():
    listener = Listener()
    async with await asyncio.start_server(listener.serve, "127.0.0.1", 0) as server:
        listener.port = server.sockets[0].getsockname()[1]
        yield listener


def policy(*allow):
    return AddressPolicy(allow=allow, resolver=Names({"localhost": ["127.0.0.1"]}))


async def get(client, host, port):
    try:
        return (await client.request("GET", URL(f"http://{host}:{port}/"), {}, None)).status
    finally:
        await client.close()


@pytest.mark.parametrize("host", HOSTS[:2])
async def test_one_namespaces_permission_opens_no_socket_for_another(listener, host):
    shared = policy(AddressRule.parse("trusted=127.0.0.1"))
    assert await get(HttpClient(shared, "trusted"), host, listener.port) == 204
    with pytest.raises(NotTaken, match="AddressNotAllowed"):
        await get(HttpClient(shared, "other"), host, listener.port)
    assert listener.accepted == 1


@pytest.mark.parametrize("host", ["127.1", "2130706433", "0177.0.0.1"])
async def test_another_spelling_of_an_address_is_refused(listener, host):
    with pytest.raises(NotTaken):
        await get(HttpClient(policy(), "team"), host, listener.port)
    assert listener.accepted == 0


@pytest.mark.parametrize("host", HOSTS)
async def test_a_connection_fails_if_aiohttp_bypasses_the_check(listener, host):
    class Bypassed(GuardedConnector):
        connect = aiohttp.TCPConnector.connect

    with pytest.raises(UncheckedAddress):
        await get(Pool(Bypassed(policy(AddressRule.parse("127.0.0.1")), "team", True)), host, listener.port)
    assert listener.accepted == 0
