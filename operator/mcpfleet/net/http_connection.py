"""One HTTP/1.1 connection of a server: the requests that llhttp parses from it, and their responses."""

import asyncio
import fcntl
import termios
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from sys import byteorder
from typing import Protocol, cast

import httptools
from multidict import CIMultiDict

from mcpfleet.net.http_request import Request, Response
from mcpfleet.runtime.budget import FOR_SHARED_STREAMS, LARGE, SMALL, TLS_BYTES, Budget

MAX_HEAD_BYTES = 64 << 10
MAX_HEADERS = 128
MAX_PIPELINED = 16
_BUFFER_BYTES = 64 << 10
"""Reading pauses when this much of a body waits for the handler."""
_CONNECTION_BYTES = 4 << 10
_KEEP_TLS_BUFFERS_BELOW = 32 << 20
"""TLS buffers never shrink. A connection with large ones is reused only while its namespace holds less."""


@dataclass(frozen=True)
class ServerLimits:
    connections_per_address: int = 8192
    anonymous_bytes: int = 64 << 20
    """For all connections that no namespace is charged for. Past it, the oldest are closed."""
    admission_seconds: float = 60
    """A connection that has not shown a valid token by then is closed."""
    idle_seconds: float = 3630
    """Longer than load balancers keep an idle connection, so that they are the ones to close it."""
    write_seconds: float = 30
    """A client that takes none of its response for this long is disconnected."""
    discard_seconds: float = 10
    """How long the rest of a refused request is read, so that its client gets to see the refusal."""
    silence_seconds: float = 10
    """How long a response may be silent before `Request.on_silence` is called."""
    tick_seconds: float = 1
    """How often the times above are checked. One timer serves all connections."""


class ConnectionOwner(Protocol):
    """What a connection needs from its server."""

    limits: ServerLimits
    draining: bool
    anonymous: Budget
    handle: Callable[[Request], Awaitable[Response]]

    def opened(self, connection: "HttpConnection") -> None: ...

    def charged(self, connection: "HttpConnection") -> None: ...

    def closed(self, connection: "HttpConnection") -> None: ...


class HttpConnection(asyncio.Protocol):
    def __init__(self, server: ConnectionOwner) -> None:
        self.server = server
        self.budget = server.anonymous
        self.address = ""
        self.task: asyncio.Task[None] | None = None
        """The handler of the first of `_requests`."""
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._requests: deque[Request] = deque()
        self._receiving: Request | None = None
        """The request whose body is arriving."""
        self._target = b""
        self._headers: list[bytes] = []
        """Names and values in turn. They are decoded together, which is several times cheaper."""
        self._unparsed = 0
        """The bytes received since the parser last completed a head or a piece of a body."""
        self._partial = 0
        """The size of the last read, if the parser may be holding its end."""
        self._without_upgrade = b""
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()
        self._admitted = self._closed = self._paused = self._tls = False
        self._charged = self._written = self._unsent = 0
        self._largest_read = self._largest_write = 0
        """Under TLS, and only those that are not small."""
        self._age = self._silent = 0.0

    @property
    def should_close(self) -> bool:
        grown = self._largest_read or self._largest_write
        return self.server.draining or (grown > 0 and self.budget.held > _KEEP_TLS_BUFFERS_BELOW)

    # The transport's callbacks.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(1, 0)
        self._tls = transport.get_extra_info("sslcontext") is not None
        self.address = (transport.get_extra_info("peername") or ("",))[0]
        self.server.opened(self)
        self.count_memory()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._closed:
            self._closed = True
            self.budget.add(-self._charged)
            self.server.closed(self)
            self._requests.clear()
            self._receiving = None
            self._writable.set()
            if self.task:
                self.task.cancel()
        if exc is not _ABORTED:
            del self._parser  # It refers to this connection, and the cycle would wait for the collector.

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._silent = 0
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        if self._transport.is_closing():
            return
        self._unparsed += len(data)
        if self._tls and len(data) > SMALL:
            self._largest_read = max(self._largest_read, len(data))
        try:
            self._parse(data)
        except httptools.HttpParserError:
            return self._reject()
        if self._unparsed > MAX_HEAD_BYTES:
            return self.abort()
        if self._requests and not self.task:
            self.task = self._loop.create_task(self._respond())
        if len(data) > SMALL or self._receiving or self._unparsed or self._target or len(self._requests) > 1:
            self._readable.set()
            self._partial = len(data) if self._target or self._receiving else 0
            waiting = len(self._requests[0].buffer) if self._requests else 0
            self._pause(len(self._requests) > 1 or (waiting > _BUFFER_BYTES and bool(self._receiving)))
            self.count_memory()
            if (self._unparsed or self._target or len(self._requests) > 1) and self._overdrawn():
                self.abort()
        return None

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client offers HTTP/2 in this way, and the parser then skips the body.
                data, self._without_upgrade = self._without_upgrade + data[upgrade.args[0] :], b""
                self._parser = httptools.HttpRequestParser(self)

    def _reject(self) -> None:
        if not self._requests or (self._requests[0] is self._receiving and not self._receiving.started):
            limits = f"{MAX_HEADERS} headers or {MAX_HEAD_BYTES >> 10} KiB of them"
            body = f"The request is not valid HTTP/1.1, or has over {limits}.\n".encode()
            head = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(body)
            self.write(head + body)
        if self.task:
            self.task.cancel()
        self.close()

    # The parser's callbacks. An exception in one is a parser error.

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, text: bytes) -> None:
        self._headers += name, text.rstrip()
        if len(self._headers) > 2 * MAX_HEADERS:
            raise ValueError("too many headers")

    def on_headers_complete(self) -> None:
        parser, head = self._parser, b"\n".join(self._headers)
        size, count = len(self._target) + len(head), len(self._headers) // 2
        words = iter(head.decode(errors="surrogateescape").split("\n"))  # llhttp allows no line feed in one.
        headers = zip(words, words, strict=False)
        method, target = parser.get_method().decode(), self._target.decode(errors="surrogateescape")
        self._target, self._headers, self._unparsed = b"", [], 0
        if size > MAX_HEAD_BYTES or len(self._requests) >= MAX_PIPELINED or method in ("CONNECT", "PRI"):
            raise ValueError("not served")
        if parser.should_upgrade():
            lines = "".join(f"{name}: {text}\r\n" for name, text in headers if name.lower() != "upgrade")
            self._without_upgrade = f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode(
                errors="surrogateescape"
            )
            return
        if target[0] != "/":  # The absolute form, which proxies may send.
            target = "/" + target.partition("//")[2].partition("/")[2]
        request = self._receiving = Request(self, method, target, CIMultiDict(list(headers)))
        request.http_1_0 = parser.get_http_version() != "1.1"
        request.keep_alive = parser.should_keep_alive() and not request.http_1_0
        request.head_bytes = size + 160 * count
        self._requests.append(request)
        if not self.task:
            self._silent = 0

    def on_body(self, piece: bytes) -> None:
        request, self._unparsed = self._receiving, 0
        if request and not request.started:
            if type(request.buffer) is bytearray:
                request.buffer += piece
            else:
                request.buffer = bytearray(request.buffer) + piece if request.buffer else piece

    def on_message_complete(self) -> None:
        if request := self._receiving:
            request.complete, self._receiving = True, None
            self._unparsed = self._partial = 0
            self._headers.clear()  # Trailers are ignored.
            self._readable.set()

    # Responses.

    async def _respond(self) -> None:
        try:
            while self._requests:
                request = self._requests[0]
                self.write(request.ending(await self.server.handle(request)))
                request.on_silence, request.buffer = None, b""
                if not request.complete:
                    async with asyncio.timeout(self.server.limits.discard_seconds):
                        while not request.complete:
                            await self.receive()
                if not self._writable.is_set():
                    await self.drain()
                if not request.keep_alive or self._closed:
                    self._requests.clear()
                    return self.close()
                self._requests.popleft()
                if self._paused:
                    self._pause(len(self._requests) > 1)
            if self._charged > _CONNECTION_BYTES + self._tls * TLS_BYTES:
                self.count_memory()
        except TimeoutError:
            self.abort()
        except Exception:
            self.abort()
            raise
        finally:
            self.task = None

    def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(data)
        self._silent = 0
        self._written += len(data)
        if self._tls and len(data) > SMALL:
            self._largest_write = max(self._largest_write, len(data))
        if self._written > _BUFFER_BYTES or not self._writable.is_set():
            self._count_unsent()

    async def drain(self) -> None:
        await self._writable.wait()

    async def receive(self) -> None:
        self._readable.clear()
        self._pause(False)
        await self._readable.wait()

    def close(self) -> None:
        self._transport.close()

    def abort(self) -> None:
        self.connection_lost(_ABORTED)  # Its memory is uncounted at once, and not in the loop's next turn.
        self._transport.abort()

    def _pause(self, paused: bool) -> None:
        if paused != self._paused and not self._transport.is_closing():
            self._paused = paused
            self._transport.pause_reading() if paused else self._transport.resume_reading()

    # Limits.

    def admit(self, budget: Budget | None) -> None:
        self._admitted = True
        if budget and budget is not self.budget and not self._closed:
            self.budget.add(-self._charged)
            self.budget = budget
            budget.add(self._charged)
            self.server.charged(self)

    def tick(self) -> None:
        """Applies the limits on time."""
        limits = self.server.limits
        self._age += limits.tick_seconds
        self._silent += limits.tick_seconds
        if self._unsent or self._written > SMALL:
            self._count_unsent()
        if (not self._admitted and self._age > limits.admission_seconds) or (
            self._unsent and self._silent > limits.tick_seconds and self._overdrawn()
        ):
            self.abort()
        elif not self._writable.is_set() or self._transport.is_closing():
            if self._silent > limits.write_seconds:
                self.abort()
        elif not self._requests:
            if self._silent > limits.idle_seconds or (self.should_close and not self.server.draining):
                self.close()
        elif self._silent > limits.silence_seconds and (on_silence := self._requests[0].on_silence):
            on_silence()

    def count_memory(self) -> None:
        if self._closed:
            return
        size = _CONNECTION_BYTES + self._tls * TLS_BYTES + self._unsent
        size += 3 * self._largest_read + 3 * self._largest_write // 2
        size += self._unparsed + self._partial + 80 * len(self._headers)
        size += sum(request.head_bytes + len(request.buffer) for request in self._requests)
        self.budget.add(size - self._charged)
        self._charged = size
        if self.budget is self.server.anonymous:
            self.server.charged(self)

    def _count_unsent(self) -> None:
        """Counts what waits in the transport and in the kernel, which a container is charged for too."""
        queued = 0
        if not self._transport.is_closing():
            with suppress(OSError):  # Only Linux answers this for a socket.
                descriptor = self._transport.get_extra_info("socket").fileno()
                queued = int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), byteorder)
            # Under TLS, a second transport may hold one more write.
            queued += self._transport.get_write_buffer_size() + (LARGE if self._tls and queued else 0)
        self._unsent, self._written = queued, 0
        self.count_memory()

    def _overdrawn(self) -> bool:
        return self.budget is not self.server.anonymous and not self.budget.fits(0, FOR_SHARED_STREAMS)


_ABORTED = ConnectionAbortedError()
