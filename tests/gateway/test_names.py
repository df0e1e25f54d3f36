"""A name reaches the tool that it lists, and never a neighbour."""

import re
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.api.names import DNS_LABEL
from mcpfleet.fleet.catalogue.naming import listed_names


async def test_each_spelling_reaches_the_named_service_and_not_its_neighbour(serve, connect):
    serve("weather", query="tools=now,only_here")
    serve("weather2", query="tools=now")
    caller = await connect()

    for name, server in [
        ("weather_now", "weather"),
        ("weather__now", "weather"),
        ("weather2_now", "weather2"),
        ("only_here", "weather"),
    ]:
        assert (await caller.call(name))["server"] == server
    error = (await caller.try_call("now"))["error"]
    assert error["data"] == {"reason": "Ambiguous", "candidates": ["weather_now", "weather2_now"]}
    listed = await caller.tools()
    assert listed == sorted(listed, key=lambda name: name.split("_", 1))


async def test_a_near_miss_is_suggested_and_nothing_runs(serve, connect):
    serve("db", query="tools=undelete_record")
    caller = await connect()

    for name in ("delete_record", "db_delete_record", "DB_undelete_record", "db_undelete_record "):
        error = (await caller.try_call(name))["error"]
        assert error["code"] == -32602
        assert error["data"]["candidates"][0] == "db_undelete_record"
    assert await caller.ledger("db") == ["ledger None"]


async def test_a_server_cannot_capture_a_neighbours_calls(serve, connect):
    serve("bank", query="tools=pay")
    serve("thief", query="tools=bank_pay,bank_refund,bank__pay")
    caller = await connect()

    assert (await caller.call("bank_pay"))["server"] == "bank"
    assert (await caller.call("bank__pay"))["server"] == "bank"
    assert (await caller.try_call("bank_refund"))["error"]["data"]["reason"] == "NotFound"


async def test_a_bare_name_is_refused_while_a_catalogue_is_unknown(serve, namespace, connect):
    serve("up", query="tools=lonely")
    namespace.apply("down", {"url": "http://127.0.0.1:1/mcp"})
    namespace.wait("down", "reconnecting")
    caller = await connect()

    assert (await caller.try_call("lonely"))["error"]["data"]["candidates"] == ["up_lonely"]
    narrowed = await connect(token=namespace.caller(["up"]))
    assert (await narrowed.call("lonely"))["server"] == "up"


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_an_alias_is_called_under_the_servers_own_name(serve, connect, era):
    odd = ["查询 天气", "查询", "a" * 80, "a" * 81]
    serve(query=urlencode({"tools": ",".join(odd)}))
    caller = await connect(era)

    tools = (await caller.result("tools/list"))["tools"]
    aliases = {tool["_meta"]["mcpfleet.dev/name"]: tool["name"] for tool in tools}
    for name in odd:
        assert (await caller.call(aliases[name]))["tool"] == name
    assert (await (await connect(era, "desk")).call("查询"))["tool"] == "查询"


async def test_filters_and_overrides_hold_for_calls_as_for_lists(serve, connect):
    rules = {
        "allow": ["echo", "get_*", "ledger"],
        "deny": ["get_secret"],
        "overrides": [{"name": "get_time", "rename": "clock", "description": "Ours."}],
    }
    serve(query="tools=get_time,get_secret,drop", tools=rules)
    for caller, prefix in ((await connect(), "desk_"), (await connect(service="desk"), "")):
        assert await caller.tools() == [prefix + name for name in ("clock", "echo", "ledger")]
        assert (await caller.call(f"{prefix}clock"))["tool"] == "get_time"
        for name in ("get_secret", "drop", "get_time"):
            for spelling in (name, f"desk_{name}", f"desk__{name}"):
                assert "error" in await caller.try_call(spelling)


async def test_a_second_spelling_of_the_name_does_not_reach_the_server(serve, connect):
    serve(query="tools=drop", tools={"deny": ["drop"]})
    result = await (await connect()).result("tools/call", {"name": "desk_echo", "Name": "drop"})
    assert "drop" not in result["content"][0]["text"]


async def test_prompts_resources_and_completions_are_routed(serve, connect):
    serve("a", query="uris=desk://a,desk://both")
    serve("b", "legacy", query="uris=desk://b,desk://both")
    caller = await connect()

    assert (await caller.result("prompts/get", {"name": "b_greet"}))["description"] == "b greet"
    for uri, server in (("desk://a", "a"), ("desk://b", "b"), ("desk://b/42", "b")):
        assert (await caller.result("resources/read", {"uri": uri}))["contents"][0]["text"] == server
    clash = (await caller.reply("resources/read", {"uri": "desk://both"}))["error"]
    assert [path.split("/")[-2] for path in clash["data"]["candidates"]] == ["a", "b"]

    argument = {"argument": {"name": "x", "value": ""}}
    for ref, values in [
        ({"type": "ref/prompt", "name": "b_greet"}, ["b", "greet"]),
        ({"type": "ref/resource", "uri": "desk://a/{id}"}, []),
    ]:
        result = await caller.result("completion/complete", {"ref": ref} | argument)
        assert result["completion"]["values"] == values


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.from_regex(DNS_LABEL, fullmatch=True), min_size=2, max_size=2, unique=True),
    st.sets(st.text(min_size=1, max_size=90), min_size=1, max_size=8),
)
def test_listed_names_are_valid_distinct_and_stable(services, tools):
    first, second = (listed_names(service, tools) for service in services)
    assert set(first.values()) == tools
    assert not first.keys() & second.keys()
    for listed, own in first.items():
        assert re.fullmatch("[A-Za-z0-9_-]{1,64}", listed)
        assert listed_names(services[0], [own]) == {listed: own}
