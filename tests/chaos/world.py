"""What a chaos run acts on: agents, their servers, two replicas and the API server."""

import hashlib
import json
import secrets
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil

from mcpfleet.apps.dev.child import free_port
from tests.chaos.evidence import CALL_TIMEOUT, SECRET_PREFIX
from tests.support.programs import Program
from tests.support.waiting import eventually

AGENTS = 3
WIRES = ["modern", "legacy", "sse", "stdio", "stdio-modern"]
PATIENCE = 240
"""Seconds for anything that must happen in the end. A run that passes does not wait for them."""

SERVER = [sys.executable, "-IS", str(Path(__file__).with_name("unruly_server.py"))]
TIMINGS = {
    "timeouts": {"call": f"{CALL_TIMEOUT}s", "idle": "1s", "session": "2s", "startup": "10s"},
    "health": {"interval": "2s", "timeout": "2s"},
    "reconnect": {"maxDelay": "4s"},
}


def persistently(write, *args, **options):
    """A request to the API server, repeated through an outage."""

    def done():
        try:
            write(*args, **options)
        except httpx2.TransportError as error:
            raise AssertionError(error) from None
        return True

    eventually(done, PATIENCE, interval=0.5)


class Service:
    """An McpService, its Secret and its server. Agents have services of the same names."""

    def __init__(self, namespace, wire, folder):
        self.namespace, self.name = namespace, wire
        self.id = f"{namespace}.{wire}"
        self.folder = folder / self.id
        self.folder.mkdir()
        self.lock = threading.Lock()
        self.edition = 0
        self.orders = {"mood": "calm", "release": 1}
        self.command = [*SERVER, str(self.folder), wire]
        self.server = None
        if not wire.startswith("stdio"):
            port = free_port()
            self.server = Program("server", [*self.command, str(port)], self.folder, port)

    def order(self, **orders):
        self.orders |= orders
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps(self.orders))
        draft.replace(self.folder / "orders.json")

    def new_token(self):
        """From now on an HTTP server refuses the old one."""
        self.order(token=SECRET_PREFIX + secrets.token_hex(12))

    def store_token(self):
        persistently(self.namespace.secret, self.name, token=self.orders["token"])

    def apply(self, annotations=None, **changes):
        self.edition += 1
        env = [
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": self.name, "key": "token"}}},
            {"name": "EDITION", "value": str(self.edition)},
        ]
        if self.server:
            headers = {"Authorization": "Bearer $(TOKEN)", "X-Edition": "$(EDITION)"}
            where = {"url": f"http://127.0.0.1:{self.server.port}/mcp", "headers": headers}
        else:
            where = {"command": self.command[0], "args": self.command[1:]}
        persistently(self.namespace.apply, self.name, where | TIMINGS | {"env": env} | changes, annotations)

    def remove(self, path):
        def gone():
            assert self.namespace.cluster.http.delete(path).status_code in (200, 404)

        persistently(gone)

    def delete(self):
        self.remove(f"{self.namespace.services_path}/{self.name}")

    def delete_secret(self):
        self.remove(f"/api/v1/namespaces/{self.namespace}/secrets/{self.name}")

    def processes(self):
        """Its HTTP server, or the stdio servers that the replicas have started for it."""
        ours = self.command[1:]
        return [it for it in psutil.process_iter(["cmdline"]) if (it.info["cmdline"] or [])[1:5] == ours]

    def signal(self, number):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    @property
    def ledger(self):
        """The name of each call that it ran, and when."""
        lines = (self.folder / "ledger").read_text().splitlines()
        return [(name, float(time)) for name, time in map(str.split, lines)]

    @property
    def tools(self):
        return [f"release{self.orders['release']}", "work"]

    def receipt(self, call):
        """The answer of a server that has the current spec and Secret."""
        token = hashlib.sha256(self.orders["token"].encode()).hexdigest()
        return {"call": call, "server": self.id, "edition": str(self.edition), "token": token}


class World:
    def __init__(self, cluster, start_operator, folder, stack):
        self.cluster = cluster
        self.agents = [cluster.namespace() for _ in range(AGENTS)]
        self.services = [Service(agent, wire, folder) for agent in self.agents for wire in WIRES]
        self.readers = {agent: agent.caller(call=False) for agent in self.agents}
        # The first one leads. The second is never restarted, so that whatever it leaks adds up.
        self.victim = start_operator()
        eventually(lambda: self.victim.metric("mcpfleet_leader"))
        self.witness = start_operator()
        self.replicas = [self.victim, self.witness]
        self.serving = list(self.replicas)
        """Those that a Kubernetes Service would send calls to."""
        self.fates = {}
        """What was done to each replica's process, by its id."""
        self.outage_ends = 0
        self.locks = {"replica": threading.Lock(), "control plane": threading.Lock()}
        for service in self.services:
            service.new_token()
            service.store_token()
            if service.server:
                stack.enter_context(service.server)

    def stored(self):
        """Every McpService, by its `Service.id`."""
        items = self.cluster.request("GET", "/apis/mcpfleet.dev/v1alpha1/mcpservices", timeout=10)["items"]
        return {"{namespace}.{name}".format(**item["metadata"]): item for item in items}

    def live(self, replica, agent):
        return replica.rest(f"/agents/{agent}/services", self.readers[agent])
