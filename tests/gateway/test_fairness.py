"""What one caller does or suffers does not land on another."""

import asyncio

import pytest
from aiohttp import web

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.desired import Borrowed, Desired
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.upstream.http_dialer import HttpDialer
from tests.fleet.odd_server import Gate, OddServer, text, tool
from tests.fleet.rig import NO_PROBES, QUICK, Names, checks_pass, reaches

PER_CALLER = {"session": "PerCaller"} | NO_PROBES


@pytest.fixture
async def server():
    """Each tool answers with the id of the MCP session that called it."""
    server = await OddServer("legacy").start()
    server.tools = [tool("echo"), tool("busy")]
    server.on["tools/call"] = lambda seen: text(f'"{seen.request.headers["Mcp-Session-Id"]}"')
    yield server
    await server.stop()


async def test_a_retry_after_concerns_one_caller_and_one_tool(start, server):
    def throttle_busy(seen):
        if seen.params["name"] == "busy" and seen.params["arguments"]:
            return web.Response(status=429, headers={"Retry-After": "3600"})
        return text("1")

    server.on["tools/call"] = throttle_busy
    replica = await start()
    service = await replica.healthy(server.spec | QUICK | {"session": "Stateless"})
    loan = McpServiceSpec.model_validate({"serviceRef": {"namespace": "team", "name": "svc"}})
    replica.fleet.apply(Desired("other", "svc", loan, Borrowed(("team", "svc"))))
    ann, bob = await replica.connect("modern", "ann", "other"), await replica.connect("modern", "bob")

    first, again = await ann.failure("svc_busy", much=True), await ann.failure("svc_busy")
    assert (first["reason"], first["retryAfter"]) == ("RateLimited", 3600)
    assert (again["reason"], again["mayHaveRun"]) == ("RateLimited", False)
    assert len(server.saw("tools/call")) == 1
    assert await ann.call("svc_echo") == await bob.call("svc_busy") == 1
    await checks_pass(service)
    await server.stop()
    await reaches(service, "reconnecting")


async def test_one_account_cannot_hold_every_connection(start, server):
    replica = await start()
    await replica.healthy(server.spec | PER_CALLER | {"limits": {"sessions": 4}})
    hog = [await replica.connect("legacy", "hog") for _ in range(5)]
    held = [await each.call("svc_echo") for each in hog[:4]]
    assert (await hog[4].failure("svc_echo"))["reason"] == "TooManySessions"

    others = [await replica.connect("legacy", "ann") for _ in range(3)]
    assert len({await each.call("svc_echo") for each in others[:2]} - set(held)) == 2
    assert (await others[2].failure("svc_echo"))["reason"] == "TooManySessions"
    assert [(await each.failure("svc_echo"))["reason"] for each in hog[:2]] == ["SessionLost"] * 2
    assert [await each.call("svc_echo") for each in hog[2:4]] == held[2:]


async def test_a_failed_dns_look_up_costs_no_caller_its_session(start, server):
    replica, names = await start(), Names({"db.example": ["127.0.0.1"]})
    replica.fleet.runtime.dialer = HttpDialer(AddressPolicy(local=True, resolver=names))
    await replica.healthy({"url": f"http://db.example:{server.port}/mcp"} | PER_CALLER)
    caller, answer, gate = await replica.connect("modern"), server.on["tools/call"], Gate()
    session = await caller.call("svc_echo")

    async def held(seen):
        await gate(seen)
        return answer(seen)

    # While one call holds the open socket, the next needs a new one.
    server.on["tools/call"] = held
    holding = asyncio.create_task(caller.call("svc_echo"))
    await gate.reached.wait()
    known, names.known = names.known, {}
    failure = await caller.failure("svc_echo")
    assert (failure["reason"], failure["mayHaveRun"]) == ("DnsFailure", False)
    names.known = known
    gate.opened.set()
    assert await holding == await caller.call("svc_echo") == session


async def test_the_end_of_per_caller_sessions_is_told_once_on_any_replica(start, server):
    first, second = await start(), await start()
    for replica in (first, second):
        await replica.healthy(server.spec | PER_CALLER)
    ann, bob = await first.connect("modern", "ann"), await first.connect("modern", "bob")
    await ann.call("svc_echo")
    for replica in (first, second):
        await replica.healthy(server.spec | NO_PROBES, generation=2)

    failure = await ann.failure("svc_echo", second)
    assert (failure["reason"], failure["mayHaveRun"]) == ("SessionLost", False)
    assert await ann.call("svc_echo") == await bob.call("svc_echo")
