"""A legacy server is told what its caller can do."""

import asyncio
import json

import pytest

from tests.fleet.odd_server import Gate, http, refuse, text, tool
from tests.fleet.rig import (
    ABLE,
    APPS,
    NO_PROBES,
    QUICK,
    STEADY,
    call,
    failure_of,
    odd_stdio,
    reaches,
    said,
    until,
)

ROOTS, SAMPLING = {"roots": {}}, {"sampling": {"tools": {}}}


def session_of(seen):
    return seen.request.headers.get("Mcp-Session-Id") or seen.request.query["session"]


def tells_its_session(server):
    """Each call then answers with its session, and with what was declared in it."""
    declared = {}

    def initialized(seen):
        declared[session_of(seen)] = server.saw("initialize")[-1].params["capabilities"]

    server.on["notifications/initialized"] = initialized
    server.on["tools/call"] = lambda seen: text(json.dumps([session_of(seen), declared[session_of(seen)]]))


async def told(service, can, **options):
    return json.loads(await said(service, can=can, **options))


@pytest.mark.parametrize("sse", [False, True])
async def test_callers_that_are_alike_share_a_session_and_others_do_not(rig, odd, sse):
    tells_its_session(server := await odd(sse=sse))
    service = await rig.healthy(server.spec)
    assert len(server.saw("notifications/initialized")) == 1

    crowd = await asyncio.gather(*(told(service, {}) for _ in range(10)))
    assert crowd == [[crowd[0][0], {}]] * 10
    for can in (ROOTS, SAMPLING, ABLE, {"elicitation": {}}):
        assert (await told(service, can))[1] == can
    assert await told(service, {"experimental": {"x": {}}}, account="other") == crowd[0]
    assert await told(service, {"elicitation": {"form": {}}}) == await told(service, {"elicitation": {}})
    assert len(server.saw("notifications/initialized")) == 5


async def test_a_modern_server_needs_no_further_connection(rig, odd):
    server = await odd("modern")
    await call(await rig.healthy(server.spec), can={})
    assert len(server.saw("server/discover")) == 1


async def test_the_sessions_are_bounded_and_end_with_the_service(rig, server):
    tells_its_session(server)
    service = await rig.healthy(server.spec | {"limits": {"sessions": 2}})
    kept, dropped = await told(service, {}), await told(service, ROOTS)
    await told(service, {})
    await told(service, SAMPLING)
    await until(lambda: [session_of(seen) for seen in server.saw("DELETE")] == [dropped[0]])
    assert await told(service, {}) == kept

    server.on["tools/call"] = gate = Gate()
    calls = [asyncio.create_task(call(service, can=can)) for can in ({}, SAMPLING)]
    await until(lambda: len(server.saw("tools/call")) == 7)
    assert (await failure_of(call(service, can=ROOTS))).reason == "TooManySessions"
    rig.fleet.remove(service.desired.key)
    gate.opened.set()
    await asyncio.gather(*calls)
    await until(lambda: {session_of(seen) for seen in server.saw("DELETE")} == server.sessions)


async def test_a_forgotten_session_is_renewed_and_the_others_are_kept(rig, server):
    tells_its_session(server)
    service = await rig.healthy(server.spec | NO_PROBES)
    lost, kept = await told(service, {}), await told(service, ROOTS)
    server.sessions.remove(lost[0])
    assert (await told(service, {}))[0] != lost[0] and await told(service, ROOTS) == kept

    server.sessions.clear()
    assert (await told(service, {}))[1] == {}
    assert rig.states["svc"] == STEADY


async def test_each_session_is_probed_and_its_failing_calls_show_in_health(rig, server):
    tells_its_session(server)
    service = await rig.healthy(server.spec | QUICK)
    session, _ = await told(service, {})
    await until(lambda: session in map(session_of, server.saw("ping")))

    server.on["tools/call"] = http(500)
    for _ in range(6):
        await failure_of(call(service, can={}))
    await reaches(service, "warning", "CallsFailing")


async def test_a_server_that_refuses_a_second_session_still_serves_everyone(rig, server):
    service = await rig.healthy(server.spec | NO_PROBES)
    server.on["initialize"] = refuse(-32600, status=400)
    assert [await said(service, can={}, text="hi") for _ in range(3)] == ["hi"] * 3
    assert len(server.saw("initialize")) == 2


async def test_a_server_that_drops_one_session_for_the_next_still_serves_everyone(rig, server):
    server.on["initialize"] = lambda _: server.sessions.clear()
    service = await rig.healthy(server.spec | NO_PROBES)
    assert [await said(service, can=can, text="hi") for can in ({}, ROOTS, ABLE, {})] == ["hi"] * 4
    assert len(server.saw("initialize")) == 3 and rig.states["svc"] == STEADY


async def test_a_tool_that_appears_in_one_session_is_listed(rig, server):
    tells_its_session(server)
    service = await rig.healthy(server.spec | NO_PROBES)
    session, _ = await told(service, {})
    server.on["tools/list"] = lambda seen: {"tools": [tool("extra")]} if session_of(seen) == session else None
    await until(lambda: len(server.streams) == 2)
    server.push("notifications/tools/list_changed")
    await until(lambda: service.status().tools == ["echo", "extra"])


async def test_an_update_that_is_sent_in_every_session_is_passed_on_once(rig, server):
    server.capabilities["resources"] = {"subscribe": True}
    service, heard = await rig.healthy(server.spec | NO_PROBES), []
    service.backend_notified = lambda _, params: heard.append(json.loads(bytes(params["uri"])))
    await service.backend.subscribe({"a://1"}, set())
    await call(service, can={})
    assert {session_of(seen) for seen in server.saw("resources/subscribe")} == server.sessions
    await until(lambda: len(server.streams) == 2)
    for uri in ("a://1", "a://1"):
        server.push("notifications/resources/updated", params={"uri": uri})
    for number, queue in enumerate(server.streams.values()):
        queue.put_nowait({"method": "notifications/resources/updated", "params": {"uri": f"end://{number}"}})
    await until(lambda: {"end://0", "end://1"} <= set(heard))
    assert heard.count("a://1") == 2

    # Two calls change one resource, and the server tells only the session of each.
    for number, queue in enumerate(server.streams.values(), 1):
        await call(service, can={})
        queue.put_nowait({"method": "notifications/resources/updated", "params": {"uri": "a://2"}})
        await until(lambda: heard.count("a://2") == number)  # noqa: B023


async def test_the_spec_says_what_a_shared_process_or_session_is_told(rig, server):
    process = await rig.healthy(odd_stdio(), "process")
    assert json.loads(await said(process, "hello", can={}))["capabilities"] == ABLE
    rig.apply(odd_stdio() | {"clientCapabilities": []}, "process", generation=2)
    assert json.loads(await said(await reaches(process), "hello"))["capabilities"] == APPS

    tells_its_session(server)
    service = await rig.healthy(server.spec | {"clientCapabilities": ["roots"]})
    assert await told(service, {}) == await told(service, ABLE) == [*server.sessions, ROOTS | APPS]
