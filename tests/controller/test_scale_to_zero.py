"""`scaleToZeroAfter` under --local, where the server is a process. tests/workloads has it with Pods."""

import asyncio
import json
import random
import sys
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from mcpfleet.api.tools import tool_digest
from tests.support.waiting import eventually
from tests.workloads.calls import call, listed, post

TOKEN = "ghp_" + "a1B2" * 9


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.describe("first")
        args = ["-S", str(Path(__file__).with_name("changing_server.py")), str(folder)]
        self.spec = {"command": sys.executable, "args": args, "scaleToZeroAfter": "300ms"}

    def describe(self, text):
        (self.folder / "description").write_text(text)

    @property
    def starts(self):
        return [int(pid) for pid in (self.folder / "starts").read_text().split()]

    def stopped(self, namespace, name="s"):
        eventually(lambda: (self.folder / "starts").exists() and not any(map(psutil.pid_exists, self.starts)))
        return namespace.wait(name, reason="ScaledToZero")


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


def stored(cluster, namespace, kind="/api/v1/configmaps"):
    found = cluster.request("GET", kind)["items"]
    return [
        it
        for it in found
        if it["metadata"].get("annotations", {}).get("mcpfleet.dev/service") == f"{namespace}/s"
    ]


def test_it_stays_listed_through_a_restart_and_stores_no_credential(start_operator, spare_namespace, server):
    namespace, operator = spare_namespace, start_operator()
    token = namespace.caller()
    namespace.secret("keys", API_TOKEN=TOKEN)
    namespace.apply("s", server.spec | {"envFrom": [{"secretRef": {"name": "keys"}}]})
    server.stopped(namespace)
    [record] = stored(namespace.cluster, namespace)
    assert TOKEN.encode() not in b64decode(record["binaryData"]["catalogue"]) + json.dumps(record).encode()
    assert not stored(namespace.cluster, namespace, "/apis/coordination.k8s.io/v1/leases")

    operator.stop()
    operator.start()
    [tool] = post(operator, namespace, token, "-", method="tools/list")["result"]["tools"]
    assert tool["description"].startswith("first") and TOKEN not in tool["description"]
    assert len(server.starts) == 1
    with ThreadPoolExecutor(8) as pool:
        pids = set(pool.map(lambda _: call(operator, namespace, token, "s_pid", seconds=0.1), range(8)))
    assert pids == set(server.starts[1:]) and len(pids) == 1
    server.stopped(namespace)
    assert stored(namespace.cluster, namespace) == [record]  # The same catalogue is not written again.

    operator.stop()
    server.describe("second")
    namespace.secret("keys", API_TOKEN=TOKEN[::-1])
    operator.start()
    eventually(lambda: len(server.starts) == 3)
    server.stopped(namespace)
    [tool] = post(operator, namespace, token, "-", method="tools/list")["result"]["tools"]
    assert tool["description"].startswith("second")
    namespace.delete("s")
    eventually(lambda: not stored(namespace.cluster, namespace))


def test_no_call_fails_around_the_moment_of_scaling_down(operator, namespace, server):
    token, chance = namespace.caller(), random.Random(1)
    namespace.apply("s", server.spec | {"scaleToZeroAfter": "100ms"})
    server.stopped(namespace)
    for _ in range(15):
        call(operator, namespace, token, "s_pid")
        time.sleep(chance.uniform(0.09, 0.16))
    eventually(lambda: not any(map(psutil.pid_exists, server.starts)))
    starts = len(server.starts)
    assert call(operator, namespace, token, "s_pid", seconds=0.5) == server.starts[starts]


@pytest.mark.parametrize("change", ["changed", "fail"])
def test_pins_are_checked_before_a_woken_server_is_called(operator, namespace, server, change):
    pin = tool_digest({"name": "pid", "description": "first", "inputSchema": {"type": "object"}})
    token = namespace.caller()
    namespace.apply("s", server.spec | {"tools": {"pins": {"pid": pin}}})
    server.stopped(namespace)
    assert listed(operator, namespace, token) == {"s_pid"}
    server.describe(change)
    error = post(operator, namespace, token, "s_pid")["error"]
    assert change == "fail" or error["data"]["reason"] == "ToolDrifted"
    assert len(server.starts) == 2 and not (server.folder / "called").exists()


def test_a_read_only_rule_is_checked_before_a_woken_server_is_called(operator, namespace, server):
    token = namespace.caller()
    server.describe("read only")
    namespace.apply("s", server.spec | {"access": [{"readOnly": True}]})
    server.stopped(namespace)
    assert listed(operator, namespace, token) == {"s_pid"}
    server.describe("writes")
    assert "readOnlyHint changed" in str(post(operator, namespace, token, "s_pid"))
    assert "AccessDenied" in str(post(operator, namespace, token, "s_pid"))
    assert not (server.folder / "called").exists()


def test_an_access_rule_that_names_no_tool_is_reported(operator, namespace, server):
    approval = {"tools": ["s_pid", "pdi"], "approvers": [{"kind": "Group", "name": "sre"}]}
    namespace.apply("s", server.spec | {"access": [{}, approval]})
    conditions = server.stopped(namespace)["conditions"]
    [accepted] = [it for it in conditions if it["type"] == "Accepted"]
    assert "no tool: access[1].tools pdi." in accepted["message"]


@pytest.mark.parametrize("session", ["Shared", "Stateless", "PerCaller"])
def test_a_borrower_lists_and_wakes_it(operator, namespace, server, session):
    token = namespace.caller(["lent"])
    namespace.apply("s", server.spec | {"session": session, "timeouts": {"session": "2s"}})
    server.stopped(namespace)
    namespace.apply("lent", {"serviceRef": {"namespace": namespace.name, "name": "s"}})
    server.stopped(namespace, "lent")
    assert listed(operator, namespace, token) == {"lent_pid"} and len(server.starts) == 1
    began = time.monotonic()
    assert call(operator, namespace, token, "lent_pid") in server.starts[1:]
    server.stopped(namespace, "lent")
    assert session != "PerCaller" or time.monotonic() - began >= 2  # The caller's session kept it up.


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_an_open_input_request_keeps_it_up(operator, namespace, server, era):
    async def answer(*_):
        await asyncio.sleep(1)
        assert namespace.status("s")["reason"] != "ScaledToZero" and psutil.pid_exists(server.starts[-1])
        return {}

    server.describe(f"ask {era}")
    namespace.apply("s", server.spec)
    server.stopped(namespace)
    async with operator.client(namespace, namespace.caller(), elicitation_handler=answer) as client:
        result = await client.call_tool("s_pid")
    assert [int(result.content[0].text)] == server.starts[1:]
    server.stopped(namespace)


def test_a_server_that_fails_to_start_or_cannot_be_stored_is_not_scaled_to_zero(operator, namespace, server):
    token = namespace.caller()
    namespace.apply("s", server.spec)
    server.stopped(namespace)
    (server.folder / "description").unlink()
    assert post(operator, namespace, token, "s_pid")["result"]["isError"]
    namespace.wait("s", "reconnecting", "ProcessExited")

    server.describe("many " + b64encode(random.Random(1).randbytes(1_200_000)).decode())
    eventually(lambda: "CatalogueNotStored" in namespace.kubectl("get", "events").stdout, interval=0.5)
    assert namespace.wait("s")["reason"] == "Connected"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"url": "http://127.0.0.1:1", "scaleToZeroAfter": "1m"}, "scaleToZeroAfter needs command or image"),
        ({"command": "x", "replicas": 2}, "needs session: Stateless"),
    ],
)
def test_what_cannot_scale_is_refused(namespace, spec, words):
    with pytest.raises(AssertionError, match=words):
        namespace.apply("s", spec)
