"""Keeps open the stream on which a server announces changes."""

import asyncio
import time
from collections.abc import Callable, Set
from contextlib import suppress

from mcpfleet.api.names import TransportType
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import Params
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.transports.base import Transport

_LONGEST_WAIT = 300.0
_STABLE_AFTER = 5.0
_ACK_TIMEOUT = 2.0


class NotificationStream:
    def __init__(self, transport: Transport, server_info: ServerInfo, dropped: Callable[[], None]) -> None:
        self._transport = transport
        self._capabilities = server_info.capabilities
        self._dropped = dropped
        self._uris: Set[str] = frozenset()
        self._task: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()
        self.acknowledged = asyncio.Event()
        self.heard = "listChanged" in server_info.capabilities.get("tools", {})
        """Whether the server would tell us of a change to its tools."""

    def start(self) -> None:
        transport = self._transport
        wanted = self._filter() if transport.modern else transport.type is TransportType.STREAMABLE_HTTP
        self._task = self._transport.spawn(self._keep_open()) if wanted else None

    async def subscribe(self, uris: Set[str], timeout: float) -> None:
        """Makes `uris` the resources whose updates the server sends, as far as it will."""
        async with self._changing:
            before, self._uris = self._uris, uris
            if before == uris or "subscribe" not in self._capabilities.get("resources", {}):
                return
            if self._transport.modern:
                return await self._reopen()
            with suppress(Failure, TimeoutError):
                async with asyncio.timeout(timeout):
                    for uri in uris ^ before:
                        with suppress(JsonRpcError):
                            method = "resources/subscribe" if uri in uris else "resources/unsubscribe"
                            await self._transport.request(method, {"uri": uri})

    async def _reopen(self) -> None:
        """The old stream stays until the new one is acknowledged, so that no notification is lost."""
        old = self._task
        self.acknowledged.clear()
        self.start()
        try:
            if self._task:
                with suppress(TimeoutError):
                    await within(self.acknowledged.wait(), _ACK_TIMEOUT)
        finally:
            if old:
                old.cancel()

    def _filter(self) -> Params:
        changing = (name for name, flags in self._capabilities.items() if "listChanged" in flags)
        wanted: Params = {f"{name}ListChanged": True for name in changing}
        return wanted | ({"resourceSubscriptions": sorted(self._uris)} if self._uris else {})

    async def _keep_open(self) -> None:
        early_ends = 0
        while not self._transport.failure:
            began = time.monotonic()
            with suppress(Failure):
                if not await self._listen():
                    self.heard = False
                    return
            early_ends = early_ends + 1 if time.monotonic() - began < _STABLE_AFTER else 0
            self._dropped()
            await asyncio.sleep(backoff(early_ends, _LONGEST_WAIT) if early_ends else 0)

    async def _listen(self) -> bool:
        if not self._transport.modern:
            return await self._transport.listen()
        try:
            await self._transport.request("subscriptions/listen", {"notifications": self._filter()})
        except JsonRpcError:
            return False
        return True
