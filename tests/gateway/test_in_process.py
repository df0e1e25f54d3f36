"""What only shows from the inside: how work grows, what is left behind, and a replica's own faults."""

import asyncio
import sys
from contextlib import AsyncExitStack, contextmanager

import aiohttp

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.gateway.peers import forwarding
from mcpfleet.gateway.pipeline.record import Recorder
from tests.bridge.pod import Pod
from tests.fleet.rig import NO_PROBES, reaches, until
from tests.gateway.callers import facts, messages_of, methods
from tests.gateway.conftest import DESK
from tests.gateway.test_calls import started

ASK = {"name": "desk_ask", "arguments": {"method": "roots/list"}}


def declare(replica, name, *tools):
    spec = {"url": "http://127.0.0.1:1", "tools": {"declared": [{"name": tool} for tool in tools]}}
    replica.fleet.apply(Desired("team", name, McpServiceSpec.model_validate(spec), Blocked("Waiting", "")))


@contextmanager
def counting_calls():
    calls = [0]

    def count(*_):
        calls[0] += 1

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(None)


async def test_streams_bare_names_and_uris_cost_no_more_among_a_thousand_services(start, desks, tmp_path):
    async def work(services):
        replica = await start()
        await replica.healthy({"url": f"{desks.url}/{tmp_path.name}/desk"} | NO_PROBES, "desk")
        for number in range(services):
            declare(replica, f"s{number}", f"tool{number}")
        caller = await replica.connect("modern")
        async with AsyncExitStack() as streams:
            await streams.enter_async_context(caller.notifications(["desk://desk"]))
            with counting_calls() as calls:
                heard = [
                    await streams.enter_async_context(caller.notifications(["desk://desk"]))
                    for _ in range(20)
                ]
                declare(replica, "s0", "changed")
                await until(lambda: all(methods(each) == ["tools/list_changed"] for each in heard))
                for _ in range(20):
                    await caller.call("echo")
                    await caller.result("resources/read", {"uri": "desk://desk/1"})
        return calls[0]

    assert await work(1000) < 1.3 * await work(10)


async def test_a_caller_that_hangs_up_on_a_question_leaves_nothing_behind(start, desks, tmp_path):
    replica = await start()
    await replica.healthy({"url": f"{desks.url}/{tmp_path.name}/desk"}, "desk")
    caller, questions = await replica.connect("legacy"), replica.gateway.suspended
    async with caller.post(caller.message("tools/call", ASK)) as response:
        assert (await anext(messages_of(response)))["method"] == "roots/list"
        assert len(questions) == 1
        response.close()
    await until(lambda: not len(questions))


async def test_a_refusal_and_a_hang_up_reach_the_call_that_a_bridge_holds_open(start, tmp_path):
    with Pod(tmp_path, [*DESK, "stdio", "legacy"]) as pod:
        replica = await start()
        replica.fleet.apply(Desired("team", "desk", McpServiceSpec(url=pod.url), pod.target))
        await reaches(replica.fleet.get(("team", "desk")))
        caller, error = await replica.connect("legacy"), {"code": -1, "message": "The user said no."}

        async with caller.post(caller.message("tools/call", ASK)) as response:
            messages = messages_of(response)
            async with caller.post({"jsonrpc": "2.0", "id": (await anext(messages))["id"], "error": error}):
                assert facts(await anext(messages)) == {"error": error}
        async with caller.post(caller.message("tools/call", ASK)) as response:
            await anext(messages_of(response))
            response.close()
        await started(caller, "desk", "cancelled question")
        await replica.fleet.close()


async def test_a_forwarded_call_is_not_run_again_when_its_replica_fails(start, desks, tmp_path, monkeypatch):
    first, second = await start(), await start()
    spec = {"url": f"{desks.url}/{tmp_path.name}/desk"}
    await asyncio.gather(first.healthy(spec, "desk"), second.healthy(spec, "desk"))
    caller = await first.connect("modern")
    state = (await caller.result("tools/call", ASK))["requestState"]

    monkeypatch.setattr(Recorder, "record", None)
    reply = await caller.reply("tools/call", ASK | {"requestState": state}, via=second)
    assert "The gateway failed" in str(reply)
    monkeypatch.undo()
    assert (await caller.ledger("desk")).count("ask None") == 2


async def test_a_copy_of_a_forwarded_call_is_not_run(start, desks, tmp_path, monkeypatch):
    first, second = await start(), await start()
    spec = {"url": f"{desks.url}/{tmp_path.name}/desk"}
    await asyncio.gather(first.healthy(spec, "desk"), second.healthy(spec, "desk"))
    caller = await first.connect("modern")
    state = (await caller.result("tools/call", ASK))["requestState"]
    overheard, send = [], aiohttp.ClientSession.request

    def overhear(session, *args, **options):
        overheard.append((args, options))
        return send(session, *args, **options)

    monkeypatch.setattr(aiohttp.ClientSession, "request", overhear)
    await caller.reply("tools/call", ASK | {"requestState": state}, via=second)
    [(args, options)] = [each for each in overheard if each[0][1].endswith(forwarding.PATH)]
    async with send(caller.http, *args, **options) as response:
        assert response.status == 409
    assert (await caller.ledger("desk")).count("ask None") == 2
