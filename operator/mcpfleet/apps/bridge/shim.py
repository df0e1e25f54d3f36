"""Starting the server in its own container, through named pipes in a volume that both containers mount.

shim.sh reads `control`: "start FOLDER" runs the server on that folder's stdin, stdout and stderr, and
"SIGNAL PID" signals its process group. To the folder's `events` it writes the pid, then the exit status.
"""

import asyncio
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.transports.process import Running

_SIGNALLED = 128  # A shell reports death by signal N as status 128 + N.


class Shim:
    """A Launcher. The shim ends, and its container with it, when this process does."""

    def __init__(self, home: Path) -> None:
        self._home = home
        # Opened for reading too, so that requests wait in it while the server's container starts.
        self._control = os.open(home / "control", os.O_RDWR | os.O_NONBLOCK)

    async def launch(self) -> Running:
        with ExitStack() as resources:
            folder = Path(tempfile.mkdtemp(prefix="process-", dir=self._home))
            pipes = resources.enter_context(ExitStack())
            # Removed before they are closed: the shim would wait for ever on a pipe with no other end.
            resources.callback(shutil.rmtree, folder)
            folder.chmod(0o755)  # The server's container may run as another user.
            stdout, stderr, events = [
                await _reader(folder / name, pipes) for name in ("stdout", "stderr", "events")
            ]
            # The writing end opens only while there is a reader, which the shim is not yet.
            with os.fdopen(_new_pipe(folder / "stdin"), "rb"):
                stdin = await _writer(folder / "stdin", pipes)
                self._send(f"start {folder.name}")
                pid = await events.readline()
            if not pid.strip().isdigit():
                raise Failure("ProcessExited", "The server's container ended while the server was starting.")
            status = asyncio.create_task(_exit_status(events))

            def send_signal(number: int) -> bool:
                # After its end the shim has killed the group, and the pid may be another's.
                if running := not status.done():
                    self._send(f"{number:d} {int(pid)}")
                return running

            return Running(stdin, stdout, stderr, status, send_signal, resources.pop_all().close)

    def _send(self, request: str) -> None:
        with suppress(BlockingIOError):  # Full: there has been no shim for long. The caller times out.
            os.write(self._control, f"{request}\n".encode())


async def _exit_status(events: asyncio.StreamReader) -> int | None:
    """No line means that the container was killed as a whole."""
    line = await events.readline()
    status = int(line) if line.strip().isdigit() else _SIGNALLED + signal.SIGKILL
    return _SIGNALLED - status if status - _SIGNALLED in signal.valid_signals() else status


def _new_pipe(path: Path) -> int:
    os.mkfifo(path)
    path.chmod(0o666)
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


async def _reader(path: Path, resources: ExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(_new_pipe(path), "rb", buffering=0)
    )
    resources.callback(transport.close)
    return reader


async def _writer(path: Path, resources: ExitStack) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()),
        os.fdopen(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0),
    )
    resources.callback(lambda: None if transport.is_closing() else transport.abort())
    return asyncio.StreamWriter(transport, protocol, None, loop)
