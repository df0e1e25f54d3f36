import sys
from pathlib import Path

import aiohttp
import pytest

from mcpfleet.apps.dev.child import free_port
from tests.gateway.callers import Caller
from tests.gateway.in_process import replicas
from tests.support.operators import Operator
from tests.support.servers import HttpServer

DESK = [sys.executable, str(Path(__file__).with_name("desk.py"))]


def desk_server(folder):
    port = free_port()
    return HttpServer("desk", [*DESK, str(port)], folder, port)


@pytest.fixture(scope="session")
def desks(tmp_path_factory):
    with desk_server(tmp_path_factory.mktemp("desk")) as server:
        yield server


@pytest.fixture
async def start():
    """Starts replicas in the test's own process."""
    async with replicas() as start:
        yield start


@pytest.fixture
def own_desk(tmp_path):
    """A server that the test may kill or freeze."""
    with desk_server(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def second(cluster, operator, tmp_path_factory):
    """Another replica of the shared operator."""
    with Operator(cluster.kubeconfig, tmp_path_factory.mktemp("second")) as replica:
        yield replica


@pytest.fixture
def serve(operator, namespace, desks):
    """Applies a desk, and waits until it is healthy."""

    def serve(name="desk", era="modern", stdio=False, query="", server=desks, within=namespace, **spec):
        target = {"url": f"{server.url}/{within}/{name}?era={era}&{query}"}
        within.apply(
            name, ({"command": DESK[0], "args": [DESK[1], "stdio", era]} if stdio else target) | spec
        )
        return within.wait(name)

    return serve


@pytest.fixture
async def connect(operator, namespace):
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, read_bufsize=1 << 25) as http:

        async def connect(
            era="modern", service=None, token=None, within=namespace, at=operator, **capabilities
        ):
            path = operator.endpoint(within, service).removeprefix(operator.url)
            return await Caller(http, at, path, token or within.caller(), era, capabilities).connect()

        yield connect
