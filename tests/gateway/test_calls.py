"""What a call carries, and how it ends."""

import asyncio
import itertools

import pytest

from tests.gateway.callers import ERAS, PREFIX, facts
from tests.support.waiting import eventually_async

PAIRS = list(itertools.product(ERAS, ERAS))


async def started(caller, service, *entries):
    async def check():
        return set(entries) <= set(await caller.ledger(service))

    await eventually_async(check)


@pytest.mark.parametrize(("era", "server_era"), PAIRS)
async def test_a_result_passes_unchanged_but_for_the_fields_of_an_era(serve, connect, era, server_era):
    serve(era=server_era)
    caller = await connect(era)
    result = {
        "content": [{"type": "future", "n": 2**70, "text": "北京\n\u2028"}],
        "structuredContent": {"a": [1.5, None]},
        "x-unknown": {"kept": True},
        "_meta": {"vendor/key": 1},
    }
    ours = {"resultType": "complete"} if caller.modern else {}
    assert (await caller.try_call("desk_raw", result=result))["result"] == result | ours

    read = await caller.result("resources/read", {"uri": "desk://desk"})
    assert read.get("cacheScope") == ("private" if caller.modern else None)
    assert read.get("ttlMs") == ({"modern": 5000, "legacy": 0}[server_era] if caller.modern else None)
    listed = await caller.result("tools/list")
    assert listed.get("cacheScope") == ("private" if caller.modern else None)
    assert listed["tools"][0]["x-extra"] == 1

    error = {"code": 7, "message": "No.", "data": {"why": [1]}}
    assert (await caller.try_call("desk_fail", error=error))["error"] == error
    scalar = (await caller.try_call("desk_raw", result={"content": [], "structuredContent": 3}))["result"]
    assert ("structuredContent" in scalar) == caller.modern


@pytest.mark.parametrize("era", ERAS)
async def test_the_server_gets_routing_headers_and_trace_context_but_no_token(serve, connect, era):
    serve()
    caller = await connect(era)
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    params = {"name": "desk_region", "arguments": {"region": "eu"}}
    headers = {"Mcp-Param-Region": "eu", "traceparent": parent, "Cookie": "mine=1"}
    seen = facts(await caller.reply("tools/call", params, {"vendor/key": 1}, headers=headers))

    assert (seen["headers"]["Mcp-Name"], seen["headers"]["Mcp-Param-Region"]) == ("region", "eu")
    assert seen["params"]["_meta"].items() >= {"traceparent": parent, "vendor/key": 1}.items()
    assert caller.headers["Authorization"][7:] not in str(seen)
    assert "mine=1" not in str(seen)
    if caller.modern:
        wrong = await caller.reply("tools/call", params, headers={"Mcp-Param-Region": "us"})
        assert wrong["error"]["code"] == -32020


@pytest.mark.parametrize("stdio", [False, True])
async def test_the_same_id_and_progress_token_from_many_callers_never_cross(serve, namespace, connect, stdio):
    serve(era="legacy", stdio=stdio)
    token = namespace.caller()

    async def one(number):
        caller = await connect(ERAS[number % 2], token=token)
        params = {"name": "desk_progress", "arguments": {"tag": str(number)}}
        *notifications, reply = await caller.exchange(
            caller.message("tools/call", params, {"progressToken": "t"}, 1)
        )
        assert (reply["id"], facts(reply)["params"]["arguments"]) == (1, params["arguments"])
        expected = [{"progressToken": "t", "progress": step, "message": str(number)} for step in range(3)]
        assert [notice["params"] for notice in notifications] == expected

    await asyncio.gather(*map(one, range(20)))


@pytest.mark.parametrize("server_era", ERAS)
async def test_log_messages_follow_each_callers_own_level(serve, connect, server_era):
    serve(era=server_era)

    async def levels(caller, meta=None):
        message = caller.message("tools/call", {"name": "desk_log", "arguments": {}}, meta)
        return [notice["params"]["level"] for notice in (await caller.exchange(message))[:-1]]

    new, old = await connect("modern"), await connect("legacy")
    assert await levels(new) == []
    assert await levels(new, {PREFIX + "logLevel": "warning"}) == ["error"]
    assert await levels(old) == ["debug", "error"]
    await old.result("logging/setLevel", {"level": "error"})
    assert await levels(old) == ["error"]


@pytest.mark.parametrize(("server_era", "stdio"), list(itertools.product(ERAS, [False, True])))
async def test_a_cancel_reaches_the_server_and_spares_the_same_id_of_another(
    serve, connect, server_era, stdio
):
    serve(era=server_era, stdio=stdio)
    new, old, other = await connect("modern"), await connect("legacy"), await connect("legacy")
    calls = {
        tag: asyncio.create_task(
            caller.exchange(
                caller.message("tools/call", {"name": "desk_hold", "arguments": {"tag": tag}}, id=9)
            )
        )
        for tag, caller in (("new", new), ("old", old), ("other", other))
    }
    await started(new, "desk", "hold new", "hold old", "hold other")

    calls["new"].cancel()
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 9}}
    async with old.post(notice) as response:
        assert response.status == 202
    assert await calls["old"] == []
    await started(new, "desk", "cancelled new", "cancelled old")
    await new.call("desk_release", tag="other")
    assert facts((await calls["other"])[-1])["tool"] == "hold"


async def test_a_slow_call_ends_at_its_timeout_and_the_service_stays_healthy(serve, namespace, connect):
    serve(limits={"toolTimeouts": {"hold": "1500ms"}})
    caller = await connect()

    failure = await caller.failure("desk_hold", tag="slow")
    assert (failure["reason"], failure["state"], failure["mayHaveRun"]) == ("Timeout", "healthy", True)
    assert "1.5 s" in failure["text"]
    await started(caller, "desk", "cancelled slow")
    assert (await caller.ledger("desk")).count("hold slow") == 1


async def test_a_server_that_dies_in_mid_call_fails_it_and_is_not_asked_again(serve, connect):
    serve(stdio=True)
    caller = await connect()

    failure = await caller.failure("desk_die")
    assert (failure["reason"], failure["mayHaveRun"]) == ("ProcessExited", True)
    assert await caller.ledger("desk") == ["ledger None"]


@pytest.mark.parametrize("era", ERAS)
async def test_a_call_to_a_dead_service_says_why_and_connects_at_once_when_it_is_back(
    serve, namespace, own_desk, connect, era
):
    serve(era=era, server=own_desk)
    caller = await connect()
    own_desk.kill()
    namespace.wait("desk", "reconnecting")

    failure = await caller.failure("desk_echo")
    assert (failure["state"], failure["reason"]) == ("reconnecting", "ConnectionRefused")
    assert failure["retryAfter"] > 0
    assert "It was not run. The next attempt to connect is in" in failure["text"]
    assert "desk_echo" in await caller.tools()
    assert (await caller.reply("prompts/get", {"name": "desk_greet"}))["error"]["data"][
        "state"
    ] == "reconnecting"

    own_desk.start()
    assert (await caller.call("desk_echo"))["tool"] == "echo"


async def test_a_frozen_server_delays_nobody_else(serve, own_desk, connect):
    serve("frozen", server=own_desk)
    serve("fine")
    caller = await connect()
    own_desk.freeze()
    stuck = [asyncio.create_task(caller.call("frozen_echo")) for _ in range(20)]

    assert {"frozen_echo", "fine_echo"} <= set(await caller.tools())
    assert (await caller.call("fine_echo"))["server"] == "fine"
    assert not any(task.done() for task in stuck)
    own_desk.thaw()
    await asyncio.gather(*stuck)


@pytest.mark.parametrize("change", ["spec", "secret", "suspend", "delete"])
async def test_a_call_in_flight_outlives_a_change(serve, namespace, desks, connect, change):
    namespace.secret("key", tag="first-value")  # It is no credential, so the echo shows it.
    env = [{"name": "TAG", "valueFrom": {"secretKeyRef": {"name": "key", "key": "tag"}}}]
    spec = {"url": f"{desks.url}/{namespace}/desk?era=legacy", "env": env, "headers": {"X-Tag": "$(TAG)"}}
    serve(**spec)
    serve("twin", url=spec["url"])
    caller = await connect()
    call = asyncio.create_task(caller.call("desk_hold", tag="long"))
    await started(caller, "twin", "hold long")

    async def changed():
        reply = await caller.try_call("desk_echo")
        return "first-value" not in str(reply)

    match change:
        case "spec":
            namespace.apply("desk", spec | {"headers": {"X-Tag": "another"}})
        case "secret":
            namespace.secret("key", tag="second-value")
        case "suspend":
            namespace.apply("desk", spec | {"suspend": True})
            namespace.wait("desk", "disconnecting")
            assert "stays off" in (await caller.failure("desk_echo"))["text"]
            assert "desk_echo" not in await caller.tools()
        case "delete":
            namespace.delete("desk")
    await eventually_async(changed)
    await caller.call("twin_release", tag="long")
    assert (await call)["tool"] == "hold"


async def test_a_secret_that_a_server_echoes_is_kept_out_of_errors_and_notices(serve, namespace, connect):
    namespace.secret("key", key="hunter2-hunter2")
    serve(env=[{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}}], stdio=True)
    caller = await connect("legacy")
    failed = {"content": [{"type": "text", "text": "bad key hunter2-hunter2"}], "isError": True}

    seen = [
        await caller.try_call("desk_raw", result=failed),
        await caller.try_call("desk_fail", error={"code": 1, "message": "hunter2-hunter2"}),
        await caller.try_call("desk_fail", error={"code": 1, "message": "", "data": ["hunter2-hunter2"]}),
        (
            await caller.exchange(
                caller.message("tools/call", {"name": "log", "arguments": {"tag": "hunter2-hunter2"}})
            )
        )[0],
    ]
    for message in seen:
        assert "[redacted]" in str(message)
        assert "hunter2" not in str(message)
