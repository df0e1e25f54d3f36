"""`spec.access`, as callers meet it."""

import asyncio
import fnmatch
import json
import random

import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.desired import Borrowed, Desired
from tests.fleet.odd_server import OddServer, text, tool
from tests.fleet.rig import NO_PROBES, reaches
from tests.gateway.callers import ERROR, methods
from tests.support.waiting import eventually_async

TOOLS = {"get_a": True, "get_b": True, "deploy_app": False, "drop": False}
ANN = [{"kind": "User", "name": "ann"}]


@pytest.fixture
async def server():
    server = await OddServer("modern").start()
    server.tools = [tool(name, annotations={"readOnlyHint": safe}) for name, safe in TOOLS.items()]
    server.capabilities |= {"prompts": {}, "resources": {}}
    server.on["tools/call"] = lambda _: text("1")
    server.on["prompts/list"] = lambda _: {"prompts": [{"name": "greet"}]}
    server.on["prompts/get"] = lambda _: {"messages": []}
    server.on["resources/list"] = lambda _: {"resources": [{"uri": f"d://{it}/a"} for it in ("open", "shut")]}
    server.on["resources/read"] = lambda _: {"contents": []}
    yield server
    await server.stop()


@pytest.fixture
async def ruled(start, server):
    replica = await start()

    async def ruled(*rules):
        await replica.healthy(server.spec | NO_PROBES | {"access": list(rules)})
        return replica

    return ruled


async def outcome(caller, name, arguments="{}"):
    """Sends `arguments` as it is written."""
    message = caller.message("tools/call", {"name": name, "arguments": "HERE"})
    reply = (await caller.exchange(message, data=json.dumps(message).replace('"HERE"', arguments)))[-1]
    return reply["result"].get("_meta", {}).get(ERROR, {}).get("reason", "ran")


async def test_lists_and_calls_agree_with_a_plain_model_of_the_rules(ruled, server):
    chance = random.Random(7)

    def rule():
        fields = {
            "subjects": [{"kind": "User", "name": chance.choice(["ann", "bob"])}],
            "tools": chance.sample(["get_*", "d*", "drop", "*b", "nothing"], 2),
            "readOnly": True,
            "when": f"arguments.n > {chance.randrange(3)}",
        }
        return {key: item for key, item in fields.items() if chance.random() < 0.5}

    def covers(rule, who, name):
        return (
            any(it["name"] == who for it in rule.get("subjects", [{"name": who}]))
            and any(fnmatch.fnmatch(name, glob) for glob in rule.get("tools", "*"))
            and (TOOLS[name] or not rule.get("readOnly"))
        )

    for _ in range(40):
        rules = [rule() for _ in range(chance.randrange(4))]
        replica, who, n = await ruled(*rules), chance.choice(["ann", "bob"]), chance.randrange(4)
        caller = await replica.connect("modern", who)
        covering = {name: [it for it in rules if covers(it, who, name)] for name in sorted(TOOLS)}
        assert await caller.tools() == [f"svc_{name}" for name, found in covering.items() if found], rules
        for name, found in covering.items():
            allowed, before = (
                any(n > int(it.get("when", "> -1").split()[-1]) for it in found),
                len(server.seen),
            )
            assert await outcome(caller, f"svc_{name}", f'{{"n": {n}}}') == (
                "ran" if allowed else "AccessDenied"
            )
            assert sum(seen.method == "tools/call" for seen in server.seen[before:]) == allowed


@pytest.mark.parametrize("padding", ["", "x" * 10_000])
async def test_no_spelling_of_the_arguments_slips_past_a_condition(ruled, padding):
    replica = await ruled({"when": '!has(arguments.env) || arguments.env in ["dev"]'})
    caller = await replica.connect("modern")
    for members, expected in {
        '"env": "dev"': "ran",
        '"other": {"a": 1, "A": 2}': "ran",
        '"env": "prod"': "AccessDenied",
        '"\\u0065nv": "prod"': "AccessDenied",
        '"env": "dev\\u0000prod"': "AccessDenied",
        '"env": "prod", "env": "dev"': "AmbiguousArguments",
        '"env": "dev", "ENV": "prod"': "AmbiguousArguments",
        '"Env": "prod"': "AmbiguousArguments",
    }.items():
        assert await outcome(caller, "svc_drop", f'{{{members}, "pad": "{padding}"}}') == expected, members


async def test_a_runaway_expression_allows_nothing_and_stalls_nobody(ruled):
    doubling = "[1].map(x, [x, x])" + ".map(x, [x, x])" * 28
    rules = [{"tools": ["drop"], "when": f"{doubling} == {doubling}"}, {"tools": ["get_a"]}]
    replica = await ruled(*rules, {"tools": ["get_b"], "when": 'caller.name.matches("^a")'})
    caller = await replica.connect("modern")
    runaway = asyncio.create_task(outcome(caller, "svc_drop"))
    assert await outcome(caller, "svc_get_a") == "ran" and not runaway.done()
    assert await runaway == "AccessDenied"

    async def evaluated_again():  # The namespace first pays for the time that the runaway took.
        return await outcome(caller, "svc_get_b") == "ran"

    await eventually_async(evaluated_again)


async def test_a_bad_expression_is_refused_with_its_position_and_allows_nothing(ruled, server):
    replica = await ruled({})
    service = replica.apply(server.spec | {"access": [{}, {"when": "arguments.env =="}]}, generation=2)
    await reaches(service, "unreachable", "InvalidAccess")
    assert "spec.access[1].when" in service.health.message and "line 1, column 17" in service.health.message
    caller = await replica.connect("modern")
    assert (await caller.tools(), await outcome(caller, "svc_get_a")) == ([], "AccessDenied")


async def test_prompts_resources_subscriptions_and_hints_follow_the_rules(ruled, server):
    replica = await ruled({"subjects": ANN}, {"resources": ["d://open/*"], "tools": ["get_a"]})
    ann, bob = await replica.connect("legacy"), await replica.connect("legacy", "bob")
    assert len((await ann.result("prompts/list"))["prompts"]) == 1
    assert (await bob.result("prompts/list"))["prompts"] == []
    assert [it["uri"] for it in (await bob.result("resources/list"))["resources"]] == ["d://open/a"]
    await bob.result("resources/read", {"uri": "d://open/a"})
    completion = {"ref": {"type": "ref/prompt", "name": "svc_greet"}, "argument": {"name": "a", "value": ""}}
    for method, params in [
        ("prompts/get", {"name": "svc_greet"}),
        ("completion/complete", completion),
        ("resources/read", {"uri": "d://shut/a"}),
        ("resources/read", {"uri": "d://open/%2e%2e/shut/a"}),
        ("resources/subscribe", {"uri": "d://shut/a"}),
    ]:
        assert "error" in await bob.reply(method, params), method
    assert (await bob.try_call("svc_get_c"))["error"]["data"]["candidates"] == ["svc_get_a"]

    async with bob.notifications() as heard:
        await ruled({})
        await eventually_async(lambda: "tools/list_changed" in methods(heard))
    assert len(await bob.tools()) == len(TOOLS)


async def test_a_borrower_can_only_narrow_its_owners_rules(ruled):
    replica = await ruled({"subjects": ANN, "tools": ["get_*"]})
    rename = {"overrides": [{"name": "drop", "rename": "get_c"}]}
    spec = {
        "serviceRef": {"namespace": "team", "name": "svc"},
        "tools": rename,
        "access": [{"tools": ["*_[bc]"]}],
    }
    replica.fleet.apply(
        Desired("other", "svc", McpServiceSpec.model_validate(spec), Borrowed(("team", "svc")))
    )
    await reaches(replica.fleet.get(("other", "svc")))
    ann, bob = [await replica.connect("modern", who, "other") for who in ("ann", "bob")]
    assert (await ann.tools(), await bob.tools()) == (["svc_get_b"], [])
    outcomes = [await outcome(ann, f"svc_get_{letter}") for letter in "abc"]
    assert outcomes == ["AccessDenied", "ran", "AccessDenied"]
