"""A server's Pod without its containers: the real shim and the real bridge, as two processes."""

import json
import os
import shutil
import sys
from contextlib import asynccontextmanager
from http.client import HTTPConnection
from pathlib import Path

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps import bridge
from mcpfleet.apps.dev.child import Child, answers_ok, free_port
from mcpfleet.controller.workloads.workload import token_digest
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.registry import Fleet
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.upstream.http_dialer import HttpDialer
from mcpfleet.upstream.targets import HttpTarget, own_process
from tests.support.operators import MCPFLEET
from tests.support.programs import Program
from tests.support.waiting import eventually_async

PLAIN = [sys.executable, str(Path(__file__).with_name("plain_server.py"))]
TOKEN = "the-operators-token"


def two_free_ports():
    while True:
        port = free_port()
        if free_port(port + 1) == port + 1:
            return port


class Pod(Program):
    def __init__(self, folder, command, spec=None, env=None, address=None, digest=None):
        self.home = folder / "shim"
        self.home.mkdir(parents=True)
        os.mkfifo(self.home / "control")
        (self.home / "tee").symlink_to(shutil.which("tee"))
        script = shutil.copy(Path(bridge.__file__).with_name("shim.sh"), self.home)
        self._shim_args = ["bash", "-p", script, *command], folder / "server.log", os.environ | (env or {})
        self.host, port = address or ("127.0.0.1", two_free_ports())
        options = {
            "shim": self.home,
            "token-digest": digest or token_digest(TOKEN),
            "host": self.host,
            "port": port,
        }
        flags = [f"--{name}={value}" for name, value in (options | {"spec": json.dumps(spec or {})}).items()]
        super().__init__("bridge", [*MCPFLEET, "bridge", *flags], folder, port)
        self.url = f"http://{self.host}:{port}/mcp"
        self.target = HttpTarget(self.url, "agent", {"Authorization": f"Bearer {TOKEN}"}, bridged=True)

    def __enter__(self):
        self.start_shim()
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self.shim.kill()

    def start_shim(self):
        self.shim = Child(*self._shim_args)

    def probe(self, path):
        return answers_ok(HTTPConnection(self.host, self.port + 1, timeout=60), path)

    def ready(self):
        return self.probe("/started")

    @property
    def server_log(self):
        return self.shim.log.read_text()


@asynccontextmanager
async def replica(pod, key=None, secrets=(), **spec):
    """The service as one replica of the operator holds it."""
    fleet = Fleet(HttpDialer(AddressPolicy(local=True)))
    target = own_process(pod.target, key) if key else pod.target
    fleet.apply(Desired("agent", "s", McpServiceSpec.model_validate(spec), target, secrets=secrets))
    try:
        await eventually_async(lambda: fleet.get(("agent", "s")).settled)
        service = fleet.get(("agent", "s"))
        service.fleet = fleet
        yield service
    finally:
        await fleet.close()
