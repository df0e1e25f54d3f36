"""Stock clients of each era, through the gateway, to servers of each era on each transport."""

from contextlib import ExitStack

import pytest

from tests.conformance.suite import fixture_server, fixture_stdio
from tests.conformance.tour import EXPECTED, tour
from tests.support.servers import PROTOCOL_VERSIONS

CALLERS = [
    ("fastmcp", "modern"),
    ("fastmcp", "legacy"),
    ("typescript2", "modern"),
    ("typescript2", "legacy"),
    ("typescript1", "legacy"),
]
# HTTP+SSE is not part of the modern era.
SERVERS = ["modern-http", "legacy-http", "legacy-sse", "modern-stdio", "legacy-stdio"]


@pytest.fixture(scope="module", params=SERVERS)
def agent(request, cluster, operator, tmp_path_factory):
    """A namespace with the fixture server as its service `test`."""
    era, transport = request.param.split("-")
    namespace = cluster.namespace()
    with ExitStack() as stack:
        if transport == "stdio":
            spec = fixture_stdio(era)
        else:
            folder = tmp_path_factory.mktemp("fixture")
            spec = stack.enter_context(fixture_server(folder, era, transport=transport)).spec
        stack.callback(namespace.clear)
        namespace.apply("test", spec)
        status = namespace.wait("test")
        assert status["protocolVersion"] == PROTOCOL_VERSIONS[era]
        assert status["transport"].removeprefix("streamable-") == transport
        namespace.one_caller = namespace.caller()  # Only one account can be asked on a shared stream.
        yield namespace


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
@pytest.mark.parametrize(("client", "era"), CALLERS)
def test_every_feature_works(operator, agent, client, era):
    saw = tour(client, era, operator.endpoint(agent), agent.one_caller)
    assert saw == EXPECTED | {"version": PROTOCOL_VERSIONS[era]}


# Last, since for a while after a cancel the gateway cannot tell whose the messages on a shared stream are.
@pytest.mark.parametrize(("client", "era"), CALLERS)
def test_a_cancel_reaches_the_server(operator, agent, client, era, tmp_path):
    saw = tour(client, era, operator.endpoint(agent), agent.caller(), tmp_path / "heard")
    assert saw == {"version": PROTOCOL_VERSIONS[era], "cancelled": True}
