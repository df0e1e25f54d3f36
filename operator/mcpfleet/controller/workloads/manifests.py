"""The three objects that an McpService owns."""

from mcpfleet.api import names
from mcpfleet.controller.workloads.pod import Build, pod_template
from mcpfleet.controller.workloads.workload import REVISION, Workload
from mcpfleet.kube import kinds
from mcpfleet.kube.kinds import Kind, Object

OWN_IMAGE = f"{names.GROUP}/bridge-image"
IMAGE_CONFIG = f"{names.GROUP}/image-config"
KINDS = (kinds.NETWORK_POLICY, kinds.SERVICE, kinds.DEPLOYMENT)
"""In the order of writing: no Pod runs before its NetworkPolicy exists."""


def manifests(workload: Workload, build: Build) -> dict[Kind, Object]:
    owner = names.reference_to(workload.name, workload.uid)
    metadata = {
        "namespace": workload.namespace,
        "name": workload.object_name,
        "labels": workload.labels,
        "ownerReferences": [owner | {"controller": True}],
    }
    annotations = {REVISION: build.revision, OWN_IMAGE: build.settings.image}
    if build.image_config:
        annotations[IMAGE_CONFIG] = build.image_config.model_dump_json()
    return {
        kinds.NETWORK_POLICY: {"metadata": metadata, "spec": _network_policy(workload, build)},
        kinds.SERVICE: {"metadata": metadata, "spec": _service(workload)},
        kinds.DEPLOYMENT: {
            "metadata": metadata | {"annotations": annotations},
            "spec": _deployment(workload, build),
        },
    }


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
    return {
        "podSelector": {"matchLabels": workload.labels},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [operator], "ports": [{"protocol": "TCP", "port": workload.port}]}],
    }


def _service(workload: Workload) -> Object:
    return {
        "type": "ClusterIP",
        "selector": workload.labels,
        "ports": [{"name": "mcp", "protocol": "TCP", "port": workload.port, "targetPort": workload.port}],
        # The operator judges health itself, and asks the bridge of an unready Pod what is wrong.
        "publishNotReadyAddresses": True,
    }


def _deployment(workload: Workload, build: Build) -> Object:
    return {
        "replicas": 1,
        "paused": False,
        "strategy": {"type": "Recreate"},
        "revisionHistoryLimit": 1,
        "selector": {"matchLabels": workload.labels},
        "template": pod_template(workload, build),
    }
