"""What the Deployment controller and a kubelet do for one service, step by step, with a real bridge."""

import os
import secrets
import sys
from contextlib import ExitStack
from pathlib import Path

from mcpfleet.controller.workloads.workload import BRIDGE_PORT
from tests.bridge.pod import PLAIN, Pod
from tests.support.operators import Operator
from tests.support.waiting import eventually

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class ManualNode(ExitStack):
    def __init__(self, namespace, folder, name="s"):
        super().__init__()
        self.namespace, self.cluster, self.folder, self.name = namespace, namespace.cluster, folder, name
        # macOS has only this address. Elsewhere, one of its own lets tests run side by side.
        self.host = (
            "127.0.0.1"
            if sys.platform == "darwin"
            else f"127.9.{os.getpid() % 250}.{secrets.randbelow(250) + 1}"
        )
        self.home = self.cluster.namespace()
        self.deployment_path = f"/apis/apps/v1/namespaces/{namespace}/deployments/mcp-{name}"
        self.pods_path = f"/api/v1/namespaces/{namespace}/pods"

    def operator(self):
        """One more replica, not yet waited for."""
        program = [sys.executable, Path(__file__).with_name("loopback_operator.py")]
        args = [
            "--image=mcpfleet:1",
            f"--allow-address={self.namespace}=127.9.0.0/16",
            f"--allow-address={self.namespace}=127.0.0.1/32",
        ]
        options = {"local": False, "env": {"POD_HOST": self.host}, "program": program}
        return self.push(Operator(self.home.kubeconfig(), self.folder, *args, **options)).start(wait=False)

    def deployment(self, replicas, newer_than=None, **options):
        """The Deployment, once it asks for that many Pods, of another template than `newer_than` has."""

        def found():
            body = self.cluster.request("GET", self.deployment_path)
            changed = not newer_than or body["spec"]["template"] != newer_than["spec"]["template"]
            return body["spec"]["replicas"] == replicas and changed and body

        return eventually(found, **options)

    def add_pod(self, deployment):
        template = deployment["spec"]["template"]
        metadata = template["metadata"] | {"generateName": f"mcp-{self.name}-"}
        return self.cluster.request("POST", self.pods_path, template | {"metadata": metadata})["metadata"][
            "name"
        ]

    def set_status(self, pod, status=READY):
        headers = {"Content-Type": "application/merge-patch+json"}
        self.cluster.request("PATCH", f"{self.pods_path}/{pod}/status", {"status": status}, headers=headers)

    def start_bridge(self, deployment, env=None, host=None, command=PLAIN):
        _, bridge = deployment["spec"]["template"]["spec"]["containers"]
        [digest] = [each["value"] for each in bridge["env"] if each["name"] == "MCPFLEET_TOKEN_DIGEST"]
        folder = self.folder / secrets.token_hex(4)
        return self.enter_context(
            Pod(folder, command, env=env, address=(host or self.host, BRIDGE_PORT), digest=digest)
        )

    def run(self, deployment, env=None):
        """A Pod that is ready, and its bridge."""
        pod, bridge = self.add_pod(deployment), self.start_bridge(deployment, env)
        self.set_status(pod)
        return pod, bridge

    def end(self, pod, bridge):
        self.cluster.request("DELETE", f"{self.pods_path}/{pod}")
        bridge.stop()
