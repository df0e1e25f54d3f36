"""Finding the cluster and the gateway, and getting a token."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import time

import pytest
from platformdirs import user_state_path

import mcpfleet
from mcpfleet import MCPStore
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.tokens import GatewayTokens
from tests.chart.helm import render
from tests.support.cluster import RBAC
from tests.support.waiting import eventually


def person(namespace, **rights):
    """An account that stands for a person, and its kubeconfig."""
    account = namespace.account()
    namespace.grant(account, **rights)
    return account, namespace.kubeconfig(namespace.token(account, audience=None))


def test_a_user_who_may_not_mint_reads_status_and_learns_what_to_ask_for(
    open_store, namespace, scripted, run, cluster
):
    namespace.apply("maps", scripted("route").spec)
    _, kubeconfig = person(namespace, call=False)
    store = open_store(kubeconfig=kubeconfig)
    agent = store.for_agent(namespace.name)
    agent.wait_service("maps")
    assert [(info.status, info.live) for info in agent.list_services()] == [("healthy", False)]
    assert [info.client_id for info in store.for_store().list_services()] == [f"{namespace}:maps"]
    listed = run("list", "--kubeconfig", kubeconfig)
    assert "healthy" in listed.stdout
    assert "last stored. Cannot get a gateway token" in listed.stderr
    with pytest.raises(mcpfleet.ForbiddenError, match='cannot patch resource "mcpservices"'):
        agent.restart_service("maps")
    with pytest.raises(mcpfleet.ForbiddenError, match="mcptokens") as refusal:
        agent.call_tool("maps_route")

    cluster.apply(next(it for it in render() if it["metadata"]["name"] == "mcpfleet-caller"))
    [command] = re.findall("^  kubectl (.*)", str(refusal.value), re.MULTILINE)
    cluster.kubectl(*shlex.split(command))
    eventually(lambda: agent.get_service_info("maps").live)
    assert not agent.call_tool("maps_route").is_error


def test_a_user_who_may_not_create_namespaces_learns_what_to_ask_for(
    open_store, namespace, cluster, new_id, refusing
):
    account = namespace.account()
    name = {"metadata": {"name": account["name"]}, "apiVersion": RBAC}
    rule = {"apiGroups": ["mcpfleet.dev"], "resources": ["mcpservices"], "verbs": ["*"]}
    cluster.apply(name | {"kind": "ClusterRole", "rules": [rule]})
    cluster.bind(account, account["name"])
    store = open_store(kubeconfig=namespace.kubeconfig(namespace.token(account, audience=None)))
    agent_id = new_id("new")
    with pytest.raises(mcpfleet.ForbiddenError, match=f"kubectl create namespace {agent_id}"):
        store.for_agent(agent_id).add_service({"maps": {"url": refusing}})


def test_a_url_and_a_token_need_no_cluster(operator, namespace, serve, open_store, monkeypatch):
    serve("my_maps", "route", headers={"X-Plain": "value"})
    serve("other", "tool")
    monkeypatch.setenv("MCPFLEET_URL", operator.endpoint(namespace))
    with pytest.raises(mcpfleet.ForbiddenError, match="Set MCPFLEET_TOKEN"):
        open_store().for_agent(namespace.name).list_tools()

    monkeypatch.setenv("MCPFLEET_TOKEN", namespace.caller() + "\n")
    store = open_store()
    agent = store.for_agent(namespace.name)
    assert [(info.name, info.live) for info in agent.list_services()] == [("my_maps", True), ("other", True)]
    assert agent.get_service_info("my_maps").config["headers"] == {"X-Plain": "***"}
    assert not store.for_store().call_tool(f"my_mapsby{namespace}_route").is_error

    monkeypatch.setenv("MCPFLEET_TOKEN", namespace.caller(["other"], read=False))
    narrow = open_store().for_agent(namespace.name)
    assert [tool.name for tool in narrow.list_tools()] == ["other_tool"]
    assert not narrow.find_service("other").call_tool("tool").is_error
    with pytest.raises(mcpfleet.NotFoundError):
        narrow.call_tool("my_maps_route")
    with pytest.raises(mcpfleet.ForbiddenError, match="list on mcpservices"):
        narrow.list_services()
    with pytest.raises(mcpfleet.ForbiddenError, match="mcpservices/call"):
        open_store().for_agent("default").call_tool("other_tool")


def test_a_wrong_url_is_an_error_and_not_an_empty_list(operator, namespace, open_store, refusing):
    token = namespace.caller()
    for url in (f"{operator.url}/wrong", operator.metrics_url, refusing):
        with pytest.raises(mcpfleet.UnavailableError, match=r"127\.0\.0\.1"):
            open_store(url=url, token=token).for_agent(namespace.name).list_tools()


@pytest.mark.parametrize(
    "url", ["gateway:8080", "http://[x", "http://a:99999", "http://me:pw@a", "http://a/?b=c"]
)
def test_a_malformed_url_is_refused_at_once(url):
    with pytest.raises(mcpfleet.InvalidError, match="HOST"):
        MCPStore.setup_store(url=url, token="unused")


def test_a_wait_does_not_trust_stored_status_while_the_gateway_is_away(
    open_store, namespace, serve, refusing
):
    serve("maps", "route")
    namespace.wait("maps")
    store = open_store(kubeconfig=namespace.kubeconfig(), url=refusing)
    with pytest.raises(mcpfleet.WaitTimeoutError, match="Cannot reach the gateway"):
        store.for_agent(namespace.name).wait_service("maps", timeout=0.1)


def test_a_listing_of_every_namespace_says_when_no_gateway_answers(namespace, serve, run, refusing):
    serve("maps", "route")
    namespace.wait("maps")
    assert run("list", "-A").stderr == ""
    listed = run("list", "-A", "--url", refusing)
    assert "healthy" in listed.stdout
    assert re.search("last stored. Cannot reach the gateway at .*: the connection was refused", listed.stderr)


def test_a_token_file_is_read_again_when_it_is_refused(operator, namespace, serve, open_store, tmp_path):
    serve("maps", "route")
    file = tmp_path / "token"
    file.write_text("expired")
    agent = open_store(url=operator.url, token_file=str(file)).for_agent(namespace.name)
    with pytest.raises(mcpfleet.ForbiddenError):
        agent.call_tool("route")
    file.write_text(namespace.caller() + "\r\n", encoding="utf-8-sig")
    assert not agent.call_tool("route").is_error


async def test_a_minted_token_is_renewed_before_it_expires(namespace):
    now = time.time()
    async with FleetClient(str(namespace.kubeconfig())) as client:
        tokens = GatewayTokens(client.cluster, clock=lambda: now)
        first, again = await asyncio.gather(tokens.get(namespace.name), tokens.get(namespace.name))
        assert await tokens.get(namespace.name) == first == again
        now += 3540
        assert await tokens.get(namespace.name) != first


async def test_a_kubeconfig_outranks_the_pods_token(operator, namespace, serve, open_store, tmp_path):
    serve("maps", "route")
    (tmp_path / "token").write_text("for-another-cluster")
    async with FleetClient(str(namespace.kubeconfig())) as client:
        token = await GatewayTokens(client.cluster, projected=tmp_path / "token").get(namespace.name)
    assert open_store(url=operator.url, token=token).for_agent(namespace.name).list_tools()


def test_a_command_with_a_url_and_a_token_imports_nothing_heavy(operator, namespace, serve):
    serve("maps", "route")
    env = os.environ | {"KUBECONFIG": str(namespace.kubeconfig()), "MCPFLEET_TOKEN": namespace.caller()}
    args = ["call", "maps_route", "-n", namespace.name, "--url", operator.url]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mcpfleet", *args], env=env, capture_output=True, text=True
    )
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert done.stdout == "{}\n"
    assert imported & {"aiohttp", "kubernetes", "openai", "mcp", "fastmcp", "pydantic"} == {"aiohttp"}


def test_with_no_kubeconfig_a_running_dev_is_used(namespace, serve, open_store, refusing):
    serve("maps", "route")
    with pytest.raises(mcpfleet.UnavailableError, match="run `mcpfleet dev`"):
        MCPStore.setup_store()
    published = user_state_path("mcpfleet") / "dev/kubeconfig"
    published.parent.mkdir(parents=True)
    config = namespace.kubeconfig().read_text()
    published.write_text(config)
    assert open_store().for_agent(namespace.name).list_tools()

    published.write_text(config.replace(namespace.cluster.url, refusing))
    with pytest.raises(mcpfleet.UnavailableError, match="run `mcpfleet dev`"):
        MCPStore.setup_store()
