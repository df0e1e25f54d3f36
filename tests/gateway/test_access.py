"""The gateway's own part of access. The decisions themselves are tested with the access package."""

import json

from tests.gateway.callers import methods
from tests.support.waiting import eventually_async


async def test_outsiders_learn_nothing_about_what_exists(serve, namespace, new_namespace, connect):
    serve()
    account = namespace.account()
    namespace.grant(account)
    empty, stranger = new_namespace(), new_namespace().caller()

    for token, status in (("nonsense", 401), (namespace.token(account, "other"), 401), (stranger, 403)):
        answers = set()
        for within, service in ((namespace, None), (namespace, "desk"), (namespace, "none"), (empty, None)):
            caller = await connect(service=service, token=token, within=within)
            async with caller.post(caller.message("tools/list")) as response:
                answers.add((response.status, (await response.text()).replace(within.name, "")))
        assert [got for got, _ in answers] == [status]


async def test_a_narrowed_grant_hides_the_other_services(serve, namespace, connect):
    serve("mine")
    serve("theirs", query="tools=payroll")
    caller = await connect(token=namespace.caller(["mine"]))

    assert {name.split("_")[0] for name in await caller.tools()} == {"mine"}
    for name in ("theirs_payroll", "payroll", "theirs_payrol"):
        error = (await caller.try_call(name))["error"]
        assert "theirs" not in str(error["data"])
    unread = (await caller.reply("resources/read", {"uri": "desk://theirs"}))["error"]["data"]
    assert unread["reason"] == "NotFound" and "theirs" not in str(unread["candidates"])


async def test_only_loopback_origins_pass_by_default(serve, connect):
    serve()
    caller = await connect()
    for origin, status in [
        ("http://localhost:6274", 200),
        ("https://127.0.0.1", 200),
        ("http://[::1]:80", 200),
        ("http://localhost.example.com", 403),
        ("http://127.0.0.1.example.com", 403),
        ("null", 403),
    ]:
        async with caller.post(caller.message("tools/list"), headers={"Origin": origin}) as response:
            assert response.status == status, origin


async def test_a_session_is_good_only_for_its_caller(serve, connect):
    serve()
    owner, thief = await connect("legacy"), await connect("legacy")
    for session in (owner.headers["Mcp-Session-Id"], thief.headers["Mcp-Session-Id"][:-4], "é"):
        async with thief.post(thief.message("ping"), headers={"Mcp-Session-Id": session}) as response:
            assert response.status == 404


async def test_a_revocation_ends_open_streams(serve, namespace, connect):
    serve()
    account = namespace.account()
    binding = namespace.grant(account)
    new, old = [await connect(era, token=namespace.token(account)) for era in ("modern", "legacy")]

    async with new.notifications() as heard, old.notifications() as also_heard:
        namespace.revoke(binding)
        await eventually_async(lambda: methods(heard + also_heard) == [None, None])
    assert (await new.try_call("desk_echo"))["error"]["data"]["reason"] == "Forbidden"


async def test_the_route_between_replicas_takes_no_callers_request(serve, connect):
    serve()
    caller = await connect("legacy")
    caller.path = "/replica"
    forged = {"Mcpfleet-Replica": caller.headers["Mcp-Session-Id"]}
    async with caller.post(caller.message("tools/list"), headers=forged) as response:
        assert response.status == 410


async def test_calls_and_refusals_are_audited_without_their_content(serve, operator, namespace, connect):
    serve()
    caller = await connect()
    parent = {"traceparent": f"00-{'c' * 32}-{'d' * 16}-01"}
    await caller.reply("tools/call", {"name": "desk_echo", "arguments": {"text": "confidential"}}, parent)
    await caller.try_call("desk_nothing\n")
    await caller.reply("tools/call", {"name": "desk_echo"}, headers={"Mcp-Name": "other"})
    await (await connect(token="nonsense")).try_call("desk_echo")

    def lines():
        found = [json.loads(line) for line in operator.log.splitlines() if f'"agent":"{namespace}"' in line]
        return len(found) == 4 and found

    ok, unknown, mismatched, stranger = await eventually_async(lines)
    assert ok["caller"].startswith(f"system:serviceaccount:{namespace}:")
    assert (ok["service"], ok["tool"], ok["outcome"], ok["trace_id"]) == ("desk", "echo", "ok", "c" * 32)
    assert ok["duration_ms"] > 0
    assert (unknown["tool"], unknown["outcome"], unknown["reason"]) == (
        "desk_nothing\n",
        "refused",
        "NotFound",
    )
    assert (mismatched["outcome"], mismatched["reason"]) == ("refused", "-32020")
    assert (stranger["caller"], stranger["reason"]) == (None, "Unauthorized")
    assert "confidential" not in operator.log
    assert operator.metric("mcpfleet_tool_calls_total", namespace=namespace) == 1
