"""The Pod of one server."""

from dataclasses import dataclass

from mcpfleet.api.expand import escape
from mcpfleet.controller.workloads.merge import merge
from mcpfleet.controller.workloads.registry import ImageConfig
from mcpfleet.controller.workloads.workload import BRIDGE_PORT, REVISION, Settings, Workload, objects_at
from mcpfleet.kube.kinds import Object
from mcpfleet.runtime.failure import Failure

SERVER = "server"
BRIDGE = "bridge"
SHIM_MOUNT = "/.mcpfleet"

_USER = 65532
_HOME = "/home/mcp"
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

    settings: Settings
    revision: str
    token_digest: str
    image_config: ImageConfig | None = None


def pod_template(workload: Workload, build: Build) -> Object:
    """Raises `Failure` when podTemplate cannot be used."""
    theirs = workload.spec.pod_template or {}
    _check(theirs)
    user = (build.image_config and build.image_config.uid) or _USER
    spec: Object = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user,
            "runAsGroup": user,
            "fsGroup": user,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_server(workload, build)],
        "volumes": [{"name": "home", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
    }
    if workload.bridged:
        grace = next(objects_at(theirs, "spec"), {}).get("terminationGracePeriodSeconds")
        grace = grace if isinstance(grace, int) else _GRACE_SECONDS
        spec["terminationGracePeriodSeconds"] = grace
        spec["initContainers"] = [_ours("shim", ["/bin/sh", "-c", _INSTALL_SHIM], build)]
        spec["containers"].append(_bridge(workload, build, max(grace - _STOP_SECONDS, 0)))
        spec["volumes"].append({"name": _SHIM_VOLUME["name"], "emptyDir": {}})
    metadata = {"labels": {}, "annotations": {"kubectl.kubernetes.io/default-container": SERVER}}
    template: Object = merge({"metadata": metadata, "spec": spec}, theirs)
    # Last, so that podTemplate cannot take the Pod out of its Service and NetworkPolicy.
    template = merge(template, {"metadata": {"labels": workload.labels}})
    template = merge(template, {"metadata": {"annotations": {REVISION: build.revision}}})
    return _with_defaults(template)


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


def _with_defaults(template: Object) -> Object:
    """Sidecars meet `restricted` too, and show why they ended, unless they ask otherwise."""
    defaults = {"securityContext": _CONFINED, "terminationMessagePolicy": "FallbackToLogsOnError"}
    for path in ("spec.initContainers", "spec.containers"):
        for container in objects_at(template, path):
            container.update(merge(defaults, container, f"podTemplate.{path}"))
    return template


def _server(workload: Workload, build: Build) -> Object:
    spec, settings = workload.spec, build.settings
    env = [{"name": "HOME", "value": _HOME}, *(variable.manifest() for variable in spec.env)]
    container: Object = {
        "name": SERVER,
        "image": spec.image or settings.runner_image or settings.image,
        "env": list({variable["name"]: variable for variable in env}.values()),
        "envFrom": [source.manifest() for source in spec.env_from],
        "volumeMounts": [{"name": "home", "mountPath": _HOME}, {"name": "tmp", "mountPath": "/tmp"}],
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
        "resources": {"requests": {"cpu": "10m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}},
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
        # Its log shortens the server's words, and half of a Secret's value could not be redacted.
        "terminationMessagePolicy": "File",
        # Started: the first attempt to run the server has an outcome. Ready: the server answers.
        "startupProbe": _probe("/started", 1) | {"failureThreshold": int(startup) + 120},
        "readinessProbe": _probe("/ready", 3),
    }


def _probe(path: str, period: int) -> Object:
    return {"httpGet": {"path": path, "port": BRIDGE_PORT + 1}, "periodSeconds": period, "timeoutSeconds": 10}
