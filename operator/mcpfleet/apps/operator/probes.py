"""The metrics port: /metrics, /healthz and /readyz."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

from aiohttp import web
from prometheus_client import generate_latest

from mcpfleet.apps.operator.settings import Address
from mcpfleet.observability.metrics import LOOP_LAG, TASKS

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LAG_TICK = 0.25


class Probes:
    """Serves from the start of the process. The operator sets the callbacks as its parts come up."""

    def __init__(self) -> None:
        self.unhealthy: Callable[[], str | None] = lambda: None
        self.unready: str | None = "Waiting for the API server."
        self.service_metrics: Callable[[], Iterator[str]] = lambda: iter(())

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[None]:
        app = web.Application()
        app.add_routes(
            [
                web.get("/metrics", self._metrics),
                web.get("/healthz", self._healthz),
                web.get("/readyz", self._readyz),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *address).start()
            yield
        finally:
            await runner.cleanup()

    async def _healthz(self, _: web.Request) -> web.Response:
        return _verdict(self.unhealthy())

    async def _readyz(self, _: web.Request) -> web.Response:
        return _verdict(self.unready)

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": _CONTENT_TYPE})
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(generate_latest())
            for piece in self.service_metrics():
                await response.write(piece.encode(errors="replace"))
                await asyncio.sleep(0)  # Calls go on between the pieces.
        return response


def _verdict(trouble: str | None) -> web.Response:
    return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")


async def measure_loop_lag() -> NoReturn:
    lags = deque([0.0], maxlen=int(60 / _LAG_TICK))
    LOOP_LAG.set_function(lambda: max(lags))
    TASKS.set_function(lambda: len(asyncio.all_tasks()))
    while True:
        due = time.monotonic() + _LAG_TICK
        await asyncio.sleep(_LAG_TICK)
        lags.append(max(0.0, time.monotonic() - due))
