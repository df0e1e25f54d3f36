"""Lines for stdout or stderr, written by a thread so that a blocked pipe does not block the event loop."""

import queue
import threading
import time
from contextlib import suppress
from typing import BinaryIO

MAX_WAITING_BYTES = 8 << 20
_CLOSE_SECONDS = 2
_PAUSE_SECONDS = 0.02  # Waking this thread for each line would cost more than the line.


class Sink:
    """Takes a file of its own, since a thread that is blocked on sys.stdout keeps Python from exiting."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Each counter has one thread that writes it.
        self._queued = self._dropped = 0
        self._taken = self._failed = 0
        self._writer = threading.Thread(target=self._write, name="sink", daemon=True)
        self._writer.start()

    @property
    def lost(self) -> int:
        return self._dropped + self._failed

    def write(self, lines: bytes) -> None:
        if self._queued - self._taken > MAX_WAITING_BYTES:
            self._dropped += lines.count(b"\n")
        else:
            self._queued += len(lines)
            self._waiting.put(lines)

    def close(self) -> None:
        self._waiting.put(None)
        self._writer.join(_CLOSE_SECONDS)

    def _write(self) -> None:
        while (lines := self._waiting.get()) is not None:
            try:
                self._file.write(lines)
                self._file.flush()
            except OSError:
                self._failed += lines.count(b"\n")
            self._taken += len(lines)
            if self._waiting.empty():
                time.sleep(_PAUSE_SECONDS)
        with suppress(OSError):
            self._file.close()
