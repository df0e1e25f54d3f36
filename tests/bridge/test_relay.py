"""What passes between a caller and a server also passes two hops: the gateway, and then the bridge."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest

from mcpfleet.apps.bridge.server import Alone, OperatorOnly
from mcpfleet.apps.dev.child import free_port
from mcpfleet.controller.workloads.workload import token_digest
from mcpfleet.gateway.server import Gateway
from tests.bridge.pod import Pod, replica
from tests.gateway.callers import ERAS, Caller, facts, methods
from tests.gateway.conftest import DESK
from tests.gateway.test_questions import EVERYTHING, QUESTIONS, converse
from tests.support.waiting import eventually_async


@pytest.fixture(scope="module", params=ERAS)
def pod(request, tmp_path_factory):
    with Pod(tmp_path_factory.mktemp("pod"), [*DESK, "stdio", request.param]) as pod:
        yield pod


@asynccontextmanager
async def caller_of(pod, era="modern", **spec):
    async with replica(pod, **spec) as service, aiohttp.ClientSession() as http:
        gateway, port = Gateway(service.fleet, OperatorOnly(token_digest("t")), Alone()), free_port()
        await gateway.listen("127.0.0.1", port)
        try:
            at = SimpleNamespace(url=f"http://127.0.0.1:{port}")
            yield await Caller(http, at, "/agents/agent/mcp", "t", era, EVERYTHING).connect()
        finally:
            await gateway.close(0)


@pytest.mark.parametrize("era", ERAS)
async def test_questions_progress_and_errors(pod, era):
    async with caller_of(pod, era) as caller:
        for method, (asked, answer) in QUESTIONS.items():
            params = {"name": "s_ask", "arguments": {"method": method, "params": asked}}
            question, reply = await converse(caller, params, answer)
            assert (question["method"], facts(reply)) == (method, {"result": answer})
        message = caller.message("tools/call", {"name": "s_progress"}, {"progressToken": "mine"})
        *notifications, _ = await caller.exchange(message)
        assert [notice["params"]["progressToken"] for notice in notifications] == ["mine"] * 3
        error = {"code": 7, "message": "No.", "data": [1]}
        assert (await caller.try_call("s_fail", error=error))["error"] == error


async def test_prompts_resources_and_notices(pod):
    async with caller_of(pod) as caller:
        assert (await caller.result("prompts/get", {"name": "s_greet"}))["description"] == "stdio greet"
        assert (await caller.result("resources/read", {"uri": "desk://stdio/7"}))["contents"]
        completion = {
            "ref": {"type": "ref/prompt", "name": "s_greet"},
            "argument": {"name": "a", "value": ""},
        }
        assert (await caller.result("completion/complete", completion))["completion"]["values"]
        assert "Mind the stdio." in (await caller.result("server/discover"))["instructions"]
        async with caller.notifications(["desk://stdio"]) as heard:
            await caller.call("s_update", uri="desk://stdio")
            await caller.call("s_retool", tools={"fresh": "New."})
            await eventually_async(lambda: {"resources/updated", "tools/list_changed"} <= set(methods(heard)))
        assert (await caller.call("s_fresh"))["tool"] == "fresh"


async def test_a_timeout_and_a_hang_up_cancel_the_servers_work(pod):
    async def shows(entry):
        async def in_ledger():
            return entry in await caller.ledger("s")

        await eventually_async(in_ledger)

    async with caller_of(pod, limits={"toolTimeouts": {"hold": "2s"}}) as caller:
        assert (await caller.failure("s_hold", tag="late"))["reason"] == "Timeout"
        await shows("cancelled late")
    async with caller_of(pod) as caller:
        call = asyncio.create_task(caller.call("s_hold", tag="left"))
        await shows("hold left")
        call.cancel()
        await shows("cancelled left")


async def test_a_caller_is_told_when_its_own_process_is_gone(pod):
    async with caller_of(pod, session="PerCaller") as caller:
        first = await caller.call("s_count")
        assert (await caller.call("s_count"))["count"] == 2
        failure = await caller.failure("s_die")
        assert (failure["reason"], failure["mayHaveRun"]) == ("ProcessExited", True)
        assert (await caller.failure("s_count"))["reason"] == "SessionLost"
        assert (await caller.call("s_count"))["pid"] != first["pid"]
