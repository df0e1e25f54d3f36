"""`mcpfleet run` as a process."""

import os
import sys

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from mcpfleet.apps.dev.child import free_port
from tests.support.programs import Program

MCPFLEET = [sys.executable, "-m", "mcpfleet"]

http = httpx2.Client(trust_env=False, timeout=60)


class Operator(Program):
    def __init__(self, kubeconfig, folder, *args, local=True, env=None, program=MCPFLEET):
        port, metrics_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.metrics_url = f"http://127.0.0.1:{metrics_port}"
        command = [*program, "run", "--listen", f"127.0.0.1:{port}"]
        command += ["--metrics-listen", f"127.0.0.1:{metrics_port}", *(["--local"] if local else []), *args]
        env = os.environ | {"KUBECONFIG": str(kubeconfig)} | (env or {})
        super().__init__("operator", command, folder, port, env)

    def ready(self):
        try:
            return http.get(f"{self.metrics_url}/readyz").status_code == 200
        except httpx2.TransportError:
            return False

    def endpoint(self, namespace, service=None):
        return f"{self.url}/agents/{namespace}{f'/services/{service}' if service else ''}/mcp"

    def client(self, namespace, token, service=None, **options):
        """A fastmcp Client, to enter. `mode="legacy"` makes it a caller of the legacy era."""
        from fastmcp import Client

        return Client(self.endpoint(namespace, service), auth=token, **options)

    def rest(self, path, token, method="GET"):
        return http.request(method, self.url + path, headers={"Authorization": f"Bearer {token}"})

    def samples(self):
        text = http.get(f"{self.metrics_url}/metrics").text
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, metric, /, **labels):
        """The sum of the series that have these labels; None if there are none."""
        wanted = {label: str(value) for label, value in labels.items()}.items()
        values = [s.value for s in self.samples() if s.name == metric and wanted <= s.labels.items()]
        return sum(values) if values else None
