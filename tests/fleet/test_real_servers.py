"""Servers built on the official SDKs, on every transport and in both eras."""

import pytest

from tests.fleet.rig import QUICK, Caller, call, checks_pass, reaches, said
from tests.support.servers import PROTOCOL_VERSIONS, SAMPLE_TOOLS, everything_stdio, sample_stdio, time_stdio


@pytest.mark.parametrize(
    ("transport", "era"),
    [("http", "modern"), ("http", "legacy"), ("sse", "legacy"), ("stdio", "modern"), ("stdio", "legacy")],
)
async def test_transport_and_era_are_detected(rig, start_sample, transport, era):
    spec = sample_stdio(era) if transport == "stdio" else start_sample(transport, era).spec
    service = await rig.healthy(spec)
    status = service.status()
    assert status.transport == transport.replace("http", "streamable-http")
    assert status.protocol_version == PROTOCOL_VERSIONS[era]
    assert (status.server.name, status.server.version, status.tools) == ("sample", "1.2.3", SAMPLE_TOOLS)
    assert await said(service, text="héllo") == "héllo"
    caller = Caller()
    await call(service, "sleep", caller=caller, meta={"progressToken": "mine"}, seconds=0.01)
    assert [params["progress"] for _, params in caller.notifications] == [0, 1]
    assert all(step.ok is not False for step in await service.check())
    assert rig.states["svc"] == ["initializing", "healthy"]


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_the_reference_server_is_followed_through_a_kill(rig, start_everything, transport):
    server = start_everything(transport)
    service = await rig.healthy(server.spec | QUICK)
    await checks_pass(service)
    server.kill()
    await reaches(service, "reconnecting", "ConnectionRefused")
    server.start()
    assert await said(await reaches(service), message="back") == "Echo: back"


async def test_reference_servers_on_stdio(rig):
    everything, clock = rig.apply(everything_stdio(), "everything"), rig.apply(time_stdio(), "time")
    assert await said(await reaches(everything), message="hi") == "Echo: hi"
    assert "UTC" in await said(await reaches(clock), "get_current_time", timezone="UTC")
    assert clock.status().protocol_version == PROTOCOL_VERSIONS["modern"]
