"""The chart on a real API server, and the operator with no rights but the chart's. There is no kubelet."""

import json
import shutil
import subprocess

import pytest

from mcpfleet.api.names import API_VERSION, KIND
from tests.chart.helm import CHART, helm, restricted
from tests.classes.steps import delete_class, put_class
from tests.support.cluster import RBAC, Cluster
from tests.support.operators import MCPFLEET, Operator
from tests.support.tools import ROOT
from tests.support.waiting import eventually

ACCOUNT = "system:serviceaccount:mcpfleet:mcpfleet"
AGENTS = ROOT / "examples/gitops/agents"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("chart"), crd=False) as cluster:
        yield restricted(cluster.namespace("mcpfleet"))


def install(home, chart=CHART, **values):
    result = helm("upgrade", "--install", "mcpfleet", chart, "-n", home, values=values, cluster=home.cluster)
    home.cluster.wait_for_crd()
    return result


def operator_as_installed(home, folder):
    deployment = home.cluster.request("GET", "/apis/apps/v1/namespaces/mcpfleet/deployments/mcpfleet")
    args = deployment["spec"]["template"]["spec"]["containers"][0]["args"][1:]
    kubeconfig = home.kubeconfig(home.token({"name": "mcpfleet"}, audience=None))
    return Operator(kubeconfig, folder, *(arg for arg in args if "listen=" not in arg), local=False)


def may(home, *question):
    return home.cluster.kubectl("auth", "can-i", f"--as={ACCOUNT}", *question, check=False).returncode == 0


def test_defaults_meet_restricted_and_nothing_we_write_is_drift(home, tmp_path):
    cluster, result = home.cluster, install(home)
    assert "PodSecurity" not in result.stderr and "/agents/NAMESPACE/mcp" in result.stdout
    with operator_as_installed(home, tmp_path) as operator:
        cluster.kubectl("apply", "--server-side", "-k", AGENTS)
        cluster.kubectl("wait", "--for=condition=Accepted", "mcp", "--all", "-A", "--timeout=60s")
        eventually(lambda: len(cluster.kubectl("get", "deploy", "-A", "-oname").stdout.split()) == 4, 60, 0.5)
        assert cluster.kubectl("diff", "--server-side", "-k", AGENTS).stdout == ""
        services = cluster.request("GET", "/apis/mcpfleet.dev/v1alpha1/mcpservices")["items"]
        for metadata in (service["metadata"] for service in services):
            ours = [entry for entry in metadata["managedFields"] if entry["manager"] != "kubectl"]
            assert [entry.get("subresource") for entry in ours] == ["status"]
            assert metadata["generation"] == 1 and not metadata.keys() & {"finalizers", "annotations"}
        # A GitOps tool would prune an object that carries its resource's labels, and is not in Git.
        assert cluster.kubectl("get", "deploy,svc,netpol", "-A", "-l", "team", "-oname").stdout == ""

        token = cluster.namespace("research").token({"name": "agent"})
        listed = operator.rest("/agents/research/services", token).json()["data"]
        assert [service["name"] for service in listed] == ["memory", "time"]
        assert operator.rest("/agents/support/services", token).status_code == 403
    assert "is forbidden" not in operator.log
    assert not any(may(home, "create", what, "-n", "research") for what in ("pods", "secrets", "roles"))


def test_confined_it_reads_no_other_namespace(home, tmp_path):
    inside, outside = home.cluster.namespace(), home.cluster.namespace()
    install(home, namespaces=[inside.name], monitoring={"allowFrom": [{"podSelector": {}}]})
    eventually(lambda: not may(home, "list", "secrets", "-A"))
    assert not may(home, "get", "secrets", "-n", outside) and not may(home, "get", "secrets", "-n", home)
    inside.secret("keys", token="first")
    spec = {"command": "server", "envFrom": [{"secretRef": {"name": "keys"}}]}
    outside.apply("s", spec)
    inside.apply("s", spec)
    with operator_as_installed(home, tmp_path) as operator:
        inside.wait("s", "initializing", "PodStarting")
        inside.kubectl("wait", "--for=create", "deploy/mcp-s", "--timeout=60s")
        inside.secret("keys", token="second")
        inside.kubectl("wait", "--for=jsonpath={.metadata.generation}=2", "deploy/mcp-s", "--timeout=60s")
    assert outside.status("s") == {"observedGeneration": -1}
    assert "is forbidden" not in operator.log


def test_a_team_adds_an_approved_server_with_one_command_and_can_run_nothing_else(home, sample, tmp_path):
    cluster, team = home.cluster, home.cluster.namespace()
    addresses = {"default": "Deny", "allow": ["127.0.0.1/32"]}
    install(home, namespaces=[team.name], policy={"requireClass": True}, addressPolicy=addresses)
    person = team.account()
    cluster.bind(person, "mcpfleet-edit", team.name)
    rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "patch"]}
    team.put(RBAC, "Role", "secrets", rules=[rule])
    team.put(RBAC, "RoleBinding", "secrets", subjects=[person], roleRef={"kind": "Role", "name": "secrets"})
    template = sample.spec | {"headers": {"X-Key": "$(TOKEN)"}}
    variables = [{"name": "TOKEN", "required": True, "description": "Your key"}]
    put_class(cluster, "sample", template, variables)
    env = cluster.env | {"KUBECONFIG": str(team.kubeconfig(team.token(person, audience=None)))}

    def run(*command, stdin=""):
        return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)

    def refusal(spec):
        manifest = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "other"}, "spec": spec}
        return run("kubectl", "apply", "--dry-run=server", "-f-", stdin=json.dumps(manifest)).stderr

    eventually(lambda: "runs only approved servers" in refusal({"command": "npx"}))
    assert all("runs only approved servers" in refusal(spec) for spec in (sample.spec, {"image": "a"}))
    assert "the class decides what runs" in refusal({"className": "sample", "command": "npx"})
    assert "forbidden" in run("kubectl", "get", "mcpserviceclasses").stderr
    with operator_as_installed(home, tmp_path) as operator:
        env |= {"MCPFLEET_URL": operator.url, "TOKEN": "a-team-secret"}
        added = run(*MCPFLEET, "add", "sample", "--env", "TOKEN", "--apply")
        assert added.stdout == "mcpservice.mcpfleet.dev/sample created\n", added.stderr
        assert team.wait("sample")["classVersion"] == 1 and "a-team-secret" not in json.dumps(
            team.get("sample")
        )
        eventually(lambda: "rollout-sample" in home.kubectl("get", "configmaps").stdout)
        put_class(cluster, "sample", template | {"tools": {"allow": ["echo"]}}, variables)
        eventually(lambda: team.status("sample")["tools"] == ["echo"])
        put_class(cluster, "sample", {"command": "server", "egress": []}, variables)
        team.kubectl("wait", "--for=create", "deploy/mcp-sample", "--timeout=60s")
        assert "Egress" in team.kubectl("get", "netpol/mcp-sample", "-oyaml").stdout
        delete_class(cluster, "sample")
        team.kubectl("wait", "--for=delete", "deploy/mcp-sample", "--timeout=60s")
        assert team.kubectl("get", "secrets", "-oname").stdout == "secret/sample-credentials\n"
    assert "is forbidden" not in operator.log
    team.clear()


def test_a_deny_list_that_covers_our_own_servers_fails_the_install(home):
    address = home.cluster.request("GET", "/api/v1/namespaces/default/services/kubernetes")["spec"][
        "clusterIP"
    ]
    upgrade = "upgrade", "--install", "mcpfleet", CHART, "-n", home, "--dry-run=server"
    for rule in ("0.0.0.0/0", "a=*", "*.svc", f"{address}/8"):
        result = helm(*upgrade, values={"addressPolicy": {"deny": [rule]}}, cluster=home.cluster, check=False)
        assert result.returncode and "set addressPolicy.default=Deny" in result.stderr
    helm(*upgrade, values={"addressPolicy": {"deny": ["198.51.100.0/24", "::/0"]}}, cluster=home.cluster)


def test_the_crd_is_upgraded_and_services_outlive_the_release(home, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    crd = older / "files/mcpservices.yaml"
    crd.write_text(crd.read_text().replace("displayName", "shownName"))
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/mcpservices.mcpfleet.dev"
    install(home, older)
    assert "displayName" not in home.cluster.http.get(path).text
    install(home)
    assert "displayName" in home.cluster.http.get(path).text

    agent = home.cluster.namespace()
    before = agent.apply("s", {"command": "server"})
    helm("uninstall", "mcpfleet", "-n", home, cluster=home.cluster)
    assert "deletionTimestamp" not in home.cluster.request("GET", path)["metadata"]
    assert agent.get("s") == before
    install(home)


def test_a_namespaces_admin_can_lend_and_a_caller_cannot_borrow(home):
    install(home)
    owner = home.cluster.namespace()
    admin, caller = owner.account("admin"), owner.account("caller")
    # No controller aggregates roles here, so the admin gets the parts of `admin` that matter.
    rule = {"apiGroups": [RBAC.split("/")[0]], "resources": ["roles", "rolebindings"], "verbs": ["create"]}
    owner.put(RBAC, "Role", "rbac", rules=[rule])
    owner.put(RBAC, "RoleBinding", "rbac", subjects=[admin], roleRef={"kind": "Role", "name": "rbac"})
    home.cluster.bind(admin, "mcpfleet-edit", owner.name)
    home.cluster.bind(caller, "mcpfleet-caller", owner.name)
    assert not home.cluster.allows(caller, "create", owner.name, subresource="borrow")

    guide = (ROOT / "docs/guides/access.md").read_text().partition("## Lending a service")[2]
    commands = guide.split("```")[1].removeprefix("sh").replace("research", owner.name)
    env = home.cluster.env | {"KUBECONFIG": str(owner.kubeconfig(owner.token(admin, audience=None)))}
    subprocess.run(["sh", "-ec", commands], check=True, env=env)
    group = {"kind": "Group", "name": "system:serviceaccounts:support"}
    eventually(lambda: home.cluster.allows(group, "create", owner.name, subresource="borrow", name="weather"))
