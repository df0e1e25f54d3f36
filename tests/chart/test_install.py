"""The chart on a real API server, and the operator with no rights but the chart's. There is no kubelet."""

import shutil
import subprocess

import pytest

from tests.chart.helm import CHART, helm, restricted
from tests.support.cluster import RBAC, Cluster
from tests.support.operators import Operator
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


def test_the_crd_is_upgraded_and_services_outlive_the_release(home, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    crd = older / "files/mcpservices.yaml"
    crd.write_text(crd.read_text().replace("displayName:", "shownName:"))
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
