"""The Streamable HTTP transport, for messages that a client wrote and that must not be changed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from mcpfleet.protocol.messages import Message, encode
from mcpfleet.sdk._client.transport import GatewayEndpoint, GatewayTransport
from mcpfleet.upstream.transports.base import Pending


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"{}")
    result: msgspec.Raw = msgspec.Raw()
    error: dict[str, Any] | None = None


@dataclass(frozen=True)
class RawMessage:
    """A JSON-RPC message, with the bytes in which it came and in which it is passed on."""

    raw: bytes
    envelope: _Envelope

    @classmethod
    def parse(cls, raw: bytes) -> "RawMessage":
        return cls(raw, msgspec.json.decode(raw, type=_Envelope))

    @classmethod
    def build(cls, **fields: Any) -> "RawMessage":
        return cls.parse(encode({"jsonrpc": "2.0", **fields}))

    @property
    def is_request(self) -> bool:
        return self.envelope.method is not None and self.envelope.id is not None


Write = Callable[[RawMessage], None]


class Passthrough(GatewayTransport):
    """Carries one message, or the GET stream. The gateway's own requests and notifications go to `write`."""

    def __init__(self, endpoint: GatewayEndpoint, write: Write = lambda message: None) -> None:
        super().__init__(endpoint)
        self._write = write
        self._response: RawMessage | None = None

    async def forward(self, message: RawMessage) -> RawMessage | None:
        """The response, if `message` is a request."""
        if message.is_request:
            await self._exchange(Pending(0, None, self._loop), message.envelope.method or "", message.raw, {})
        else:
            await self._send(message.raw)
        return self._response

    def _receive(self, data: bytes, stream_of: Pending | None = None) -> None:
        message = RawMessage.parse(data)
        if message.envelope.method:
            self._write(message)
        elif stream_of:
            self._response = message
            self._settle(stream_of, Message())
