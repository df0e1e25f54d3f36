"""What the transports guarantee holds for a caller of the gateway, with or without a bridge."""

import asyncio
import json

import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.desired import Desired
from mcpfleet.upstream.targets import StdioTarget
from mcpfleet.upstream.transports.process import Process
from tests.bridge.pod import Pod
from tests.fleet.odd_server import http
from tests.fleet.rig import reaches
from tests.gateway.callers import facts
from tests.gateway.conftest import DESK
from tests.gateway.in_process import replicas
from tests.gateway.test_questions import converse

ASK = {"name": "desk_ask", "arguments": {"method": "roots/list", "params": {}}}


@pytest.fixture
async def replica(odd):
    async with replicas() as start:
        yield await start()


@pytest.fixture(params=["process", "bridge"])
def pipe(request, tmp_path):
    command = [*DESK, "stdio", "legacy"]
    if request.param == "process":
        yield StdioTarget(Process(command[0], tuple(command[1:])))
    else:
        with Pod(tmp_path, command) as pod:
            yield pod.target


async def test_accounts_on_one_pipe_neither_block_nor_hear_each_other(pipe, replica):
    replica.fleet.apply(Desired("team", "desk", McpServiceSpec(), pipe))
    await reaches(replica.fleet.get(("team", "desk")))
    ann, bob = await asyncio.gather(replica.connect("modern", "ann"), replica.connect("legacy", "bob"))

    assert (await ann.result("tools/call", ASK))["inputRequests"]  # She never answers.
    _, reply = await converse(bob, ASK, {"roots": []})
    assert facts(reply) == {"result": {"roots": []}}

    # From here on, whatever the server says unasked could be about this call.
    await ann.call("desk_echo")
    assert len(await bob.exchange(bob.message("tools/call", {"name": "desk_log"}))) == 1
    [reply] = await bob.exchange(bob.message("tools/call", ASK))
    assert "cannot tell which" in facts(reply)["error"]["message"]


@pytest.mark.parametrize("status", [401, 403, 307, 429])
async def test_a_status_that_a_tool_passes_on_is_reported_as_may_have_run(server, replica, status):
    await replica.healthy(server.spec)
    server.on["tools/call"] = http(status, "access to host db1 denied", Location="/elsewhere")
    assert (await (await replica.connect("modern")).failure("svc_echo"))["mayHaveRun"] is True
    assert len(server.saw("tools/call")) == 1


@pytest.mark.parametrize(
    ("value", "refused"), [(r'"report\udce9.txt"', True), ("NaN", True), ("19999999999999999.99", False)]
)
async def test_an_argument_is_never_altered(server, replica, value, refused):
    await replica.healthy(server.spec)
    caller = await replica.connect("modern")
    message = caller.message("tools/call", {"name": "svc_echo", "arguments": {"value": "@"}})
    async with caller.post(message, data=json.dumps(message).replace('"@"', value)) as response:
        assert response.status == (400 if refused else 200)
    arrived = [f'{{"value": {value}}}'.encode() in seen.body for seen in server.saw("tools/call")]
    assert arrived == ([] if refused else [True])
