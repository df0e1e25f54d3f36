"""A session that belongs to one caller or one person is replaced when its server has lost it."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from mcpfleet.fleet.backends.personal import PersonalBackend, PersonalLimits, PersonalPool
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget
from tests.fleet.odd_server import http, refuse
from tests.fleet.rig import ABLE, NO_PROBES, call
from tests.gateway.in_process import replicas

LOSSES = pytest.mark.parametrize(
    ("answer", "spared"),
    [
        (refuse(-32001), ()),
        (refuse(-32001, status=500), ()),
        (http(500), ()),
        (refuse(-32603), ("ping",)),
        (refuse(-32602), ("ping",)),
        (refuse(-32001), ("ping", "tools/list")),
    ],
)


def restart(server, answer, spared):
    server.unknown_session = lambda seen: None if seen.method in spared else answer(seen)
    server.sessions.clear()


@pytest.fixture
async def caller(server):
    async with replicas() as start:
        replica = await start()
        await replica.healthy(server.spec | NO_PROBES | {"session": "PerCaller"})
        caller = await replica.connect("modern")
        assert await outcome(caller) == "ok"
        yield caller


async def outcome(caller):
    reply = await caller.try_call("svc_echo")
    if "result" in reply and not reply["result"].get("isError"):
        return "ok"
    return "lost" if "SessionLost" in str(reply) else "failed"


@LOSSES
async def test_a_caller_is_told_once_of_its_lost_session_and_starts_afresh(server, caller, answer, spared):
    restart(server, answer, spared)
    outcomes = [await outcome(caller) for _ in range(6)]
    failures = outcomes.count("failed")
    assert 1 <= failures <= 3
    assert outcomes == ["failed"] * failures + ["lost"] + ["ok"] * (5 - failures)
    assert len(server.saw("tools/call")) == 6  # The first one, and all but the lost one.


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        ("tools/call", refuse(-32603)),
        ("tools/call", refuse(-32602)),
        ("tools/call", http(500)),
        ("*", http(502)),
    ],
)
async def test_a_failing_tool_or_proxy_costs_a_caller_no_state(server, caller, method, answer):
    server.on[method] = answer
    assert [await outcome(caller) for _ in range(5)] == ["failed"] * 5
    del server.on[method]
    assert await outcome(caller) == "ok"
    assert len({seen.request.headers["Mcp-Session-Id"] for seen in server.saw("tools/call")}) == 1


async def test_calls_that_fail_in_every_session_cost_one_session(server, caller):
    server.on["tools/call"] = refuse(-32000)
    assert [await outcome(caller) for _ in range(10)].count("lost") == 1


class Token:
    async def authorization(self):
        return "Bearer ann"

    def secrets(self):
        return ()


@LOSSES
@pytest.mark.parametrize("can", [ABLE, {}], ids=["first session", "further session"])
async def test_a_persons_lost_session_is_replaced(rig, server, answer, spared, can):
    service, token = await rig.healthy(server.spec | NO_PROBES), Token()
    target = HttpTarget(server.url, "team", {}, None, logins=SimpleNamespace(credentials=lambda _: token))
    backend = PersonalBackend(PersonalPool(service.backend, target, PersonalLimits()), "ann", token)
    person = SimpleNamespace(backend=backend)
    try:
        await call(person)
        await call(person, can=can)
        await backend.read_catalogue()
        restart(server, answer, spared)
        for _ in range(3):
            with suppress(JsonRpcError, Failure):
                await call(person, can=can)
        assert "content" in await call(person, can=can)
        assert len(server.saw("tools/call")) == 6
    finally:
        backend.close()
