"""Tasks, for callers and servers of both eras."""

import asyncio
import json

import pytest

from mcpfleet.api.credentials import Credential
from mcpfleet.fleet.demand import Demand
from mcpfleet.gateway.tasks.registry import OPEN_PER_CALLER
from tests.fleet.odd_server import text
from tests.fleet.rig import NO_PROBES, until
from tests.gateway.callers import ERAS, messages_of
from tests.gateway.task_server import EXTENSION, FORM, RELATED, TaskServer

TAKES_TASKS = {"elicitation": {}, "extensions": {EXTENSION: {}}}
ANSWER = {"action": "accept", "content": {"name": "Ada"}}
KEY = "k3y-0f-the-s3rver-9f8e7d6c"
both_eras = pytest.mark.parametrize("era", ERAS)


@pytest.fixture(params=ERAS)
async def server(request):
    server = await TaskServer(request.param).start()
    yield server
    await server.stop()


@pytest.fixture
def replica(start, server):
    async def replica(demand=None, **spec):
        it = await start(peered=True)
        it.service = await it.healthy(
            server.spec | NO_PROBES | spec, credentials=(Credential("KEY", KEY),), demand=demand
        )
        return it

    return replica


async def begin(caller, name="svc_work", **arguments):
    params = {"name": name, "arguments": arguments} | ({} if caller.modern else {"task": {"ttl": 60_000}})
    result = await caller.result("tools/call", params)
    task = result if caller.modern else result["task"]
    assert (task["status"], task["ttlMs" if caller.modern else "ttl"]) == ("working", 60_000)
    assert result.get("resultType") == ("task" if caller.modern else None)
    return {"taskId": task["taskId"]}


async def reached(caller, task, status, via=None):
    async def check():
        state = await caller.result("tasks/get", task, via=via)
        assert (state["taskId"], state["status"]) == (task["taskId"], status)
        return state

    return await until(check)


async def refused(caller, method, task):
    return (await caller.reply(method, task | {"inputResponses": {}}))["error"]["code"]


@both_eras
async def test_a_task_asks_and_ends_through_another_replica(server, replica, era):
    one, two = await replica(), await replica()
    caller = await one.connect(era, capabilities=TAKES_TASKS)
    task = await begin(caller)
    await reached(caller, task, "working", two)
    await until(lambda: server.modern or len(server.streams) == 3)
    server.ask()

    state = await reached(caller, task, "input_required", two)
    if caller.modern:
        [(key, request)] = state["inputRequests"].items()
        assert request == {"method": "elicitation/create", "params": FORM}
        await caller.result("tasks/update", task | {"inputResponses": {key: ANSWER}}, via=two)
        assert (await reached(caller, task, "completed", two))["result"] == text("Ada")
    else:
        async with caller.post(caller.message("tasks/result", task), two) as response:
            request = await anext(stream := messages_of(response))
            assert request["params"] == FORM | {"_meta": {RELATED: task}}
            async with caller.post({"jsonrpc": "2.0", "id": request["id"], "result": ANSWER}, two):
                assert (await anext(stream))["result"] == text("Ada") | {"_meta": {RELATED: task}}
        [listed] = (await caller.result("tasks/list", via=two))["tasks"]
        assert (listed["taskId"], listed["status"]) == (task["taskId"], "completed")
    assert len(server.answers) == 1


@both_eras
async def test_errors_cancels_and_credentials(server, replica, era):
    caller = await (await replica()).connect(era, capabilities=TAKES_TASKS)
    tool_error, rpc_error, cancelled = [await begin(caller) for _ in range(3)]
    server.finish("1", result=text(f"bad key {KEY}") | {"isError": True})
    server.finish("2", error={"code": -32050, "message": f"bad key {KEY}"})

    states = [
        await reached(caller, tool_error, "completed" if caller.modern else "failed"),
        await reached(caller, rpc_error, "failed"),
    ]
    if not caller.modern:
        states = [await caller.reply("tasks/result", task) for task in (tool_error, rpc_error)]
        assert await refused(caller, "tasks/cancel", tool_error) == -32602
    assert states[0]["result"]["content"] == text("bad key [redacted]")["content"]
    assert states[1]["error"] == {"code": -32050, "message": "bad key [redacted]"}
    acknowledged = await caller.result("tasks/cancel", cancelled)
    assert acknowledged.get("status") == (None if caller.modern else "cancelled")
    await reached(caller, cancelled, "cancelled")
    assert server.tasks["3"]["status"] == "cancelled"


@both_eras
async def test_a_task_is_its_callers_while_the_caller_may_use_the_tool(server, replica, era):
    one = await replica()
    ann, bob = [await one.connect(era, name, capabilities=TAKES_TASKS) for name in ("ann", "bob")]
    task = await begin(ann)
    methods = ["tasks/get", "tasks/cancel", "tasks/update" if ann.modern else "tasks/result"]

    for method in methods:
        assert [await refused(bob, method, it) for it in (task, {"taskId": "1"})] == [-32602] * 2
    assert await (await one.connect("legacy", "bob")).result("tasks/list") == {"tasks": []}
    assert await refused(await one.connect("modern"), "tasks/get", task) == -32021
    await reached(await one.connect(era, capabilities=TAKES_TASKS), task, "working")

    one.apply(
        one.service.desired.spec.model_dump(exclude_unset=True, by_alias=True)
        | {"access": [{"tools": ["echo"]}]}
    )
    assert [await refused(ann, method, task) for method in methods] == [-32602] * 3
    assert server.tasks["1"]["status"] == "working"


@both_eras
async def test_status_notifications_reach_only_the_caller(server, replica, era):
    one, two = await replica(), await replica()
    caller, other = [await one.connect(era, name, capabilities=TAKES_TASKS) for name in ("ann", "bob")]
    task = await begin(caller)
    if caller.modern:
        wanted = {"notifications": {"taskIds": [task["taskId"]]}}
        opening = [it.post(it.message("subscriptions/listen", wanted), two) for it in (caller, other)]
    else:
        opening = [it.http.get(two.url + it.path, headers=it.headers) for it in (caller, other)]

    async with asyncio.timeout(30), opening[0] as own, opening[1] as others:
        stream = messages_of(own)
        if caller.modern:
            agreed = [(await anext(it))["params"]["notifications"] for it in (stream, messages_of(others))]
            assert agreed == [wanted["notifications"], {"taskIds": []}]
        server.finish(result=text("done"))
        while (heard := await anext(stream)).get("params", {}).get("status") != "completed":
            pass
        assert task["taskId"].encode() not in others.content.read_nowait()
    assert heard["method"] == ("notifications/tasks" if caller.modern else "notifications/tasks/status")
    assert heard["params"]["taskId"] == task["taskId"]
    assert heard["params"].get("result") == (text("done") if caller.modern else None)


@both_eras
async def test_a_caller_without_tasks_gets_the_result(server, replica, era):
    caller = await (await replica()).connect(era)
    calling = asyncio.create_task(caller.try_call("svc_work"))
    await until(lambda: server.tasks)
    server.finish(result=text("done"))
    assert (await calling)["result"]["content"] == text("done")["content"]

    calling = asyncio.create_task(caller.try_call("svc_work"))
    await until(lambda: any(seen.params["taskId"] == "2" for seen in server.saw("tasks/get")))
    calling.cancel()
    await until(lambda: server.tasks["2"]["status"] == "cancelled")


async def test_a_legacy_caller_gets_a_task_for_a_call_that_ends_at_once(server, replica):
    caller = await (await replica()).connect("legacy")
    tools = {it["name"]: it for it in (await caller.result("tools/list"))["tools"]}
    assert tools["svc_work"]["execution"] == {"taskSupport": "optional" if server.modern else "required"}
    task = await begin(caller, "svc_echo", text=f"hi {KEY}")
    await reached(caller, task, "completed")
    assert (await caller.result("tasks/result", task))["content"] == text("hi [redacted]")["content"]


async def test_an_open_task_keeps_its_server_from_scaling_to_zero(server, replica):
    demand = Demand(lambda: None)
    demand.held.set()
    caller = await (await replica(demand)).connect("legacy")
    task = await begin(caller)
    await reached(caller, task, "working")
    assert demand.busy
    server.finish(result=text("done"))
    await until(lambda: not demand.busy)
    await server.stop()
    assert (await caller.result("tasks/result", task))["content"] == text("done")["content"]


async def test_only_a_modern_servers_task_outlives_its_replica(server, replica):
    one, two = await replica(), await replica()
    task = await begin(await one.connect("modern", capabilities=TAKES_TASKS))
    await one.gateway.close(0)
    server.finish(
        result={"content": [{"type": "resource_link", "name": "x", "uri": "x://y#mcpfleet-service=b"}]}
    )
    caller = await two.connect("modern", capabilities=TAKES_TASKS)
    if server.modern:
        assert "x://y#mcpfleet-service=b&mcpfleet-service=svc" in json.dumps(
            await reached(caller, task, "completed")
        )
    else:
        assert await refused(caller, "tasks/get", task) == -32602


@pytest.mark.parametrize("server", ["legacy"], indirect=True)
async def test_a_task_fails_when_its_session_is_lost(server, replica):
    caller = await (await replica()).connect("modern", capabilities=TAKES_TASKS)
    task = await begin(caller)
    server.sessions.clear()
    assert "has ended" in (await reached(caller, task, "failed"))["error"]["message"]


@pytest.mark.parametrize("server", ["modern"], indirect=True)
async def test_a_callers_running_tasks_are_bounded(server, replica):
    one, usual = await replica(), server._state
    server._state = lambda task_id: usual(task_id) | {"pollIntervalMs": 30_000}
    ann, bob = [await one.connect("modern", name, capabilities=TAKES_TASKS) for name in ("ann", "bob")]
    tasks = [await begin(ann) for _ in range(OPEN_PER_CALLER)]
    failure = await ann.failure("svc_work")
    assert (failure["reason"], failure["mayHaveRun"], len(server.tasks)) == (
        "TooManyTasks",
        False,
        len(tasks),
    )
    await begin(bob)
    await ann.result("tasks/cancel", tasks[0])
    await reached(ann, tasks[0], "cancelled")
    await begin(ann)
