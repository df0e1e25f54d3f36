"""Runs last: it leaves the gateway on TLS."""

import trustme

from tests.e2e.agents import PLAIN, Agent, upgrade


def test_the_gateway_serves_tls(cluster):
    issued = trustme.CA().issue_cert("mcpfleet.mcpfleet.svc")
    pair = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    cluster.namespace("mcpfleet").secret("tls", **{name: pem.bytes().decode() for name, pem in pair.items()})
    # The same upgrade sets a default for servers, which would otherwise take an upgrade of its own.
    server = "serverDefaults.podTemplate.spec.containers[0]"
    defaults = f"{server}.name=server,{server}.env[0].name=CA,{server}.env[0].value=$(HOME)/ca $$(HOME)"
    upgrade(cluster, f"gateway.tls.secretName=tls,{defaults}")
    agent = Agent(cluster, "secure")
    agent.apply("plain", PLAIN)
    assert agent.wait("plain")["endpoint"] == "https://mcpfleet.mcpfleet.svc:8080/agents/secure/mcp"
    assert "hello" in agent.cli("call", "plain_echo", "text=hello")
    assert "/home/mcp/ca $(HOME)" in agent.cli("call", "plain_whoami", "variable=CA")
