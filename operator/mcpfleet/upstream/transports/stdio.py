"""The stdio transport: one JSON-RPC message a line."""

import asyncio
from contextlib import suppress

from mcpfleet.api.names import TransportType
from mcpfleet.protocol.lines import Lines
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import ServerProcess
from mcpfleet.upstream.transports.base import Transport
from mcpfleet.upstream.transports.listeners import Observer

_MAX_UNREAD_BYTES = 1 << 20


class Stdio(Transport):
    type = TransportType.STDIO

    def __init__(self, child: ServerProcess, observer: Observer, budget: Budget) -> None:
        super().__init__(observer, budget)
        self._child = child
        self._unsent = bytearray()
        self.spawn(self._watch(self.spawn(self._read())))

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            await self._child.stop()

    async def _read(self) -> None:
        with suppress(OSError):
            await self._reader.read(self._child.stdout.read, Lines(MAX_MESSAGE_BYTES), self._on_line)
        await asyncio.sleep(1)  # If the process is exiting, its status says more.
        self._broken(Failure("ProcessExited", "The server closed its stdout. Check its logs."))

    def _on_line(self, line: bytes) -> None:
        if line:
            self._receive(line)

    async def _watch(self, reading: asyncio.Task[None]) -> None:
        # The end of stdout would not do, since a grandchild process may hold it open.
        how = await self._child.ended()
        if self._pending and not self._child.stdout.at_eof():
            await asyncio.wait([reading], timeout=0.1)
        self._broken(Failure("ProcessExited", how))

    async def _send(self, body: bytes) -> None:
        stdin = self._child.stdin
        # Waiting before the write keeps the buffer bounded when the server stops reading.
        while stdin.transport.get_write_buffer_size() > _MAX_UNREAD_BYTES:
            try:
                await stdin.drain()
            except OSError:
                return  # The process is going. `_watch` tells the waiting calls why.
        if not self._unsent:
            self._loop.call_soon(self._flush)
        # A caller's own JSON may be spread over lines. Inside strings these bytes are escaped.
        self._unsent += body.replace(b"\n", b" ").replace(b"\r", b" ")
        self._unsent += b"\n"
        if len(self._unsent) > _MAX_UNREAD_BYTES:
            self._flush()

    def _flush(self) -> None:
        """Writes once for each pass of the event loop, since each write wakes the server, which is costly."""
        lines, self._unsent = self._unsent, bytearray()
        with suppress(OSError, RuntimeError):
            self._child.stdin.write(lines)
