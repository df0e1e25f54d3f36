"""People with a kubeconfig, on a confined operator that has only the chart's rights."""

import asyncio
import base64
import json
import secrets
import stat
import subprocess
import sys
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from click.testing import CliRunner

from mcpfleet.api import crd, tokens
from mcpfleet.apps.cli import main
from mcpfleet.auth.callers.kubeconfig_users import KubeconfigUsers
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.gateway.ports import Refused
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.leases import Installation
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.sdk._client.client import FleetClient
from tests.app.test_confined import charts_token
from tests.chart.helm import render
from tests.kube.test_login import CA, TrustsClientCertificates, address, plugin, write
from tests.support.cluster import RBAC, Cluster
from tests.support.operators import Operator
from tests.support.tools import ROOT
from tests.support.waiting import eventually, eventually_async

ADMIN = {"username": "admin", "uid": "admin", "groups": ["system:masters", "system:authenticated"]}
TOKENS = {name: secrets.token_hex(16) for name in ("bob", "cy")}
PLAIN = {"command": sys.executable, "args": [str(ROOT / "tests/bridge/plain_server.py")]}
POLICY = kinds.ADMISSION_POLICY.path("", tokens.POLICY_NAME)
BINDING = kinds.ADMISSION_BINDING.path("", tokens.POLICY_NAME)


class HasPeople(TrustsClientCertificates):
    def _api_server_flags(self):
        flags = super()._api_server_flags()
        with (self.folder / "tokens.csv").open("a") as file:
            file.writelines(f"{token},{name},id-{name},eng\n" for name, token in TOKENS.items())
        return flags


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("people"), HasPeople) as cluster:
        cluster.namespace("mcpfleet")
        for manifest in render("--show-only=templates/rbac-users.yaml"):
            cluster.apply(manifest)
        yield cluster


@pytest.fixture(scope="module")
def team(cluster):
    team = cluster.namespace("team")
    team.apply("notes", PLAIN | {"session": "PerCaller"})
    cluster.bind({"kind": "Group", "name": "eng"}, "mcpfleet-caller", "team")
    return team


@pytest.fixture(scope="module")
def operator(cluster, team, tmp_path_factory):
    home = cluster.namespace("mcpfleet")
    kubeconfig = home.kubeconfig(charts_token(home, team, cluster.namespace("other")))
    options = ["--name=mcpfleet", "--namespace=team,other", "--access-ttl=1"]
    with Operator(kubeconfig, tmp_path_factory.mktemp("operator"), *options) as operator:
        team.wait("notes")
        yield operator


@pytest.fixture
def kubeconfigs(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def with_certificate(name, **subject):
        issued = CA.issue_cert("person.example", common_name=name, **subject)
        pems = {"certificate": issued.cert_chain_pems[0], "key": issued.private_key_pem}
        return {f"client-{part}-data": base64.b64encode(pem.bytes()).decode() for part, pem in pems.items()}

    users = {
        "ada": with_certificate("ada", organization_name="eng"),
        "bob": {"token": TOKENS["bob"]},
        "cy": plugin(token=TOKENS["cy"]),
        "dee": with_certificate("dee", organization_name="guests"),
    }
    return {name: write(tmp_path / name, address(cluster), user) for name, user in users.items()}


@pytest.fixture
def run(operator, kubeconfigs):
    def invoke(user, *args, status=0):
        result = CliRunner().invoke(main, [*args, "-n", "team", "--kubeconfig", kubeconfigs[user]])
        assert result.exit_code == status, result.output
        return result.output

    return invoke


def create(cluster, user_info, seconds=3600, token=None, **params):
    """The token, and the API server's response to the administrator who creates its McpToken."""
    token = token or tokens.new_token("team", user_info["username"])
    body = kinds.MCP_TOKEN.typed(tokens.token_manifest(token, user_info, seconds))
    return token, cluster.http.post(kinds.MCP_TOKEN.path("team"), json=body, params=params)


def made(cluster, *args, **options):
    token, response = create(cluster, *args, **options)
    assert response.is_success, response.text
    return token


def path_of(token):
    return kinds.MCP_TOKEN.path(*tokens.key_of_token(token))


def status(operator, token, path="/agents/team/tools"):
    return operator.rest(path, token).status_code


def test_each_kind_of_user_is_themselves(run, operator, cluster, team, tmp_path):
    def rbac():
        return cluster.kubectl("get", "sa,roles,rolebindings,clusterrolebindings", "-A", "-oname").stdout

    def stored():
        return cluster.request("GET", kinds.MCP_TOKEN.path("team"))["items"]

    before, known, pids = rbac(), len(stored()), set()
    for user in ("ada", "bob", "cy"):
        assert json.loads(run(user, "whoami", "-o", "json")) == {
            "user": user,
            "groups": ["eng", "system:authenticated"],
            "agents": [
                {
                    "namespace": "team",
                    "services": [
                        {
                            "name": "notes",
                            "tools": [f"notes_{it}" for it in ("crash", "echo", "sleep", "whoami")],
                        }
                    ],
                }
            ],
        }
        pids |= {json.loads(run(user, "call", "notes_whoami"))["pid"] for _ in range(2)}
        eventually(lambda user=user: f'"caller":"{user}"' in operator.log)
        assert "healthy" in run(user, "list")
    assert len(pids) == 3
    assert (len(stored()) - known, rbac()) == (3, before)
    files = list((tmp_path / "state/mcpfleet/gateway-tokens").iterdir())
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600] * 3
    assert not any(file.read_text().split()[0] in json.dumps(stored()) + operator.log for file in files)
    assert "forbidden" not in operator.log

    cluster.request("DELETE", kinds.MCP_TOKEN.path("team"), params={"fieldSelector": "spec.user=bob"})
    eventually(lambda: "User:    bob" in run("bob", "whoami") and len(stored()) - known == 3)


def test_a_rolebinding_is_all_it_takes_and_its_deletion_cuts_off(run, operator, cluster, team):
    def may_proxy():
        question = ["services/http:mcpfleet:8080", "--subresource=proxy", "-n", "mcpfleet", "--as=dee"]
        return cluster.kubectl("auth", "can-i", "create", *question, check=False).returncode == 0

    assert "RoleBinding to the ClusterRole mcpfleet-caller" in run("dee", "tools", status=1)
    command = run("dee", "token", status=1).partition("  kubectl ")[2].splitlines()[0].split()
    assert not may_proxy()
    cluster.kubectl(*command)
    token = eventually(lambda: run("dee", "token")).strip()
    eventually(lambda: status(operator, token) == 200)
    eventually(may_proxy, interval=0.2)
    team.revoke(command[2])
    eventually(lambda: status(operator, token) == 403)
    assert operator.rest("/whoami", token).json()["data"]["agents"] == []
    cluster.request("DELETE", path_of(token))
    eventually(lambda: status(operator, token) == 401)
    eventually(lambda: not may_proxy(), interval=0.2)


async def test_the_credential_never_goes_to_the_gateway(team, kubeconfigs):
    seen = []

    async def record(request):
        seen.append(request.headers)
        return web.json_response({"data": []})

    app = web.Application()
    app.router.add_get("/whoami", record)
    async with Server(app) as server, FleetClient(kubeconfigs["bob"], url=str(server.make_url(""))) as client:
        await client.gateway.rest("team", "GET", "/whoami")
    assert seen[0]["Authorization"].startswith(f"Bearer {tokens.PREFIX}")
    assert TOKENS["bob"] not in str(seen)


@pytest.mark.parametrize(
    "claim",
    [
        {"username": "ada"},
        {"uid": "id-bob"},
        {"groups": [*ADMIN["groups"], "eng"]},
        {"groups": ["system:authenticated"]},
    ],
)
def test_not_even_an_administrator_can_claim_another_identity(cluster, operator, claim):
    _, response = create(cluster, ADMIN | claim)
    assert response.status_code == 422 and "your own" in response.text


def test_a_token_cannot_be_changed_prolonged_taken_over_or_used_elsewhere(cluster, operator):
    assert create(cluster, ADMIN, seconds=3601)[1].status_code == 422
    token = made(cluster, ADMIN)
    headers = {"Content-Type": "application/merge-patch+json"}
    assert (
        cluster.http.patch(path_of(token), json={"spec": {"user": "ada"}}, headers=headers).status_code == 422
    )
    assert status(operator, token) == 200
    assert "This token is for team" in operator.rest("/agents/other/tools", token).text
    assert len(operator.rest("/store/services", token).json()["data"]) == 1
    assert status(operator, made(cluster, ADMIN, token=tokens.new_token("team", "ada"))) == 401
    assert [status(operator, it) for it in (token[:-1], tokens.new_token("team", "admin"))] == [401, 401]
    assert "does not serve" in operator.rest("/whoami", tokens.new_token("default", "admin")).text


def test_an_expired_token_is_refused_and_removed(cluster, operator):
    brief, lasting = made(cluster, ADMIN, seconds=1), made(cluster, ADMIN)
    eventually(lambda: cluster.http.get(path_of(brief)).status_code == 404, interval=0.5)
    assert (status(operator, brief), status(operator, lasting)) == (401, 200)


async def test_a_cached_token_expires_on_time_and_made_up_ones_shut_nobody_out(cluster, operator):
    now, tasks = time.time(), TaskSet()
    async with Kube(str(cluster.kubeconfig)) as kube:
        policy = ReviewPolicy(ttl=600, wall_clock=lambda: now)
        users = KubeconfigUsers(kube, policy, Installation("mcpfleet", "mcpfleet"), [""], lambda: False)
        for loop in users.loops():
            tasks.spawn(loop)
        token = made(cluster, ADMIN)
        presented = [*(tokens.new_token("team", "admin") for _ in range(200)), token]

        async def among_others():
            *others, caller = await asyncio.gather(*map(users.holder, presented), return_exceptions=True)
            assert {refusal.status for refusal in others} == {401}
            return users.known(token) == caller

        await eventually_async(among_others)
        now += 3700
        assert not users.known(token)
        with pytest.raises(Refused, match="expired"):
            await users.holder(token)
        await tasks.cancel()


def test_the_upgrade_step_removes_what_earlier_versions_created(cluster):
    old, names = cluster.namespace(), ["mcpfleet-caller", "mcpfleet-caller-token"]
    for name in (*names, "kept"):
        old.put(RBAC, "Role", name)
        old.put(RBAC, "RoleBinding", name, roleRef={"kind": "Role", "name": name})
    old.account(names[0])
    objects = [f"{kind}/{names[0]}" for kind in ("sa", "role", "rolebinding")]
    old.kubectl("label", *objects, "app.kubernetes.io/managed-by=mcpfleet")
    step = (ROOT / "CHANGELOG.md").read_text().partition("delete what earlier versions created")[2]
    subprocess.run(["sh", "-ec", step.split("```")[1].removeprefix("sh")], check=True, env=cluster.env)
    left = old.kubectl("get", "sa,roles,rolebindings", "-o", "jsonpath={.items[*].metadata.name}")
    assert left.stdout == "kept kept"


def forge(cluster):
    return eventually(lambda: made(cluster, {"username": "ada", "groups": ["eng"]}))


def put_back(cluster):
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=crd.render())


def works_again(cluster, operator):
    eventually(lambda: status(operator, made(cluster, ADMIN)) == 200, interval=0.5)


def test_what_was_made_while_the_policy_was_gone_is_never_trusted(cluster, operator):
    cluster.request("DELETE", BINDING)
    seen, unseen = forge(cluster), forge(cluster)
    assert "is missing" in operator.rest("/whoami", seen).text
    put_back(cluster)
    works_again(cluster, operator)
    assert (status(operator, seen), status(operator, unseen)) == (401, 401)


def test_nor_what_was_made_under_an_altered_policy_while_the_operator_was_down(cluster, operator):
    def exempt_the_administrator():
        conditions = [{"name": "others", "expression": "request.userInfo.username != 'admin'"}]
        cluster.request("PATCH", POLICY, {"spec": {"matchConditions": conditions}}, headers=headers)

    headers = {"Content-Type": "application/merge-patch+json"}
    operator.stop()
    exempt_the_administrator()
    forged = forge(cluster)
    cluster.request("PATCH", POLICY, {"spec": {"matchConditions": None}}, headers=headers)
    operator.start()
    honest = made(cluster, ADMIN)
    assert (status(operator, forged), status(operator, honest)) == (401, 200)

    operator.stop()
    operator.start()
    assert (status(operator, forged), status(operator, honest)) == (401, 200)

    exempt_the_administrator()
    assert "has been altered" in operator.rest("/whoami", forge(cluster)).text
    cluster.request("PATCH", POLICY, {"spec": {"matchConditions": None}}, headers=headers)
    works_again(cluster, operator)
