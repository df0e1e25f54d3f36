"""What the processes of one service have written to stderr under `--local`."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MAX_LINES = 1000
MAX_BYTES = 128 << 10

StampedLine = tuple[int, bytes]
"""A number that grows with each line, even across restarts of the operator, and the line."""


class StderrLog:
    """The newest lines of the present run and of the one before. Processes that overlap share a run."""

    def __init__(self) -> None:
        self.current: deque[StampedLine] = deque()
        self.previous: deque[StampedLine] | None = None
        self.stamp = 1
        """No line has a higher one."""
        self._bytes = self._running = 0
        self._has_run = False

    @contextmanager
    def process(self) -> Iterator[None]:
        if self._has_run and not self._running:
            self.previous, self.current, self._bytes = self.current, deque(), 0
        self._has_run = True
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1

    def extend(self, lines: Iterable[bytes]) -> None:
        self.stamp = max(self.stamp, time.time_ns())
        for line in lines:
            self.stamp += 1
            self.current.append((self.stamp, line))
            self._bytes += len(line)
        while len(self.current) > MAX_LINES or self._bytes > MAX_BYTES:
            self._bytes -= len(self.current.popleft()[1])
