"""A legacy session is served with all of its state, or its client is told to initialize again."""

import random
import time

import pytest

from mcpfleet.gateway.sessions import LIFETIME, McpSession, SessionState, SessionStates
from tests.gateway.callers import methods
from tests.support.operators import Operator
from tests.support.waiting import eventually_async


def begin():
    session = McpSession.begin({})
    session.expires = time.time() + LIFETIME + 1e-3  # Later than any replica's start, on any clock.
    return session


@pytest.mark.parametrize("seed", range(5))
def test_evictions_and_handovers_never_serve_a_session_with_the_wrong_state(seed):
    dice, states = random.Random(seed), SessionStates(4000, 6000)
    truth, served = [], 0
    for step in range(1000):
        if not truth or dice.random() < 0.2:
            truth.append([dice.choice("ab"), begin(), SessionState()])
        namespace, session, expected = entry = dice.choice(truth[-15:] if dice.random() < 0.8 else truth)
        if states.is_live(namespace, session):
            served += 1
            assert states.get(namespace, session) == expected
            if dice.random() < 0.1:
                entry[2] = None
                states.end(namespace, session)
            elif dice.random() < 0.3:
                entry[2] = SessionState("error", frozenset([f"a://{step}"]))
                states.set(namespace, session, entry[2])
        if step % 100 == 99:
            snapshot, states = states.snapshot(), SessionStates(4000, 6000)
            states.merge(snapshot)
    assert served > 300


def test_a_session_in_use_and_another_namespaces_outlast_a_flood_of_sessions():
    states, busy, idle = SessionStates(4000, 4000), begin(), begin()
    states.set("small", idle, SessionState("error"))
    for _ in range(200):
        assert states.is_live("large", busy)
        states.end("large", begin())
    assert states.is_live("small", idle) and states.get("small", idle).level == "error"


async def test_a_replica_that_has_just_started_knows_each_session(cluster, serve, connect, tmp_path):
    serve(era="legacy")
    caller, ended = await connect("legacy"), await connect("legacy")
    await caller.result("resources/subscribe", {"uri": "desk://desk"})
    await caller.result("logging/setLevel", {"level": "error"})
    async with ended.http.delete(ended.operator.url + ended.path, headers=ended.headers):
        pass

    with Operator(cluster.kubeconfig, tmp_path) as new:
        said = await caller.exchange(caller.message("tools/call", {"name": "desk_log"}), via=new)
        assert [message["params"]["level"] for message in said[:-1]] == ["error"]
        async with caller.notifications(via=new) as heard:

            async def is_updated():
                await caller.call("desk_update", uri="desk://desk")
                return "resources/updated" in methods(heard)

            await eventually_async(is_updated)
        async with ended.post(ended.message("ping"), new) as response:
            assert response.status == 404


async def test_a_session_that_no_replica_remembers_must_initialize_again(start):
    caller = await (await start()).connect("legacy")
    await caller.result("logging/setLevel", {"level": "error"})
    successor = await start()
    await successor.gateway.adopt_sessions()
    async with caller.post(caller.message("ping"), successor) as response:
        assert (response.status, "Initialize again" in await response.text()) == (404, True)
