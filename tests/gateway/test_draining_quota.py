"""Calls in flight on a draining replica count against quotas on every replica."""

import asyncio

import pytest

from tests.fleet.odd_server import Gate, OddServer, once
from tests.fleet.rig import NO_PROBES, until


@pytest.fixture
async def server():
    server = await OddServer("modern").start()
    yield server
    await server.stop()


async def runs(caller):
    return not (await caller.try_call("svc_echo"))["result"].get("isError")


@pytest.mark.parametrize("per_caller", [False, True])
async def test_a_drain_neither_passes_the_limit_nor_refuses_calls_within_it(start, server, per_caller):
    limits = {"perCaller": {"callsInFlight": 2}} if per_caller else {"callsInFlight": 2}
    replicas = [await start(peered=True) for _ in range(3)]
    for replica in replicas:
        await replica.healthy(server.spec | NO_PROBES | {"limits": limits})
    first, second, third = [await replica.connect("modern") for replica in replicas]

    async def hold(caller):
        server.on["tools/call"] = once(gate := Gate())
        call = asyncio.create_task(runs(caller))
        await until(lambda: gate.reached.is_set() or call.done())
        assert not call.done()
        return gate, call

    old_gate, old = await hold(first)
    # These leave idle connections to the first replica, on which calls still arrive as it drains.
    assert await runs(first) and await runs(third)
    draining = asyncio.create_task(replicas[0].gateway.close(60))
    await asyncio.sleep(0)
    assert await runs(third)
    new_gate, new = await hold(second)
    for caller in (second, third):
        assert (await caller.failure("svc_echo"))["reason"] == "TooManyCalls"

    old_gate.opened.set()
    assert await old
    await draining
    assert await runs(third)
    new_gate.opened.set()
    assert await new


async def test_the_limit_holds_when_the_successor_drains_in_its_turn(start, server):
    replicas = sorted([await start(peered=True) for _ in range(3)], key=lambda it: it.url)
    for replica in replicas:
        await replica.healthy(server.spec | NO_PROBES | {"limits": {"callsInFlight": 1}})
    first, second, third = [await replica.connect("modern") for replica in replicas]
    assert await runs(first) and await runs(second) and await runs(first)
    draining = asyncio.create_task(replicas[0].gateway.close(60))
    await asyncio.sleep(0)
    assert await runs(first)  # This passes the role to the second replica, which gets only forwarded calls.
    await draining

    server.on["tools/call"] = once(gate := Gate())
    held = asyncio.create_task(runs(third))
    await until(gate.reached.is_set)
    draining = asyncio.create_task(replicas[1].gateway.close(60))
    await asyncio.sleep(0)
    for _ in range(3):  # The first may still reach the draining replica, on an idle connection.
        assert (await third.failure("svc_echo"))["reason"] == "TooManyCalls"
    gate.opened.set()
    assert await held
    await draining
    assert await runs(third)
