"""Adding, reading, changing and removing services."""

import base64
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from datetime import UTC, datetime

import pytest

import mcpfleet
from mcpfleet import ServiceConnectionState, TransportType
from mcpfleet.api.names import to_label
from mcpfleet.kube.client import Kube
from mcpfleet.sdk._client.gateway import GatewayClient
from tests.support.cluster import Namespace
from tests.support.servers import SAMPLE_TOOLS, sample_stdio

TOKEN = "tok-3f9a1c77e2b04d58"


def secrets_in(namespace):
    return namespace.cluster.request("GET", f"/api/v1/namespaces/{namespace}/secrets")["items"]


def test_a_process_is_described_restarted_and_called_at_once(agent, namespace, tmp_path):
    config = sample_stdio() | {"env": {"DEBUG": "true"}, "working_dir": str(tmp_path), "metadata": {"a": [1]}}
    assert agent.add_service({"mcpServers": {"calc": config}}).wait_service("calc") is True
    first = agent.call_tool("calc_whoami", {"variable": "DEBUG"}).data
    assert first["value"] == "true"

    info = agent.get_service_info("calc")
    assert (info.name, info.url, info.command, info.args) == ("calc", None, config["command"], config["args"])
    assert (info.client_id, info.keep_alive, info.package_name) == (f"{namespace}:calc", True, None)
    assert (info.working_dir, info.env, info.config) == (str(tmp_path), {"DEBUG": "true"}, config)
    assert (info.status, info.transport_type, info.tool_count) == ("healthy", "stdio", len(SAMPLE_TOOLS))

    service = agent.find_service("calc")
    service.restart_service()
    service.wait_service()
    second = service.call_tool("whoami").data
    service.restart_service()
    third = service.call_tool("whoami").data
    assert len({first["pid"], second["pid"], third["pid"]}) == 3


def test_states_and_transports_behave_as_strings():
    for member, word in ((ServiceConnectionState.HEALTHY, "healthy"), (TransportType.SSE, "sse")):
        assert {member: 1}[word] == 1
        assert (f"{member}", str(member), f"{member:>9}") == (word, word, f"{word:>9}")
        assert json.dumps(member) == f'"{word}"'


def test_state_metadata_is_live(agent, namespace, serve):
    serve("maps", "route")
    stored = namespace.wait("maps")["stateMetadata"]
    for _ in range(5):
        agent.call_tool("maps_route")
    info = agent.get_service_info("maps")
    for state in (info.state_metadata, agent.list_services()[0].state_metadata):
        assert state.consecutive_successes >= 6 > stored["consecutiveSuccesses"]
        assert state.state_entered_time <= state.last_success_time <= datetime.now(UTC)
        assert (state.service_name, state.agent_id, state.error_message) == ("maps", namespace.name, None)
        assert state.response_time > 0
    assert len(fields(state)) == 16
    assert agent.find_service("maps").service_status()["healthy"] is True


def test_ids_come_back_as_typed_and_the_namespace_is_created(open_store, new_id, serve, cluster):
    agent_id = new_id("研究_agent")
    agent = open_store(kubeconfig=cluster.kubeconfig).for_agent(agent_id)
    assert (agent.list_services(), agent.list_tools()) == ([], [])
    assert cluster.http.get(f"/api/v1/namespaces/{to_label(agent_id)}").status_code == 404

    serve("本地文件", "read", to=agent, headers={"X-Api-Key": TOKEN})
    (info,) = agent.list_services()
    assert (info.name, info.agent_id, info.client_id) == ("本地文件", agent_id, f"{agent_id}:本地文件")
    assert [tool.service_name for tool in agent.list_tools()] == ["本地文件"]
    assert Namespace(cluster, to_label(agent_id)).get(to_label("本地文件"))


def test_credentials_go_into_a_secret_that_the_service_owns(agent, namespace, serve):
    script = serve("maps", "route", headers={"Authorization": f"Bearer {TOKEN}"})
    agent.call_tool("maps_route")
    assert script.headers["authorization"] == f"Bearer {TOKEN}"

    resource, (secret,) = namespace.get("maps"), secrets_in(namespace)
    assert [base64.b64decode(value).decode() for value in secret["data"].values()] == [TOKEN]
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [resource["metadata"]["uid"]]
    info = agent.get_service_info("maps")
    assert TOKEN not in f"{resource} {info!r} {info.to_dict()} {info.state_metadata!r} {agent.show_config()}"
    assert [source["secretKeyRef"]["name"] for source in info.env.values()] == [secret["metadata"]["name"]]

    agent.add_service({"maps": script.spec | {"headers": {"Authorization": f"Bearer {TOKEN}"}}})
    agent.add_service(agent.show_config())
    assert namespace.get("maps")["metadata"]["generation"] == 1

    agent.patch_service("maps", {"headers": {"Authorization": "Bearer tok-second-5d1e"}})
    agent.wait_service("maps")
    agent.call_tool("maps_route")
    assert script.headers["authorization"] == "Bearer tok-second-5d1e"
    assert len(secrets_in(namespace)) == 1

    agent.remove_service("maps")
    assert (secrets_in(namespace), agent.list_services(), agent.list_tools()) == ([], [], [])


def test_a_refused_edit_leaves_the_old_credentials_working(agent, namespace, serve):
    script = serve("maps", "route", headers={"X-Api-Key": TOKEN})
    with pytest.raises(mcpfleet.InvalidError, match=r"timeouts\.call") as refusal:
        agent.patch_service("maps", {"headers": {"X-Api-Key": "another"}, "timeouts": {"call": "48h"}})
    assert list(refusal.value.fields) == ["spec.timeouts.call"]
    agent.call_tool("maps_route")
    assert (script.headers["x-api-key"], len(secrets_in(namespace))) == (TOKEN, 1)


def test_programs_that_add_the_same_service_at_once_all_succeed(agent, scripted):
    script = scripted("route")
    config = {"maps": script.spec | {"headers": {"X-Api-Key": TOKEN}}}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(agent.add_service, [config] * 4))
    agent.wait_service("maps")
    agent.call_tool("maps_route")
    assert script.headers["x-api-key"] == TOKEN


def test_update_replaces_and_patch_merges(agent, serve, scripted):
    serve("maps", "route", description="Maps", metadata={"team": "geo", "tier": 1})
    agent.patch_service("maps", {"metadata": {"tier": None}, "keep_alive": False})
    info = agent.get_service_info("maps")
    assert (info.config["metadata"], info.config["description"]) == ({"team": "geo"}, "Maps")
    assert info.keep_alive is False

    other = scripted("geocode")
    agent.update_service("maps", other.spec)
    agent.wait_service("maps")
    assert agent.get_service_info("maps").config == other.spec
    assert [tool.name for tool in agent.list_tools()] == ["maps_geocode"]


def test_disconnect_and_connect(agent, serve):
    serve("maps", "route")
    agent.disconnect_service("maps")
    agent.wait_service("maps", "disconnected")
    assert agent.list_tools() == []
    assert agent.call_tool("maps_route").error["state"] == "disconnected"
    agent.connect_service("maps")
    agent.wait_service("maps")
    assert not agent.call_tool("maps_route").is_error


def test_refresh_reads_the_catalogue_or_takes_a_list(agent, serve):
    script, service = serve("maps", "route"), agent.find_service("maps")

    def served():
        return [tool.tool_name for tool in service.list_tools()]

    script.tools.append({"name": "zoom", "inputSchema": {"type": "object"}})
    service.refresh_content()
    assert served() == ["route", "zoom"]
    service.refresh_content(["hidden", {"name": "route", "description": "Mine"}])
    assert (served(), service.find_tool("route").tool_info()["description"]) == (["hidden", "route"], "Mine")
    assert not service.call_tool("hidden").is_error
    service.refresh_content([])
    assert served() == ["route", "zoom"]


def test_listings_take_no_more_requests_for_more_services(store, agent, serve, monkeypatch):
    requests = []
    for client in (Kube, GatewayClient):
        monkeypatch.setattr(
            client, "send", lambda *a, send=client.send, **k: requests.append(a) or send(*a, **k)
        )

    def requests_of_listings(services):
        requests.clear()
        for view in (agent, store.for_store()):
            assert len(view.list_services()) == len(view.list_tools()) == services
        return len(requests)

    for name in "ab":
        serve(name, "route")
    few = requests_of_listings(2)
    for name in "cdef":
        serve(name, "route")
    assert requests_of_listings(6) == few > 0


def test_a_dead_server_times_out_with_its_last_error(agent, refusing):
    agent.add_service({"dead": {"url": refusing}})
    agent.wait_service("dead", ["reconnecting", "unreachable"])
    with pytest.raises(
        TimeoutError, match=r"dead is still reconnecting after 0\.2s: ConnectionRefused"
    ) as late:
        agent.wait_service("dead", timeout=0.2)
    assert late.value.last_error == agent.get_service_info("dead").state_metadata.error_message

    result = agent.test_service("dead")
    assert (bool(result), [step.name for step in result.steps if step.ok is False]) == (False, ["connect"])
    assert agent.call_tool("dead_anything").error["reason"] == "ConnectionRefused"
    with pytest.raises(mcpfleet.UnavailableError, match="ConnectionRefused"):
        agent.find_tool("dead_anything")


@pytest.mark.parametrize(
    "action", ["find", "wait", "test", "restart", "refresh", "connect", "disconnect", "remove"]
)
def test_an_unknown_service_names_the_candidates(agent, namespace, action, refusing):
    namespace.apply("weather", {"url": refusing, "suspend": True})
    with pytest.raises(mcpfleet.NotFoundError, match="Did you mean: weather") as missing:
        getattr(agent, f"{action}_service")("wether")
    assert missing.value.candidates == ["weather"]


def test_a_bad_server_does_not_stop_the_others(agent, scripted, tmp_path, caplog):
    good = scripted("route").spec | {"heders": {"A": "b"}}
    servers = {"good": good, "empty": {"args": []}, "unset": {"url": "https://${NO_SUCH_HOST_VARIABLE}/mcp"}}
    file = tmp_path / "mcp.json"
    file.write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")
    with pytest.raises(mcpfleet.InvalidError) as refusal:
        agent.add_service(str(file))
    assert "empty was not added: it has no url" in str(refusal.value)
    assert "unset was not added: there is no value for $NO_SUCH_HOST_VARIABLE" in str(refusal.value)
    assert [info.name for info in agent.list_services()] == ["good"]
    assert [(r.levelno, "heders" in r.message) for r in caplog.records] == [(logging.WARNING, True)]
