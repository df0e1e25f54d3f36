"""Servers that refuse the usual handshake, and take a plainer one."""

import json
import subprocess
import sys

import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from mcpfleet.api.spec import McpServiceSpec, Timeouts
from mcpfleet.fleet.runtime import SupervisorLimits
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.protocol.versions import LEGACY_VERSIONS, MODERN_VERSIONS
from mcpfleet.runtime.budget import Budget
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.http_dialer import HttpDialer
from tests.fleet.odd_server import LEGACY, MODERN, http, once, refuse
from tests.fleet.rig import ABLE, NO_PROBES, STEADY, desired, odd_stdio, reaches, said, until
from tests.support.servers import time_stdio
from tests.upstream.connections import Watcher

FLAT = {"elicitation": {}, "sampling": {}, "roots": {}}
NO_ELICITATION = {"sampling": {}, "roots": {}}
REFUSALS = [refuse(-32603), refuse(-32602, status=400), http(400), http(422), http(500)]


def takes(acceptable, refusal=REFUSALS[0]):
    """A hook for initialize, which agrees to the revision that it is offered."""

    def hook(seen):
        version = seen.params["protocolVersion"]
        if not acceptable(version, seen.params["capabilities"]):
            return refusal(seen)
        return {"protocolVersion": version, "capabilities": {"tools": {}}}

    return hook


@pytest.mark.parametrize("sse", [False, True])
@pytest.mark.parametrize("refusal", REFUSALS)
async def test_a_plainer_offer_follows_any_refusal_and_is_remembered(rig, odd, sse, refusal):
    server = await odd(sse=sse)
    server.on["initialize"] = takes(lambda _, declared: not declared.get("elicitation"), refusal)
    service = await rig.healthy(server.spec | NO_PROBES)
    assert server.saw("initialize")[-1].params["capabilities"] == FLAT

    server.seen.clear()
    server.sessions.clear()
    server.drop_streams()
    await until(lambda: server.saw("tools/list"))
    assert await said(service, text="hi") == "hi"
    reached = [seen for seen in server.seen if not sse or seen.request.query]
    handshakes = [seen for seen in reached if seen.method in ("initialize", "server/discover")]
    assert [seen.params.get("capabilities") for seen in handshakes] == [FLAT]
    assert rig.states["svc"] == STEADY


@pytest.mark.parametrize(
    ("acceptable", "version", "declared"),
    [
        (lambda _, declared: "elicitation" not in declared, LEGACY, NO_ELICITATION),
        (lambda _, declared: not declared, LEGACY, {}),
        (lambda version, _: version <= "2025-06-18", "2025-06-18", FLAT),
        (lambda version, _: version == "2025-03-26", "2025-03-26", NO_ELICITATION),
        (lambda version, declared: version == "2024-11-05" and not declared, "2024-11-05", {}),
    ],
)
async def test_the_best_offer_that_the_server_takes_is_used(rig, server, acceptable, version, declared):
    server.on["initialize"] = takes(acceptable, refuse(-32602))
    service = await rig.healthy(server.spec)
    assert service.status().protocol_version == version
    assert server.saw("initialize")[-1].params["capabilities"] == declared
    assert all(step.ok is not False for step in await service.check())


async def test_a_server_that_echoes_a_revision_and_then_refuses_its_header(rig, server):
    server.on["initialize"] = takes(lambda *_: True)
    refusal = http(400)
    server.on["*"] = lambda seen: (
        refusal(seen) if seen.request.headers.get("MCP-Protocol-Version", "") >= LEGACY else None
    )
    assert (await rig.healthy(server.spec)).status().protocol_version == "2025-06-18"


async def test_the_offers_are_bounded_and_the_first_refusal_is_reported(rig, server):
    rig.fleet.runtime.limits = SupervisorLimits(first_retry=3600)
    server.on["initialize"] = lambda seen: refuse(-32602, f"No {seen.params['protocolVersion']}")(seen)
    status = await rig.failure(server.spec)
    assert status.reason == "HandshakeFailed" and f"No {LEGACY}" in status.state_metadata.error_message
    assert len(server.saw("initialize")) == 9


@pytest.mark.parametrize("outage", [http(500), http(503), refuse(-32603)])
async def test_an_outage_does_not_select_a_plainer_offer(rig, server, outage):
    server.on["initialize"] = once(outage)
    await rig.healthy(server.spec | NO_PROBES)
    assert server.saw("initialize")[-1].params["capabilities"] == ABLE


@pytest.mark.parametrize(("era", "version"), [("legacy", LEGACY), ("modern", MODERN)])
@pytest.mark.parametrize("status", [401, 403])
async def test_a_front_end_that_denies_discover_alone(rig, odd, era, version, status):
    server = await odd(era)
    server.on["server/discover"] = http(status)
    service = await rig.healthy(server.spec)
    assert (service.status().protocol_version, await said(service, text="in")) == (version, "in")


@pytest.mark.parametrize(("status", "reason"), [(401, "Unauthorized"), (403, "Forbidden")])
async def test_wrong_credentials_get_no_plainer_offers(rig, server, status, reason):
    rig.fleet.runtime.limits = SupervisorLimits(first_retry=3600)
    server.on["*"] = http(status)
    assert (await rig.failure(server.spec)).reason == reason
    assert [seen.method for seen in server.seen] == ["server/discover", "initialize"]


async def test_a_remembered_offer_does_not_hide_a_new_server(rig, server):
    server.on["server/discover"] = http(403)
    service = await rig.healthy(server.spec | {"health": {"interval": "100ms"}})
    server.on, server.era = {}, "modern"
    await until(lambda: service.status().protocol_version == MODERN)


@pytest.mark.parametrize(
    ("quirk", "declared"), [("flat-elicitation", FLAT), ("exits-on-elicitation", NO_ELICITATION)]
)
async def test_a_process_gets_plainer_offers_too(rig, quirk, declared):
    service = await rig.healthy(odd_stdio(quirk))
    assert json.loads(await said(service, "hello"))["capabilities"] == declared
    assert rig.states["svc"] == STEADY


async def test_a_modern_process_that_starts_slowly_stays_modern():
    connection = Connection(desired(time_stdio()).target, Watcher(), discover_timeout=0.3)
    try:
        await connection.open(HttpDialer(AddressPolicy()), Budget(), Timeouts())
        assert connection.server_info.version == MODERN
    finally:
        await connection.close()


async def test_the_revision_can_be_fixed(rig, server):
    server.on["initialize"] = takes(lambda _, declared: not declared.get("elicitation"))
    service = await rig.healthy(server.spec | {"protocolVersion": "2025-03-26"})
    assert {seen.params["protocolVersion"] for seen in server.saw("initialize")} == {"2025-03-26"}
    assert not server.saw("server/discover")

    rig.apply(server.spec | {"protocolVersion": "2025-06-18"}, generation=2)
    assert (await reaches(service)).status().protocol_version == "2025-06-18"


@pytest.mark.parametrize(
    ("era", "version"), [("legacy", MODERN), ("legacy", "2025-06-18"), ("modern", LEGACY)]
)
async def test_no_other_revision_is_accepted_than_the_fixed_one(rig, odd, era, version):
    status = await rig.failure((await odd(era)).spec | {"protocolVersion": version})
    assert status.reason == "HandshakeFailed"
    assert "spec.protocolVersion" in status.state_metadata.error_message


def test_the_revisions_are_those_of_the_sdk():
    assert (LEGACY_VERSIONS, MODERN_VERSIONS) == (HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS)
    for version in LEGACY_VERSIONS + MODERN_VERSIONS:
        assert McpServiceSpec(protocol_version=version).protocol_version == version


def test_talking_to_a_process_imports_no_sdk():
    modules = ("handshake", "probing", "transports.stdio", "transports.process")
    code = f"import sys, {', '.join(f'mcpfleet.upstream.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastmcp", "mcp", "mcp_types", "pydantic", "aiohttp"} & set(loaded)
