"""A control plane with the CRD and a local operator on it."""

import json
import os
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from mcpfleet.apps.dev.binaries import control_plane_programs
from mcpfleet.apps.dev.cache import locked
from mcpfleet.apps.dev.child import Child, answers_ok
from mcpfleet.apps.dev.control_plane import ControlPlane
from mcpfleet.apps.dev.errors import DevError

SCRIPTS = sysconfig.get_path("scripts")


class Stack:
    def __init__(
        self,
        folder: Path,
        cleanup: ExitStack,
        namespace: str,
        port: int | None,
        metrics_port: int | None,
        usual_ports: bool,
    ) -> None:
        """Starts everything, and leaves it to `cleanup` to stop."""
        self.kubeconfig = folder / "kubeconfig"
        self._namespace = namespace
        try:
            cleanup.enter_context(locked(folder / "lock", wait=False))
        except BlockingIOError:
            raise DevError(
                f"`mcpfleet dev` is already running in {folder}. Stop it, or start another with --dir."
            ) from None
        for leftover in [self.kubeconfig, *folder.glob("cluster/*.log")]:
            leftover.unlink(missing_ok=True)

        self.plane = ControlPlane(folder / "cluster", control_plane_programs())
        cleanup.callback(self.plane.stop)
        self.plane.start()
        self.plane.install_crd()
        self.admin_kubeconfig = self.plane.write_kubeconfig(self.plane.folder / "admin", namespace)

        port = port or self.plane.lasting_port("gateway", 8080 if usual_ports else 0)
        metrics_port = metrics_port or self.plane.lasting_port("metrics", 9090 if usual_ports else 0)
        gateway, metrics = f"127.0.0.1:{port}", f"127.0.0.1:{metrics_port}"
        self.url, self.metrics_url = f"http://{gateway}", f"http://{metrics}/metrics"
        self.operator = self._start_operator(gateway, metrics)
        cleanup.callback(self.operator.stop)
        self.operator.wait_until(lambda: answers_ok(HTTPConnection(metrics, timeout=5), "/readyz"))
        if collector := self.plane.start_collector():
            cleanup.callback(collector.kill)
        cleanup.callback(self.kubeconfig.unlink, missing_ok=True)

    def apply(self, manifests: Sequence[dict[str, Any]]) -> list[str]:
        """Applies them, with the namespaces that they need. Returns what the API server refused."""
        existing = self.plane.kubectl("get", "namespaces", "-o", "jsonpath={.items[*].metadata.name}").split()
        needed = {self._namespace, *(str(manifest["metadata"]["namespace"]) for manifest in manifests)}
        namespaces = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            for name in sorted(needed.difference(existing))
        ]
        # Client-side, so that a later `kubectl apply` of the same file can remove fields; but that would
        # copy a Secret's values into an annotation, and into kubectl's errors.
        secrets = [manifest for manifest in manifests if manifest["kind"] == "Secret"]
        others = [manifest for manifest in manifests if manifest["kind"] != "Secret"]
        return [
            *self._apply(namespaces),
            *self._apply(secrets, "--server-side", "--force-conflicts"),
            *self._apply(others),
        ]

    def publish(self) -> None:
        """Links the kubeconfig into place last, because the SDK takes it to mean that all is ready."""
        self.kubeconfig.symlink_to(self.admin_kubeconfig)

    def require_running(self) -> None:
        for child in (self.plane.etcd, self.plane.api_server, self.operator):
            if child:
                child.require_running()

    def _apply(self, manifests: Sequence[dict[str, Any]], *flags: str) -> list[str]:
        try:
            if manifests:
                self.plane.kubectl("apply", *flags, "-f", "-", stdin="\n".join(map(json.dumps, manifests)))
        except DevError as refusal:
            return [str(refusal)]
        return []

    def _start_operator(self, gateway: str, metrics: str) -> Child:
        command = [sys.executable, "-P", "-m", "mcpfleet", "run", "--local", "--drain-timeout", "5"]
        command += ["--kubeconfig", str(self.plane.kubeconfig)]
        command += ["--listen", gateway, "--metrics-listen", metrics]
        # Last on PATH, our own `python` and `fastmcp` run the sample servers.
        env = os.environ | {"PATH": os.pathsep.join([*os.get_exec_path(), SCRIPTS])}
        return Child(command, self.plane.folder / "operator.log", env, cwd=Path.cwd())
