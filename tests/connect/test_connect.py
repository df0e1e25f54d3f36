import itertools
import json
import os
import subprocess
import sys
import threading

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from mcpfleet.apps.dev.child import free_port
from tests.gateway.conftest import desk_server
from tests.support.operators import MCPFLEET
from tests.support.servers import PROTOCOL_VERSIONS, HttpServer
from tests.support.tools import ROOT
from tests.support.waiting import eventually

both_eras = pytest.mark.parametrize("era", ["modern", "legacy"])

CLIENT_INFO = {"name": "desktop", "version": "1"}
INITIALIZE = {"protocolVersion": PROTOCOL_VERSIONS["legacy"], "capabilities": {}, "clientInfo": CLIENT_INFO}
META = {
    "io.modelcontextprotocol/protocolVersion": PROTOCOL_VERSIONS["modern"],
    "io.modelcontextprotocol/clientCapabilities": {},
}
TOOLS_CHANGED = "notifications/tools/list_changed"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "tests.connect.desk_server", "http", "legacy", str(port)]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with HttpServer("desk", command, tmp_path_factory.mktemp("desk"), port, env=env) as server:
        yield server


@pytest.fixture
def agent(operator, namespace, desk):
    namespace.apply("desk", desk.spec)
    namespace.wait("desk")
    return namespace


def command(namespace, *args):
    return [
        *MCPFLEET,
        "connect",
        "-n",
        namespace.name,
        "--kubeconfig",
        str(namespace.cluster.kubeconfig),
        *args,
    ]


class Desktop:
    """A client that shows every line."""

    def __init__(self, command, era):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.meta = {"_meta": META} if era == "modern" else {}
        self.received = []
        self.ids = itertools.count(1)
        threading.Thread(target=self.received.extend, args=[map(json.loads, self.process.stdout)]).start()

    def __enter__(self):
        if self.meta:
            self.request("subscriptions/listen", notifications={"toolsListChanged": True})
            eventually(lambda: self.notices("notifications/subscriptions/acknowledged"))
        else:
            self.answer(self.request("initialize", **INITIALIZE))
            self.send(method="notifications/initialized")
        return self

    def __exit__(self, failed, *_):
        try:
            self.process.stdin.close()
            assert failed or self.process.wait(60) == 0
        finally:
            self.process.kill()

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method, **params):
        self.send(id=(request_id := next(self.ids)), method=method, params=params | self.meta)
        return request_id

    def answers(self, request_id):
        return [each for each in self.received if each.get("id") == request_id and "method" not in each]

    def answer(self, request_id):
        [answer] = eventually(lambda: self.answers(request_id), interval=0.005)
        return answer

    def notices(self, method):
        return [each for each in self.received if each.get("method") == method]

    def start(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def call(self, tool, **arguments):
        answer = self.answer(self.start(tool, **arguments))
        assert "result" in answer, answer
        return answer["result"]["content"][0]["text"]


@both_eras
async def test_a_stock_client_gets_tools_progress_and_questions(agent, era):
    progress = []

    async def on_progress(done, total, message):
        progress.append(done)

    async def on_question(message, response_type, params, context):
        return {"value": f"Ada, as you asked {message!r}"}

    program, *args = command(agent)
    client = Client(
        StdioTransport(program, args, keep_alive=False),
        mode="auto" if era == "modern" else "legacy",
        elicitation_handler=on_question,
    )
    async with client:
        assert client.protocol_version == PROTOCOL_VERSIONS[era]
        assert "desk_echo" in [tool.name for tool in await client.list_tools()]
        text = "北京\n" * 100_000
        assert (await client.call_tool("desk_echo", {"text": text})).data == text
        await client.call_tool("desk_sleep", {"seconds": 0.1}, progress_handler=on_progress)
        assert progress == [0, 1]
        assert (await client.call_tool("desk_ask")).data == "Hello, Ada, as you asked 'Your name?'"
        assert (await client.read_resource("sample://items/7"))[0].text == "Item 7"


@both_eras
@pytest.mark.parametrize("only", [False, True])
def test_arguments_that_a_tool_wants_in_headers_get_there(operator, namespace, tmp_path, era, only):
    with desk_server(tmp_path) as server:
        namespace.apply("db", {"url": f"{server.url}/db"})
        namespace.wait("db")
        with Desktop(command(namespace, *(["--service", "db"] if only else [])), era) as desktop:
            for region in ("eu", "us"):
                seen = json.loads(desktop.call("region" if only else "db_region", region=region))
                assert seen["headers"]["Mcp-Param-Region"] == region


@both_eras
def test_a_cancellation_reaches_the_server(agent, era):
    with Desktop(command(agent, "--service", "desk"), era) as desktop:
        hanging = desktop.start("hang", key=agent.name)
        eventually(lambda: desktop.call("state", key=agent.name) == "started")

        desktop.send(method="notifications/cancelled", params={"requestId": hanging})

        eventually(lambda: desktop.call("state", key=agent.name) == "started cancelled")
        assert desktop.answers(hanging) == []


def test_clients_of_both_eras_outlive_a_gateway_restart(start_operator, spare_namespace, desk):
    operator, agent = start_operator(), spare_namespace
    agent.apply("desk", desk.spec)
    agent.wait("desk")

    with Desktop(command(agent), "modern") as modern, Desktop(command(agent), "legacy") as legacy:
        desktops = {f"{agent}-modern": modern, f"{agent}-legacy": legacy}
        hanging = {key: desktop.start("desk_hang", key=key) for key, desktop in desktops.items()}
        eventually(lambda: all(modern.call("desk_state", key=key) == "started" for key in desktops))

        operator.kill()
        for key, desktop in desktops.items():
            assert "may have run" in desktop.answer(hanging[key])["error"]["message"]
        waiting = {desktop: desktop.start("desk_echo", text="again") for desktop in desktops.values()}
        operator.start()

        for key, desktop in desktops.items():
            assert desktop.answer(waiting[desktop])["result"]["content"][0]["text"] == "again"
            assert desktop.call("desk_state", key=key).count("started") == 1
            eventually(lambda desktop=desktop: desktop.notices(TOOLS_CHANGED))

        before = {desktop: len(desktop.notices(TOOLS_CHANGED)) for desktop in desktops.values()}
        agent.apply("second", desk.spec)
        eventually(lambda: all(len(each.notices(TOOLS_CHANGED)) > count for each, count in before.items()))
        assert len(modern.notices("notifications/subscriptions/acknowledged")) == 1


def test_a_refused_token_is_replaced_from_its_file(operator, agent, tmp_path):
    file = tmp_path / "token"
    file.write_text("expired\n")
    args = [*MCPFLEET, "connect", "-n", agent.name, "--url", operator.url, "--token-file", file]
    desktop = Desktop(args, "modern")
    try:
        assert "token" in desktop.answer(desktop.start("desk_echo", text="no"))["error"]["message"]
        file.write_text(agent.caller())
        assert desktop.call("desk_echo", text="yes") == "yes"
    finally:
        desktop.process.kill()


def test_a_pipeline_gets_every_answer_and_bad_lines_cost_nothing(agent):
    messages = [
        {"id": "a", "method": "initialize", "params": INITIALIZE},
        {"method": "notifications/initialized"},
        {"id": "b", "method": "tools/call", "params": {"name": "desk_add", "arguments": {"a": 1, "b": 2}}},
        {"id": "c", "method": "no/such"},
    ]
    lines = [json.dumps({"jsonrpc": "2.0"} | message).encode() for message in messages]
    lines[2:2] = [b"", b"not json", b"[]", b'{"method": "\xff"}']

    done = subprocess.run(command(agent), input=b"\xef\xbb\xbf" + b"\r\n".join(lines), capture_output=True)

    answers = [json.loads(line) for line in done.stdout.splitlines()]
    by_id = {answer["id"]: answer for answer in answers}
    assert [answer["error"]["code"] for answer in answers if answer["id"] is None] == [-32700, -32600, -32700]
    assert (by_id["b"]["result"]["content"][0]["text"], by_id["c"]["error"]["code"]) == ("3", -32601)
    assert (done.returncode, done.stderr) == (0, b"")
