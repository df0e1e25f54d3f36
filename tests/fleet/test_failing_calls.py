"""What failed and throttled requests do to health, and to other callers."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from mcpfleet.fleet.runtime import SupervisorLimits
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.runtime.failure import Failure
from tests.fleet.odd_server import http, once, refuse
from tests.fleet.rig import NO_PROBES, QUICK, STEADY, call, checks_pass, failure_of, reaches, said, until


async def fail(service, times, account="ada"):
    for _ in range(times):
        with pytest.raises((JsonRpcError, Failure)):
            await call(service, account=account)


@pytest.mark.parametrize("code", [-32001, -32602, -32603, 7])
async def test_a_session_that_is_lost_for_all_but_ping_is_renewed(rig, server, code):
    server.unknown_session = lambda seen: None if seen.method == "ping" else refuse(code, "Nie znam")(seen)
    service = await rig.healthy(server.spec | NO_PROBES)
    server.sessions.clear()
    for _ in range(3):
        with suppress(JsonRpcError):
            await call(service)
    await until(lambda: server.sessions)
    assert await said(service, text="again") == "again"
    assert service.health.state == "healthy" and len(server.saw("initialize")) == 2


@pytest.mark.parametrize(
    "answer", [refuse(-32001, "private words"), refuse(-32603, status=500), http(500), http(403), http(404)]
)
async def test_failing_calls_show_in_status_until_a_call_succeeds(rig, server, answer):
    service = await rig.healthy(server.spec | QUICK)
    server.on["tools/call"] = answer
    await fail(service, 6)
    await checks_pass(service)
    status = service.status()
    assert (status.state, status.reason) == ("warning", "CallsFailing")
    assert "private words" not in status.model_dump_json()
    assert len(server.saw("tools/call")) == 6 and len(server.saw("initialize")) <= 2
    del server.on["tools/call"]
    await call(service)
    assert rig.states["svc"] == [*STEADY, "warning", "healthy"]


async def test_calls_on_a_callers_own_connection_count_too(rig, server):
    service = await rig.healthy(server.spec | QUICK | {"session": "PerCaller"})
    own = await service.backend.sessions.open("key", "ada", {}, None)
    server.on["tools/call"] = http(500)
    for _ in range(3):
        await failure_of(call(SimpleNamespace(backend=own), account="ada"))
    await checks_pass(service)
    assert (service.health.state, service.health.reason) == ("warning", "CallsFailing")
    del server.on["tools/call"]
    await call(SimpleNamespace(backend=own), account="ada")
    assert service.health.state == "healthy"


async def test_a_401_on_calls_alone_rereads_the_secret_but_resends_nothing(rig, server):
    rereads = []

    async def reread(key):
        rereads.append(key)

    rig.fleet.reread = reread
    service = await rig.healthy(server.spec)
    server.on["tools/call"] = http(401)
    await fail(service, 1)
    assert rereads == [("team", "svc")] and len(server.saw("tools/call")) == 1


async def test_a_server_that_loses_every_session_shows_in_status(rig, server):
    def forget(seen):
        server.sessions.clear()
        return http(404)(seen)

    rig.fleet.runtime.limits = SupervisorLimits(attempt_gap=0.01)
    service = await rig.healthy(server.spec | NO_PROBES)
    server.on["tools/call"] = forget
    await fail(service, 2)
    await service.backend.connect()
    assert (service.health.state, service.health.reason) == ("warning", "CallsFailing")


@pytest.mark.parametrize("code", [-32602, -32601, -32002, -32603, 0])
async def test_one_callers_bad_requests_change_nothing(rig, server, code):
    service = await rig.healthy(server.spec | QUICK)
    server.on["tools/call"] = refuse(code, "Session not found")
    await fail(service, 20)
    await checks_pass(service, 2)
    assert rig.states["svc"] == STEADY and len(server.saw("initialize")) == 1


async def test_one_callers_failures_are_its_own_while_another_is_served(rig, server):
    service = await rig.healthy(server.spec | QUICK)
    await call(service, account="grace")
    server.on["tools/call"] = refuse(-32000)
    await fail(service, 20)
    await checks_pass(service, 2)
    assert rig.states["svc"] == STEADY and len(server.saw("initialize")) == 1
    await fail(service, 1, "grace")
    assert service.health.reason == "CallsFailing"


async def test_a_calls_retry_after_holds_up_no_other_call_and_no_probe(rig, server):
    service = await rig.healthy(server.spec | QUICK)
    server.on["tools/call"] = once(http(429, Retry_After="3600"))
    assert (await failure_of(call(service))).retry_after == 3600
    assert await said(service, text="now") == "now"
    await checks_pass(service, 2)
    assert rig.states["svc"] == STEADY


async def test_a_probes_retry_after_holds_up_no_call_and_hides_no_death(rig, server):
    server.on["GET"] = http(405)  # With no stream, only a probe can notice.
    service = await rig.healthy(server.spec | QUICK)
    server.on["ping"], pings = http(429, Retry_After="3600"), len(server.saw("ping"))
    await until(lambda: len(server.saw("ping")) >= pings + 2)
    assert await said(service, text="now") == "now" and rig.states["svc"] == STEADY
    await server.stop()
    await reaches(service, "reconnecting")


async def test_a_server_that_throttles_everything_does_not_stay_healthy(rig, server):
    rig.fleet.runtime.limits = SupervisorLimits(unchecked=0.1)
    service = await rig.healthy(server.spec | QUICK)
    server.on["*"] = http(429, Retry_After="3600")
    await reaches(service, "warning", "RateLimited")
    del server.on["*"]
    await reaches(service)


async def test_a_handshakes_retry_after_locks_no_caller_out(rig, server):
    service = await rig.healthy(server.spec | {"health": {"interval": "100ms"}})
    server.on["initialize"] = http(429, Retry_After="3600")
    server.sessions.clear()
    await reaches(service, "reconnecting", "RateLimited")
    assert (await failure_of(call(service))).retry_after == 1
    del server.on["initialize"]
    assert await said(service, text="now") == "now"


async def test_a_process_that_has_exited_passes_no_step_of_a_connection_test(rig):
    await rig.failure({"command": "false"})
    steps = await rig.fleet.get(("team", "svc")).check()
    assert {step.name: step.ok for step in steps if step.ok is not None} == {"connect": False}
