"""An incremental parser for server-sent events, by the WHATWG standard."""

from mcpfleet.protocol.lines import Lines, Overlong
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES

_MAX_FIELD_BYTES = 16 << 10
"""For an event's type and id, which are kept for as long as the stream."""

Event = tuple[bytes, bytes]
"""Its type and its data. The data is `Overlong` when it passed the limit."""


class EventStream:
    __slots__ = ("_data", "_limit", "_lines", "_size", "_started", "_type", "last_id", "retry")

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._lines = Lines(limit)
        self._type = b""
        self._data: list[bytes] = []
        self._size = 0
        self._started = False
        self.last_id = b""
        self.retry: float | None = None
        """The server's wish for the wait before reconnecting, in seconds."""

    @property
    def buffered(self) -> int:
        return self._size + self._lines.buffered

    def feed(self, chunk: bytes) -> list[Event]:
        events: list[Event] = []
        for line in self._lines.feed(chunk):
            if not line:
                if self._data:
                    data = Overlong.of(self._data) if self._size > self._limit else b"\n".join(self._data)
                    events.append((self._type or b"message", data))
                self._type, self._data, self._size = b"", [], 0
            else:
                self._field(line if self._started or isinstance(line, Overlong) else _without_bom(line))
            self._started = True
        return events

    def discard(self) -> None:
        """Treats the unfinished event as overlong."""
        self._lines.discard()
        self._data, self._size = [Overlong.of(self._data)] if self._data else [], self._limit + 1

    def _field(self, line: bytes) -> None:
        name, _, text = line.partition(b": " if line.startswith(b"data: ") else b":")
        if name == b"data":
            # Each line also costs an object, which a flood of empty ones must pay for.
            self._size += self._limit + 1 if isinstance(line, Overlong) else len(text) + 40 * bool(self._data)
            self._data.append(text)
            if self._size > self._limit:
                self._data = [Overlong.of(self._data)]
            return
        text = text.removeprefix(b" ")
        if name == b"event":
            self._type = text[:_MAX_FIELD_BYTES]
        elif name == b"id" and b"\0" not in text and len(text) <= _MAX_FIELD_BYTES:
            self.last_id = text
        elif name == b"retry" and text.isdigit() and len(text) < 10:
            self.retry = int(text) / 1000


def _without_bom(line: bytes) -> bytes:
    return line.removeprefix(b"\xef\xbb\xbf")
