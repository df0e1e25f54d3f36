"""The three objects that an McpService owns."""

import json

from mcpfleet.api import names
from mcpfleet.controller.workloads.pod import Build, pod_template
from mcpfleet.controller.workloads.workload import BRIDGE_PORT, REVISION, Workload
from mcpfleet.kube import kinds
from mcpfleet.kube.client import FIELD_MANAGER
from mcpfleet.kube.kinds import Kind, Object

OWN_IMAGE = f"{names.GROUP}/bridge-image"
TEMPLATE_HASH = f"{names.GROUP}/template-hash"
IMAGE_CONFIG = f"{names.GROUP}/image-config"
KINDS = (kinds.NETWORK_POLICY, kinds.SERVICE, kinds.DEPLOYMENT)
"""In the order of writing: no Pod runs before its NetworkPolicy exists."""

# Istio's ambient mode carries all traffic to a Pod on one port, and sends the kubelet's probes from
# link-local addresses, which network plugins do not take for the node's.
_ISTIO_TUNNEL_PORT = 15008
_ISTIO_PROBE_SOURCES = ("169.254.7.127/32", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128")
# The cluster's DNS is in kube-system, or on OpenShift in openshift-dns with the port 5353. The address is
# NodeLocal DNSCache's.
_CLUSTER_DNS = {
    "to": [
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}},
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "openshift-dns"}}},
        {"ipBlock": {"cidr": "169.254.20.10/32"}},
    ],
    "ports": [{"protocol": protocol, "port": port} for port in (53, 5353) for protocol in ("UDP", "TCP")],
}


def manifests(workload: Workload, build: Build) -> dict[Kind, Object]:
    owner = names.reference_to(workload.name, workload.uid)
    metadata = {
        "namespace": workload.namespace,
        "name": workload.object_name,
        "labels": workload.labels,
        "ownerReferences": [owner | {"controller": True}],
    }
    deployment = _deployment(workload, build)
    template_hash = names.short_hash(json.dumps(deployment["template"], sort_keys=True))
    annotations = {REVISION: build.revision, OWN_IMAGE: build.settings.image, TEMPLATE_HASH: template_hash}
    annotations |= build.annotations
    if build.image_config:
        annotations[IMAGE_CONFIG] = build.image_config.model_dump_json()
    return {
        kinds.NETWORK_POLICY: {"metadata": metadata, "spec": _network_policy(workload, build)},
        kinds.SERVICE: {"metadata": metadata, "spec": _service(workload, build)},
        kinds.DEPLOYMENT: {"metadata": metadata | {"annotations": annotations}, "spec": deployment},
    }


def only_the_operator_changed(wanted: Object, stored: Object) -> bool:
    """Whether a Deployment that serves the current spec has the Pod template of another operator version."""
    ours, theirs = (body["metadata"].get("annotations", {}) for body in (wanted, stored))
    return (
        bool(stored["status"].get("readyReplicas"))
        and theirs.get(REVISION) == ours[REVISION]
        and theirs.get(TEMPLATE_HASH) != ours[TEMPLATE_HASH]
    )


def keeping_its_pod(wanted: Object, stored: Object) -> Object:
    """The wanted Deployment with the stored Pod template, unless someone else has edited that."""
    edited = any(
        entry["manager"] != FIELD_MANAGER
        and "f:spec" in entry.get("fieldsV1", {}).get("f:spec", {}).get("f:template", {})
        for entry in stored["metadata"].get("managedFields", ())
    )
    if edited or not only_the_operator_changed(wanted, stored):
        return wanted
    kept = {key: stored["metadata"]["annotations"].get(key, "") for key in (OWN_IMAGE, TEMPLATE_HASH)}
    metadata = wanted["metadata"] | {"annotations": wanted["metadata"]["annotations"] | kept}
    return {"metadata": metadata, "spec": wanted["spec"] | {"template": stored["spec"]["template"]}}


def owner_of(body: Object) -> Object:
    """The reference to the McpService that controls the object; empty when none does."""
    for owner in body["metadata"].get("ownerReferences", ()):
        if owner.get("controller") and (owner["apiVersion"], owner["kind"]) == (
            names.API_VERSION,
            names.KIND,
        ):
            return dict(owner)
    return {}


def _network_policy(workload: Workload, build: Build) -> Object:
    operator = {
        "namespaceSelector": {
            "matchLabels": {"kubernetes.io/metadata.name": build.settings.operator_namespace}
        },
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "mcpfleet"}},
    }
    probes = [{"ipBlock": {"cidr": source}} for source in _ISTIO_PROBE_SOURCES]
    policy: Object = {
        "podSelector": {"matchLabels": workload.labels},
        "policyTypes": ["Ingress"],
        "ingress": [
            {"from": [operator], "ports": _tcp(workload.port, _ISTIO_TUNNEL_PORT)},
            {"from": probes, "ports": _tcp(BRIDGE_PORT + 1 if workload.bridged else workload.port)},
        ],
    }
    if workload.spec.egress is not None:
        policy["policyTypes"].append("Egress")
    if workload.spec.egress:
        policy["egress"] = [*(rule.manifest() for rule in workload.spec.egress), _CLUSTER_DNS]
    return policy


def _tcp(*ports: int) -> list[Object]:
    return [{"protocol": "TCP", "port": port} for port in ports]


def _service(workload: Workload, build: Build) -> Object:
    # A session, and a call that waits for its caller's input, exist in one Pod alone.
    affinity = {
        "sessionAffinity": "ClientIP",
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 86400}},
    }
    return (affinity if workload.rolling else {}) | {
        "type": "ClusterIP",
        "selector": workload.labels,
        "ports": [{"name": "mcp", "protocol": "TCP", "port": workload.port, "targetPort": workload.port}],
        # The operator judges health itself, and asks the bridge of an unready Pod what is wrong.
        # Beside a Pod that is ready, an unready one must get no calls.
        "publishNotReadyAddresses": not (workload.rolling and build.serving),
    }


def _deployment(workload: Workload, build: Build) -> Object:
    rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}}
    return {
        "replicas": workload.spec.replicas,
        "paused": False,
        "strategy": rolling if workload.rolling else {"type": "Recreate"},
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": workload.labels},
        "template": pod_template(workload, build),
    }
