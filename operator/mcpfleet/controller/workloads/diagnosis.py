"""What keeps a server's Pod from serving, in plain words. Pure."""

from dataclasses import replace
from datetime import datetime

from mcpfleet.api.base import format_duration
from mcpfleet.controller.workloads.pod import BRIDGE
from mcpfleet.controller.workloads.workload import REVISION, Workload
from mcpfleet.fleet.desired import Blocked
from mcpfleet.kube.kinds import Object
from mcpfleet.runtime import crash_output

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_START_FAILURES = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
_CRASHES_TO_STALL = 3
_KUBELET_TAIL_BYTES = 2048
_CLOCK_SLACK = 15  # Between a container's end and the kubelet's report that the Pod is unready.


def _trouble(reason: str, message: str, stalled: bool = False) -> Blocked:
    return Blocked(reason, message, stalled, accepted=True, pending=reason == "PodStarting" and not stalled)


def _condition(body: Object, kind: str) -> Object:
    conditions = body.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == kind), {})


def _unix(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0


def revision_of(body: Object) -> str:
    return str(body["metadata"].get("annotations", {}).get(REVISION, ""))


def is_ready(pod: Object) -> bool:
    return _condition(pod, "Ready").get("status") == "True"


def readiness_changed_at(pod: Object) -> float:
    return _unix(_condition(pod, "Ready").get("lastTransitionTime") or pod["metadata"]["creationTimestamp"])


def without_pod(workload: Workload, deployment: Object | None) -> Blocked:
    """Why no Pod of the present revision exists. `deployment` is None unless it is of that revision."""
    observed = (
        deployment and deployment["status"].get("observedGeneration") == deployment["metadata"]["generation"]
    )
    refusal = _condition(deployment, "ReplicaFailure").get("message") if deployment and observed else None
    if not refusal:
        return _trouble(
            "PodStarting", f"Waiting for the Deployment {workload.object_name} to make a new Pod."
        )
    if "quota" in refusal:
        advice = "Raise the ResourceQuota, or set resources in podTemplate."
        return _trouble("QuotaExceeded", f"The namespace's quota refuses the Pod. {advice} {refusal}", True)
    return _trouble("PodRefused", f"Kubernetes refuses the Pod. Correct podTemplate. {refusal}", True)


def diagnose(workload: Workload, pod: Object, now: float) -> Blocked | None:
    """None when the Pod can be called. A bridge can, even if its server is down: it then says why."""
    if is_ready(pod):
        return None
    status = pod.get("status", {})
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    since = readiness_changed_at(pod)
    troubles = [trouble for container in containers if (trouble := _in_container(container, since))]
    # When one container is killed for its memory, the others may end because of it.
    trouble = max(troubles, key=lambda t: t.reason == "OOMKilled", default=None) or _in_scheduling(pod)
    if not trouble and workload.bridged and any(c["name"] == BRIDGE and c.get("started") for c in containers):
        return None
    if now < since + workload.spec.timeouts.startup:
        return trouble or _trouble("PodStarting", f"The Pod {pod['metadata']['name']} is starting.")
    return replace(trouble or _overdue(workload, pod), stalled=True, pending=False)


def _in_scheduling(pod: Object) -> Blocked | None:
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") != "False":
        return None
    advice = "Add capacity, or change the resources, volumes or placement in podTemplate."
    trouble = _trouble("Unschedulable", f"No node can run the Pod. {advice} {scheduled.get('message', '')}")
    return replace(trouble, pending=True)  # An autoscaler may be adding a node.


def _in_container(container: Object, unready_since: float) -> Blocked | None:
    name, state = container["name"], container.get("state", {})
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _PULL_FAILURES:
        return _trouble(
            "ImagePullFailed",
            f"The image {container['image']} cannot be pulled. Check its name, and"
            f" podTemplate.spec.imagePullSecrets. {waiting.get('message', '')}",
            stalled=waiting["reason"] == "InvalidImageName",
        )
    if waiting.get("reason") in _START_FAILURES:
        return _trouble("ContainerNotStarted", f"The container {name} cannot start: {waiting.get('message')}")
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended or _unix(ended.get("finishedAt")) < unready_since - _CLOCK_SLACK:
        return None
    if "terminated" in state and container.get("ready"):  # An init container that has done its job.
        return None
    stalled = container.get("restartCount", 0) >= _CRASHES_TO_STALL
    if ended.get("reason") == "OOMKilled":
        advice = "Raise its resources.limits.memory in podTemplate."
        return _trouble(
            "OOMKilled", f"The container {name} ran out of memory and was killed. {advice}", stalled
        )
    how = f"The container {name} exited with code {ended['exitCode']}."
    return _trouble("CrashLoop", crash_output.appended(how, _whole_lines(ended.get("message", ""))), stalled)


def _whole_lines(output: str) -> list[str]:
    lines = output.splitlines()
    if len(output.encode()) >= _KUBELET_TAIL_BYTES - 4:
        del lines[0]  # The kubelet cut it, perhaps within a Secret's value, which could not be redacted.
    return lines


def _overdue(workload: Workload, pod: Object) -> Blocked:
    name = pod["metadata"]["name"]
    running = pod.get("status", {}).get("phase") == "Running"
    cause = (
        f"Check that the server listens on port {workload.port} on all addresses, not only on localhost"
        if running and not workload.bridged
        else f"`kubectl describe pod -n {workload.namespace} {name}` shows what it waits for"
    )
    limit = format_duration(workload.spec.timeouts.startup)
    return _trouble(
        "StartupTimeout", f"The Pod {name} is not ready after {limit}. {cause}; or raise timeouts.startup."
    )
