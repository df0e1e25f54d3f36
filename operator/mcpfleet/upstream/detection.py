"""Finds the era of a server at a URL: fastmcp's Client chooses the requests, and a handshake sends them."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.abc
from fastmcp.client import Client
from fastmcp.client.transports import ClientTransport
from mcp import ClientSession
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError

from mcpfleet.protocol.errors import METHOD_NOT_FOUND, JsonRpcError
from mcpfleet.protocol.messages import IMPLEMENTATION, VERSION_KEY
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.handshake import Handshake


class _Dispatcher(ClientTransport):
    """A handshake as an mcp Dispatcher. Its answers are minimal, so the Client refuses no harmless gap."""

    def __init__(self, handshake: Handshake) -> None:
        self._handshake = handshake
        self.error: JsonRpcError | Failure | None = None
        """The last error as the handshake raised it. The Client wraps it beyond recognition."""

    @asynccontextmanager
    async def connect_session(self, **_: Any) -> AsyncGenerator[ClientSession]:
        async with ClientSession(dispatcher=self) as session:
            yield session

    async def run(self, *_: Any, task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        task_status.started()  # The transport reads by itself.

    async def notify(self, method: str, params: Any, opts: CallOptions | None = None) -> None:
        """The handshake has sent `initialized`."""

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        handshake = self._handshake
        try:
            if method == "initialize":
                await handshake.initialize()
                version = handshake.transport.version
                return {"protocolVersion": version, "capabilities": {}, "serverInfo": IMPLEMENTATION}
            if await handshake.discover(version := (params or {})["_meta"][VERSION_KEY]):
                required = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "capabilities": {}}
                return required | {"supportedVersions": [version]}
            refusal = handshake.discover_error
            raise (
                refusal
                if isinstance(refusal, JsonRpcError)
                else JsonRpcError(METHOD_NOT_FOUND, "It is not modern.")
            )
        except (JsonRpcError, Failure) as error:
            self.error = error
            if isinstance(error, JsonRpcError):
                raise MCPError(error.code, error.message, error.data) from None
            raise


async def detect_with_fastmcp(handshake: Handshake) -> None:
    dispatcher = _Dispatcher(handshake)
    try:
        async with Client(dispatcher, mode="auto", cache=False):
            return
    except (MCPError, RuntimeError) as error:
        raise dispatcher.error or JsonRpcError(0, str(error)) from None
