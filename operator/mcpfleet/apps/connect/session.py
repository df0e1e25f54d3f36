"""A legacy client's MCP session, which is set up again whenever the gateway loses it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from mcpfleet.protocol.errors import JsonRpcError, SessionLost
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.sdk._client.transport import GatewayEndpoint, GatewayTransport, RawMessage, Send, Write
from mcpfleet.sdk.errors import McpFleetError
from mcpfleet.upstream.transports.streamable_http import SESSION_HEADER

GATEWAY_ERRORS = (McpFleetError, Failure, JsonRpcError)
LISTS = ("tools", "prompts", "resources")


async def pause(failures: int) -> None:
    """Waits before the next try to reach the gateway: a quarter of a second at first, and at most four."""
    await asyncio.sleep(backoff(failures, 16) / 4)


class LegacySession(GatewayEndpoint):
    def __init__(self, send: Send, initialize: RawMessage, write: Write) -> None:
        super().__init__(send)
        self._initialize = initialize
        self._write = write
        self._capabilities: dict[str, Any] = {}
        self._settings: dict[str, RawMessage] = {}
        self._reopening: SingleFlight[None] = SingleFlight()
        self._failures = 0
        self._resuming = False

    async def begin(self) -> RawMessage | None:
        """Sends the client's `initialize`, and gives the response."""
        endpoint = GatewayEndpoint(self._send)
        response = await GatewayTransport(endpoint).forward(self._initialize)
        if response and response.envelope.result:
            result = msgspec.json.decode(response.envelope.result)
            self._capabilities = result["capabilities"]
            self.headers = endpoint.headers
            self.headers["MCP-Protocol-Version"] = result["protocolVersion"]
        return response

    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None = None) -> Any:
        used = self.headers
        try:
            response = await super().send(method, headers, body)
        except SessionLost:
            if self.headers is used or "reopen" in self._reopening:
                await self._reopening.run("reopen", self._reopen)
            response = await super().send(method, headers, body)
        if method == "GET":
            self._failures = 0
            if self._resuming:
                await self._restore()
                for kind in LISTS:  # Any list may have changed while the stream was down.
                    if self._capabilities.get(kind, {}).get("listChanged"):
                        self._write(RawMessage.build(method=f"notifications/{kind}/list_changed"))
        return response

    def remember(self, request: RawMessage) -> None:
        """Keeps the log level or the subscription that a successful request set, to restore it later."""
        method, params = request.envelope.method, request.envelope.params
        if method == "logging/setLevel":
            self._settings["level"] = RawMessage.build(id="mcpfleet-level", method=method, params=params)
        elif method in ("resources/subscribe", "resources/unsubscribe"):
            uri = f"uri {msgspec.json.decode(params).get('uri')}"
            self._settings.pop(uri, None)
            if method == "resources/subscribe":
                self._settings[uri] = RawMessage.build(id="mcpfleet-subscribe", method=method, params=params)

    async def listen(self) -> None:
        """Passes on the notifications that belong to no request."""
        while self._capabilities:
            with suppress(*GATEWAY_ERRORS):
                await GatewayTransport(self, self._write).listen()
            self._failures, self._resuming = self._failures + 1, True
            await pause(self._failures)

    async def end(self) -> None:
        if SESSION_HEADER in self.headers:
            with suppress(*GATEWAY_ERRORS, TimeoutError):
                async with asyncio.timeout(2):
                    (await super().send("DELETE", {})).release()

    async def _reopen(self) -> None:
        await self.begin()
        await self._restore(RawMessage.build(method="notifications/initialized"))

    async def _restore(self, *first: RawMessage) -> None:
        endpoint = GatewayEndpoint(self._send, self.headers)  # Unlike this one, it reopens no session.
        for message in [*first, *self._settings.values()]:
            with suppress(JsonRpcError):
                await GatewayTransport(endpoint).forward(message)
