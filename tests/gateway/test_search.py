"""The search endpoint, and the parameters that narrow an endpoint."""

import json
import subprocess

import pytest

from mcpfleet.api.search_tools import DEFAULT_MODEL
from tests.fleet.odd_server import OddServer, text, tool
from tests.fleet.rig import NO_PROBES
from tests.gateway.callers import ERAS, ERROR, facts
from tests.gateway.test_replicas import known_to
from tests.support.operators import MCPFLEET
from tests.support.tools import search_model
from tests.support.waiting import eventually, eventually_async

TOOLS = [
    tool("readFile", description="Gives the contents of a file.", annotations={"readOnlyHint": True}),
    tool("drop_table", description="Deletes a table and all its rows."),
    tool("forecast", description="Tells tomorrow's weather for a city."),
    tool("fanyi", description="把中文翻译成英文"),
]


@pytest.fixture
async def server():
    server = await OddServer("modern").start()
    server.tools, server.on["tools/call"] = TOOLS, lambda seen: text(f'"{seen.params["name"]}"')
    yield server
    await server.stop()


async def at(replica, path, era="modern"):
    caller = await replica.connect("modern")
    caller.path, caller.modern = f"/agents/team/{path}", era == "modern"
    return await caller.connect()


async def found(caller, query, **more):
    result = (await caller.try_call("search_tools", query=query, **more))["result"]
    return [each["name"] for each in result["structuredContent"]["tools"]]


async def call(caller, name, arguments=None):
    return await caller.reply(
        "tools/call", {"name": "call_tool", "arguments": {"name": name, "arguments": arguments}}
    )


@pytest.mark.parametrize("era", ERAS)
async def test_an_agent_with_2000_tools_lists_two_and_finds_and_calls_the_right_one(start, server, era):
    server.tools = TOOLS + [
        tool(f"t{number}", description=f"Counts the widgets of kind {number}.") for number in range(2000)
    ]
    replica = await start()
    await replica.healthy(server.spec | NO_PROBES)
    caller = await at(replica, "search/mcp", era)
    assert await caller.tools() == ["search_tools", "call_tool"]
    for query, name in {
        "deleting tables": "svc_drop_table",
        "read a file": "svc_readFile",
        "widgets of kind 1234": "svc_t1234",
        "翻译": "svc_fanyi",
        "svc_t7": "svc_t7",
    }.items():
        assert (await found(caller, query))[0] == name
    assert len(await found(caller, "widgets", limit=50)) == 50 and await found(caller, "zebra") == []
    assert facts(await call(caller, "svc_forecast", {"city": "Oslo"})) == "forecast"
    assert server.saw("tools/call")[0].params["arguments"] == {"city": "Oslo"}

    mistakes = [await call(caller, "svc_forcast"), await call(caller, "svc_forecast", "{}")]
    mistakes += [await caller.try_call("search_tools", **given) for given in ({}, {"query": "a", "limit": 0})]
    assert [it["result"]["_meta"][ERROR]["reason"] for it in mistakes] == [
        "NotFound",
        *["InvalidArguments"] * 3,
    ]
    assert "call_tool" in (await caller.try_call("svc_forecast"))["error"]["message"]


async def test_a_caller_finds_and_calls_only_what_it_may_and_has_selected(start, server):
    replica = await start()
    await replica.healthy(server.spec | NO_PROBES, "all")
    await replica.healthy(server.spec | NO_PROBES | {"access": [{"tools": ["forecast"]}]}, "ruled")
    words = "file table weather"
    caller = await at(replica, "search/mcp?services=ruled")
    assert await found(caller, words) == ["ruled_forecast"]
    refused = [await call(caller, name) for name in ("ruled_drop_table", "all_forecast")]
    assert [it["result"]["_meta"][ERROR]["reason"] for it in refused] == ["AccessDenied", "NotFound"]

    caller = await at(replica, "search/mcp?readOnly=true")
    assert await found(caller, words) == ["all_readFile"]
    assert (await call(caller, "all_drop_table"))["result"]["isError"]
    for path, listed, other in [
        ("mcp?readOnly=true&services=all,ruled", "all_readFile", "all__drop_table"),
        ("services/all/mcp?readOnly=true", "readFile", "drop_table"),
    ]:
        caller = await at(replica, path)
        assert await caller.tools() == [listed] and "error" in await caller.try_call(other)
    assert server.saw("tools/call") == []

    for query in ("readOnly=1", "readonly=true", "services=", "services=nope", "services=all&services=ruled"):
        caller = await at(replica, f"mcp?{query}")
        async with caller.post(caller.message("tools/list")) as response:
            assert response.status == 400, query


async def test_the_index_follows_the_catalogue_and_its_memory_is_counted(start, server):
    replica = await start()
    await replica.healthy(server.spec | NO_PROBES)
    budget = replica.fleet.runtime.budget("team")
    caller, before = await at(replica, "search/mcp"), budget.held
    assert await found(caller, "weather") == ["svc_forecast"]
    with_index = budget.held
    assert with_index > before + 4000 * len(TOOLS)
    await replica.healthy(server.spec | NO_PROBES | {"tools": {"deny": ["forecast"]}})
    assert await found(caller, "weather") == [] and budget.held < with_index


async def test_meaning_finds_a_tool_that_shares_no_word_with_the_query(start, server):
    replica = await start(search_model=str(search_model(DEFAULT_MODEL)))
    await replica.healthy(server.spec | NO_PROBES)
    caller = await at(replica, "search/mcp")

    async def by_meaning():
        return await found(caller, "should I bring an umbrella", limit=1)

    assert await eventually_async(by_meaning) == ["svc_forecast"]


async def test_call_tool_is_forwarded_and_audited_as_the_real_tool(
    serve, operator, second, namespace, connect
):
    serve(session="PerCaller", era="legacy")
    await known_to(second, connect)
    caller = await connect()
    caller.path = caller.path.replace("/mcp", "/search/mcp")
    counts = [
        facts(
            await caller.reply(
                "tools/call", {"name": "call_tool", "arguments": {"name": "desk_count"}}, via=via
            )
        )
        for via in (operator, second)
    ]
    assert [each["count"] for each in counts] == [1, 2]
    line = f'"agent":"{namespace}","service":"desk","method":"tools/call","tool":"count"'
    eventually(lambda: operator.log.count(line) == 2)


def test_the_commands_search(serve, operator, namespace, tmp_path):
    serve()
    (tmp_path / "token").write_text(namespace.caller())
    options = ["-n", namespace.name, "--url", operator.url, "--token-file", tmp_path / "token"]

    def run(*words, stdin=""):
        return subprocess.check_output([*MCPFLEET, *words, *options], input=stdin, text=True)

    assert run("tools", "--search", "ledger", "--limit", "1", "-o", "name") == "desk_ledger\n"
    listed = json.loads(run("connect", "--search", stdin='{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n'))
    assert [each["name"] for each in listed["result"]["tools"]] == ["search_tools", "call_tool"]
