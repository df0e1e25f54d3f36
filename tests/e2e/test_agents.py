"""An agent's Pod calls its servers' Pods, through the operator that the chart installed."""

import json
import subprocess
import time
from contextlib import contextmanager

import httpx2
import psutil
import pytest
import yaml

from tests.e2e.agents import EXAMPLES, IMAGE, PATIENCE, PLAIN, WEB, Agent, operator_pods, upgrade
from tests.e2e.node import ctr
from tests.support.operators import MCPFLEET, http
from tests.support.waiting import eventually

EDITION = {"name": "EDITION", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "edition"}}}


@pytest.fixture(scope="module")
def research(cluster):
    agent = Agent(cluster, "research")
    agent.namespace.secret("keys", edition="first-value")
    agent.apply("plain", PLAIN | {"env": [EDITION]})
    agent.apply("web", WEB)
    agent.kubectl("apply", "-f", EXAMPLES / "script.yaml")
    for name in ("plain", "web", "notes"):
        agent.wait(name)
    return agent


@pytest.fixture(scope="module")
def support(cluster):
    return Agent(cluster, "support")


def test_it_calls_a_stdio_server_and_an_http_server(research):
    assert research.whoami("plain", "EDITION")["value"] == "first-value"
    assert research.call("web_echo", {"text": "hello"}) == "hello"
    transports = [research.wait(name)["transport"] for name in ("plain", "web")]
    assert transports == ["stdio", "streamable-http"]
    assert "plain is listening" in research.kubectl("logs", "deployment/mcp-plain").stdout


def test_the_cli_finds_the_gateway_from_a_pod(research):
    output, _ = research.run("mcpfleet", "call", "notes_remember", "text=milk").communicate()
    assert "milk" in output


def test_the_namespaces_admin_uses_the_cli_from_outside(research):
    pod = research.whoami("plain")["host"]
    assert "hello" in research.cli("call", "web_echo", "text=hello")
    assert json.loads(research.cli("test", "plain", "-o", "json"))["ok"]
    assert research.whoami("plain")["host"] == pod
    research.cli("restart", "plain")
    assert research.whoami("plain")["host"] != pod


@contextmanager
def console_of(env):
    """A client of the API that the console's pages use."""
    command = [*MCPFLEET, "ui", "--no-browser"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            origin, token = process.stdout.readline().strip().split("/#token=")
            headers = {"Authorization": f"Bearer {token}"}
            with httpx2.Client(
                base_url=f"{origin}/api", headers=headers, trust_env=False, timeout=60
            ) as client:
                yield client
        finally:
            process.kill()


def test_the_console_works_through_the_service_proxy_for_those_who_may_use_it(research):
    call = {"name": "echo", "arguments": '{"text": "through the proxy"}'}
    with console_of(research.person()) as console:
        assert "through the proxy" in console.post("/agents/research/services/web/call", json=call).text
    with console_of(research.person("outsider")) as console:
        assert "healthy" in console.get("/agents/research/services/web").text
        # This person is not in rbac.proxySubjects. The operator opens the proxy when it sees their McpToken.
        assert "through the proxy" in console.post("/agents/research/services/web/call", json=call).text


def test_the_consoles_pod_snippet_calls_and_its_buttons_act_on_a_server_in_a_pod(cluster):
    def act(action):
        answer = console.post(f"/agents/pasted/services/plain/{action}")
        assert answer.is_success, answer.text
        return answer.json()

    agent = Agent(cluster, "pasted", pod=False)
    agent.apply("plain", PLAIN)
    agent.wait("plain")
    with console_of(cluster.env) as console:
        *objects, pod = yaml.safe_load_all(console.get("/snippets?agent=pasted").json()["pod"])
        pod["spec"]["containers"][0] |= {"image": IMAGE, "command": ["sleep", "infinity"]}
        agent.kubectl("apply", "-f-", stdin=yaml.safe_dump_all([*objects, pod]))
        assert "pasted" in agent.run("mcpfleet", "call", "plain_echo", "text=pasted").communicate()[0]

        assert act("check")["ok"]
        host = agent.whoami("plain")["host"]
        act("restart")
        assert agent.whoami("plain")["host"] != host
        act("suspend")
        eventually(lambda: not agent.pods("plain"), **PATIENCE)
        act("resume")
        agent.wait("plain")
        act("remove")
        eventually(lambda: not agent.kubectl("get", "deploy,svc,netpol", "-oname").stdout, **PATIENCE)
        eventually(lambda: not agent.pods("plain"), **PATIENCE)


def test_the_operator_has_a_user_name_under_an_assigned_user_id(cluster):
    """kopf does not start without one."""
    script = "import getpass, os; print(os.getuid(), getpass.getuser())"
    shown = cluster.kubectl("exec", "-n", "mcpfleet", "deployment/mcpfleet", "--", "python", "-c", script)
    assert shown.stdout == "54321 mcp\n"


def test_the_operator_listens_on_ipv6_too(cluster):
    script = "import socket; [socket.create_connection(('::1', port)) for port in (8080, 9090)]"
    cluster.kubectl("exec", "-n", "mcpfleet", "deployment/mcpfleet", "--", "python", "-c", script)


def test_another_agent_is_refused(research, support):
    assert support.post("plain_whoami", namespace="research")[0] == 403
    address = research.pods("plain")[0]["status"]["podIP"]
    headers = {"Authorization": f"Bearer {research.namespace.token({'name': 'agent'})}"}
    assert http.post(f"http://{address}:18765/mcp", headers=headers).status_code == 401
    support.apply("theirs", {"url": "http://mcp-web.research.svc:8000/mcp"})
    support.wait("theirs", "unreachable", "AddressNotAllowed")


def test_view_edit_and_admin_cover_services(research):
    def rights(role):
        research.namespace.cluster.bind(research.namespace.account(role), role, research.namespace.name)
        questions = {"list": [], "patch": [], "create": ["--subresource=call"]}
        ask = ["auth", "can-i", f"--as=system:serviceaccount:{research.namespace}:{role}"]
        return [
            v
            for v, more in questions.items()
            if not research.kubectl(*ask, v, "mcp", *more, check=False).returncode
        ]

    assert rights("admin") == rights("edit") == ["list", "patch", "create"]
    assert rights("view") == ["list"]


def test_a_borrower_and_each_caller_get_a_process_of_their_own(research, support):
    research.add_pod("second")
    research.apply("browser", PLAIN | {"session": "PerCaller"})
    research.namespace.lend("support", "plain")
    support.apply("lent", {"serviceRef": {"namespace": "research", "name": "plain"}})
    support.wait("lent")
    research.wait("browser")
    # Each call is a new connection, and so reaches either replica.
    first, second = (
        {research.whoami("browser", pod=pod)["pid"] for _ in range(5)} for pod in ("agent", "second")
    )
    assert len(first) == len(second) == 1 and first != second
    owners, borrowers = research.whoami("plain"), [support.whoami("lent") for _ in range(5)]
    assert borrowers == borrowers[:1] * 5
    assert borrowers[0]["host"] == owners["host"] and borrowers[0]["pid"] != owners["pid"]


def test_a_rotated_secret_replaces_the_pod_once_its_calls_have_finished(research):
    slow = research.caller("plain_sleep", json.dumps({"seconds": 8}))
    eventually(lambda: "sleeping" in research.kubectl("logs", "deployment/mcp-plain").stdout, **PATIENCE)
    research.namespace.secret("keys", edition="second-value")
    assert "awake" in slow.communicate()[0]
    eventually(lambda: research.whoami("plain", "EDITION")["value"] == "second-value", **PATIENCE)


def test_suspending_stops_the_pod_and_deleting_leaves_nothing(research):
    research.kubectl("annotate", "mcp/notes", "mcpfleet.dev/suspended=true")
    research.wait("notes", "disconnected")
    eventually(lambda: not research.pods("notes"), **PATIENCE)
    research.namespace.delete("notes")
    left = ["get", "deploy,svc,netpol", "-l", "mcpfleet.dev/service=notes", "-oname"]
    eventually(lambda: not research.kubectl(*left).stdout, **PATIENCE)


def leader(cluster):
    """Its Pod, if it has one."""
    lease = cluster.request("GET", "/apis/coordination.k8s.io/v1/namespaces/mcpfleet/leases/mcpfleet")
    holder = lease["spec"].get("holderIdentity", "")
    return next((pod for pod in operator_pods(cluster) if f"/{pod['status'].get('podIP')}:" in holder), None)


def kill(pod):
    name = pod["metadata"]["name"]
    running = (each for each in psutil.process_iter(["cmdline"]) if "run" in (each.info["cmdline"] or ()))
    [process] = [each for each in running if each.environ().get("HOSTNAME") == name]
    process.kill()


def test_calls_go_on_through_an_upgrade_and_the_leaders_death(cluster, research, support, tmp_path):
    def outcomes():
        return log.read_text().splitlines()

    def more_answers():
        seen = len(outcomes())
        eventually(lambda: outcomes()[seen:][-50:] == ["ok"] * 50, **PATIENCE)

    log = tmp_path / "calls"
    server = research.whoami("plain")
    assert ctr("images", "tag", IMAGE, "localhost/mcpfleet:next").returncode == 0
    with (
        log.open("w") as output,
        research.caller("plain_echo,web_echo", stdin=subprocess.PIPE, stdout=output),
    ):
        more_answers()
        seen = len(outcomes())
        upgrade(cluster, "image.tag=next")
        more_answers()
        assert set(outcomes()[seen:]) == {"ok"}
        print(f"{len(outcomes()) - seen} calls during the upgrade")

        victim = eventually(lambda: leader(cluster))
        kill(victim)
        killed_at = time.monotonic()
        # Or its container would restart, and take its own Lease back.
        cluster.kubectl("delete", "pod", "-n", "mcpfleet", victim["metadata"]["name"], "--force")
        eventually(lambda: leader(cluster), **PATIENCE)
        print(f"A new leader after {time.monotonic() - killed_at:.0f} s")
        more_answers()
        print(f"{sum(each != 'ok' for each in outcomes())} calls met the dead replica")
        assert not [outcome for outcome in outcomes()[seen:] if outcome.startswith("failed")]

    assert research.whoami("plain") == server
    research.apply("after", PLAIN)
    research.wait("after")
    assert research.pods("after")[0]["spec"]["containers"][1]["image"].endswith(":next")
    cluster.kubectl("rollout", "status", "-n", "mcpfleet", "deployment/mcpfleet", "--timeout=4m")
    logs = cluster.kubectl("logs", "-n", "mcpfleet", "-l", "app.kubernetes.io/name", "--tail=-1").stdout
    assert "system:serviceaccount:research:agent" in logs  # Audit lines.
    assert "is forbidden" not in logs and "second-value" not in logs
