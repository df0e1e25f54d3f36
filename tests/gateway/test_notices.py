"""Streams of notices: each caller hears what it asked for and what its grants cover."""

import itertools

import pytest

from tests.gateway.callers import ERAS, methods
from tests.support.waiting import eventually_async


@pytest.mark.parametrize(("era", "server_era"), list(itertools.product(ERAS, ERAS)))
async def test_changes_and_updates_reach_only_those_they_concern(serve, namespace, connect, era, server_era):
    serve("a", server_era, query="uris=desk://one,desk://two")
    serve("b", server_era)
    caller, outsider = await connect(era), await connect(era, token=namespace.caller(["b"]))

    async with (
        caller.notifications(["desk://one"]) as heard,
        outsider.notifications(["desk://b"]) as overheard,
    ):
        assert (await caller.call("a_echo"))["subscribed"] == ["desk://one"]
        for uri in ("desk://two", "desk://b", "desk://one"):
            await caller.call("a_update", uri=uri)
        await eventually_async(lambda: heard)
        assert [notice["params"]["uri"] for notice in heard] == ["desk://one"]

        await caller.call("a_retool", tools={"fresh": "New."})
        await eventually_async(lambda: "tools/list_changed" in methods(heard))
        assert "a_fresh" in await caller.tools()
        await caller.call("b_update", uri="desk://b")
        await eventually_async(lambda: overheard)
        assert methods(overheard) == ["resources/updated"]

    async def unsubscribed():
        return not (await caller.call("a_echo"))["subscribed"]

    await eventually_async(unsubscribed)


async def test_a_new_a_recovered_and_a_deleted_service_are_announced(serve, namespace, own_desk, connect):
    serve("first")
    caller = await connect()
    async with caller.notifications(["desk://late"]) as heard:

        async def announced():
            await eventually_async(lambda: "tools/list_changed" in methods(heard))
            heard.clear()

        serve("late", server=own_desk)
        await announced()
        own_desk.kill()
        namespace.wait("late", "reconnecting")
        own_desk.start()
        await caller.call("late_echo")
        await announced()
        assert (await caller.call("late_echo"))["subscribed"] == ["desk://late"]
        namespace.delete("late")
        await announced()


async def test_a_neighbour_with_the_same_uri_does_not_end_a_subscription(serve, connect):
    serve("first", query="uris=desk://both")
    caller = await connect()
    async with caller.notifications(["desk://both"]) as heard:
        serve("second", query="uris=desk://both")
        await eventually_async(lambda: heard)
        for service in ("second", "first"):
            await caller.call(f"{service}_update", uri="desk://both")
        await eventually_async(lambda: "resources/updated" in methods(heard))
        assert (await caller.call("first_echo"))["subscribed"] == ["desk://both"]
        assert methods(heard).count("resources/updated") == 1


async def test_a_large_log_message_is_not_copied_to_every_stream(serve, namespace, desks, connect):
    serve(era="legacy", query="tools=shout")
    caller = await connect("legacy")
    async with caller.notifications() as heard:

        async def logs_outside_calls_arrive():
            for size in (100_000, 1):
                await caller.call("twin_shout", size=size)
            return "message" in methods(heard)

        serve("twin", url=f"{desks.url}/{namespace}/desk")
        await eventually_async(logs_outside_calls_arrive)
        assert {it["params"]["data"] for it in heard if it["method"].endswith("message")} == {"x"}


async def test_the_greeting_holds_the_instructions_of_permitted_services(serve, namespace, connect):
    serve("a")
    serve("b", "legacy")
    whole = await (await connect()).result("server/discover")
    assert "Mind the a." in whole["instructions"]
    assert "Mind the b." in whole["instructions"]
    narrowed = await (await connect(token=namespace.caller(["b"]))).result("server/discover")
    assert "Mind the a." not in narrowed["instructions"]
