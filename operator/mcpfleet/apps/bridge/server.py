"""The bridge: the gateway's single-service endpoint, for the operator alone."""

import asyncio
import hmac
import json
import secrets
import signal
from collections.abc import Sequence
from functools import partial

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.bridge.methods import LiveCatalogues, explain, resolve
from mcpfleet.apps.bridge.processes import NAMESPACE, Processes
from mcpfleet.controller.workloads.workload import token_digest
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.core import GatewayCore
from mcpfleet.gateway.peers.forwarding import Forwarder
from mcpfleet.gateway.pipeline.pipeline import Pipeline
from mcpfleet.gateway.ports import OPERATOR_UID, Caller, Refused, Right
from mcpfleet.net.http_request import Request, Response
from mcpfleet.net.http_server import HttpServer
from mcpfleet.upstream.targets import CAPABILITIES_HEADER, PROCESS_HEADER, Launcher

_OPERATOR = Caller("mcpfleet", OPERATOR_UID)


class OperatorOnly:
    """An Access."""

    def __init__(self, digest: str) -> None:
        self._digest = digest

    async def authenticate(self, token: str) -> Caller:
        if not hmac.compare_digest(token_digest(token), self._digest):
            raise Refused(401, "Only the mcpfleet operator may call this Pod. Use the agent's endpoint.")
        return _OPERATOR

    async def permitted(self, caller: Caller, right: Right, namespace: str, names: frozenset[str]) -> None:
        return None


class Alone:
    """Replicas, of which a bridge has none."""

    def __init__(self) -> None:
        self.own = f"{secrets.token_hex(8)}@bridge"
        self.key = secrets.token_bytes(32)

    async def peers(self) -> Sequence[str]:
        return ()

    async def claim(self, name: str, holder: str | None = None) -> tuple[str, bool]:
        return self.own, True

    async def holder(self, name: str) -> str | None:
        return None

    async def release(self, name: str, holder: str) -> None:
        return None


class _Bridge(GatewayCore):
    def __init__(self, processes: Processes, digest: str) -> None:
        self._processes = processes
        self._catalogues = LiveCatalogues()
        super().__init__(
            processes.fleet,
            OperatorOnly(digest),
            Alone(),
            Forwarder(),
            catalogues=self._catalogues,
            make_pipeline=partial(Pipeline, resolve=resolve, explain=explain),
        )
        processes.fleet.on_change(self._on_change)

    def _on_change(self, service: Service) -> None:
        if not service.health.ready:
            self._catalogues.process_ended(service)
            for stream in self.streams.of(service.namespace):
                if stream.context.only == service.name:
                    stream.end()  # That makes the operator check at once.

    async def route(self, request: Request, caller: Caller) -> Response:
        if (key := request.headers.get(PROCESS_HEADER)) is None:
            return await self.serve(request, caller, NAMESPACE, self._processes.shared.name)
        claim, release = request.headers.get("Mcp-Method") == "server/discover", request.method == "DELETE"
        declared = json.loads(request.headers.get(CAPABILITIES_HEADER, "null")) if claim else None
        with self._processes.use(key, claim, release, declared) as service:
            if service and not release:
                return await self.serve(request, caller, NAMESPACE, service.name)
            return Response(status=204 if service else 404)


async def run_bridge(
    launcher: Launcher, spec: McpServiceSpec, digest: str, host: str, port: int, drain_seconds: float
) -> None:
    """Until SIGTERM. The kubelet's probes, which carry no token, are answered on the next port."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    processes = Processes(launcher, spec)
    bridge, service = _Bridge(processes, digest), processes.shared

    async def probe(request: Request) -> Response:
        passed = service.settled if request.path == "/started" else service.health.ready
        return Response(service.health.reason.encode(), 200 if passed else 503)

    probes = HttpServer(probe)
    try:
        await bridge.listen(host, port)
        await probes.open(host, port + 1)
        await stopping.wait()
        await bridge.close(drain_seconds)
    finally:
        await asyncio.gather(probes.close(0), processes.fleet.close())
