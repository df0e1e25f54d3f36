"""The response to one request: plain JSON, or an event stream once something precedes the reply."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress

from aiohttp import HttpVersion11, web
from msgspec import Raw

from mcpfleet.protocol.messages import Params, encode
from mcpfleet.runtime.budget import LARGE, Budget

EVENTS = "text/event-stream"
MAX_QUEUED_BYTES = 1 << 20
WRITE_SECONDS = 30
"""A caller that takes none of its response for this long is cut off."""
KEEP_ALIVE_SECONDS = 15

_JSON_HEADERS = {"Content-Type": "application/json"}
_EVENT_HEADERS = {"Content-Type": EVENTS, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_EVENT_START, _EVENT_END = b"event: message\ndata: ", b"\n\n"
# A server's JSON may be spread over lines. Inside strings these bytes are escaped.
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")

Pieces = list[bytes | memoryview]
"""JSON that is never joined, if it is large."""


def in_pieces(result: Params) -> Pieces:
    """A large member stays in the buffer that it was read into."""
    pieces: Pieces = []
    for key in [key for key, member in result.items() if type(member) is Raw and len(member) > LARGE]:
        pieces += b",", encode(key), b":", memoryview(result.pop(key))
    rest = encode(result)
    return [rest[:-1], *pieces[0 if result else 1 :], b"}"] if pieces else [rest]


class _Whole(web.StreamResponse):
    """A JSON body of known length. `web.Response` works through every other case, for a tenth of a call."""

    def __init__(self, body: bytes, status: int, headers: dict[str, str]) -> None:
        super().__init__(status=status, headers=headers)
        self._json = body

    async def prepare(self, request: web.BaseRequest) -> None:
        headers, writer = self._headers, request.writer
        headers["Content-Type"], headers["Content-Length"] = "application/json", str(len(self._json))
        if self._keep_alive is None and request.keep_alive and request.version == HttpVersion11:
            self._keep_alive = True
        else:
            headers["Connection"] = "close"
        await writer.write_headers(f"HTTP/1.1 {self._status} {self._reason}", headers)
        await writer.write_eof(self._json)

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent it all."""


class ResponseWriter:
    __slots__ = (
        *("_charges", "_done", "_more", "_queue", "_queued", "_request", "_stream", "_writer"),
        *("budget", "headers"),
    )

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self._writer: asyncio.Task[None] | None = None
        self._done = False
        self.headers: dict[str, str] = {}
        self.budget: Budget | None = None
        """The one that the server is read under. Its large messages count there until they are written."""

    @property
    def takes_events(self) -> bool:
        accepted = self._request.headers.get("Accept", "*/*")
        return EVENTS in accepted or "*/*" in accepted

    def send(self, *pieces: bytes) -> bool:
        """Queues a message ahead of the reply. False when the caller takes no events, or lags too far."""
        if self._done or not self.open() or self._queued > MAX_QUEUED_BYTES:
            return False
        size = _weight(pieces)
        if size > LARGE and self.budget:
            self._charges.enter_context(self.budget.sending(size))
        self._queue.append(pieces)
        self._queued += size
        self._more.set()
        return True

    def open(self) -> bool:
        """Makes it an event stream, if the caller takes one."""
        if self._writer is None:
            if not self.takes_events:
                return False
            self._stream = web.StreamResponse(headers=_EVENT_HEADERS | self.headers)
            self._queue: deque[Sequence[bytes]] = deque()
            self._charges = ExitStack()
            self._queued = 0
            self._more = asyncio.Event()
            self._writer = asyncio.create_task(self._write_events())
        return True

    def whole(self, pieces: Pieces, status: int = 200) -> web.StreamResponse | None:
        """The usual reply, which the HTTP server sends in one write. None when `finish` is needed."""
        if self._writer or sum(map(len, pieces)) > LARGE:
            return None
        body = b"".join(pieces)
        return _Whole(body, status, self.headers)

    async def finish(
        self, pieces: Sequence[bytes | memoryview] = (), status: int = 200
    ) -> web.StreamResponse:
        """Sends the reply, which is `pieces` joined. Without any, the stream just ends."""
        self._done = True
        if not self._writer and not pieces:
            return web.Response(headers=_EVENT_HEADERS | self.headers)
        with self.budget.sending(_weight(pieces)) if self.budget else nullcontext():
            return await self._write_reply(pieces, status)

    async def _write_reply(self, pieces: Sequence[bytes | memoryview], status: int) -> web.StreamResponse:
        if self._writer:
            self._more.set()
            await self._writer
            response, chunks = self._stream, _event(pieces) if pieces else iter(())
        else:
            response = web.StreamResponse(status=status, headers=_JSON_HEADERS | self.headers)
            response.content_length, chunks = sum(map(len, pieces)), _slices(pieces)
        with suppress(ConnectionError):
            await response.prepare(self._request)
            for chunk in chunks:
                await write(self._request, response, chunk)
        return response

    def close(self) -> None:
        self._done = True
        if self._writer:
            self._writer.cancel()
            self._charges.close()

    async def _write_events(self) -> None:
        with suppress(ConnectionError):
            await self._stream.prepare(self._request)
            while self._queue or not self._done:
                if self._queue:
                    await self._write_next()
                    continue
                self._charges.close()
                self._more.clear()
                try:
                    async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                        await self._more.wait()
                except TimeoutError:
                    await write(self._request, self._stream, b": keep-alive\n\n")

    async def _write_next(self) -> None:
        pieces = self._queue.popleft()
        for chunk in _event(pieces):
            await write(self._request, self._stream, chunk)
        self._queued -= _weight(pieces)


def _weight(pieces: Sequence[bytes | memoryview]) -> int:
    return sum(map(len, pieces)) + 128


async def write(request: web.BaseRequest, response: web.StreamResponse, chunk: bytes) -> None:
    try:
        async with asyncio.timeout(WRITE_SECONDS):
            await response.write(chunk)
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise ConnectionResetError from None


def _event(pieces: Sequence[bytes | memoryview]) -> Iterator[bytes]:
    if sum(map(len, pieces)) <= LARGE:
        yield _EVENT_START + b"".join(pieces).translate(_ONE_LINE) + _EVENT_END
        return
    yield _EVENT_START
    yield from (chunk.translate(_ONE_LINE) for chunk in _slices(pieces))
    yield _EVENT_END


def _slices(pieces: Sequence[bytes | memoryview]) -> Iterator[bytes]:
    """Even writes, so that a slow caller never holds a whole copy."""
    gathered: list[memoryview] = []
    size = 0
    for piece in pieces:
        view = memoryview(piece)
        for start in range(0, len(piece), LARGE):
            gathered.append(view[start : start + LARGE])
            size += len(gathered[-1])
            if size >= LARGE:
                yield b"".join(gathered)
                gathered, size = [], 0
    if gathered:
        yield b"".join(gathered)
