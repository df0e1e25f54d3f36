import asyncio
import time

import aiohttp
import pytest

from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.gateway.recent_calls import CallRecord, RecentCalls
from tests.fleet.odd_server import OddServer, refuse, text
from tests.fleet.rig import NO_PROBES, Rig, desired


@pytest.fixture
async def server():
    server = await OddServer().start()
    yield server
    await server.stop()


async def view(replica, path, status=200):
    async with aiohttp.request(
        "GET", replica.url + path, headers={"Authorization": "Bearer ann"}
    ) as response:
        assert response.status == status, await response.text()
        return (await response.json()).get("data")


async def test_calls_come_from_all_replicas_and_only_for_visible_services(start, server):
    one, two = await start(peered=True), await start(peered=True)
    for replica in (one, two):
        for name in ("a", "b"):
            await replica.healthy(server.spec | NO_PROBES, name)
    ann, bob = await one.connect("modern"), await two.connect("legacy", "bob")
    spent = []

    async def work(_):
        began = time.monotonic()
        await asyncio.sleep(0.02)
        spent.append((time.monotonic() - began) * 1000)
        return text("private-result")

    server.on["tools/call"] = work
    await ann.try_call("a_echo", word="private-argument")
    server.on["tools/call"] = refuse(-32000, "private-error")
    await bob.try_call("b_echo")
    await bob.try_call("nothing")

    found = await view(one, "/agents/team/calls")
    assert [(it["service"], it["name"], it["caller"], it["outcome"]) for it in found["calls"]] == [
        ("a", "echo", "ann", "ok"),
        ("b", "echo", "bob", "error"),
        (None, "nothing", "bob", "refused"),
    ]
    assert "private" not in str(found) and found == await view(two, "/agents/team/calls")
    first = found["calls"][0]
    assert first["serverMs"] >= spent[0] and first["waitingMs"] > 0 and first["gatewayMs"] > 0
    assert (await view(one, "/agents/team/calls?failed=true"))["calls"] == found["calls"][1:]
    assert (await view(one, "/agents/other/calls"))["calls"] == []
    await view(one, "/agents/team/calls?limit=-1", 400)
    await view(one, "/replica/calls", 410)

    one.access.granted = frozenset("a")
    limited = await view(one, "/agents/team/calls")
    assert (limited["calls"], limited["summary"]["lastFailure"]) == ([first], None)
    await view(one, "/agents/team/services/b/calls", 403)
    await two.gateway.close(0)
    assert (await view(one, "/agents/team/calls"))["missingReplicas"] == 1


async def test_memory_is_bounded_and_a_flood_evicts_no_failure_and_no_neighbour():
    fleet = Rig().fleet
    recent, spec = RecentCalls(fleet, per_namespace=20, in_all=100), desired({"command": "x"}).spec
    names = [f"n{number}" for number in range(12)]

    def add(namespace, outcome, seconds=0.0):
        recent.add(namespace, CallRecord(0, "s", "", "tools/call", "t", "ann", outcome, None, seconds, 0, 0))

    for name in names:
        fleet.apply(Desired(name, "s", spec, Blocked("Starting", "")))
        for _ in range(50):
            add(name, "error")
    add("n0", "ok", 2.0)
    for _ in range(500):
        add("n0", "ok")
        add("no-services", "refused")
    assert sum(len(kept) for name in names for kept in recent.of(name)) <= 100
    assert [(it.outcome, it.total) for it in recent.of("n0")[1][-2:]] == [("error", 0), ("ok", 2)]
    assert recent.of("n1")[0] and recent.of("no-services") == ([], [])
    fleet.remove(("n0", "s"))
    assert recent.of("n0") == ([], [])
    await fleet.close()
