"""The informer's changes to McpServices, as a stream of events."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import MCP_SERVICE, Object
from mcpfleet.runtime.work_queue import Key


class ServiceWatch(Informer):
    def __init__(self, kube: Kube, namespace: str) -> None:
        super().__init__(kube, MCP_SERVICE, namespace, self._on_change)
        self._events: asyncio.Queue[tuple[str, Any] | KubeError] = asyncio.Queue()
        self._manifests: dict[Key, Object] = {}
        self._in_sync = False

    async def events(self) -> AsyncGenerator[tuple[str, Any], None]:
        """SYNC with every manifest, at first and after each gap; then ADDED, MODIFIED and DELETED with one.

        LOST, with a message, says that the API server is away. A refusal is raised, and so is any
        failure before the first SYNC.
        """
        running = asyncio.create_task(self.run())
        try:
            while not isinstance(event := await self._events.get(), KubeError):
                yield event
            raise event
        finally:
            running.cancel()

    async def relist(self) -> str:
        self._in_sync = False
        version = await super().relist()
        self.watch_opened()
        return version

    def watch_opened(self) -> None:
        if not self._in_sync:
            self._in_sync = True
            self._events.put_nowait(("SYNC", list(self._manifests.values())))

    def _failed(self, error: KubeError) -> None:
        outage = error.transient and error.code != 401 and self.has_synced.is_set()
        self._in_sync = False
        self._events.put_nowait(("LOST", error.message) if outage else error)

    def _on_change(self, key: Key, manifest: Object | None) -> None:
        if manifest is None:
            event = "DELETED", self._manifests.pop(key, None)
        else:
            event = "MODIFIED" if key in self._manifests else "ADDED", manifest
            self._manifests[key] = manifest
        if self._in_sync and event[1]:
            self._events.put_nowait(event)
