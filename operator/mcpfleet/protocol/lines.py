"""Splits a byte stream into lines of bounded size."""

_KEPT = 256


class Overlong(bytes):
    """The two ends of something that passed its limit."""

    @classmethod
    def of(cls, pieces: list[bytes]) -> "Overlong":
        return cls(b"".join(pieces[:_KEPT])[:_KEPT] + b"".join(p[-_KEPT:] for p in pieces[-_KEPT:])[-_KEPT:])


class Lines:
    """A line ends at CR, LF or CRLF, wherever the chunks happen to be cut."""

    __slots__ = ("_after_cr", "_limit", "_pieces", "_size")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._size = 0
        self._after_cr = False

    @property
    def buffered(self) -> int:
        return self._size

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr and chunk[0] == 10:
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        if b"\n" not in chunk and b"\r" not in chunk:
            self._hold(chunk)
            return []
        lines = chunk.splitlines()
        rest = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if len(chunk) > self._limit:
            lines = [Overlong.of([line]) if len(line) > self._limit else line for line in lines]
        if self._size:
            self._size += isinstance(lines[0], Overlong) * self._limit
            self._hold(lines[0])
            lines[0] = Overlong.of(self._pieces) if self._size > self._limit else b"".join(self._pieces)
            self._pieces, self._size = [], 0
        self._hold(rest)
        return lines

    def discard(self) -> None:
        """Treats the unfinished line as overlong."""
        if self._size:
            self._pieces, self._size = [Overlong.of(self._pieces)], self._limit + 1

    def _hold(self, piece: bytes) -> None:
        if not piece:
            return
        self._size += len(piece)
        if self._pieces and len(self._pieces[-1]) < _KEPT:
            self._pieces[-1] += piece  # A byte at a time would cost 40 bytes each.
        else:
            self._pieces.append(piece)
        if self._size > self._limit:
            self._pieces = [Overlong.of(self._pieces)]
