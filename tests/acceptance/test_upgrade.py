"""What the last release stored, after an upgrade. tests/e2e/test_upgrade.py has the servers in Pods."""

import json
import subprocess
import sys

import yaml

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.workloads.workload import PodSettings, Workload
from tests.chart.helm import CHART, helm
from tests.oauth.conftest import _issuer, issuer, protected  # noqa: F401
from tests.oauth.test_login import consent, page_of
from tests.support.cluster import Cluster
from tests.support.operators import Operator
from tests.support.released import released_python, released_source
from tests.support.tools import ROOT
from tests.support.waiting import eventually_async

PLAIN = {"command": sys.executable, "args": [str(ROOT / "tests/bridge/plain_server.py")]}
EDITION = {"name": "EDITION", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "edition"}}}


def stored(cluster):
    """The identity and content of each McpService and Secret, but for Helm's own."""
    services = cluster.request("GET", "/apis/mcpfleet.dev/v1alpha1/mcpservices")["items"]
    secrets = cluster.request("GET", "/api/v1/secrets?fieldSelector=type!=helm.sh/release.v1")["items"]
    return {each["metadata"]["uid"]: each.get("spec") or each["data"] for each in services + secrets}


def holds(after, before):
    """Whether all of `before` is in `after`. A newer CRD may add defaults."""
    if isinstance(before, dict):
        return all(key in after and holds(after[key], value) for key, value in before.items())
    return after == before


async def test_services_pins_and_a_login_of_the_last_release_work(tmp_path, sample, issuer, protected):  # noqa: F811
    old = [released_python(), "-P", "-m", "mcpfleet"]
    with Cluster(tmp_path / "cluster", crd=False) as cluster:
        home, team, guest = (cluster.namespace(name) for name in ("mcpfleet", "team", "guest"))
        helm("install", "mcpfleet", released_source() / "charts/mcpfleet", "-n", home, cluster=cluster)
        cluster.wait_for_crd()
        team.secret("keys", edition="a value")
        team.secret("client", clientId="machine", clientSecret=issuer.client_secret)
        machine = {"clientCredentials": {"secretName": "client", "issuer": issuer.url}}
        specs = {
            "web": sample.spec | {"headers": {"X-Team": "geo"}, "tools": {"deny": ["fail"]}},
            "stdio": PLAIN | {"env": [EDITION]},
            "own": PLAIN | {"session": "PerCaller"},
            "machine": protected.spec | {"auth": machine},
            "api": protected.spec | {"auth": {"login": {}}},
        }
        for name, spec in specs.items():
            team.apply(name, spec)
        team.apply("paused", PLAIN | {"suspend": True})
        guest.apply("lent", {"serviceRef": {"namespace": "team", "name": "web"}})
        old_loan = team.grant({"kind": "Group", "name": "system:serviceaccounts:guest"}, ["web"])

        with Operator(home.kubeconfig(), tmp_path, program=old) as operator:
            env = cluster.env | {"MCPFLEET_URL": operator.url}  # The chart's Pods do not run here.
            login = [*old, "login", "api", "-n", "team", "--no-browser", "--timeout=90"]
            with subprocess.Popen(login, env=env, stderr=subprocess.PIPE, text=True) as process:
                consent(page_of(process), "ada")
                assert process.wait() == 0
            for name in specs:
                team.wait(name)
            for name in ("web", "stdio"):
                subprocess.run([*old, "pin", name, "-n", "team", "--apply"], env=env, check=True)
                assert team.get(name)["spec"]["tools"]["pins"]
            guest.wait("lent")
        before = stored(cluster)

        team.lend(guest, "web")  # The changelog's upgrade step.
        team.revoke(old_loan)
        helm("upgrade", "mcpfleet", CHART, "-n", home, "--reuse-values", cluster=cluster)
        installed = yaml.safe_load_all(
            helm("get", "manifest", "mcpfleet", "-n", home, cluster=cluster).stdout
        )
        subjects = {subject["name"] for it in installed if it for subject in it.get("subjects", ())}
        assert subjects and "system:authenticated" not in subjects

        async def call(namespace, tool, **arguments):
            async with operator.client(namespace, tokens[namespace]) as client:

                async def answered():
                    result = await client.call_tool(tool, arguments, raise_on_error=False)
                    assert not result.is_error, result
                    return result.content[0].text

                return await eventually_async(answered)

        tokens = {namespace: namespace.caller() for namespace in (team, guest)}
        with Operator(home.kubeconfig(), tmp_path) as operator:
            assert (
                await call(team, "web_echo", text="hi") == await call(guest, "lent_echo", text="hi") == "hi"
            )
            assert json.loads(await call(team, "stdio_whoami", variable="EDITION"))["value"] == "a value"
            assert await call(team, "own_echo", text="hi") == '"hi"'
            assert json.loads(await call(team, "machine_whoami"))["client_id"] == "machine"
            assert json.loads(await call(team, "api_whoami"))["sub"] == "ada"
            async with operator.client(team, tokens[team]) as client:
                listed = {tool.name for tool in await client.list_tools()}
            assert {f"stdio_{name}" for name in ("whoami", "sleep", "echo", "crash")} <= listed
            assert {name for name in listed if name.startswith("web_")} == {
                f"web_{name}" for name in ("add", "echo", "sleep", "whoami")
            }
            assert not [name for name in listed if name.startswith("paused_")]
            assert holds(stored(cluster), before)

            issuer.revoke("tokens")  # So the refresh token that the release stored is needed too.
            assert json.loads(await call(team, "api_whoami"))["sub"] == "ada"
            assert issuer.requests("refresh_token")


def test_a_pod_of_the_last_release_keeps_its_revision_and_its_token():
    """Another revision would replace every server's Pod, and another token would lock the operator out."""
    specs = [
        {
            "command": "npx",
            "args": ["server"],
            "env": [EDITION],
            "envFrom": [{"secretRef": {"name": "keys"}}],
        },
        {"image": "tool:1", "timeouts": {"startup": "5m"}, "health": {"failureThreshold": 5}},
        {"image": "web:1", "port": 80, "podTemplate": {"spec": {"nodeSelector": {"a": "b"}}}},
    ]
    script = """if True:
        import json, sys
        from mcpfleet.api.spec import McpServiceSpec
        from mcpfleet.workloads.workload import Settings, Workload
        for spec in json.load(sys.stdin):
            workload = Workload("team", "s", "uid", McpServiceSpec.model_validate(spec))
            print(workload.revision(b"key", Settings("old")), workload.token(b"key"))
    """
    old = subprocess.check_output([released_python(), "-P", "-c", script], input=json.dumps(specs), text=True)
    workloads = [Workload("team", "s", "uid", McpServiceSpec.model_validate(spec)) for spec in specs]
    assert [
        f"{it.revision(b'key', PodSettings('new'))} {it.token(b'key')}" for it in workloads
    ] == old.splitlines()
