"""The response to one request: plain JSON, or an event stream once something precedes the reply."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from operator import methodcaller

from msgspec import Raw

from mcpfleet.net.http_request import STREAMED, Request, Response
from mcpfleet.protocol.messages import Params, encode
from mcpfleet.runtime.budget import FOR_REPLIES, LARGE, SMALL, Budget

EVENTS = "text/event-stream"
MAX_QUEUED_BYTES = 1 << 20
JSON_HEADERS = {"Content-Type": "application/json"}

_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_EVENT_HEADERS = {"Content-Type": EVENTS} | _UNBUFFERED
_EVENT_START, _EVENT_END = b"event: message\ndata: ", b"\n\n"
# A server's JSON may be spread over lines. Inside strings these bytes are escaped.
ONE_LINE = bytes.maketrans(b"\r\n", b"  ")

Pieces = list[bytes | memoryview]
"""JSON in parts, which are never joined if it is large."""


def in_pieces(result: Params, buffer_size: int) -> Pieces:
    """Encodes a result. A large member stays in the buffer that it was read into."""
    if 0 < buffer_size <= LARGE:
        return [encode(result)]
    large = [key for key, member in result.items() if type(member) is Raw and len(member) > LARGE]
    if not large or buffer_size - sum(len(result[key]) for key in large) > LARGE:
        return [encode(result)]  # Views would keep much more of that buffer alive than they are charged for.
    rest = encode({key: member for key, member in result.items() if key not in large})
    pieces: Pieces = []
    for key in large:
        pieces += b",", encode(key), b":", memoryview(result[key])
    return [rest[:-1], *pieces[1 if rest == b"{}" else 0 :], b"}"]


class ResponseWriter:
    __slots__ = ("_done", "_queue", "_queued", "_request", "_task", "budget", "is_event_stream")
    budget: Budget
    """The budget of the caller's namespace, which is charged for messages until they are written."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._task: asyncio.Task[None] | None = None
        self._done = self.is_event_stream = False
        self._queued = 0

    @property
    def headers(self) -> dict[str, str]:
        return self._request.response_headers

    @property
    def takes_events(self) -> bool:
        accepted = self._request.headers.get("Accept", "*/*")
        return EVENTS in accepted or "*/*" in accepted

    @property
    def names_events(self) -> bool:
        return EVENTS in self._request.headers.get("Accept", "")

    def open(self) -> bool:
        """Makes the response an event stream, if the caller takes one."""
        if not self._request.started and self.takes_events:
            self.is_event_stream = True
            self._queue: deque[Sequence[bytes]] = deque()
            self._request.start(200, _EVENT_HEADERS)
        return self.is_event_stream

    def send(self, *pieces: bytes) -> bool:
        """Queues a message ahead of the reply. False when the caller takes no events, or lags too far."""
        size = _weight(pieces)
        if self._done or self._queued > MAX_QUEUED_BYTES or not self.open():
            return False
        if self._queued + size > SMALL and not self.budget.fits(size, FOR_REPLIES):
            return False
        self._queue.append(pieces)
        self._count(size)
        self._task = self._task or asyncio.create_task(self._write_queue())
        return True

    def keep_alive(self) -> None:
        """Sends bytes that clients skip, so that no proxy takes a long call for an idle connection."""
        request = self._request
        if self.names_events:
            self.open()
        elif not request.started:  # A client that does not name event streams expects JSON.
            request.start(200, JSON_HEADERS | _UNBUFFERED)
        request.send(b": keep-alive\n\n" if self.is_event_stream else b"\n")

    def whole(self, pieces: Pieces, status: int = 200) -> Response | None:
        """The usual reply, which the HTTP server sends in one write. None when `finish` is needed."""
        if self._request.started or sum(map(len, pieces)) > LARGE:
            return None
        return Response(b"".join(pieces), status, JSON_HEADERS)

    async def finish(
        self,
        pieces: Sequence[bytes | memoryview] = (),
        status: int = 200,
        headers: Mapping[str, str] = JSON_HEADERS,
    ) -> Response:
        """Sends the reply, which is `pieces` joined. Without any, the stream just ends.

        Raises `OverBudget`, before it has sent any of the reply, when the namespace has no room for it.
        """
        request = self._request
        if not request.started and not pieces:
            return Response(headers=_EVENT_HEADERS)
        with self.budget.sending_buffers(pieces):
            self._done, request.on_silence = True, None
            if self._task:
                await self._task
            if not request.started:
                request.start(status, headers, sum(map(len, pieces)))
            await request.write_all(_event(pieces) if self.is_event_stream and pieces else _slices(pieces))
        return STREAMED

    def close(self) -> None:
        self._done, self._request.on_silence = True, None
        if self._task:
            self._task.cancel()
            self._queue.clear()
            self._count(-self._queued)

    async def _write_queue(self) -> None:
        while self._queue:
            await self._request.write_all(_event(self._queue[0]))
            self._count(-_weight(self._queue.popleft()))
        self._task = None

    def _count(self, size: int) -> None:
        self._queued += size
        self.budget.add(size)


def _weight(pieces: Sequence[bytes]) -> int:
    return sum(map(len, pieces)) + 128


def _event(pieces: Sequence[bytes | memoryview]) -> Iterator[bytes]:
    if sum(map(len, pieces)) <= LARGE:
        yield _EVENT_START + b"".join(pieces).translate(ONE_LINE) + _EVENT_END
        return
    yield _EVENT_START
    yield from map(methodcaller("translate", ONE_LINE), _slices(pieces))
    yield _EVENT_END


def _slices(pieces: Sequence[bytes | memoryview]) -> Iterator[bytes]:
    """The pieces as writes of an even size, so that a slow caller never holds a second copy."""
    gathered: list[memoryview] = []
    room = LARGE
    for piece in pieces:
        view = memoryview(piece)
        while len(view) >= room:
            yield b"".join((*gathered, view[:room]))
            gathered, view, room = [], view[room:], LARGE
        gathered.append(view)
        room -= len(view)
    yield b"".join(gathered)
