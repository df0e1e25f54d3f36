"""The HTTP side: one message goes out, and any number come back."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec

from mcpfleet.api.names import mcp_path
from mcpfleet.protocol.event_stream import EventStream
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.gateway import GatewayClient, broken, json_body, refusal

PATIENCE = 30
"""Seconds for which a request waits for a gateway that is restarting."""
RETRY_PAUSE = 0.5
MAX_MESSAGE_BYTES = 256 * 2**20


class Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"{}")
    result: msgspec.Raw = msgspec.Raw()
    error: dict[str, Any] | None = None


@dataclass(frozen=True)
class Message:
    """It travels on as the bytes in which it came."""

    raw: bytes
    envelope: Envelope

    @classmethod
    def parse(cls, raw: bytes) -> "Message":
        return cls(raw, msgspec.json.decode(raw, type=Envelope))

    @classmethod
    def build(cls, **fields: Any) -> "Message":
        return cls.parse(msgspec.json.encode({"jsonrpc": "2.0", **fields}))


class SessionLost(errors.UnavailableError):
    """The gateway does not know the MCP session, and so did not run the request."""


@dataclass(frozen=True)
class Endpoint:
    gateway: GatewayClient
    namespace: str
    service: str | None

    async def open(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, patience: float = PATIENCE
    ) -> aiohttp.ClientResponse:
        """Tries again while the request has provably not been sent."""
        path = mcp_path(self.namespace, self.service)
        media = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        deadline = time.monotonic() + patience
        while True:
            try:
                response = await self.gateway.send(self.namespace, method, path, {**media, **headers}, body)
                break
            except errors.UnavailableError as error:
                if isinstance(error, errors.InterruptedCallError) or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(RETRY_PAUSE)
        if response.status == 404 and "Mcp-Session-Id" in headers:
            response.release()
            raise SessionLost("The gateway no longer knows this MCP session.")
        return response


async def messages(response: aiohttp.ClientResponse) -> AsyncGenerator[Message, None]:
    """Raises `McpFleetError` for an HTTP error that holds no JSON-RPC answer."""
    try:
        if response.content_type == "text/event-stream":
            events = EventStream(MAX_MESSAGE_BYTES)
            async for chunk in response.content.iter_any():
                for _, data in events.feed(chunk):
                    if data:
                        yield Message.parse(data)
        elif not response.ok:
            answer = await json_body(response)
            if "jsonrpc" not in answer:
                raise refusal(response, answer)
            yield Message.parse(await response.read())
        elif body := await response.read():
            yield Message.parse(body)
    except (aiohttp.ClientError, msgspec.DecodeError) as error:
        raise broken(error) from None
    finally:
        response.release()
