"""The MCP session of a client of the legacy era, which must outlast the gateway that began it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from mcpfleet.apps.connect.endpoint import RETRY_PAUSE, Endpoint, Message, SessionLost, messages
from mcpfleet.sdk._client.gateway import broken
from mcpfleet.sdk.errors import McpFleetError

LONGEST_PAUSE = 10


class Session:
    def __init__(self, endpoint: Endpoint, initialize: Message) -> None:
        self._endpoint = endpoint
        self.initialize = initialize
        self._headers: dict[str, str] = {}
        self._capabilities: dict[str, Any] = {}
        self._settings: dict[str, Message] = {}
        self._reopening = asyncio.Lock()

    async def begin(self) -> Message:
        """The answer to the client's `initialize`."""
        response = await self._endpoint.open("POST", {}, self.initialize.raw)
        replies = [reply async for reply in messages(response)]
        if not replies:
            raise broken("it did not answer initialize")
        if replies[-1].envelope.result:
            result = msgspec.json.decode(replies[-1].envelope.result)
            self._capabilities = result["capabilities"]
            self._headers = {"MCP-Protocol-Version": result["protocolVersion"]}
            if session_id := response.headers.get("Mcp-Session-Id"):
                self._headers["Mcp-Session-Id"] = session_id
        return replies[-1]

    async def open(self, method: str, body: bytes | None = None) -> aiohttp.ClientResponse:
        headers = self._headers
        try:
            return await self._endpoint.open(method, headers, body)
        except SessionLost:
            async with self._reopening:
                if self._headers is headers:
                    await self.begin()
                    await self._post(Message.build(method="notifications/initialized"))
                    await self._restore()
            return await self._endpoint.open(method, self._headers, body)

    def remember(self, request: Message) -> None:
        """Keeps what a request that succeeded has set up, for the next gateway."""
        method, params = request.envelope.method, request.envelope.params
        if method == "logging/setLevel":
            self._settings["level"] = Message.build(id="mcpfleet-level", method=method, params=params)
        elif method in ("resources/subscribe", "resources/unsubscribe"):
            uri = f"uri {msgspec.json.decode(params).get('uri')}"
            self._settings.pop(uri, None)
            if method == "resources/subscribe":
                self._settings[uri] = Message.build(id="mcpfleet-subscribe", method=method, params=params)

    async def listen(self, write: Callable[[Message], None]) -> None:
        """Relays the notices that belong to no request."""
        pause, resumed = RETRY_PAUSE, False
        while self._capabilities:
            with suppress(McpFleetError):
                async with await self.open("GET") as response:
                    if response.ok:
                        pause = RETRY_PAUSE
                        if resumed:
                            await self._restore()
                            self._announce_changes(write)
                        async for notice in messages(response):
                            write(notice)
            await asyncio.sleep(pause)
            pause, resumed = min(2 * pause, LONGEST_PAUSE), True

    async def end(self) -> None:
        if "Mcp-Session-Id" in self._headers:
            with suppress(McpFleetError, TimeoutError):
                async with asyncio.timeout(2):
                    (await self._endpoint.open("DELETE", self._headers, patience=0)).release()

    def _announce_changes(self, write: Callable[[Message], None]) -> None:
        """Any list may have changed while nobody listened."""
        for kind in ("tools", "prompts", "resources"):
            if self._capabilities.get(kind, {}).get("listChanged"):
                write(Message.build(method=f"notifications/{kind}/list_changed"))

    async def _restore(self) -> None:
        for setting in list(self._settings.values()):
            await self._post(setting)

    async def _post(self, message: Message) -> None:
        async for _ in messages(await self._endpoint.open("POST", self._headers, message.raw)):
            pass
