"""Event streams: the old HTTP+SSE transport, replies as events, and the stream of notices."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.fleet.odd_server import event, hang, http, open_stream, refuse, reply, text, tool
from tests.fleet.rig import (
    NO_PROBES,
    QUICK,
    STEADY,
    Caller,
    call,
    checks_pass,
    failure_of,
    said,
    times_out,
    until,
)


def first_posts(hook):
    return lambda seen: hook(seen) if seen.method != "GET" and not seen.request.query else None


async def greets_any_method(seen):
    await (await open_stream(seen)).write(b"event: endpoint\ndata: /messages\n\n")
    await hang(seen)


@pytest.mark.parametrize(
    "answer", [http(400), http(404), http(405), refuse(-32600, status=405), greets_any_method]
)
async def test_old_sse_is_found_at_any_url(rig, odd, answer):
    server = await odd(sse=True)
    server.on["*"] = first_posts(answer)
    service = await rig.healthy(server.spec)
    assert server.seen[0].request.method == "POST"
    assert service.status().transport == "sse"
    assert await said(service, text="old") == "old"


@pytest.mark.parametrize(("status", "reason"), [(401, "Unauthorized"), (403, "Forbidden")])
async def test_a_refusal_is_no_reason_to_try_old_sse(rig, odd, status, reason):
    server = await odd(sse=True)
    server.on["*"] = first_posts(http(status))
    assert (await rig.failure(server.spec)).reason == reason
    assert not server.saw("GET")


async def test_a_transport_in_the_spec_is_the_only_one_tried(rig, odd):
    server = await odd(sse=True)
    status = await rig.failure(server.spec | {"transport": "streamable-http"})
    assert status.reason == "NotAnMcpServer" and "spec.transport" in status.state_metadata.error_message
    assert not server.saw("GET")
    server.seen.clear()
    await rig.healthy(server.spec | {"transport": "sse"})
    assert server.seen[0].method == "GET"
    other = await odd("legacy")
    other.on["GET"] = http(400, '{"jsonrpc": "2.0", "error": {"code": -32000, "message": "No session"}}')
    status = await rig.failure(other.spec | {"transport": "sse"}, "other")
    assert "spec.transport" in status.state_metadata.error_message


@pytest.mark.parametrize(
    ("endpoint", "path"),
    [("in", "/a/in"), ("../in", "/in"), ("", "/a/sse"), ("http://127.0.0.1:PORT/in", "/in")],
)
async def test_the_endpoint_is_a_url_reference(rig, odd, endpoint, path):
    server = await odd(sse=True)
    server.endpoint = endpoint.replace("PORT", str(server.port)) + "?session={}"
    await rig.healthy({"url": server.url.replace("/mcp", "/a/sse")})
    assert server.seen[-1].request.path == path


@pytest.mark.parametrize("origin", ["http://127.0.0.1:{}", "//localhost:{}"])
async def test_an_endpoint_on_another_origin_is_refused(rig, odd, origin):
    server, other = await odd(sse=True), await odd()
    server.endpoint = origin.format(other.port) + "/in?session={}"
    assert (await rig.failure(server.spec)).reason == "EndpointRefused"
    assert not other.seen


async def test_a_dropped_stream_is_reopened_and_what_it_missed_is_read(rig, any_server):
    service = await rig.healthy(any_server.spec | NO_PROBES)
    before = set(await until(lambda: any_server.streams))
    any_server.seen.clear()
    any_server.tools.append(tool("missed"))
    any_server.drop_streams()
    await until(lambda: set(any_server.streams) - before and "missed" in service.tools)
    assert bool(any_server.saw("notifications/initialized")) == any_server.sse
    assert await said(service, text="on") == "on"
    assert rig.states["svc"] == STEADY


@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
async def test_events_are_parsed_however_they_are_cut(rig, server, end):
    async def dribble(seen):
        lines = json.dumps(reply(seen, text("天气 🌦")), indent=1, ensure_ascii=False).split("\n")
        fields = ["\ufeff: hello", "", "id: 1", "data:", "", "event:message", *(f"data:{it}" for it in lines)]
        stream = await open_stream(seen, {"Content-Type": "Text/Event-Stream; charset=utf-8"})
        for byte in end.join([*fields, "", ""]).encode():
            await stream.write(bytes([byte]))
            await asyncio.sleep(0)
        await hang(seen)  # Nor does it ever end the stream.

    server.on["tools/call"] = dribble
    assert await said(await rig.healthy(server.spec)) == "天气 🌦"


@pytest.mark.parametrize("answer", [http(400), http(404), http(405), http(200, '{"status": "ok"}')])
async def test_with_no_stream_the_catalogue_is_polled(rig, server, answer):
    server.on["GET"] = answer
    service = await rig.healthy(server.spec | QUICK)
    server.tools.append(tool("new"))
    await until(lambda: "new" in service.tools)
    assert len(server.saw("GET")) == 1
    assert len(server.saw("tools/list")) == 2
    assert rig.states["svc"] == STEADY


@pytest.mark.parametrize("answer", [http(500), http(200, Content_Type="text/event-stream")])
async def test_a_stream_that_always_fails_is_retried_with_backoff(rig, server, answer):
    server.on["GET"] = answer
    loop = asyncio.get_running_loop()
    began = loop.time()
    await checks_pass(await rig.healthy(server.spec | QUICK), 5)
    assert len(server.saw("GET")) <= 2 + loop.time() - began
    assert rig.states["svc"] == STEADY


async def test_a_reply_is_picked_up_after_the_server_ends_its_stream(rig, server):
    def resume(seen):
        if seen.request.headers.get("Last-Event-ID") == "7":
            body = event(reply(server.saw("tools/call")[0], text("later")))
            return web.Response(body=body, content_type="text/event-stream")
        return None

    server.on["tools/call"] = http(200, "id: 7\nretry: 10\ndata:\n\n", Content_Type="text/event-stream")
    server.on["GET"] = resume
    assert await said(await rig.healthy(server.spec)) == "later"
    assert len(server.saw("tools/call")) == 1


async def test_a_reply_may_come_on_the_stream_of_notices(rig, server):
    def elsewhere(seen):
        next(iter(server.streams.values())).put_nowait(reply(seen, text("there")))
        return web.Response(status=202)

    service = await rig.healthy(server.spec | QUICK)
    await until(lambda: server.streams)
    await checks_pass(service, 1)
    server.on["tools/call"] = elsewhere
    assert await said(service) == "there"


async def test_a_stream_that_ends_with_no_reply_fails_the_call(rig, server):
    server.on["tools/call"] = http(200, ": bye\n\n", Content_Type="text/event-stream")
    assert (await failure_of(call(await rig.healthy(server.spec)))).reason == "ConnectionLost"


async def test_callers_with_the_same_progress_token_hear_only_their_own(rig, odd):
    server, both = await odd(sse=True), asyncio.Barrier(2)

    async def report(seen):
        await both.wait()
        token, words = seen.params["_meta"]["progressToken"], seen.params["arguments"]["text"]
        server.push("notifications/progress", params={"progressToken": token, "message": words})

    server.on["tools/call"] = report
    service, callers = await rig.healthy(server.spec), {"a": Caller(), "b": Caller()}
    calls = (
        said(service, caller=caller, meta={"progressToken": 1}, text=name) for name, caller in callers.items()
    )
    assert await asyncio.gather(*calls) == ["a", "b"]
    assert [[params["message"] for _, params in caller.notifications] for caller in callers.values()] == [
        ["a"],
        ["b"],
    ]


async def test_replies_as_events_reuse_their_socket(rig, server):
    async def streamed(seen):
        stream = await open_stream(seen)
        await stream.write(event(reply(seen, text(str(seen.request.transport.get_extra_info("peername"))))))
        await asyncio.sleep(0)
        return stream

    server.on["tools/call"] = streamed
    service = await rig.healthy(server.spec)
    assert len({await said(service) for _ in range(30)}) < 10


@pytest.mark.parametrize(("first", "second", "heard"), [("a", "a", 1), ("a", "b", 0), (None, None, 0)])
async def test_what_a_cancelled_call_may_have_said_reaches_no_other_caller(rig, odd, first, second, heard):
    server, caller = await odd(sse=True), Caller(second)
    service = await rig.healthy(server.spec)
    server.on["tools/call"] = hang
    await times_out(service, server, Caller(first))
    server.on["tools/call"] = lambda _: server.push("notifications/message", params={"data": "private"})
    await call(service, caller=caller)
    assert len(caller.notifications) == heard
