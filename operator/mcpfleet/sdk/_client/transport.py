"""The operator's own Streamable HTTP transport, pointed at the gateway."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import aiohttp
from multidict import CIMultiDict

from mcpfleet.protocol.errors import RpcError, SessionLost
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.sdk._client import refusals
from mcpfleet.upstream.transports.streamable_http import MEDIA_TYPES, SESSION_HEADER, StreamableHttp

Send = Callable[[str, Mapping[str, str], bytes | None], Awaitable[aiohttp.ClientResponse]]
"""Sends a method, headers and a body to one MCP endpoint of the gateway."""


class GatewayEndpoint:
    """Takes the place of a server's `HttpEndpoint`. The gateway's address and token are found by `send`."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.headers = CIMultiDict(MEDIA_TYPES)

    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None = None) -> Any:
        """A 2xx response. Anything else raises `SessionLost`, a JSON-RPC error or an error of the SDK."""
        response = await self._send(method, {**self.headers, **headers}, body)
        if response.status < 300:
            return response
        answer = await refusals.json_body(response)
        if response.status == 404 and SESSION_HEADER in self.headers:
            raise SessionLost("The gateway no longer knows this MCP session.")
        if "jsonrpc" in answer and "error" in answer:
            raise RpcError.parse(answer["error"], response.status)
        raise refusals.from_response(response, answer)


class GatewayTransport(StreamableHttp):
    """The gateway has already limited what servers send, so its replies are not limited or slowed again."""

    trusted = True

    def __init__(self, endpoint: GatewayEndpoint) -> None:
        super().__init__(endpoint, _Unobserved(), _UNLIMITED)


class _Unobserved:
    def on_notification(self, method: str, params: Fields) -> None: ...

    def closed(self, failure: Failure) -> None: ...

    def noise(self, line: bytes) -> None: ...


_UNLIMITED = Budget(limit=2**63)


def routing_headers(method: str, name: object) -> dict[str, str]:
    """The headers in which a modern request repeats its method, and its tool, prompt or resource."""
    values = {"Mcp-Method": method, "Mcp-Name": name}
    return {header: header_value(value) for header, value in values.items() if isinstance(value, str)}


def header_value(text: str) -> str:
    """The same as `encode_header_value` in the mcp package, which is too slow to import for a command."""
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
