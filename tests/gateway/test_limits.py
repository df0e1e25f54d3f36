"""Past a limit, that request alone is refused, and told why."""

import asyncio
import json
from contextlib import suppress

import aiohttp
import psutil
import pytest
from yarl import URL

from mcpfleet.gateway.http.bodies import MAX_HELD_BYTES, MAX_REQUEST_BYTES
from mcpfleet.gateway.mcp.endpoint import MAX_SUBSCRIPTIONS
from mcpfleet.gateway.mcp.streams import STREAMS_PER_CALLER
from mcpfleet.net.http_pool import Pool
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES
from tests.gateway.callers import PREFIX, facts
from tests.support.waiting import eventually_async

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}


async def test_bad_requests_name_their_cause(serve, connect):
    serve()
    old, new = await connect("legacy"), await connect()
    deep = json.dumps(CALL | {"params": {"name": "desk_echo", "arguments": "@"}})
    for body, code, cause in [
        ("{", -32700, "truncated"),
        (b"\xff\xfe", -32700, "not a JSON-RPC message"),
        (json.dumps([CALL]), -32600, "Batches"),
        ('{"id": 1, "method": "ping"}', -32600, "jsonrpc"),
        (json.dumps(CALL), -32602, "params.name"),
        (json.dumps(CALL | {"params": {"name": 3}}), -32602, "params.name"),
        (json.dumps(CALL | {"params": {"_meta": {"a": "x" * 70_000}}}), -32602, "64 KiB"),
        (json.dumps(CALL | {"params": {"_meta": {"a": [{}] * 600}}}), -32602, "500 objects"),
        (json.dumps(CALL | {"id": "x" * 2000}), -32600, "1024 characters"),
        (json.dumps(CALL | {"method": "tools/drop"}), -32601, "tools/drop"),
        (deep.replace('"@"', "[" * 4_000_000 + "]" * 4_000_000), -32700, "nested"),
    ]:
        error = (await old.exchange(None, data=body))[-1]["error"]
        assert (error["code"], cause in error["message"]) == (code, True), error

    echo = {"name": "desk_echo"}
    for message, headers, status, code in [
        (new.message("tools/call", echo), {"Mcp-Name": "desk_die"}, 400, -32020),
        (new.message("tools/call", echo, {PREFIX + "logLevel": "loud"}), {}, 400, -32602),
        (new.message("ping"), {}, 404, -32601),
    ]:
        async with new.post(message, headers=headers) as response:
            assert (response.status, (await response.json())["error"]["code"]) == (status, code)
    assert await new.ledger("desk") == ["ledger None"]


async def test_no_depth_of_nesting_fails_the_gateway(serve, connect):
    serve(era="legacy", stdio=True)
    caller = await connect("legacy")
    for depth in range(940, 1000, 2):
        nested = "[" * depth + "]" * depth
        in_meta = json.dumps(CALL | {"params": {"name": "desk_echo", "_meta": {"a": "@"}}})
        in_error = json.dumps(CALL | {"params": {"name": "desk_nest", "arguments": {"data": nested}}})
        for body in (in_meta.replace('"@"', nested), in_error):
            async with caller.post(None, data=body) as response:
                assert response.status in (200, 400)


async def test_a_request_counts_while_its_call_waits_for_an_answer(serve, connect):
    serve(era="legacy")
    caller = await connect(roots={})
    asking = {"name": "desk_ask", "arguments": {"method": "roots/list", "pad": "x" * (MAX_HELD_BYTES // 5)}}
    parked = [await caller.result("tools/call", asking) for _ in range(4)]
    assert "64 MiB" in (await caller.reply("tools/call", asking))["error"]["message"]

    for asked in parked:
        answers = {key: {"roots": []} for key in asked["inputRequests"]}
        again = {"name": "desk_ask", "inputResponses": answers, "requestState": asked["requestState"]}
        assert facts(await caller.reply("tools/call", again))
    assert "result" in await caller.try_call("desk_big", size=1, pad=asking["arguments"]["pad"])


async def test_endless_headers_are_cut_off(operator):
    reader, writer = await asyncio.open_connection("127.0.0.1", operator.port)
    writer.write(b"GET / HTTP/1.1\r\n" + b"X-Pad: %b\r\n" % (b"x" * 30_000) * 10)
    with suppress(ConnectionResetError):
        assert await asyncio.wait_for(reader.read(), 30) == b""
    writer.close()


async def test_responses_that_nobody_asked_for_end_the_connection():
    ended = asyncio.Event()

    async def babble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        await answered.wait()
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n" * 100)
        with suppress(ConnectionResetError):
            await reader.read()
        ended.set()
        writer.close()

    answered, pool = asyncio.Event(), Pool(aiohttp.TCPConnector(keepalive_timeout=600))
    async with await asyncio.start_server(babble, "127.0.0.1") as server:
        url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        assert (await pool.request("GET", url, {}, None)).status == 204
        answered.set()
        await asyncio.wait_for(ended.wait(), 30)
    await pool.close()


async def test_requests_and_results_work_up_to_their_size_limit(serve, connect):
    serve()
    caller = await connect()

    assert "result" in await caller.try_call("desk_big", size=1, pad="x" * (MAX_REQUEST_BYTES - 1000))
    refused = await caller.try_call("desk_big", size=1, pad="x" * MAX_REQUEST_BYTES)
    assert "limit of 16 MiB" in refused["error"]["message"]
    size = MAX_MESSAGE_BYTES - 1000
    assert (await caller.try_call("desk_big", size=size))["result"]["content"][0]["text"] == "x" * size
    assert (await caller.failure("desk_big", size=MAX_MESSAGE_BYTES))["reason"] == "ResultTooLarge"
    assert (await caller.call("desk_echo"))["tool"] == "echo"


async def test_large_requests_in_flight_are_bounded_for_an_agent(serve, connect):
    serve()
    caller = await connect()
    pad = "x" * (MAX_HELD_BYTES // 5)
    calls = []
    for _ in range(5):
        calls.append(asyncio.create_task(caller.try_call("desk_ask", method="", after="gate", pad=pad)))

    done, _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert "64 MiB" in done.pop().result()["error"]["message"]
    await caller.call("desk_release", tag="gate")
    await asyncio.gather(*calls)
    assert "result" in await caller.try_call("desk_big", size=1, pad=pad)


@pytest.mark.parametrize("per_caller", [False, True])
async def test_calls_in_flight_are_limited(serve, connect, per_caller):
    limit = {"callsInFlight": 2}
    serve(limits={"perCaller": limit} if per_caller else limit)
    first, other = await connect(), await connect()
    calls = [asyncio.create_task(first.try_call("desk_hold", tag="full")) for _ in range(3)]

    done, held = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert "Retry in 1 s" in done.pop().result()["result"]["content"][0]["text"]
    assert ("isError" in (await other.try_call("desk_echo"))["result"]) != per_caller
    for call in held:
        call.cancel()

    async def has_room():
        return facts(await first.try_call("desk_echo"))

    await eventually_async(has_room)


@pytest.mark.parametrize("per_caller", [False, True])
async def test_a_rate_limit_says_when_to_retry(serve, operator, namespace, connect, per_caller):
    limit = {"callsPerSecond": 0.01}
    serve(limits={"perCaller": limit} if per_caller else limit)
    first, other = await connect(), await connect()

    await first.call("desk_echo")
    failure = await first.failure("desk_echo")
    assert (failure["reason"], failure["mayHaveRun"]) == ("RateLimited", False)
    assert 0 < failure["retryAfter"] <= 100
    assert ("isError" in (await other.try_call("desk_echo"))["result"]) != per_caller
    throttled = operator.metric("mcpfleet_tool_calls_total", namespace=namespace, outcome="throttled")
    assert throttled == (1 if per_caller else 2)


async def test_streams_and_subscriptions_are_limited(serve, connect):
    serve()
    caller, other = await connect(), await connect()
    uris = [f"desk://desk/{number}" for number in range(MAX_SUBSCRIPTIONS + 1)]
    reply = await caller.reply("subscriptions/listen", {"notifications": {"resourceSubscriptions": uris}})
    assert str(MAX_SUBSCRIPTIONS) in reply["error"]["message"]

    message = caller.message("subscriptions/listen", {"notifications": {}})
    responses = [await caller.post(message) for _ in range(STREAMS_PER_CALLER + 1)]
    responses.append(await other.post(message))
    assert [response.status for response in responses[-3:]] == [200, 429, 200]
    for response in responses:
        response.close()


async def test_a_caller_that_stops_reading_does_not_grow_our_memory(serve, operator, namespace, connect):
    serve()
    caller = await connect("legacy")
    process = psutil.Process(operator.pid)
    before = process.memory_info().rss
    body = json.dumps(caller.message("tools/call", {"name": "desk_flood", "arguments": {"count": 1000}}))
    head = "".join(f"{name}: {text}\r\n" for name, text in caller.headers.items())
    _, writer = await asyncio.open_connection("127.0.0.1", operator.port)
    writer.write(
        f"POST {caller.path} HTTP/1.1\r\nHost: x\r\n{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )

    ended = {"namespace": namespace, "tool": "flood"}
    await eventually_async(lambda: operator.metric("mcpfleet_tool_calls_total", **ended), interval=0.3)
    assert process.memory_info().rss - before < 40e6  # The server sent 100 MB.
    writer.close()


async def test_a_reply_that_is_too_costly_to_redact_is_withheld(serve, namespace, connect):
    namespace.secret("key", key="hunter2-hunter2")
    serve(env=[{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}}])
    caller = await connect()
    crowded = {"isError": True, "content": [], "items": [1] * 200_000}

    assert (await caller.try_call("desk_raw", result=crowded))["result"]["items"] == crowded["items"]
    masked = (await caller.try_call("desk_raw", result=crowded | {"key": "hunter2-hunter2"}))["result"]
    assert (masked["items"], masked["key"]) == (crowded["items"], "[redacted]")
    failure = await caller.failure("desk_raw", result=crowded | {"key": "hunter2-hunter2 " * 50_001})
    assert (failure["reason"], failure["mayHaveRun"]) == ("ResultTooLarge", True)


async def test_a_routing_header_may_not_come_twice_and_a_close_is_honoured(serve, connect):
    serve()
    caller = await connect()
    envelope = [("MCP-Protocol-Version", "2026-07-28"), ("Mcp-Method", "tools/list")]
    headers = [*caller.headers.items(), *envelope, ("Connection", "close")]
    url, message = caller.operator.url + caller.path, caller.message("tools/list")

    async with caller.http.post(url, json=message, headers=headers) as response:
        assert (response.status, response.headers["Connection"]) == (200, "close")
    async with caller.http.post(url, json=message, headers=[*headers, envelope[1]]) as response:
        assert "more than once" in (await response.json())["error"]["message"]
