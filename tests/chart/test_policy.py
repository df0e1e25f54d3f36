"""The chart's admission policies on a real API server, and a server's egress."""

import json

import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.workloads.manifests import manifests
from mcpfleet.controller.workloads.pod import Build
from mcpfleet.controller.workloads.workload import PodSettings, Workload
from mcpfleet.kube.kinds import NETWORK_POLICY
from tests.api.test_crd import dry_run
from tests.chart.helm import render
from tests.support.waiting import eventually

GOOD, BAD = "ghcr.io/acme/a:1", "other.test/a:1"


def pod(**spec):
    return {"image": GOOD, "podTemplate": {"spec": spec}}


@pytest.fixture(scope="module")
def spaces(cluster):
    """The policy holds in the first, which also has a service from before. The second is exempt."""
    team, exempt = cluster.namespace(), cluster.namespace()
    team.apply("old", {"image": BAD, "suspend": True})
    images = ["ghcr.io/acme/*", "*.corp.example/", "python", "a.test/b:1"]
    policy = {"allowedImages": images, "exemptNamespaces": [exempt.name]}
    objects = render("--show-only=templates/policy.yaml", namespaces=[team.name, exempt.name], policy=policy)
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    cluster.kubectl("apply", "-f-", stdin=text)
    eventually(lambda: "is not allowed" in dry_run(team, {"image": BAD}).get("message", ""))
    yield team, exempt
    cluster.kubectl("delete", "-f-", stdin=text)
    team.clear()


@pytest.mark.parametrize(
    "spec",
    [
        *(
            {"image": it}
            for it in (GOOD, "ghcr.io/acme/b/c", "r.corp.example/a", "python:3.13", "a.test/b:1")
        ),
        {"image": f"python@sha256:{'0' * 64}", "command": "python"},
        {"url": "http://127.0.0.1:1/mcp"},
        {"className": "a"},
        {"image": GOOD, "podTemplate": {"metadata": {}}},
        pod(containers=[{"name": "server", "env": []}, {"name": "bridge", "resources": {}}], volumes=None),
        pod(initContainers=[{"name": "a", "image": GOOD}], volumes=[{"name": "a", "emptyDir": {}}]),
    ],
)
def test_listed_images_are_admitted(spaces, spec):
    assert dry_run(spaces[0], spec).get("message") is None


@pytest.mark.parametrize(
    ("spec", "image"),
    [
        *(
            ({"image": it}, it)
            for it in (
                "ghcr.io/acme-x/a",
                "ghcrxio/acme/a",
                "a.test/r.corp.example/a",
                "python:1/a",
                "a.test/b:12",
            )
        ),
        ({"command": "npx"}, "localhost/mcpfleet"),
        *(
            (pod(**{field: [{"name": "a", "image": BAD}]}), BAD)
            for field in ("containers", "initContainers", "ephemeralContainers")
        ),
        (pod(volumes=[{"name": "a", "image": {"reference": BAD}}]), BAD),
        (pod(containers=[{"name": "bridge", "command": ["npx"]}]), "localhost/mcpfleet"),
        (pod(initContainers=[{"name": "shim", "env": []}]), "localhost/mcpfleet"),
    ],
)
def test_any_other_image_is_refused_with_what_is_allowed(spaces, spec, image):
    message = dry_run(spaces[0], spec)["message"]
    assert f"the image {image}" in message and "allows only ghcr.io/acme/*, *.corp.example/" in message


def test_older_services_and_other_namespaces_are_left_alone(spaces, namespace):
    team, exempt = spaces
    team.kubectl("annotate", "mcp/old", "mcpfleet.dev/restartedAt=now")
    with pytest.raises(AssertionError, match="is not allowed"):
        team.apply("old", {"image": BAD, "args": ["a"]})
    assert all("spec" in dry_run(space, {"image": BAD}) for space in (exempt, namespace))


def test_egress_is_written_into_the_network_policy(namespace):
    def stored(**fields):
        workload = Workload(
            namespace.name, "a", "uid", McpServiceSpec.model_validate({"command": "a"} | fields)
        )
        body = manifests(workload, Build(PodSettings("image"), "", ""))[NETWORK_POLICY]
        return namespace.put(NETWORK_POLICY.api_version, NETWORK_POLICY.kind, "a", spec=body["spec"])["spec"]

    rules = [
        {"to": [{"ipBlock": {"cidr": "203.0.113.0/24", "except": ["203.0.113.0/28"]}}]},
        {"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"a": "b"}}}]},
        {"ports": [{"port": 80, "endPort": 90, "protocol": "UDP"}]},
    ]
    listed, closed = stored(egress=rules), stored(egress=[])
    assert listed["policyTypes"] == closed["policyTypes"] == ["Ingress", "Egress"] and "egress" not in closed
    *own, dns = listed["egress"]
    assert own == rules and dns["to"] and {"protocol": "UDP", "port": 53} in dns["ports"]
    assert stored()["policyTypes"] == ["Ingress"]
