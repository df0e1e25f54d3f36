"""HTTP exchanges on aiohttp's connector, writer and parser.

ClientSession builds a request, a payload, a task and a response for each call, which was a quarter of a
call's CPU. Here the request for a URL is built once, and only its headers and body vary.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from time import monotonic

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage, StreamWriter
from yarl import URL

from mcpfleet import __version__

_NO_TIMEOUT = aiohttp.ClientTimeout()
_USER_AGENT = {"User-Agent": f"mcpfleet/{__version__}"}
_MAX_FIELD_BYTES = 64 << 10
_MAX_HEADS = 8
"""The most response heads for one request: its response, and those of status 1xx before it."""
_USUAL_IDLE_LIMIT = 5.0
"""The seconds after which uvicorn, Node and Apache close an unused socket."""
_IDLE_MARGIN = 1.0


class _Protocol(ResponseHandler):
    """Drops a socket that sends responses which nobody asked for. aiohttp would parse and keep them all."""

    heads_left = 1  # A proxy's answer to CONNECT.
    idle_since = math.inf
    _ever_paused = _has_parser = False

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        clock: Callable[[], float],
        closed_after: Callable[[float], None],
    ) -> None:
        super().__init__(loop)
        self.clock = clock
        self._closed_after = closed_after

    def eof_received(self) -> None:
        self._closed_after(self.clock() - self.idle_since)
        super().eof_received()

    def expect_response(self) -> None:
        """A parser serves one response after another, unless a pause may have left something in it."""
        self.heads_left = _MAX_HEADS
        if self._ever_paused or not self._has_parser:
            self._has_parser = True
            self.set_response_params(read_until_eof=True, max_field_size=_MAX_FIELD_BYTES)

    def pause_reading(self) -> None:
        self._ever_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp resumes twice for each response, paused or not, and runs its parser to do so."""
        if self._ever_paused:
            super().resume_reading(resume_parser)

    def feed_data(self, data: tuple[RawResponseMessage, aiohttp.StreamReader], size: int = 0) -> None:
        self.heads_left -= 1
        if self.heads_left >= 0:
            super().feed_data(data, size)
        elif self.transport:
            self.force_close()
            self.transport.abort()


class _Template(aiohttp.ClientRequest):
    """It never changes, so its key in the pool is made once."""

    @cached_property
    def connection_key(self) -> ConnectionKey:
        return super().connection_key


class ClientResponse:
    __slots__ = ("_connection", "content", "headers", "status", "url")

    def __init__(
        self, url: URL, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader
    ) -> None:
        self.url = url
        self.status = head.code
        self.headers = head.headers
        self.content = content
        self._connection = connection
        content.on_eof(self._reuse)

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    def close(self) -> None:
        """Gives up on what has not arrived."""
        if not self.content.is_eof():
            self.content.set_exception(aiohttp.ClientConnectionError("Connection closed"))
            _drop(self._connection)

    def _reuse(self) -> None:
        transport = self._connection.transport
        if transport and transport.get_write_buffer_size():  # It answered without reading all that we sent.
            transport.abort()
        if isinstance(protocol := self._connection.protocol, _Protocol):
            protocol.idle_since = protocol.clock()
        self._connection.release()


class Pool:
    def __init__(self, connector: aiohttp.BaseConnector, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._connector = connector
        self._cookies: aiohttp.CookieJar | None = None
        self._loop = asyncio.get_running_loop()
        connector._factory = partial(_Protocol, self._loop, clock, self._learn_idle_limit)  # type: ignore[assignment]
        self._idle_limit = _USUAL_IDLE_LIMIT
        self._last: tuple[URL, URL | None, aiohttp.ClientRequest, str] | None = None

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, proxy: URL | None = None
    ) -> ClientResponse:
        if not self._last or self._last[0] is not url or self._last[1] != proxy:
            self._last = url, proxy, *self._template(url, proxy)
        _, _, template, target = self._last
        while True:
            connection = await self._connector.connect(template, [], _NO_TIMEOUT)
            protocol = connection.protocol
            assert isinstance(protocol, _Protocol)
            idle, protocol.idle_since = self._clock() - protocol.idle_since, math.inf
            if abs(idle - self._idle_limit) > _IDLE_MARGIN:
                break
            # The server is about to close this socket, and a call that met the close could not be resent.
            connection.close()
        try:
            sent = template.headers.copy()
            sent.update(headers)
            if body is not None:
                sent["Content-Length"] = str(len(body))
            if self._cookies is not None and (cookies := self._cookies.filter_cookies(url)):
                pairs = (f"{name}={cookie.coded_value}" for name, cookie in cookies.items())
                sent["Cookie"] = "; ".join([*sent.getall("Cookie", ()), *pairs])
            protocol.expect_response()
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {target} HTTP/1.1", sent)
            await writer.write(body or b"", drain=False)
            head, content = await protocol.read()
            while 100 <= head.code < 200 and head.code != 101:
                head, content = await protocol.read()
        except BaseException:
            _drop(connection)
            raise
        if "Set-Cookie" in head.headers:
            if self._cookies is None:
                self._cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
            self._cookies.update_cookies_from_headers(head.headers.getall("Set-Cookie"), url)
        return ClientResponse(url, connection, head, content)

    async def close(self) -> None:
        await self._connector.close()

    def _learn_idle_limit(self, idle: float) -> None:
        if idle > 1.5 * _IDLE_MARGIN:  # A shorter one would keep a busy service from reusing any socket.
            self._idle_limit = idle

    def _template(self, url: URL, proxy: URL | None) -> tuple[aiohttp.ClientRequest, str]:
        if url.scheme not in ("http", "https"):
            raise aiohttp.NonHttpUrlClientError(url)
        template = _Template("GET", url, headers=_USER_AGENT, proxy=proxy, loop=self._loop)
        return template, str(url.with_user(None)) if proxy and url.scheme == "http" else url.raw_path_qs


def _drop(connection: Connection) -> None:
    if (transport := connection.transport) and transport.get_write_buffer_size():
        transport.abort()  # Closing would wait for a server that may never read.
    connection.close()
