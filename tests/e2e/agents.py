"""An agent: a restricted namespace, with the example's Pod to call from."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from mcpfleet import __version__
from tests.chart.helm import CHART, helm, restricted
from tests.e2e.sandbox import NODE
from tests.support.operators import MCPFLEET
from tests.support.tools import ROOT
from tests.support.waiting import eventually

IMAGE = f"localhost/mcpfleet:{__version__}"
EXAMPLES = ROOT / "examples/workloads"
PROGRAMS = Path(__file__).with_name("programs")
PLAIN_SERVER = ROOT / "tests/bridge/plain_server.py"
PATIENCE = {"timeout": 240, "interval": 0.3}
VALUES = {
    "podSecurityContext": {"runAsUser": 54321, "runAsGroup": 0},  # As on OpenShift.
    "addressPolicy": {"allow": [f"images={NODE}/32"]},  # The operator reads entrypoints from our registry.
    "rbac": {
        "proxySubjects": [
            {"kind": "ServiceAccount", "name": "person", "namespace": name} for name in ("research", "secure")
        ]
    },
}


def with_files(spec, config_map="programs"):
    """The spec, with that ConfigMap at /files."""
    server = {"name": "server", "volumeMounts": [{"name": "files", "mountPath": "/files"}]}
    volume = {"name": "files", "configMap": {"name": config_map}}
    return spec | {"podTemplate": {"spec": {"containers": [server], "volumes": [volume]}}}


PLAIN = with_files({"command": "python", "args": ["/files/plain_server.py"]})
WEB = with_files({"image": IMAGE, "command": "python", "args": ["/files/web.py"], "port": 8000})


def operator_pods(cluster):
    return cluster.request("GET", "/api/v1/namespaces/mcpfleet/pods")["items"]


def install(cluster, chart=CHART, **values):
    """Installs or upgrades the release, and returns when only its own replicas are left."""
    restricted(cluster.namespace("mcpfleet"))
    args = ["upgrade", "--install", "mcpfleet", chart, "-n", "mcpfleet", "--wait", "--timeout=4m"]
    result = helm(*args, values=VALUES | values, cluster=cluster, check=False)
    assert result.returncode == 0, result.stderr + overview(cluster)
    cluster.wait_for_crd()
    eventually(lambda: len(operator_pods(cluster)) == 2, **PATIENCE)


def overview(cluster):
    questions = [
        "get mcp,pods -A -o wide",
        "get events -A --field-selector=type=Warning",
        "logs -n mcpfleet -l app.kubernetes.io/name=mcpfleet --prefix --tail=60",
    ]
    answers = [cluster.kubectl(*question.split(), check=False) for question in questions]
    return "\n".join(answer.stdout + answer.stderr for answer in answers)


def upgrade(cluster, value):
    """Returns when the old replicas are gone."""

    def names():
        return {pod["metadata"]["name"] for pod in operator_pods(cluster)}

    old = names()
    helm(
        "upgrade",
        "mcpfleet",
        CHART,
        "-n=mcpfleet",
        "--reuse-values",
        "--wait",
        "--set",
        value,
        cluster=cluster,
    )
    eventually(lambda: not old & names(), **PATIENCE)


class Agent:
    def __init__(self, cluster, name, pod=True):
        """Without `pod`, the test brings its own, and the namespace takes any."""
        self.namespace = cluster.namespace(name)
        self.kubectl, self.apply = self.namespace.kubectl, self.namespace.apply
        files = {path.name: path.read_text() for path in (PLAIN_SERVER, PROGRAMS / "web.py")}
        self.namespace.put("v1", "ConfigMap", "programs", data=files)
        if pod:
            restricted(self.namespace)
            self.add_example()

    def add_example(self):
        self.kubectl("apply", "-f", EXAMPLES / "agent.yaml")

    def add_pod(self, name):
        *_, pod = yaml.safe_load_all((EXAMPLES / "agent.yaml").read_text())
        self.namespace.put("v1", "Pod", name, spec=pod["spec"])

    def wait(self, name, state="healthy", reason=None):
        return self.namespace.wait(name, state, reason, **PATIENCE)

    def pods(self, service):
        path = f"/api/v1/namespaces/{self.namespace}/pods"
        params = {"labelSelector": f"mcpfleet.dev/service={service}"}
        return self.namespace.cluster.request("GET", path, params=params)["items"]

    def run(self, *command, pod="agent", **streams):
        self.kubectl("wait", "--for=condition=Ready", f"pod/{pod}", "--timeout=240s")
        kubectl = [*self.namespace.cluster.plane.kubectl_command, "-n", self.namespace.name]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | streams
        return subprocess.Popen([*kubectl, "exec", "-i", pod, "--", *command], text=True, **streams)

    def caller(self, *args, namespace=None, **options):
        script = (PROGRAMS / "caller.py").read_text()
        return self.run("python", "-c", script, namespace or self.namespace.name, *args, **options)

    def post(self, tool, arguments=None, **options):
        """The HTTP status and the body."""
        return json.loads(self.caller(tool, json.dumps(arguments or {}), **options).communicate()[0])

    def call(self, tool, arguments=None, **options):
        """The text of the result. The status may say healthy a moment before the other replica knows."""

        def answered():
            status, body = self.post(tool, arguments, **options)
            result = status == 200 and json.loads(body).get("result")
            assert result and not result.get("isError"), body
            return result["content"][0]["text"]

        return eventually(answered, **PATIENCE)

    def person(self, name="person"):
        """The environment of someone outside the cluster, whose only role is `admin` in this namespace."""
        account = self.namespace.account(name)
        self.namespace.cluster.bind(account, "admin", self.namespace.name)
        return os.environ | {
            "KUBECONFIG": str(self.namespace.kubeconfig(self.namespace.token(account, None)))
        }

    def cli(self, *args):
        result = subprocess.run([*MCPFLEET, *args], env=self.person(), capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def whoami(self, service, variable="", **options):
        return json.loads(self.call(f"{service}_whoami", {"variable": variable}, **options))
