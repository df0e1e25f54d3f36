"""Servers that restart, hang, throttle, redirect and otherwise bend the rules of a connection."""

import asyncio
import json

import pytest
from aiohttp import web

from mcpfleet.fleet.runtime import SupervisorLimits
from mcpfleet.protocol.errors import JsonRpcError
from tests.fleet.odd_server import LEGACY, MODERN, Gate, hang, http, once, refuse, reply, text
from tests.fleet.rig import (
    IMPATIENT,
    NO_PROBES,
    QUICK,
    STEADY,
    call,
    checks_pass,
    failure_of,
    reaches,
    said,
    times_out,
    until,
)


@pytest.mark.parametrize(
    "refusal",
    [
        http(404),
        http(400, "Bad Request: No valid session ID provided"),
        refuse(-32000, "No valid session ID", 400),
        refuse(-32001, "Session not found", 404),
        http(401, "Unauthorized: Session not found"),
    ],
)
async def test_a_forgotten_session_is_renewed_and_the_caller_sees_nothing(rig, server, refusal):
    server.unknown_session = refusal
    service = await rig.healthy(server.spec | NO_PROBES)
    server.sessions.clear()
    assert await said(service, text="again") == "again"
    assert len(server.saw("initialize")) == 2
    assert rig.states["svc"] == STEADY


@pytest.mark.parametrize(
    "refusal", [http(404), refuse(-32000, "Unknown session"), refuse(-32603, "Nicht gefunden")]
)
async def test_a_probe_renews_a_forgotten_session(rig, server, refusal):
    server.unknown_session = refusal
    service = await rig.healthy(server.spec | QUICK)
    server.sessions.clear()
    await until(lambda: server.sessions)
    await checks_pass(service)
    assert rig.states["svc"] == STEADY


@pytest.mark.parametrize("era", ["modern", "legacy"])
@pytest.mark.parametrize("answer", [http(status) for status in (200, 400, 404, 405, 500, 502, 503)])
async def test_a_call_that_may_have_run_is_not_sent_again(rig, odd, era, answer):
    server = await odd(era)
    service = await rig.healthy(server.spec | NO_PROBES)
    connection = await service.backend.connect()
    server.on["tools/call"] = answer
    await failure_of(call(service))
    await checks_pass(service, 1)
    assert len(server.saw("tools/call")) == 1
    assert await service.backend.connect() is connection


async def test_a_tools_own_401_about_a_session_is_not_taken_for_ours(rig, server):
    service = await rig.healthy(server.spec)
    server.on["tools/call"] = http(401, "Your CRM session has expired")
    assert (await failure_of(call(service))).reason == "Unauthorized"
    assert len(server.saw("tools/call")) == 1


async def test_a_late_server_is_found_even_from_unreachable(rig, any_server):
    await any_server.stop()
    service = rig.apply(any_server.spec | {"reconnect": {"maxDelay": "100ms", "unreachableAfter": 3}})
    status = (await reaches(service, "unreachable", "ConnectionRefused")).status()
    assert status.state_metadata.next_retry_time and status.state_metadata.reconnect_attempts >= 3
    await any_server.start()
    await reaches(service)
    assert rig.states["svc"] == ["initializing", "reconnecting", "unreachable", "healthy"]


async def test_a_caller_prompts_an_attempt_but_a_crowd_only_one(rig, server):
    server.on["*"] = http(503)
    rig.fleet.runtime.limits = SupervisorLimits(first_retry=3600)
    service = rig.apply(server.spec)
    await reaches(service, "reconnecting", "ServerError")
    failures = await asyncio.gather(*(failure_of(call(service)) for _ in range(20)))
    assert {failure.reason for failure in failures} == {"ServerError"}
    assert len(server.seen) == 2
    del server.on["*"]
    assert await said(service, text="back") == "back"


async def test_death_in_mid_call_fails_the_call_and_shows_without_a_timed_probe(rig, any_server):
    service = await rig.healthy(any_server.spec | NO_PROBES)
    any_server.on["tools/call"] = gate = Gate()
    calling = asyncio.create_task(failure_of(call(service)))
    await gate.reached.wait()
    await any_server.stop()
    assert (await calling).reason in ("ConnectionLost", "SessionLost")
    await reaches(service, "reconnecting", "ConnectionRefused")
    await any_server.start()
    await reaches(service)
    assert len(any_server.saw("tools/call")) == 1


async def test_a_frozen_server_goes_through_warning_and_comes_back(rig, any_server):
    service = await rig.healthy(any_server.spec | IMPATIENT)
    any_server.on["*"] = gate = Gate()
    await times_out(service, any_server)
    await reaches(service, "reconnecting", "Timeout")
    gate.opened.set()
    await reaches(service)
    assert rig.states["svc"][:4] == [*STEADY, "warning", "reconnecting"]
    assert len(any_server.saw("tools/call")) == 1


async def test_a_slow_call_alone_is_cancelled(rig, any_server):
    service = await rig.healthy(any_server.spec | QUICK)
    any_server.on["tools/call"] = once(gate := Gate())
    slow = asyncio.create_task(call(service))
    await gate.reached.wait()
    assert await said(service, text="quick") == "quick"
    slow.cancel()
    first = any_server.saw("tools/call")[0]
    if any_server.era == "modern":
        await until(lambda: first.request.transport is None)
    else:
        [notice] = await until(lambda: any_server.saw("notifications/cancelled"))
        assert notice.params["requestId"] == first.message["id"]
    await checks_pass(service)
    assert rig.states["svc"] == STEADY


async def test_missed_probes_are_excused_until_the_oldest_calls_deadline_and_no_longer(rig, server):
    service = await rig.healthy(server.spec | IMPATIENT)
    server.on["tools/call"] = gate = Gate()
    busy = asyncio.create_task(call(service, timeout=60))
    await gate.reached.wait()
    server.on["ping"], pings = hang, len(server.saw("ping"))
    await until(lambda: len(server.saw("ping")) >= pings + 3)
    assert rig.states["svc"] == STEADY
    await times_out(service, server)
    await reaches(service, "reconnecting")
    busy.cancel()


@pytest.mark.parametrize(
    ("answer", "probe"),
    [
        (refuse(-32601), "ping"),
        (refuse(-32603, status=500), "ping"),
        (lambda _: "pong", "ping"),
        (http(200), "resources/templates/list"),
        (http(200, "pong"), "resources/templates/list"),
        (http(400), "resources/templates/list"),
        (http(501), "resources/templates/list"),
        (hang, "resources/templates/list"),
    ],
)
async def test_a_server_that_is_odd_about_ping_stays_healthy(rig, server, answer, probe):
    server.on["ping"] = answer
    service = await rig.healthy(server.spec | (IMPATIENT if answer is hang else QUICK))
    await checks_pass(service, 2)
    assert server.seen[-1].method == probe
    assert rig.states["svc"] == STEADY


async def test_a_probe_that_meets_a_closing_socket_is_no_failure(rig, server):
    service = await rig.healthy(server.spec | QUICK)
    server.on["ping"] = once(lambda seen: seen.request.transport.abort())
    await checks_pass(service, 2)
    assert rig.states["svc"] == STEADY


@pytest.mark.parametrize(
    "answer",
    [
        *(hang, refuse(-32601), refuse(-32602), http(400), http(404), http(422), http(500), http(200)),
        *(http(202), lambda _: {}, lambda _: {"supportedVersions": [LEGACY]}),
        lambda seen: seen.request.transport.abort(),
    ],
)
async def test_a_server_that_is_odd_about_discover_gets_initialize(rig, server, answer):
    server.on["server/discover"] = answer
    service = await rig.healthy(server.spec | QUICK | {"timeouts": {"connect": "1s"}})
    assert service.status().protocol_version == LEGACY


async def test_an_outage_does_not_select_the_old_era(rig, odd):
    server = await odd("modern")
    server.on["*"] = once(http(503))
    service = await rig.healthy(server.spec | QUICK)
    assert service.status().protocol_version == MODERN
    assert not server.saw("initialize")


async def test_a_new_era_server_needs_no_discover(rig, odd):
    server = await odd("modern")
    server.on["server/discover"] = refuse(-32601, status=404)
    service = await rig.healthy(server.spec | QUICK)
    await checks_pass(service, 2)
    assert (service.status().protocol_version, service.status().tools) == (MODERN, ["echo"])
    assert len(server.saw("initialize")) == 1


async def test_a_server_replaced_behind_its_url_is_noticed(rig, odd):
    server = await odd("modern")
    service = await rig.healthy(server.spec | QUICK)
    server.version = "2"
    await until(lambda: service.status().server.version == "2")
    server.era = "legacy"
    await until(lambda: service.status().protocol_version == LEGACY)
    assert rig.states["svc"] == STEADY


@pytest.mark.parametrize(
    "result",
    [
        {"protocolVersion": "2024-10-07", "capabilities": None},
        {"protocolVersion": "1.0", "serverInfo": {"name": "x", "version": 3}},
        {
            "capabilities": {"tools": True, "prompts": {}, "resources": []},
            "serverInfo": "x",
            "instructions": 1,
        },
    ],
)
async def test_gaps_in_the_greeting_are_harmless(rig, server, result):
    server.on |= {"initialize": lambda _: result, "notifications/initialized": http(400)}
    assert await said(await rig.healthy(server.spec), text="ok") == "ok"


def accepts_only(token):
    refusal = http(401, "token expired")
    return lambda seen: None if seen.request.headers["Authorization"] == token else refusal(seen)


async def test_a_401_rereads_the_secret_and_the_call_goes_through(rig, any_server):
    async def reread(_):
        rig.apply(spec, target={"headers": {"Authorization": "new-token"}})

    spec = any_server.spec | NO_PROBES
    rig.fleet.reread = reread
    service = await rig.healthy(spec, target={"headers": {"Authorization": "old-token"}})
    any_server.on["*"] = accepts_only("new-token")
    assert await said(service, text="in") == "in"
    assert rig.states["svc"] == STEADY


async def test_a_401_with_no_new_secret_is_reported_and_backed_off(rig, server):
    rereads = []

    async def reread(key):
        rereads.append(key)

    rig.fleet.reread = reread
    service = await rig.healthy(server.spec | {"headers": {"Authorization": "old-token"}})
    server.on["*"] = accepts_only("new-token")
    assert (await failure_of(call(service))).reason == "Unauthorized"
    await until(lambda: service.health.reconnect_attempts == 1)
    assert (service.health.state, service.health.reason) == ("reconnecting", "Unauthorized")
    assert service.health.next_retry - service.health.last_failure >= 1.5
    assert rereads == [("team", "svc")]


@pytest.mark.parametrize(
    ("header", "seconds"), [("120", 120), ("Fri, 01 Jan 2100 00:00:00 GMT", 300), ("soon", 1)]
)
async def test_a_429_at_the_handshake_waits_and_counts_no_attempt(rig, server, header, seconds):
    server.on["*"] = http(429, Retry_After=header)
    status = await rig.failure(server.spec)
    assert (status.state, status.reason) == ("initializing", "RateLimited")
    metadata = status.state_metadata
    assert metadata.reconnect_attempts == 0
    assert (
        seconds
        <= (metadata.next_retry_time - metadata.state_entered_time).total_seconds() + 0.01
        < seconds + 30
    )


@pytest.mark.parametrize(
    ("refusal", "reason"), [(http(421), "HostNotAllowed"), (http(403, "Invalid Host header"), "Forbidden")]
)
async def test_allowed_hosts_are_named_and_a_host_header_mends_it(rig, server, refusal, reason):
    server.on["*"] = lambda seen: None if seen.request.host == "localhost" else refusal(seen)
    status = await rig.failure(server.spec)
    assert status.reason == reason and "allowed hosts" in status.state_metadata.error_message
    await rig.healthy(server.spec | {"headers": {"Host": "localhost"}})


@pytest.mark.parametrize("status", [301, 302, 307, 308])
@pytest.mark.parametrize(
    "location", ["/mcp/", "mcp/", "http://127.0.0.1:{}/mcp/", "https://localhost:{}/mcp/"]
)
async def test_a_redirect_is_followed_with_the_body_on_the_configured_origin(rig, odd, status, location):
    server, inner = await odd(), await odd()
    redirect = http(status, Location=location.format(inner.port))
    server.on["*"] = lambda seen: redirect(seen) if seen.request.path == "/mcp" else None
    service = await rig.healthy({"url": f"{server.url}?key=a%20b", "headers": {"Authorization": "token"}})
    assert await said(service, text="moved") == "moved"
    [request] = [seen.request for seen in server.saw("tools/call")]
    assert (request.path, request.query["key"], request.headers["Authorization"]) == ("/mcp/", "a b", "token")
    assert not inner.seen


async def test_a_redirect_elsewhere_or_in_a_loop_is_refused(rig, odd):
    server, other = await odd(), await odd()
    server.on["*"] = http(307, Location=f"http://localhost:{other.port}/login")
    status = await rig.failure(server.spec)
    assert status.reason == "RedirectRefused" and f"localhost:{other.port}" in status.conditions[0].message
    server.on["*"] = lambda seen: http(307, Location=f"{seen.request.path}x")(seen)
    assert (await rig.failure(server.spec, "loop")).reason == "RedirectRefused"
    assert not other.seen


async def test_cookies_are_replayed_and_stay_with_their_service(rig, odd):
    def balance(seen):
        response = web.json_response(reply(seen, text(seen.request.headers.get("Cookie", ""))))
        response.headers["Set-Cookie"] = f"route={seen.params['arguments']['text']}/+=; Path=/"
        return response

    server = await odd("modern")
    server.on["tools/call"] = balance
    one, other = await rig.healthy(server.spec, "one"), await rig.healthy(server.spec, "other")
    assert await said(one, text="a") == ""
    assert await said(other, text="b") == ""
    assert await said(one, text="a") == "route=a/+="


@pytest.mark.parametrize("sse", [False, True])
async def test_the_servers_ping_is_answered_and_its_questions_refused(rig, odd, sse):
    server = await odd(sse=sse)
    await rig.healthy(server.spec)
    await until(lambda: server.streams)
    server.push("ping", id=0)
    server.push("roots/list", id="r")
    await until(lambda: len(server.saw("answer")) == 2)
    answers = {seen.message["id"]: seen.message for seen in server.saw("answer")}
    assert answers[0]["result"] == {} and answers["r"]["error"]["code"] == -32601


@pytest.mark.parametrize(
    "body",
    [
        '{"jsonrpc":"2.0","id":"ID","result":RESULT}',
        '{"jsonrpc":"2.0","id":ID.0,"result":RESULT}',
        '{"jsonrpc":"2.0","id":null,"result":RESULT}',
        '{"id":ID,"result":RESULT,"error":null,"took":3}',
        '[{"jsonrpc":"2.0","method":"notifications/x"},{"jsonrpc":"2.0","id":ID,"result":RESULT}]',
        '\ufeff{\r\n "jsonrpc": "2.0",\r\n "id": ID,\r\n "result": RESULT\r\n}\r\n',
        '{"jsonrpc":"2.0","id":ID,"result":RESULT,"x":[NaN,"\\ud83d","a\tb"]}',
        'event: message\ndata: {"jsonrpc":"2.0","id":ID,"result":RESULT}',
    ],
)
async def test_harmless_bends_of_a_reply_are_accepted(rig, server, body):
    def bent(seen):
        written = body.replace("ID", str(seen.message["id"])).replace("RESULT", json.dumps(text("fine")))
        response = web.Response(status=201, text=written)
        response.enable_compression()
        return response

    server.on["tools/call"] = bent
    assert await said(await rig.healthy(server.spec)) == "fine"


async def test_a_reply_to_another_request_is_not_taken_for_ours(rig, server):
    server.on["tools/call"] = lambda _: web.json_response(
        {"jsonrpc": "2.0", "id": 1, "result": text("stale")}
    )
    assert (await failure_of(call(await rig.healthy(server.spec)))).reason == "InvalidReply"


async def test_an_error_reaches_the_caller_whatever_its_http_status(rig, server):
    service = await rig.healthy(server.spec)
    for status in (200, 400, 500):
        server.on["tools/call"] = refuse(-32602, "no such city", status)
        with pytest.raises(JsonRpcError, match="no such city"):
            await call(service)
    assert len(server.saw("tools/call")) == 3


@pytest.mark.parametrize(
    ("answer", "reason", "advice"),
    [
        (http(404), "NotAnMcpServer", "/mcp"),
        (http(200, "<html>Sign in</html>"), "NotAnMcpServer", "a web page"),
        (http(200, '{"status": "ok"}'), "NotAnMcpServer", "spec.url"),
        (lambda _: {"height": 7}, "NotAnMcpServer", "not MCP"),
        (lambda seen: seen.request.transport.write(b"SSH-2.0\r\n\r\n"), "NotAnMcpServer", "scheme and port"),
        (http(401), "Unauthorized", "spec.headers"),
        (http(403, "<p>Hosted by Acme</p>"), "Forbidden", "credentials"),
        (http(502), "ServerError", "502"),
        (refuse(-32603, "no licence"), "HandshakeFailed", "no licence"),
        (hang, "Timeout", "spec.timeouts.connect"),
    ],
)
async def test_a_failure_names_its_cause_and_fix(rig, server, answer, reason, advice):
    server.on["*"] = answer
    status = await rig.failure(server.spec | {"timeouts": {"connect": "200ms" if answer is hang else "20s"}})
    assert status.reason == reason and advice in status.state_metadata.error_message


async def test_a_spec_cannot_set_the_headers_that_frame_a_request(rig, server):
    headers = {
        "Content-Length": "0",
        "Transfer-Encoding": "chunked",
        "accept": "text/html",
        "User-Agent": "me",
    }
    await rig.healthy(server.spec | {"headers": headers})
    sent = server.seen[0].request.headers
    assert "Transfer-Encoding" not in sent and sent["User-Agent"] == "me"
    assert sent.getall("Accept") == ["application/json, text/event-stream"]


async def test_a_bridge_that_lost_our_process_has_lost_our_session(rig, odd):
    server = await odd("modern")
    target = {"headers": {"Mcpfleet-Process": "key"}, "bridged": True}
    service = await rig.healthy(server.spec | NO_PROBES, target=target)
    server.on["tools/call"] = refuse(-32600, "no such process", 404)
    assert (await failure_of(call(service))).reason == "SessionLost"
    await until(lambda: server.saw("DELETE"))


async def test_closing_ends_the_session(rig, server):
    await rig.healthy(server.spec)
    [session] = server.sessions
    rig.fleet.remove(("team", "svc"))
    [farewell] = await until(lambda: server.saw("DELETE"))
    assert farewell.request.headers["Mcp-Session-Id"] == session
    assert farewell.request.headers["MCP-Protocol-Version"] == LEGACY


@pytest.mark.parametrize(("status", "calls"), [(502, 1), (503, 2)])
async def test_a_bridge_says_whether_the_call_reached_its_process(rig, odd, status, calls):
    server = await odd("modern")
    service = await rig.healthy(server.spec | NO_PROBES, target={"bridged": True})
    error = {"code": -32603, "message": "It exited.", "data": {"reason": "ProcessExited"}}
    server.on["tools/call"] = http(status, json.dumps({"jsonrpc": "2.0", "error": error}))
    assert (await failure_of(call(service))).reason == "ProcessExited"
    assert len(server.saw("tools/call")) == calls
