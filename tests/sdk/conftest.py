import os
import secrets
import socket
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from mcpfleet import MCPStore
from mcpfleet.api.names import STORE_NAMESPACE, to_label
from mcpfleet.apps.cli import main
from mcpfleet.apps.dev.child import free_port
from tests.sdk.scripted import ScriptedServers
from tests.support.cluster import Namespace
from tests.support.servers import HttpServer


@pytest.fixture(autouse=True)
def _no_cluster_of_the_developers(monkeypatch, tmp_path):
    for name in os.environ.keys() - {"MCPFLEET_CACHE_DIR"}:
        if name.startswith(("MCPFLEET_", "KUBERNETES_", "NO_COLOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def scripted():
    """`scripted("a", tool("b", ...))` is a new server with these tools."""
    with ScriptedServers() as servers:
        threading.Thread(target=servers.serve_forever, args=(0.05,), daemon=True).start()
        yield servers.add
        servers.shutdown()


@pytest.fixture(scope="session")
def refusing():
    """The URL of a port that is ours, and takes no connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(scope="session")
def weather(tmp_path_factory):
    """The server that the docs use."""
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("weather_server.py"), str(port)]
    with HttpServer("weather", command, tmp_path_factory.mktemp("weather"), port) as server:
        yield server


@pytest.fixture
def open_store(operator):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(MCPStore.setup_store(**options))


@pytest.fixture
def store_of(open_store, new_namespace):
    """The store of someone who owns one namespace and the store's, and so sees no other test's services."""

    def make(namespace):
        owner = namespace.account()
        for each in (namespace, new_namespace(STORE_NAMESPACE)):
            each.cluster.bind(owner, "cluster-admin", each.name)
        return open_store(kubeconfig=namespace.kubeconfig(namespace.token(owner, audience=None)))

    return make


@pytest.fixture
def store(store_of, namespace):
    return store_of(namespace)


@pytest.fixture
def agent(store, namespace):
    return store.for_agent(namespace.name)


@pytest.fixture
def new_id(cluster):
    """Makes agents' ids that have no namespace yet."""
    made = []

    def make(stem):
        made.append(f"{stem}{secrets.token_hex(3)}")
        return made[-1]

    yield make
    for agent_id in made:
        Namespace(cluster, to_label(agent_id)).clear()


@pytest.fixture
def serve(agent, scripted):
    """`serve("name", "tool", ...)` adds a scripted server to the agent, and waits for it."""

    def add(name, *tools, to=agent, **config):
        script = scripted(*tools)
        to.add_service({"mcpServers": {name: script.spec | config}}).wait_service(name)
        return script

    return add


@pytest.fixture
def run(operator, namespace):
    """Runs a command in this process, as an administrator whose context names `namespace`."""
    kubeconfig = namespace.kubeconfig()

    def invoke(*args, status=0, env=None, **options):
        env = {"KUBECONFIG": str(kubeconfig)} | (env or {})
        result = CliRunner().invoke(main, list(map(str, args)), env=env, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    return invoke
