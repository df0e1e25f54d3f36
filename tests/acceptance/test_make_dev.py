"""`make dev`, and all that its first screen tells a newcomer to do. The last test stops it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from mcpfleet.api.names import API_VERSION, KIND
from tests.acceptance.dev import Dev, user_env
from tests.support.operators import MCPFLEET, http
from tests.support.servers import everything_stdio, time_stdio
from tests.support.tools import ROOT
from tests.support.waiting import descendants, eventually

EXAMPLE_TOOLS = {"calculator_add", "calculator_multiply", "calculator_convert_length"}
EXAMPLE_TOOLS |= {"notes_write", "notes_search"}


@pytest.fixture(scope="module")
def own_cluster():
    """Stands where the user's own cluster would, and must never get a connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture(scope="module")
def own_kubeconfig(own_cluster):
    server = f"https://127.0.0.1:{own_cluster.getsockname()[1]}"
    return yaml.safe_dump(
        {
            "current-context": "own",
            "clusters": [{"name": "own", "cluster": {"server": server}}],
            "users": [{"name": "own", "user": {"token": "own"}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        }
    )


@pytest.fixture(scope="module")
def dev(tmp_path_factory, own_kubeconfig):
    home = tmp_path_factory.mktemp("user") / "Zoë's home"
    env = user_env(home, KUBECONFIG=str(home / ".kube/config"))
    (home / ".kube").mkdir()
    (home / ".kube/config").write_text(own_kubeconfig)
    # The installation step is the one that `make test` has already run.
    make = [shutil.which("make"), "--old-file=.venv/.runtime", f"PYTHON={sys.executable}", "dev"]
    with Dev(make, ROOT, env, terminal=True) as dev:
        for row in ("default +calculator", "default +notes", "research +weather"):
            dev.shows(rf"^{row} +healthy +stdio +\d")
        yield dev


def write(folder, specs):
    manifests = [
        {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}
        for name, spec in specs.items()
    ]
    (folder / "servers.yaml").write_text(yaml.safe_dump_all(manifests))
    return folder / "servers.yaml"


def test_it_listens_on_loopback_only(dev):
    sockets = [each for process in dev.processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_the_printed_commands_work_as_pasted(dev):
    assert re.search(r"research +weather +healthy +True +stdio +1 ", dev.paste(f"{dev.kubectl} get mcp -A"))
    listed = dev.paste(dev.shows(r"^  (.*mcpfleet'? tools .*)$"))
    assert set(re.findall(r"^[a-z]+_\w+", listed, re.MULTILINE)) == EXAMPLE_TOOLS


async def test_the_printed_config_gives_a_desktop_client_the_agents_tools(dev):
    server = json.loads(dev.shows(r'^  (\{"mcpServers".*)$'))["mcpServers"]["mcpfleet"]
    async with Client(StdioTransport(**server, env=dev.env, cwd="/", keep_alive=False)) as client:
        assert {tool.name for tool in await client.list_tools()} == EXAMPLE_TOOLS
        assert (await client.call_tool("calculator_add", {"a": 2, "b": 3})).data == 5


async def test_the_printed_endpoint_takes_a_token_and_nothing_less(dev):
    endpoint = dev.shows(r"Endpoint +(\S+)\n")
    assert http.post(endpoint, json={}).status_code == 401
    token = dev.paste(dev.shows(r"^  (.*mcpfleet'? tools .*)$").replace(" tools ", " token ")).strip()
    async with Client(endpoint, auth=token) as client:
        assert (await client.call_tool("notes_write", {"text": "hello"})).data == 1


def test_the_printed_link_opens_the_console(dev):
    page, token = dev.shows(r"Console +(\S+)\n").split("#token=")
    assert "mcpfleet" in http.get(page).text
    assert http.get(f"{page}api/session").status_code == 401
    assert http.get(f"{page}api/session", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_the_reference_servers_turn_ready_and_recover_from_being_killed(dev, start_everything, tmp_path):
    web, sse = start_everything("http"), start_everything("sse")
    specs = {"web": web.spec, "sse": sse.spec, "stdio": everything_stdio(), "time": time_stdio()}
    path = write(tmp_path, specs)
    dev.paste(f"{dev.kubectl} apply -f {path}")
    dev.paste(f"{dev.kubectl} wait --for=condition=Ready --timeout=120s -f {path}")

    def row(name):
        """NAME, STATE, READY, TRANSPORT and TOOLS."""
        return dev.paste(f"{dev.kubectl} get mcp {name} --no-headers").split()[:5]

    def metric(family, name, state=""):
        series = rf'^mcpfleet_service_{family}\{{(?=.*\bname="{name}")(?=.*{state}).*\}} (\S+)$'
        return float(re.search(series, http.get(dev.shows(r"Metrics +(\S+)\n")).text, re.MULTILINE)[1])

    tools = row("web")[4]
    assert int(tools) >= 12
    assert row("web") == ["web", "healthy", "True", "streamable-http", tools]
    assert row("sse") == ["sse", "healthy", "True", "sse", tools]
    assert row("stdio") == ["stdio", "healthy", "True", "stdio", tools]
    assert row("time") == ["time", "healthy", "True", "stdio", "2"]

    for name, server in {"web": web, "sse": sse}.items():
        server.kill()
        eventually(lambda name=name: row(name)[1:3] == ["reconnecting", "False"], interval=0.2)
        assert (metric("state", name, '"healthy"'), metric("state", name, '"reconnecting"')) == (0, 1)
        dev.shows(rf"^default +{name} +reconnecting ")
        server.start()
    descendants(dev.process.pid, "mcp_server_time")[0].kill()
    eventually(lambda: metric("reconnects_total", "time") >= 1)
    for name in specs:
        eventually(lambda name=name: row(name)[1:3] == ["healthy", "True"], interval=0.2)
        assert metric("state", name, '"healthy"') == 1
    dev.paste(f"{dev.kubectl} delete -f {path}")


def test_a_table_taller_than_the_terminal_leaves_out_healthy_services(dev, tmp_path):
    path = write(tmp_path, {f"z{number:02}": {"command": "true", "suspend": True} for number in range(47)})
    dev.paste(f"{dev.kubectl} apply -f {path}")
    dev.shows(r"^default +z46 +disconnected .*\nand 3 more")
    dev.paste(f"{dev.kubectl} delete --wait=false -f {path}")


def test_a_second_one_is_refused_and_harms_nothing(dev):
    second = subprocess.run([*MCPFLEET, "dev"], env=dev.env, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1
    assert "already running" in second.stderr
    assert "calculator" in dev.paste(f"{dev.kubectl} get mcp")


def test_state_survives_a_kill_and_the_users_own_cluster_is_untouched(dev, own_cluster, own_kubeconfig):
    home = Path(dev.env["HOME"])
    dev.paste(f"{dev.kubectl} delete mcp notes calculator")
    dev.stop(signal.SIGKILL)
    certificate = next(home.rglob("apiserver.crt"))
    old_certificate = certificate.read_bytes()
    os.utime(certificate, (0, 0))  # As after a year, when it would have expired.

    with Dev([*MCPFLEET, "dev"], home, dev.env) as again:
        again.shows(r"^research +weather +healthy ")
        assert again.kubectl == dev.kubectl
        assert again.shows(r"Console +(\S+)#") == dev.shows(r"Console +(\S+)#")
        assert again.paste(f"{dev.kubectl} get mcp -A -o name").split() == ["mcpservice.mcpfleet.dev/weather"]
        assert again.stop() == 0
        assert "Traceback" not in again.output
    assert certificate.read_bytes() != old_certificate

    assert (home / ".kube/config").read_text() == own_kubeconfig
    with pytest.raises(BlockingIOError):
        own_cluster.accept()
