"""Servers' objects under the rules of managed clusters: quotas, OpenShift, Istio and the autoscaler."""

import sys
from copy import deepcopy

import click
import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.cli.run import run_command
from mcpfleet.apps.dev.child import free_port
from mcpfleet.apps.operator import settings as options
from mcpfleet.controller.address_index import AddressIndex
from mcpfleet.controller.workloads.manifests import manifests
from mcpfleet.controller.workloads.pod import Build
from mcpfleet.controller.workloads.workload import PodSettings, Workload
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from tests.support.tools import ROOT
from tests.support.waiting import eventually

STDIO = {"command": "npx"}
HTTP = {"image": "web:1", "port": 3000}


def workload_of(spec):
    return Workload("team", "s", "uid", McpServiceSpec.model_validate(spec))


def objects_of(spec, **settings):
    return manifests(workload_of(spec), Build(PodSettings("mcpfleet:1", **settings), "revision", "digest"))


def template_of(spec, **settings):
    return objects_of(spec, **settings)[kinds.DEPLOYMENT]["spec"]["template"]


def server(**fields):
    return {"spec": {"containers": [{"name": "server"} | fields]}}


def by_name(template):
    return {
        it["name"]: it for it in template["spec"]["containers"] + template["spec"].get("initContainers", [])
    }


def create(namespace, template):
    """The API server's answer to the Pod, which it does not store."""
    pod = template | {"metadata": template["metadata"] | {"name": "pod"}}
    return namespace.cluster.http.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", json=pod)


@pytest.mark.parametrize(("cpu", "ours"), [("200m", "200m"), (0.25, 0.25), (2, "500m"), ("1500m", "500m")])
def test_a_server_with_limits_passes_a_quota_on_limits(spare_namespace, cpu, ours):
    hard = {"limits.cpu": "4", "limits.memory": "4Gi"}
    spare_namespace.put("v1", "ResourceQuota", "q", spec={"hard": hard})
    status = {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}
    path = f"/api/v1/namespaces/{spare_namespace}/resourcequotas/q/status"
    spare_namespace.cluster.request(
        "PATCH", path, status, headers={"Content-Type": "application/merge-patch+json"}
    )
    eventually(lambda: "must specify limits.cpu" in create(spare_namespace, template_of(STDIO)).text)

    template = template_of(
        STDIO | {"podTemplate": server(resources={"limits": {"cpu": cpu, "memory": "1Gi"}})}
    )
    assert [by_name(template)[name]["resources"]["limits"]["cpu"] for name in ("bridge", "shim")] == [
        ours
    ] * 2
    answer = create(spare_namespace, template)
    assert answer.is_success, answer.text


@pytest.mark.parametrize("spec", [STDIO, HTTP])
def test_on_openshift_a_pod_names_no_user_or_group(spec):
    template = template_of(spec, openshift=True)
    assert not [name for name in ("'runAsUser'", "'runAsGroup'", "'fsGroup'") if name in str(template)]
    assert template["spec"]["securityContext"]["runAsNonRoot"]


@pytest.mark.parametrize(("spec", "port", "probed"), [(STDIO, 18765, 18766), (HTTP, 3000, 3000)])
def test_istios_tunnel_is_open_to_the_operator_and_its_probes_pass(spec, port, probed):
    operator, probes = objects_of(spec)[kinds.NETWORK_POLICY]["spec"]["ingress"]
    assert [each["port"] for each in operator["ports"]] == [port, 15008]
    assert [each["port"] for each in probes["ports"]] == [probed]
    assert probes["from"][0] == {"ipBlock": {"cidr": "169.254.7.127/32"}}


@pytest.mark.parametrize(
    ("spec", "marked"),
    [
        (STDIO, "home,tmp,mcpfleet"),
        (HTTP | {"args": ["/var/tmp", "/tmpl"]}, "home,tmp"),
        (STDIO | {"env": [{"name": "MEMORY_FILE_PATH", "value": "/home/mcp/memory.json"}]}, "tmp,mcpfleet"),
        (STDIO | {"args": ["--db=sqlite:////tmp/notes.db"]}, "home,mcpfleet"),
        (HTTP | {"podTemplate": {"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}}}, "home,tmp"),
        (
            HTTP
            | {"podTemplate": {"spec": {"volumes": [{"name": "home", "emptyDir": {"sizeLimit": "1Gi"}}]}}},
            "tmp",
        ),
    ],
)
def test_the_autoscaler_may_discard_only_volumes_that_hold_nothing_of_the_users(spec, marked):
    annotations = template_of(spec)["metadata"]["annotations"]
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"] == marked


def test_defaults_lie_under_the_services_own_settings(spare_namespace):
    def variables(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    defaults = server(
        env=variables(MIRROR="ours", CA="ours"), resources={"limits": {"cpu": 1, "memory": "1Gi"}}
    )
    defaults["spec"]["containers"].append({"name": "bridge", "resources": {"limits": {"cpu": "100m"}}})
    defaults["spec"] |= {"imagePullSecrets": [{"name": "mirror"}], "terminationGracePeriodSeconds": 30}
    own = server(resources={"limits": {"memory": "2Gi"}})
    own["spec"]["imagePullSecrets"] = [{"name": "own"}]
    spec = {"env": variables(MIRROR="theirs"), "podTemplate": own}

    stdio, http = (template_of(kind | spec, pod_template=defaults) for kind in (STDIO, HTTP))
    for template in (stdio, http):
        assert by_name(template)["server"]["env"] == variables(HOME="/home/mcp", MIRROR="theirs", CA="ours")
        assert by_name(template)["server"]["resources"] == {"limits": {"cpu": 1, "memory": "2Gi"}}
        assert template["spec"]["imagePullSecrets"] == [{"name": "mirror"}, {"name": "own"}]
        assert create(spare_namespace, template).is_success
    assert list(by_name(http)) == ["server"]
    assert by_name(stdio)["bridge"]["resources"]["limits"]["cpu"] == "100m"
    assert {"name": "MCPFLEET_DRAIN_TIMEOUT", "value": "20"} in by_name(stdio)["bridge"]["env"]
    revisions = {
        workload_of(STDIO).revision(b"key", PodSettings("i", pod_template=it)) for it in ({}, defaults)
    }
    assert len(revisions) == 2


def test_rendering_a_sidecar_changes_neither_the_spec_nor_the_defaults():
    template = {"spec": {"containers": [{"name": "proxy", "image": "proxy"}]}}
    for spec, defaults in [(STDIO | {"podTemplate": deepcopy(template)}, {}), (STDIO, deepcopy(template))]:
        workload, settings = workload_of(spec), PodSettings("i", pod_template=defaults)
        before = workload.revision(b"key", settings)
        manifests(workload, Build(settings, before, "digest"))
        assert workload.revision(b"key", settings) == before


@pytest.mark.parametrize(
    ("text", "words"),
    [("[]", "JSON object"), ("{", "Expecting"), ('{"spec": {"containers": [{}]}}', "needs a name")],
)
def test_unusable_defaults_stop_the_operator_at_its_start(text, words):
    with pytest.raises(click.BadParameter, match=words):
        run_command.make_context("run", [f"--pod-template={text}"])


@pytest.mark.parametrize(
    ("own", "public"), [("10.1.2.3", False), ("2600:1f14::5", True), ("pod.test", False)]
)
def test_the_operators_own_address_shows_whether_pods_look_public(own, public):
    given = run_command.make_context("run", [f"--peer-host={own}"]).params
    del given["log_level"], given["log_format"]
    assert options.Settings(**given).pods_look_public is public


async def test_a_pod_with_a_public_address_is_open_to_its_namespace_alone(spare_cluster, spare_namespace):
    """Only verdicts are asked for: nothing connects to these addresses."""
    address, team = "2600:1f14::7", spare_namespace.name
    spare_namespace.put("v1", "Pod", "db", spec={"containers": [{"name": "db", "image": "db"}]})
    async with Kube(str(spare_cluster.kubeconfig)) as kube:
        await kube.patch(kinds.POD, team, "db", {"status": {"podIP": address}}, subresource="status")
        index = AddressIndex(kube, [""])
        policy = AddressPolicy(owner=index.open_to, claimed=index.claimed)
        assert (await policy.route(team, address)).in_cluster
        with pytest.raises(Failure, match="AddressNotAllowed"):
            await policy.route("other", address)
        assert (await policy.route("other", "2600:1f14::8")).public


async def test_replicas_forward_to_each_other_over_ipv6(start_operator, spare_namespace):
    plain = {"command": sys.executable, "args": [str(ROOT / "tests/bridge/plain_server.py")]}
    spare_namespace.apply("own", plain | {"session": "PerCaller"})
    addresses = [f"[::1]:{free_port()}" for _ in range(2)]
    replicas = [start_operator(f"--listen={it}", "--peer-host=::1", wait=False) for it in addresses]
    token, answers = spare_namespace.caller(), set()
    for replica, address in zip(replicas, addresses, strict=True):
        replica.wait().url = f"http://{address}"
    for replica in replicas:
        async with replica.client(spare_namespace, token) as client:
            answers.add((await client.call_tool("own_whoami")).content[0].text)
    assert len(answers) == 1  # One process answered both.
