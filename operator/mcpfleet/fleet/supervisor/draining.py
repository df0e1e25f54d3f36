"""Connections that are no longer used, while their calls in flight finish."""

import asyncio

from mcpfleet.fleet.runtime import FleetRuntime
from mcpfleet.upstream.connection import Connection


class DrainingConnections:
    def __init__(self, runtime: FleetRuntime) -> None:
        self._runtime = runtime
        self._closing: set[asyncio.Task[None]] = set()

    def __bool__(self) -> bool:
        return bool(self._closing)

    def close(self, connection: Connection) -> None:
        task = self._runtime.spawn(connection.close(drain=True))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def wait(self, timeout: float | None = None) -> None:
        if self._closing:
            await asyncio.wait(self._closing, timeout=timeout)
