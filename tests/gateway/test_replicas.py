"""Any request may reach any replica, and a caller's own state stays its own."""

import asyncio
import os
import signal

import aiohttp
import psutil
import pytest

from tests.gateway.callers import ERAS, methods
from tests.gateway.test_calls import started
from tests.support.waiting import eventually_async


async def known_to(replica, connect):
    await eventually_async((await connect(at=replica)).tools)


async def test_a_session_and_its_cancels_and_subscriptions_span_replicas(serve, second, connect):
    serve(era="legacy")
    await known_to(second, connect)
    caller = await connect("legacy")

    hold = caller.message("tools/call", {"name": "desk_hold", "arguments": {"tag": "far"}})
    call = asyncio.create_task(caller.exchange(hold, via=second))
    await started(caller, "desk", "hold far")
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": hold["id"]}}
    async with caller.post(notice):
        assert await call == []
    await started(caller, "desk", "cancelled far")

    async with caller.notifications(["desk://desk"], via=second) as heard:
        await caller.call("desk_update", uri="desk://desk")
        await eventually_async(lambda: "resources/updated" in methods(heard))
        async with caller.http.delete(caller.operator.url + caller.path, headers=caller.headers):
            await eventually_async(lambda: None in heard)
    async with caller.post(caller.message("ping"), second) as response:
        assert response.status == 404


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("stdio", [False, True])
async def test_each_caller_keeps_its_own_connection_through_either_replica(
    serve, operator, second, namespace, connect, era, stdio
):
    serve(era="legacy", stdio=stdio, session="PerCaller")
    await known_to(second, connect)
    # Two sessions of one account, or two accounts.
    token = namespace.caller() if era == "legacy" else None
    ann, bob = await connect(era, token=token), await connect(era, token=token)

    first = await asyncio.gather(*(ann.call("desk_count", via) for via in (operator, second) * 2))
    assert sorted(seen["count"] for seen in first) == [1, 2, 3, 4]
    others = [await bob.call("desk_count", via) for via in (second, operator)]
    assert [seen["count"] for seen in others] == [1, 2]
    assert (others[0]["pid"] != first[0]["pid"]) == stdio


async def test_lost_state_is_reported_once_and_then_starts_afresh(serve, second, connect):
    serve(stdio=True, session="PerCaller")
    await known_to(second, connect)
    caller = await connect()
    pid = (await caller.call("desk_count"))["pid"]
    os.kill(pid, signal.SIGKILL)
    await eventually_async(lambda: not psutil.pid_exists(pid))

    failure = await caller.failure("desk_count", second)
    assert (failure["reason"], failure["mayHaveRun"]) == ("SessionLost", False)
    assert (await caller.call("desk_count", second))["count"] == 1


async def test_connections_are_bounded_and_closed_when_idle_or_ended(serve, connect):
    serve("idle", stdio=True, session="PerCaller", timeouts={"session": "300ms"})
    serve("one", stdio=True, session="PerCaller", limits={"sessions": 1})
    ann, bob = await connect("legacy"), await connect("legacy")

    pid = (await ann.call("idle_count"))["pid"]
    await eventually_async(lambda: not psutil.pid_exists(pid))
    assert (await ann.failure("idle_count"))["reason"] == "SessionLost"

    pid = (await ann.call("one_count"))["pid"]
    assert (await bob.failure("one_count"))["reason"] == "TooManySessions"
    async with ann.http.delete(ann.operator.url + ann.path, headers=ann.headers):
        await eventually_async(lambda: not psutil.pid_exists(pid))
    assert (await bob.call("one_count"))["count"] == 1


async def test_a_quota_holds_for_all_replicas_together(serve, operator, second, desks, namespace, connect):
    url = f"{desks.url}/{namespace}/desk"
    serve(url=url, limits={"callsInFlight": 1})
    serve("twin", url=url)
    serve("slow", limits={"perCaller": {"callsPerSecond": 0.001}})
    caller = await connect(at=second)

    async def all_known():
        return {"desk_hold", "twin_hold", "slow_echo"} <= set(await caller.tools())

    await eventually_async(all_known)
    holding = asyncio.create_task(caller.call("desk_hold", tag="only"))
    await started(caller, "twin", "hold only")
    for via in (operator, second):
        assert (await caller.failure("desk_echo", via))["reason"] == "TooManyCalls"
    await caller.call("twin_release", tag="only")
    await holding
    await caller.call("desk_echo", operator)

    await caller.call("slow_echo")
    assert (await caller.failure("slow_echo", operator))["reason"] == "RateLimited"


async def test_a_quota_holds_while_the_counting_replica_stops(
    serve, operator, second, desks, namespace, connect
):
    url = f"{desks.url}/{namespace}/desk"
    serve(url=url, limits={"callsInFlight": 1})
    serve("twin", url=url)
    caller, other = await connect(at=second), await connect()

    async def all_known():
        return {"desk_hold", "twin_hold"} <= set(await caller.tools())

    async def stopped_listening():
        try:
            (await caller.http.get(second.url)).release()
        except aiohttp.ClientConnectorError:
            return True

    await eventually_async(all_known)
    holding = asyncio.create_task(caller.call("desk_hold", tag="drained"))
    await started(other, "twin", "hold drained")
    stopping = asyncio.create_task(asyncio.to_thread(second.stop))
    try:
        await eventually_async(stopped_listening)
        for _ in range(3):
            assert (await other.failure("desk_echo"))["reason"] == "TooManyCalls"
    finally:
        await other.call("twin_release", tag="drained")
        await holding
        await stopping
        second.start()
    await other.call("desk_echo")


async def test_a_stopping_replica_finishes_its_calls_and_its_successor_serves_its_sessions(
    serve, operator, second, connect
):
    serve()
    serve("own", stdio=True, session="PerCaller")
    serve("capped", limits={"callsInFlight": 1})

    async def both_known():
        return {"own_count", "capped_echo"} <= set(await caller.tools())

    caller = await connect("legacy", at=second)
    await eventually_async(both_known)
    bystander = await connect()
    await caller.call("own_count")
    await caller.call("own_count", operator)
    await caller.call("capped_echo")
    await caller.call("capped_echo", operator)
    call = asyncio.create_task(caller.call("desk_hold", tag="last"))
    await started(bystander, "desk", "hold last")

    async with caller.notifications() as heard:
        stopping = asyncio.create_task(asyncio.to_thread(second.stop))
        await eventually_async(lambda: None in heard)
    await bystander.call("desk_release", tag="last")
    assert (await call)["tool"] == "hold"
    assert await stopping == 0

    await caller.call("capped_echo", operator)  # It takes over the counting.
    second.start()
    assert (await caller.call("desk_echo"))["tool"] == "echo"
    assert (await caller.failure("own_count"))["reason"] == "SessionLost"
    assert (await caller.call("own_count"))["count"] == 1
    # The other replica still remembers the one that has ended.
    assert (await caller.call("own_count", operator))["count"] == 2
