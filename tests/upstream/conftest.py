import pytest

from mcpfleet.api.spec import Timeouts
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.budget import Budget
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.http_dialer import HttpDialer
from mcpfleet.upstream.targets import HttpTarget
from tests.fleet.conftest import any_server, odd, server  # noqa: F401
from tests.upstream.connections import Watcher


@pytest.fixture
async def connect(odd):  # noqa: F811
    """`await connect(server)` opens a Connection to an OddServer."""
    connections = []

    async def open_one(to, policy=None, watcher=None, **target):
        connections.append(
            connection := Connection(HttpTarget(to.url, "team", **target), watcher or Watcher())
        )
        await connection.open(HttpDialer(policy or AddressPolicy(local=True)), Budget(), Timeouts())
        return connection

    yield open_one
    for connection in connections:
        await connection.close()
