"""The request and the response that the HTTP server's handlers work with."""

from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl, unquote

from multidict import CIMultiDict

from mcpfleet.runtime.budget import Budget

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}


class Response(NamedTuple):
    body: bytes = b""
    status: int = 200
    headers: Mapping[str, str] = {}


STREAMED = Response()
"""What a handler returns after it has used `Request.start`."""


class Channel(Protocol):
    """What a request needs from its connection."""

    @property
    def should_close(self) -> bool: ...

    def admit(self, budget: Budget | None) -> None: ...

    def count_memory(self) -> None: ...

    async def receive(self) -> None: ...

    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None: ...

    def abort(self) -> None: ...


class Request:
    """A request, and the means to stream its response."""

    __slots__ = (
        *("_chunked", "_connection", "buffer", "complete", "head_bytes", "headers"),
        *(
            "http_1_0",
            "keep_alive",
            "method",
            "on_silence",
            "path",
            "query_string",
            "response_headers",
            "started",
        ),
    )

    def __init__(self, connection: Channel, method: str, target: str, headers: CIMultiDict[str]):
        self._connection = connection
        self._chunked = False
        self.method = method
        path, _, self.query_string = target.partition("?")
        self.path = unquote(path)
        self.headers = headers
        self.head_bytes = 0
        self.buffer: bytes | bytearray = b""
        """The part of the body that has arrived and has not been read."""
        self.complete = False
        """Whether all of the body has arrived."""
        self.http_1_0 = False
        self.keep_alive = True
        self.started = False
        self.response_headers: dict[str, str] = {}
        """Sent with whichever response it gets."""
        self.on_silence: Callable[[], None] | None = None

    @property
    def query(self) -> dict[str, str]:
        """The first value of each parameter."""
        return dict(reversed(parse_qsl(self.query_string, keep_blank_values=True)))

    def admit(self, budget: Budget | None = None) -> None:
        """Notes that the client has shown a valid token, and charges its connection to `budget`."""
        self._connection.admit(budget)

    async def read(self) -> bytes | bytearray:
        """The next part of the body, which is empty at its end."""
        connection = self._connection
        self._invite_body()
        while not self.buffer and not self.complete:
            await connection.receive()
        chunk, self.buffer = self.buffer, b""
        connection.count_memory()
        return chunk

    async def read_small(self, limit: int) -> bytes | None:
        """The whole body, or None if it is over `limit`. It stays charged to the connection meanwhile."""
        self._invite_body()
        while not self.complete and len(self.buffer) <= limit:
            await self._connection.receive()
        return bytes(self.buffer) if len(self.buffer) <= limit else None

    def _invite_body(self) -> None:
        if self.headers.popone("Expect", "").lower() == "100-continue" and not self.complete:
            self._connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def start(self, status: int, headers: Mapping[str, str], length: int | None = None) -> None:
        """Sends the head of a response whose body follows through `send` or `write_all`."""
        self._connection.write(self.head(status, headers, length))

    def send(self, chunk: bytes) -> None:
        """Writes a part of the body, without waiting for the client."""
        if chunk and self.method != "HEAD":
            self._connection.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if self._chunked else chunk)

    async def write_all(self, chunks: Iterable[bytes]) -> None:
        """Writes each chunk once the kernel has taken the one before. A disconnect cancels the handler."""
        for _ in map(self.send, chunks):  # No variable keeps a chunk alive during the wait.
            await self._connection.drain()

    def abort(self) -> None:
        """Closes the connection, so that part of a response cannot look like all of it."""
        self._connection.abort()

    def head(self, status: int, headers: Mapping[str, str], length: int | None) -> bytes:
        self.started = True
        head = _STATUS_LINES.get(status) or f"HTTP/1.1 {status} \r\n"
        for name, text in (
            {**headers, **self.response_headers} if self.response_headers else headers
        ).items():
            head += f"{name}: {text}\r\n"
        if self._connection.should_close or (not self.complete and "Expect" in self.headers):
            self.keep_alive = False
        if not self.keep_alive:
            head += "Connection: close\r\n"
        if length is not None:
            head += "" if status == 204 else f"Content-Length: {length}\r\n"
        elif not self.http_1_0:
            head += "Transfer-Encoding: chunked\r\n"
            self._chunked = self.method != "HEAD"
        return (head + "\r\n").encode(errors="surrogateescape")

    def ending(self, response: Response) -> bytes:
        """What is left to send when the handler has returned."""
        if self.started:
            return b"0\r\n\r\n" if self._chunked else b""
        head = self.head(response.status, response.headers, len(response.body))
        return head if self.method == "HEAD" else head + response.body
