"""A stdio server as a child process."""

import asyncio
import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from mcpfleet.protocol.errors import excerpt
from mcpfleet.protocol.lines import Lines, Overlong
from mcpfleet.runtime import crash_output
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.stderr_log import MAX_LINES, StderrLog

# Enough to find programs, caches and trusted certificates. Proxy URLs are left out: they can hold passwords.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_GRACE = 2.0
_TAIL_LINES = 100
_TAIL_LINE_LENGTH = 600
_OVERLONG = b"(A line of over 16 KiB is left out.)"


class StderrTail:
    """The last whole lines that a server wrote to stderr."""

    def __init__(self, log: StderrLog | None = None) -> None:
        self._splitter = Lines(16 << 10)
        self._lines: deque[bytes] = deque(maxlen=_TAIL_LINES)
        self._log = log

    def feed(self, chunk: bytes) -> None:
        # An overlong line is left out whole, since half of a Secret's value could not be masked.
        lines = self._splitter.feed(chunk)[-(MAX_LINES if self._log else _TAIL_LINES) :]
        lines = [_OVERLONG if isinstance(line, Overlong) else line for line in lines]
        kept = (line for line in lines[-_TAIL_LINES:] if line and line is not _OVERLONG)
        self._lines.extend(line[: 4 * _TAIL_LINE_LENGTH + 4] for line in kept)
        if self._log:
            self._log.extend(lines)

    def explain(self, status: int | None) -> str:
        """How the process ended, for `ServerProcess.ended`."""
        if self._splitter.buffered:
            self.feed(b"\n")
        if status is not None and status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            how = "exited" if status is None else f"exited with status {status}"
        advice = "Check its command, args and env."
        if status == -signal.SIGKILL:
            advice = "It may have run out of memory: check its limit."
        return crash_output.appended(f"The server {how}. {advice}", list(map(_indented_excerpt, self._lines)))


def _indented_excerpt(line: bytes) -> str:
    return " " * min(len(line) - len(line.lstrip()), 8) + excerpt(line, _TAIL_LINE_LENGTH)


@dataclass(frozen=True)
class Process:
    command: str
    args: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    log: StderrLog | None = field(default=None, compare=False, repr=False)

    async def launch(self) -> "Running":
        if self.cwd and not os.path.isdir(self.cwd):  # noqa: PTH112
            raise Failure(
                "CommandNotFound", f"The directory {self.cwd} does not exist. Check spec.workingDir."
            )
        base = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        loop = asyncio.get_running_loop()
        try:
            transport, protocol = await loop.subprocess_exec(
                lambda: _Pipes(loop),
                self.command,
                *self.args,
                env=base | dict(self.env),
                cwd=self.cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else "an argument or variable holds a NUL byte"
            message = f"Cannot run {self.command}: {why}. Check spec.command, and that it is installed."
            raise Failure("CommandNotFound", message) from None
        assert protocol.stdin and protocol.stdout and protocol.stderr
        status = asyncio.create_task(protocol.status(transport))
        send_signal = partial(_signal_group, transport.get_pid())
        pipes = protocol.stdin, protocol.stdout, protocol.stderr
        return Running(*pipes, status, send_signal, transport.close, self.log)


class _Pipes(asyncio.subprocess.SubprocessStreamProtocol):
    """Reports the exit at once. `Process.wait` also waits for pipes that a grandchild may hold."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(limit=1 << 16, loop=loop)
        self._exited = asyncio.Event()

    def process_exited(self) -> None:
        super().process_exited()
        self._exited.set()

    async def status(self, transport: asyncio.SubprocessTransport) -> int | None:
        await self._exited.wait()
        return transport.get_returncode()


def _signal_group(pid: int, number: int) -> bool:
    """The group outlives its leader. False when nobody is left in it."""
    try:
        os.killpg(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Running:
    """A ServerProcess, wherever it runs. `send_signal` is false when there is nothing left to signal."""

    def __init__(
        self,
        stdin: asyncio.StreamWriter,
        stdout: asyncio.StreamReader,
        stderr: asyncio.StreamReader,
        status: asyncio.Task[int | None],
        send_signal: Callable[[int], bool],
        release: Callable[[], None],
        log: StderrLog | None = None,
    ) -> None:
        self.stdin, self.stdout = stdin, stdout
        self._status, self._signal, self._release = status, send_signal, release
        self._tail = StderrTail(log)
        self._logging = ExitStack()
        if log:
            self._logging.enter_context(log.process())
        self._draining = asyncio.create_task(self._drain(stderr))

    async def _drain(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(1 << 16):
            self._tail.feed(chunk)
            await asyncio.sleep(0.005)  # A flood gets 13 MB a second, and little of our time.

    async def ended(self) -> str:
        status = await asyncio.shield(self._status)
        await asyncio.wait([self._draining], timeout=0.2)
        with self._logging:
            return self._tail.explain(status)

    async def stop(self) -> None:
        try:
            with suppress(OSError, RuntimeError):
                self.stdin.close()
            await asyncio.wait([self._status], timeout=_GRACE / 2)
            if self._signal(signal.SIGTERM):
                with suppress(TimeoutError):
                    await within(self._all_gone(), _GRACE)
        finally:
            self._signal(signal.SIGKILL)
            await asyncio.wait([self._status], timeout=_GRACE)
            self._draining.cancel()
            self._logging.close()
            self._release()

    async def _all_gone(self) -> None:
        """Behind `npx` the server is a grandchild, and needs its time to clean up too."""
        await asyncio.shield(self._status)
        while self._signal(0):
            await asyncio.sleep(0.05)
