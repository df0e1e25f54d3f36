"""The operator's own Streamable HTTP transport, pointed at the gateway."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import aiohttp
import msgspec

from mcpfleet.protocol.errors import JsonRpcError, SessionLost
from mcpfleet.protocol.headers import encode_value
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES, Fields, Message, encode
from mcpfleet.runtime.budget import UnlimitedBudget
from mcpfleet.runtime.failure import Failure
from mcpfleet.sdk._client import refusals
from mcpfleet.upstream.transports.http_endpoint import MEDIA_TYPES, HttpEndpoint
from mcpfleet.upstream.transports.listeners import Pending
from mcpfleet.upstream.transports.paced_reader import PacedReader, Splitter, T
from mcpfleet.upstream.transports.streamable_http import SESSION_HEADER, StreamableHttp

Send = Callable[[str, Mapping[str, str], bytes | None], Awaitable[aiohttp.ClientResponse]]
"""Sends a method, headers and a body to one MCP endpoint of the gateway."""


class _RawFields(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"{}")
    result: msgspec.Raw = msgspec.Raw()
    error: dict[str, Any] | None = None


@dataclass(frozen=True)
class RawMessage:
    """A JSON-RPC message, with the bytes in which it came and in which it is passed on."""

    raw: bytes
    envelope: _RawFields

    @classmethod
    def parse(cls, raw: bytes) -> "RawMessage":
        return cls(raw, msgspec.json.decode(raw, type=_RawFields))

    @classmethod
    def build(cls, **fields: Any) -> "RawMessage":
        return cls.parse(encode({"jsonrpc": "2.0", **fields}))

    @property
    def is_request(self) -> bool:
        return self.envelope.method is not None and self.envelope.id is not None


Write = Callable[[RawMessage], None]


class GatewayEndpoint:
    """Takes the place of a server's `HttpEndpoint`. The gateway's address and token are found by `send`."""

    def __init__(self, send: Send, headers: Mapping[str, str] = {}) -> None:
        self._send = send
        self.headers = {**MEDIA_TYPES, **headers}

    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None = None) -> Any:
        """A 2xx response. Anything else raises `SessionLost`, a JSON-RPC error or an error of the SDK."""
        response = await self._send(method, {**self.headers, **headers}, body)
        if response.status < 300:
            return response
        answer = await refusals.json_body(response)
        if response.status == 404 and SESSION_HEADER in self.headers:
            raise SessionLost("The gateway no longer knows this MCP session.")
        if "jsonrpc" in answer and "error" in answer:
            raise JsonRpcError.parse(answer["error"], response.status)
        raise refusals.from_response(response, answer)


class _UnpacedReader(PacedReader):
    async def read(
        self,
        read: Callable[[int], Awaitable[bytes]],
        splitter: Splitter[T],
        handle: Callable[[T], None],
        until: Pending | None = None,
    ) -> None:
        while not (until and until.reply.done()) and (chunk := await read(1 << 16)):
            for item in splitter.feed(chunk):
                handle(item)


class GatewayTransport(StreamableHttp):
    """Carries one message unchanged, or the GET stream. Requests and notifications that come go to `write`.

    The gateway has already checked, limited and paced what servers send, so that is not done again.
    """

    max_message_bytes = 8 * MAX_MESSAGE_BYTES

    def __init__(self, endpoint: GatewayEndpoint, write: Write = lambda message: None) -> None:
        # The rest of `HttpEndpoint` decides whether a server ran a call. Without a listener it is not used.
        super().__init__(cast(HttpEndpoint, endpoint), self, budget := UnlimitedBudget())
        self._reader = _UnpacedReader(budget)
        self._write = write
        self._response: RawMessage | None = None

    async def forward(self, message: RawMessage) -> RawMessage | None:
        """The response, if `message` is a request."""
        try:
            if message.is_request:
                await self._exchange(
                    Pending(0, None, self._loop), message.envelope.method or "", message.raw, {}
                )
            else:
                await self._send(message.raw)
        except SessionLost:
            raise
        except Failure as failure:
            raise refusals.interrupted(failure.reason) from None
        return self._response

    def _receive(self, data: bytes, stream_of: Pending | None = None) -> None:
        try:
            message = RawMessage.parse(data)
        except (ValueError, RecursionError):
            raise Failure("InvalidReply", "The gateway sent something other than JSON-RPC.") from None
        if message.envelope.method:
            self._write(message)
        elif stream_of and (message.envelope.result or message.envelope.error):
            self._response = message
            stream_of.settle(Message())

    def on_notification(self, method: str, params: Fields) -> None: ...

    def closed(self, failure: Failure) -> None: ...

    def noise(self, line: bytes) -> None: ...


def modern_headers(version: object, method: str, name: object) -> dict[str, str]:
    """The headers in which a modern message repeats its version, its method and the name of its target."""
    values = {"MCP-Protocol-Version": version, "Mcp-Method": method, "Mcp-Name": name}
    return {header: encode_value(value) for header, value in values.items() if isinstance(value, str)}
