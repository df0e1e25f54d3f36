"""Helm, and our chart."""

import json
import subprocess

import yaml

from tests.support import tools

CHART = tools.ROOT / "charts/mcpfleet"
MONITORING = {part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboard")}


def helm(*args, values=None, cluster=None, check=True):
    command = [tools.helm(), *map(str, args), *(["--values=-"] if values else [])]
    env = cluster.env if cluster else {"KUBECONFIG": "/dev/null"}
    result = subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True)
    assert not (check and result.returncode), result.stderr
    return result


def render(*flags, **values):
    text = helm("template", "mcpfleet", CHART, "--namespace=mcpfleet", *flags, values=values).stdout
    return list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))


def only(kind, objects):
    [found] = [each for each in objects if each["kind"] == kind]
    return found


def restricted(namespace):
    """Refuses Pods below the restricted level, and warns of Deployments that would make them."""
    labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    namespace.kubectl("label", "namespace", namespace, *labels)
    return namespace
