"""The listening socket and its connections: their limits, and an end that fails no call."""

import asyncio
import logging
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import EMPTY_PAYLOAD, StreamReader, web
from aiohttp.web_protocol import RequestHandler

CONNECTIONS_PER_ADDRESS = 8192
ADMISSION_SECONDS = 60
"""A connection that has not shown a valid token by then is closed."""
MAX_HEAD_BYTES = 64 << 10
_LAST_REQUEST_SECONDS = 1
# aiohttp's own messages quote the request, and a caller could fill the log with them.
_SILENT = logging.Logger("aiohttp.server", logging.CRITICAL)


class _Connection(RequestHandler):
    """aiohttp limits each header, but lets anyone make it hold megabytes of them."""

    _body: StreamReader = EMPTY_PAYLOAD
    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        in_head, parsed = self._body.is_eof(), self._request_count
        super().data_received(data)
        if self._request_count != parsed:
            self._head_bytes, self._body = 0, self._messages[-1][1]
        elif in_head:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and self.transport:
                self.transport.abort()


class HttpServer(web.Server):
    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(
            handle,
            handler_cancellation=True,
            access_log=None,
            logger=_SILENT,
            auto_decompress=False,
            max_field_size=32 << 10,
        )
        self._socket: asyncio.Server | None = None
        self._addresses: dict[RequestHandler, str] = {}
        self._counts: Counter[str] = Counter()
        self._strangers: dict[RequestHandler, asyncio.TimerHandle] = {}

    def __call__(self) -> RequestHandler:
        return _Connection(self, loop=self._loop, **self._kwargs)

    async def open(self, host: str, port: int, context: ssl.SSLContext | None) -> None:
        self._socket = await self._loop.create_server(self, host, port, ssl=context, backlog=2048)

    def admit(self, connection: RequestHandler) -> None:
        if timer := self._strangers.pop(connection, None):
            timer.cancel()

    async def close(self, grace: float) -> None:
        if self._socket:
            self._socket.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                # Closing a connection as its caller sends on it would fail that call.
                for _ in range(20):
                    if self.connections:
                        await asyncio.sleep(_LAST_REQUEST_SECONDS / 20)
                self.pre_shutdown()
                await self.shutdown(None)
        for connection in self.connections:
            connection.force_close()

    def connection_made(self, handler: RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        address = self._addresses[handler] = (transport.get_extra_info("peername") or ("",))[0]
        self._counts[address] += 1
        patience = ADMISSION_SECONDS if self._counts[address] <= CONNECTIONS_PER_ADDRESS else 0
        self._strangers[handler] = self._loop.call_later(patience, transport.abort)

    def connection_lost(self, handler: RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.admit(handler)
        address = self._addresses.pop(handler)
        self._counts[address] -= 1
        if not self._counts[address]:
            del self._counts[address]
