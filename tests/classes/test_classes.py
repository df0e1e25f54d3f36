"""Services of a class, on a real API server and operator."""

import json
import secrets
from collections import Counter

import pytest
import yaml
from click.testing import CliRunner

from mcpfleet.apps.cli import main
from mcpfleet.kube.kinds import MCP_SERVICE_CLASS
from tests.classes.steps import delete_class, put_class
from tests.support.operators import http
from tests.support.tools import ROOT
from tests.support.waiting import eventually

TOKEN = {"name": "TOKEN", "description": "Your key", "required": True}
FROM_SECRET = {"env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}]}


@pytest.fixture
def name(cluster):
    name = f"class-{secrets.token_hex(4)}"
    yield name
    delete_class(cluster, name)


@pytest.fixture
def cli(namespace):
    def run(*args, **env):
        return CliRunner().invoke(main, list(map(str, args)), env={"KUBECONFIG": kubeconfig} | env)

    kubeconfig = str(namespace.kubeconfig())
    return run


def rpc(operator, namespace, token, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return http.post(
        operator.endpoint(namespace), json=body, headers={"Authorization": f"Bearer {token}"}
    ).json()


def listed(operator, namespace, token):
    return sorted(tool["name"] for tool in rpc(operator, namespace, token, "tools/list")["result"]["tools"])


def reason(reply):
    return reply["result"]["_meta"]["mcpfleet.dev/error"]["reason"]


def error_of(status):
    return next(each["message"] for each in status["conditions"] if each["type"] == "Accepted")


def test_status_names_each_fix_and_a_deleted_class_loses_nothing(operator, cluster, namespace, sample, name):
    namespace.apply("s", {"className": name})
    assert "mcpfleet classes" in error_of(namespace.wait("s", "initializing", "ClassNotFound"))
    template = sample.spec | {"headers": {"X-Key": "$(TOKEN)"}, "tools": {"deny": ["fail"]}}
    put_class(cluster, name, template, [TOKEN])
    message = error_of(namespace.wait("s", "unreachable", "MissingVariable"))
    assert "TOKEN (Your key)" in message and "{name: TOKEN, valueFrom: {secretKeyRef:" in message
    namespace.apply("s", {"className": name, "env": [{"name": "NODE_OPTIONS", "value": "a"}]})
    assert "It has TOKEN." in error_of(namespace.wait("s", "unreachable", "UnknownVariable"))
    namespace.secret("keys", token="the-teams-key")
    stored, token = namespace.apply("s", {"className": name} | FROM_SECRET), namespace.caller()
    assert namespace.wait("s")["classVersion"] == 1
    shown = operator.rest(f"/agents/{namespace}/services/s?as=manifest", token).json()["data"]
    assert shown["spec"] == stored["spec"]

    delete_class(cluster, name)
    eventually(lambda: namespace.status("s")["reason"] == "ClassNotFound")
    assert listed(operator, namespace, token) == []
    assert "awake" not in str(
        rpc(operator, namespace, token, "tools/call", name="s_sleep", arguments={"seconds": 0})
    )
    put_class(cluster, name, template, [TOKEN])
    assert namespace.wait("s")["toolCount"] == 4 and namespace.get("s")["spec"] == stored["spec"]


def test_a_service_and_its_borrower_can_only_narrow(operator, cluster, namespace, sample, name):
    rules = [{"tools": ["echo", "sleep", "fail"]}, {"tools": ["add"], "when": "arguments.a < 10"}]
    template = sample.spec | {"tools": {"deny": ["fail"]}, "access": rules}
    put_class(cluster, name, template | {"limits": {"toolTimeouts": {"sleep": "100ms"}}})
    own = {
        "tools": {"allow": ["*"], "overrides": [{"name": "whoami", "rename": "echo"}]},
        "access": [{"tools": ["add", "sleep", "fail", "whoami"]}],
        "limits": {"toolTimeouts": {"sleep": "1h"}},
    }
    namespace.apply("s", {"className": name} | own)
    namespace.apply("b", {"serviceRef": {"namespace": namespace.name, "name": "s"}})
    namespace.wait("s"), namespace.wait("b")
    token = namespace.caller()

    def call(tool, **arguments):
        return rpc(operator, namespace, token, "tools/call", name=tool, arguments=arguments)

    assert listed(operator, namespace, token) == ["b_add", "b_sleep", "s_add", "s_sleep"]
    for service in "sb":
        assert call(f"{service}_add", a=1, b=2)["result"]["structuredContent"] == {"result": 3}
        assert reason(call(f"{service}_add", a=11, b=2)) == reason(call(f"{service}_echo")) == "AccessDenied"
        assert reason(call(f"{service}_sleep", seconds=30)) == "Timeout"
    answer = operator.rest(f"/agents/{namespace}/can-i?tool=s_echo", token).json()["data"]
    assert answer["answer"] == "no" and "No rule of its class" in answer["reasons"][0]

    put_class(cluster, name, template | {"tools": {"pins": {}}})
    assert f"pins of the class {name}" in json.dumps(namespace.wait("s", reason="ToolsDrifted"))
    assert listed(operator, namespace, token) == []


def test_one_approval_serves_a_class_and_a_service_that_ask_the_same_people(
    operator, cluster, namespace, sample, name
):
    approver = namespace.account()
    namespace.grant(approver)
    access = {"access": [{"approvers": [approver]}]}
    put_class(cluster, name, sample.spec | access | {"timeouts": {"call": "1s"}})
    namespace.apply("s", {"className": name} | access)
    namespace.wait("s")
    token, call = namespace.caller(), {"name": "s_add", "arguments": {"a": 1, "b": 2}}
    pending = rpc(operator, namespace, token, "tools/call", **call)["result"]["_meta"]["mcpfleet.dev/error"]
    path = f"/agents/{namespace}/approvals/{pending['approval']}/approve"
    assert operator.rest(path, namespace.token(approver), "POST").is_success
    assert rpc(operator, namespace, token, "tools/call", **call)["result"]["structuredContent"] == {
        "result": 3
    }


def test_a_variable_that_moves_the_url_stops_the_service(operator, cluster, namespace, name):
    put_class(cluster, name, {"url": "http://$(SITE).invalid/mcp"}, [{"name": "SITE"}])
    namespace.apply("s", {"className": name, "env": [{"name": "SITE", "value": "127.0.0.1:1/"}]})
    assert "to another host" in error_of(namespace.wait("s", "unreachable", "InvalidUrl"))


def test_a_rollout_is_bounded_and_the_same_on_each_replica_and_after_a_restart(
    start_operator, spare_namespace, sample
):
    team, cluster = spare_namespace, spare_namespace.cluster

    def change(tool, interval):
        rollout = {"batchSize": 2, "interval": interval}
        put_class(cluster, "rolled", sample.spec | {"tools": {"allow": [tool]}}, rollout=rollout)

    def live(operator):
        found = operator.rest(f"/agents/{team}/services?as=status", token).json()["data"]
        return {
            it["metadata"]["name"]: (it["status"].get("classVersion"), *it["status"].get("tools", ()))
            for it in found
        }

    change("echo", "1h")
    for number in range(5):
        team.apply(f"s{number}", {"className": "rolled"})
    first, token = start_operator(), team.caller()
    eventually(lambda: "rollout-rolled" in start_operator.home.kubectl("get", "configmaps").stdout)
    change("add", "1h")
    eventually(lambda: Counter(live(first).values()) == {(2, "add"): 2, (1, "echo"): 3})
    halfway, second = live(first), start_operator()
    eventually(lambda: live(second) == halfway)
    first.stop()
    team.apply("new", {"className": "rolled"})
    assert team.wait("new")["classVersion"] == 2  # The second is the leader now.
    assert live(second) == halfway | {"new": (2, "add")}
    assert {each: team.status(each)["classVersion"] for each in halfway} == {
        k: v[0] for k, v in halfway.items()
    }
    change("add", "100ms")
    eventually(lambda: all(team.status(each)["classVersion"] == 3 for each in (*halfway, "new")))
    delete_class(cluster, "rolled")
    eventually(lambda: "rollout-rolled" not in start_operator.home.kubectl("get", "configmaps").stdout)


def test_the_gateway_shows_classes_to_those_who_may_list_services(operator, cluster, namespace, name):
    put_class(cluster, name, {"url": "http://a.invalid/mcp", "headers": {"X-Key": "typed-in"}}, [TOKEN])
    path, token = f"/agents/{namespace}/classes", namespace.caller()
    eventually(lambda: name in operator.rest(path, token).text)
    [shown] = [it for it in operator.rest(path, token).json()["data"] if it["metadata"]["name"] == name]
    assert shown["spec"]["variables"] == [TOKEN] and shown["spec"]["template"]["headers"] == {"X-Key": "***"}
    assert operator.rest(path, namespace.token(namespace.account())).status_code == 403


def test_the_commands(cli, cluster, namespace, name):
    variables = [TOKEN, {"name": "REGION", "secret": False}]
    put_class(cluster, name, {"url": "http://127.0.0.1:1/mcp"}, variables, description="Maps")
    rows = [line.split() for line in cli("classes").stdout.splitlines() if name in line]
    assert rows[:2] == [[name, "1", "Maps"], [name, "TOKEN", "yes", "Your", "key"]]

    written = cli("add", name, "maps", "-e", "TOKEN", "-e", "REGION=$(eu)", TOKEN="the-teams-key")
    assert (
        "the-teams-key" not in written.output and "create secret generic maps-credentials" in written.stderr
    )
    assert yaml.safe_load(written.stdout)["spec"]["env"] == [
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "maps-credentials", "key": "TOKEN"}}},
        {"name": "REGION", "value": "$$(eu)"},
    ]
    assert cli("add", name, "--secret", "TOKEN=keys/token", "--apply").exit_code == 0
    assert namespace.get(name)["spec"] == {"className": name} | FROM_SECRET
    for args, advice in (
        ([name, "--secret", "TOKEN=keys"], "already a service"),
        ([name, "b"], "needs a value or a Secret for TOKEN (Your key)"),
        ([name, "b", "-e", "PATH=a"], "has no variable PATH. It has TOKEN, REGION."),
        ([name[:-1]], f"Did you mean: {name}"),
    ):
        result = cli("add", *args, "--apply")
        assert result.exit_code == 1 and advice in result.stderr


def test_a_server_json_becomes_a_class_with_its_version_fixed(cli, cluster, tmp_path, name):
    document = json.loads((ROOT / "tests/configs/samples/server.json").read_text()) | {
        "name": f"org.example/{name}"
    }
    document["packages"][0]["environmentVariables"] += [
        {"name": "ADMIN_KEY", "isSecret": True},
        {"name": "API_URL"},
    ]
    (file := tmp_path / "server.json").write_text(json.dumps(document))
    printed = cli("import", file, "--as-class", LEDGER_KEY="the-importers-key")
    spec = yaml.safe_load(printed.stdout)["spec"]
    assert "the-importers-key" not in printed.output and "ADMIN_KEY" not in printed.stderr
    assert spec["template"]["args"] == [
        "-y",
        "@example/ledger@2.0.1",
        "serve",
        "--currency",
        "EUR",
        "--book",
        "$(MCPFLEET_SECRET_BOOK)",
    ]
    assert spec["template"]["env"] == [{"name": "LOG_LEVEL", "value": "info"}]
    assert spec["variables"] == [
        {"name": "MCPFLEET_SECRET_BOOK", "description": "The book to open", "required": True},
        {"name": "LEDGER_KEY", "description": "A read-only key", "required": True},
        {"name": "ADMIN_KEY"},
    ]
    assert cli("import", file, "--as-class", "--apply").exit_code == 0
    assert cluster.request("GET", MCP_SERVICE_CLASS.path("", name))["spec"] == spec


def test_the_examples_are_accepted_and_a_class_cannot_open_every_variable(cluster):
    assert (
        cluster.kubectl("apply", "--dry-run=server", "-f", ROOT / "examples/classes").stdout.count("created")
        == 3
    )
    for template, advice in (
        ({"command": "a", "envFrom": [{"secretRef": {"name": "a"}}]}, "a team could set any variable"),
        ({"className": "a"}, "a class needs url, command or image"),
    ):
        with pytest.raises(AssertionError, match=advice):
            put_class(cluster, "refused", template)
