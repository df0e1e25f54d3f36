"""Agreeing on a protocol revision: fastmcp's Client negotiates, on our transport."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import anyio
import anyio.abc
from fastmcp.client import Client
from fastmcp.client.transports import ClientTransport
from mcp import ClientSession
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError
from mcp_types import Implementation
from mcp_types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
    LATEST_MODERN_VERSION,
    MODERN_PROTOCOL_VERSIONS,
)

from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import METHOD_NOT_FOUND, HttpServerError, RpcError, WrongEndpoint, excerpt
from mcpfleet.protocol.messages import Fields, value
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.transports.base import Transport

# Declared to legacy servers for every caller. An input request is refused if its caller lacks it.
_CAPABILITIES: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
# The ways in which legacy servers fail on server/discover.
_LEGACY_REFUSALS = ("EmptyReply", "NotAnMcpServer", "InvalidReply", "HttpError", "ConnectionLost")
_CLIENT = Implementation.model_validate(messages.IMPLEMENTATION)


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """What the server said of itself."""

    version: str
    implementation: dict[str, str]
    capabilities: dict[str, dict[str, Any]]
    instructions: str | None = field(default=None, compare=False)
    discovered: bool = False
    """Whether it answered `server/discover`."""

    @classmethod
    def of_discover(cls, result: Fields) -> "ServerInfo | None":
        """None when the server offers no revision of the modern era."""
        versions = value(result, "supportedVersions", list[str]) or []
        mutual = [version for version in MODERN_PROTOCOL_VERSIONS if version in versions]
        if not mutual:
            return None
        meta = value(result, "_meta", dict) or {}
        info = meta.get(messages.SERVER_INFO_KEY) or value(result, "serverInfo")
        version = str(meta.get(messages.BRIDGED_VERSION_KEY, mutual[-1]))
        return replace(cls.of(version, info, result), discovered=True)

    @classmethod
    def of(cls, version: str, info: Any, result: Fields) -> "ServerInfo":
        info = info if isinstance(info, dict) else {}
        offered = value(result, "capabilities", dict) or {}
        return cls(
            excerpt(version, 64),
            {key: excerpt(str(info.get(key, ""))) for key in ("name", "version")},
            {
                name: {flag: True for flag in ("listChanged", "subscribe") if _has(offered[name], flag)}
                for name in ("tools", "prompts", "resources", "completions", "logging")
                if offered.get(name) not in (None, False)
            },
            (value(result, "instructions", str) or "")[: 64 << 10] or None,
        )


def _has(capability: Any, flag: str) -> bool:
    return isinstance(capability, dict) and bool(capability.get(flag))


class _Negotiator(ClientTransport):
    """The transport as an mcp Dispatcher. It fills harmless gaps that the Client would refuse."""

    def __init__(self, transport: Transport, discover_timeout: float) -> None:
        self._transport = transport
        self._discover_timeout = discover_timeout
        self.server_info: ServerInfo | None = None
        self.last_error: Exception | None = None
        """The last error as the transport raised it. The Client wraps it beyond recognition."""
        self.discover_error: Exception | None = None

    @asynccontextmanager
    async def connect_session(self, **_: Any) -> AsyncGenerator[ClientSession]:
        async with ClientSession(dispatcher=self, client_info=_CLIENT) as session:
            yield session

    async def run(self, *_: Any, task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        task_status.started()  # The transport reads by itself.

    async def notify(self, method: str, params: Any, opts: CallOptions | None = None) -> None:
        """`handshake` sends `initialized`, once the transport knows its revision."""

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        try:
            if method == "initialize":
                return await self._initialize(dict(params or {}))
            return await self._discover(dict(params or {}), (opts or {}).get("headers", {}))
        except (RpcError, Failure) as error:
            self.last_error = error
            if method != "initialize":
                self.discover_error = error
            if isinstance(error, RpcError):
                raise MCPError(error.code, error.message, error.data) from None
            if method != "initialize" and _may_be_legacy(error):
                raise MCPError(METHOD_NOT_FOUND, error.message) from None
            raise

    async def _discover(self, params: dict[str, Any], headers: Mapping[str, str]) -> dict[str, Any]:
        try:
            async with asyncio.timeout(self._discover_timeout):
                result = await self._transport.request("server/discover", params, headers)
        except TimeoutError:
            raise RpcError(METHOD_NOT_FOUND, "No answer to server/discover.") from None
        self.server_info = ServerInfo.of_discover(result)
        versions = (value(result, "supportedVersions", list[str]) or [])[:100]
        required = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "capabilities": {}}
        return required | {"supportedVersions": versions}

    async def _initialize(self, params: dict[str, Any]) -> dict[str, Any]:
        result = await self._transport.request("initialize", params | {"capabilities": _CAPABILITIES})
        if not result.keys() & {"protocolVersion", "capabilities", "serverInfo"}:
            raise Failure("NotAnMcpServer", "The server speaks JSON-RPC but not MCP. Check the spec.")
        version = value(result, "protocolVersion", str) or LATEST_HANDSHAKE_VERSION
        self.server_info = ServerInfo.of(version, value(result, "serverInfo"), result)
        known = version if version in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        return {"protocolVersion": known, "capabilities": {}, "serverInfo": self.server_info.implementation}


def _may_be_legacy(failure: Failure) -> bool:
    # An outage, a 503 or a 401 says nothing about the era. A 500 may be an old server tripping on the method.
    return failure.reason in _LEGACY_REFUSALS or (
        isinstance(failure, HttpServerError) and failure.status == 500
    )


async def handshake(transport: Transport, discover_timeout: float, legacy_only: bool = False) -> ServerInfo:
    """When `server/discover` has no answer within `discover_timeout`, `initialize` is tried."""
    negotiator = _Negotiator(transport, discover_timeout)
    client = Client(negotiator, mode="legacy" if legacy_only else "auto", cache=False)
    try:
        async with client:
            agreed, modern = client.session.protocol_version, client.session.discover_result is not None
    except (MCPError, RuntimeError) as error:
        cause = negotiator.last_error or error
        if isinstance(cause, Failure):
            raise cause from None
        if isinstance(cause, RpcError) and (
            server_info := await _without_discover(transport, negotiator.discover_error)
        ):
            return server_info
        said = excerpt(str(cause))
        message = f"The server refused the handshake. Check its logs and version. It said: {said}"
        if isinstance(cause, RpcError) and cause.status in (400, 404, 405):
            raise WrongEndpoint("HandshakeFailed", message, cause.status) from None
        raise Failure("HandshakeFailed", message) from None
    assert negotiator.server_info
    transport.agree(agreed or LATEST_HANDSHAKE_VERSION, modern)
    if not modern:
        with suppress(RpcError, WrongEndpoint):  # Servers that have no use for it refuse it.
            await transport.notify("notifications/initialized")
    return negotiator.server_info


async def _without_discover(transport: Transport, discover_error: Exception | None) -> ServerInfo | None:
    """A modern server that has neither `server/discover` nor `initialize`."""
    if not (isinstance(discover_error, RpcError) and discover_error.code == METHOD_NOT_FOUND):
        return None
    transport.agree(LATEST_MODERN_VERSION, modern=True)
    try:
        result = await transport.request("tools/list", {})
    except RpcError:
        return None
    info = (value(result, "_meta", dict) or {}).get(messages.SERVER_INFO_KEY)
    offered = ServerInfo.of(LATEST_MODERN_VERSION, info, {})
    offered.capabilities.update(tools={}, prompts={}, resources={})
    return offered if "tools" in result else None
