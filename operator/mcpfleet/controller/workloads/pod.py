"""The Pod of one server."""

import json
import re
from copy import deepcopy
from dataclasses import dataclass, field

from mcpfleet.api.expand import escape
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.workloads.merge import merge
from mcpfleet.controller.workloads.registry import ImageConfig
from mcpfleet.controller.workloads.workload import BRIDGE_PORT, REVISION, PodSettings, Workload, objects_at
from mcpfleet.kube.kinds import Object
from mcpfleet.runtime.failure import Failure

SERVER = "server"
BRIDGE = "bridge"
SHIM_MOUNT = "/.mcpfleet"

_SHIM = "shim"
_USER = 65532
_HOME = "/home/mcp"
_WRITABLE = {"home": _HOME, "tmp": "/tmp"}
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_NAMES_PATHS = {"args", "env", "working_dir", "pod_template"}
_BRIDGE_MILLICORES = 500
_GRACE_SECONDS = 70  # The default timeouts.call, and time to stop the server after it.
_STOP_SECONDS = 10
_SHIM_VOLUME = {"name": "mcpfleet", "mountPath": SHIM_MOUNT}
_CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_INSTALL_SHIM = (
    f"cd {SHIM_MOUNT} && cp -f /opt/mcpfleet/shim/* . && {{ test -p control || mkfifo -m 666 control; }}"
)


@dataclass(frozen=True)
class Build:
    """What a Pod is made from, besides its resource."""

    settings: PodSettings
    revision: str
    token_digest: str
    image_config: ImageConfig | None = None
    serving: bool = False
    """Whether any of its Pods is ready."""
    annotations: dict[str, str] = field(default_factory=dict)
    """More annotations for the Deployment."""


def pod_template(workload: Workload, build: Build) -> Object:
    """Our Pod, then the administrator's defaults, then the service's spec. Raises `Failure`."""
    defaults = _defaults(workload, build.settings)
    theirs = deepcopy(workload.spec.pod_template or {})
    _check(theirs)
    grace = _GRACE_SECONDS
    for spec in (*objects_at(defaults, "spec"), *objects_at(theirs, "spec")):
        if isinstance(seconds := spec.get("terminationGracePeriodSeconds"), int):
            grace = seconds
    template = _base(workload, build, grace)
    # The labels come last, so that no template can take the Pod out of its Service and NetworkPolicy.
    identity = {"metadata": {"labels": workload.labels, "annotations": {REVISION: build.revision}}}
    for layer in (defaults, _environment(workload), theirs, identity):
        template = merge(template, layer)
    _confine(template)
    if workload.bridged:
        _limit_our_cpu(template)
    if volumes := _scratch_volumes(workload, template):
        template["metadata"]["annotations"].setdefault(_SAFE_TO_EVICT, ",".join(volumes))
    return template


def check_defaults(template: Object) -> None:
    """Raises `Failure` if the administrator's template cannot be laid over a Pod."""
    _check(template)
    sample = Workload("", "", "", McpServiceSpec(command="server"))
    pod_template(sample, Build(PodSettings("image", pod_template=template), "", ""))


def _base(workload: Workload, build: Build, grace: int) -> Object:
    security: Object = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    if not build.settings.openshift:
        user = (build.image_config and build.image_config.uid) or _USER
        security |= {"runAsUser": user, "runAsGroup": user, "fsGroup": user}
    spec: Object = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": security | {"fsGroupChangePolicy": "OnRootMismatch"},
        "containers": [_server(workload, build)],
        "volumes": [{"name": name, "emptyDir": {}} for name in _WRITABLE],
    }
    if workload.bridged:
        spec["terminationGracePeriodSeconds"] = grace
        spec["initContainers"] = [_ours(_SHIM, ["/bin/sh", "-c", _INSTALL_SHIM], build)]
        spec["containers"].append(_bridge(workload, build, max(grace - _STOP_SECONDS, 0)))
        spec["volumes"].append({"name": _SHIM_VOLUME["name"], "emptyDir": {}})
    metadata = {"labels": {}, "annotations": {"kubectl.kubernetes.io/default-container": SERVER}}
    return {"metadata": metadata, "spec": spec}


def _defaults(workload: Workload, settings: PodSettings) -> Object:
    """The administrator's template, without the bridge and the shim for a Pod that has neither."""
    template = deepcopy(settings.pod_template)
    if not workload.bridged:
        for spec in objects_at(template, "spec"):
            for kind, name in (("containers", BRIDGE), ("initContainers", _SHIM)):
                if spec.get(kind):
                    spec[kind] = [each for each in objects_at(spec, kind) if each.get("name") != name]
    return template


def _environment(workload: Workload) -> Object:
    """The spec's variables as a layer of their own, so that they win over the administrator's."""
    server: Object = {"name": SERVER, "env": [variable.manifest() for variable in workload.spec.env]}
    if sources := [source.manifest() for source in workload.spec.env_from]:
        server["envFrom"] = sources
    return {"spec": {"containers": [server]}}


def _check(template: Object) -> None:
    if unknown := sorted(template.keys() - {"metadata", "spec"}):
        raise Failure(
            "InvalidPodTemplate",
            f"podTemplate holds only metadata and spec: move {unknown[0][:60]} under podTemplate.spec.",
        )
    for container in objects_at(template, "spec.containers"):
        if container.get("name") == SERVER and (taken := container.keys() & {"image", "command", "args"}):
            raise Failure(
                "InvalidPodTemplate",
                f"Set the server's {min(taken)} in spec.{min(taken)}, not in podTemplate.",
            )


def _confine(template: Object) -> None:
    """Makes sidecars meet `restricted` too, and show why they ended, unless they ask otherwise."""
    defaults = {"securityContext": _CONFINED, "terminationMessagePolicy": "FallbackToLogsOnError"}
    for path in ("spec.initContainers", "spec.containers"):
        for container in objects_at(template, path):
            container.update(merge(defaults, container, f"podTemplate.{path}"))


def _limit_our_cpu(template: Object) -> None:
    """Gives the bridge and the shim a CPU limit if the server has one, since a quota needs it on all.

    It is never above the server's, so that a LimitRange that admits the server admits them too.
    """
    containers = [*objects_at(template, "spec.initContainers"), *objects_at(template, "spec.containers")]
    limits = {str(each.get("name")): next(objects_at(each, "resources.limits"), {}) for each in containers}
    if (cpu := limits.get(SERVER, {}).get("cpu")) is None:
        return
    plain = re.fullmatch(r"(\d*\.?\d+)(m?)", str(cpu))
    smaller = plain and float(plain[1]) * (1 if plain[2] else 1000) < _BRIDGE_MILLICORES
    for name in (BRIDGE, _SHIM):
        limits.get(name, {}).setdefault("cpu", cpu if smaller else f"{_BRIDGE_MILLICORES}m")


def _scratch_volumes(workload: Workload, template: Object) -> list[str]:
    """Our emptyDirs that Cluster Autoscaler may discard. One that the spec points into holds user data."""
    spec = json.dumps(workload.spec.model_dump(mode="json", include=_NAMES_PATHS))
    ours = [name for name, path in _WRITABLE.items() if not re.search(rf"(?<![\w.]){path}\b", spec)]
    volumes = list(objects_at(template, "spec.volumes"))
    return [name for name in (*ours, _SHIM_VOLUME["name"]) if {"name": name, "emptyDir": {}} in volumes]


def _server(workload: Workload, build: Build) -> Object:
    spec, settings = workload.spec, build.settings
    container: Object = {
        "name": SERVER,
        "image": spec.image or settings.runner_image or settings.image,
        "env": [{"name": "HOME", "value": _HOME}],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in _WRITABLE.items()],
        "workingDir": spec.working_dir,
        "command": [escape(spec.command)] if spec.command else [],
        "args": spec.args,
    }
    if not spec.image:
        container |= {"imagePullPolicy": settings.pull_policy, "workingDir": spec.working_dir or _HOME}
    if config := build.image_config:
        container["command"] = [escape(word) for word in config.entrypoint]
        container["args"] = spec.args or [escape(word) for word in config.cmd]
    if workload.bridged:
        # -p makes bash ignore the start-up files and functions that the server's env may name.
        container["command"][:0] = [f"{SHIM_MOUNT}/bash", "-p", f"{SHIM_MOUNT}/shim.sh"]
        container["volumeMounts"].append(_SHIM_VOLUME)
    else:
        container["ports"] = [{"name": "mcp", "containerPort": spec.port}]
        container["readinessProbe"] = {"tcpSocket": {"port": spec.port}, "periodSeconds": 2}
    return {key: value for key, value in container.items() if value}


def _ours(name: str, command: list[str], build: Build) -> Object:
    return {
        "name": name,
        "image": build.settings.image,
        "imagePullPolicy": build.settings.pull_policy,
        "command": command,
        "securityContext": {"readOnlyRootFilesystem": True},
        "resources": {"requests": {"cpu": "10m", "memory": "40Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": [_SHIM_VOLUME],
    }


def _bridge(workload: Workload, build: Build, drain_seconds: int) -> Object:
    startup = workload.spec.timeouts.startup
    env = {
        "MCPFLEET_TOKEN_DIGEST": build.token_digest,
        "MCPFLEET_SPEC": workload.bridge_spec,
        "MCPFLEET_DRAIN_TIMEOUT": str(drain_seconds),
    }
    command = ["mcpfleet", "bridge", "--shim", SHIM_MOUNT]
    return _ours(BRIDGE, command, build) | {
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "ports": [{"name": "mcp", "containerPort": BRIDGE_PORT}],
        # The bridge's log truncates the server's output, and part of a Secret's value cannot be redacted.
        "terminationMessagePolicy": "File",
        # Started: the first attempt to run the server has an outcome. Ready: the server answers.
        "startupProbe": _probe("/started", 1) | {"failureThreshold": int(startup) + 120},
        "readinessProbe": _probe("/ready", 3),
    }


def _probe(path: str, period: int) -> Object:
    return {"httpGet": {"path": path, "port": BRIDGE_PORT + 1}, "periodSeconds": period, "timeoutSeconds": 10}
