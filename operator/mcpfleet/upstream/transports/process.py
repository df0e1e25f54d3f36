"""A stdio server as a child process."""

import asyncio
import os
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from mcpfleet.protocol.errors import excerpt
from mcpfleet.protocol.lines import Lines, Overlong
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure

# Enough to find programs, caches and trusted certificates. Proxy URLs are left out: they can hold passwords.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_GRACE = 2.0


class StderrTail:
    """The last whole lines that a server wrote to stderr."""

    def __init__(self) -> None:
        self._splitter = Lines(16 << 10)
        self._lines: deque[bytes] = deque(maxlen=12)

    def feed(self, chunk: bytes) -> None:
        lines = self._splitter.feed(chunk)
        self._lines.extend(line for line in lines[-50:] if line and not isinstance(line, Overlong))

    def explain(self, status: int | None) -> str:
        """How the process ended, for `ServerProcess.ended`."""
        self.feed(b"\n")
        if status is not None and status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            how = "exited" if status is None else f"exited with status {status}"
        tail = "\n".join(excerpt(line, 600) for line in self._lines)
        advice = "Check its command, args and env."
        if status == -signal.SIGKILL:
            advice = "It may have run out of memory: check its limit."
        return f"The server {how}. {advice}" + (f" Its stderr ends: {tail}" if tail else "")


@dataclass(frozen=True)
class Process:
    command: str
    args: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None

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
        return Running(protocol.stdin, protocol.stdout, protocol.stderr, status, send_signal, transport.close)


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
    ) -> None:
        self.stdin, self.stdout = stdin, stdout
        self._status, self._signal, self._release = status, send_signal, release
        self._tail = StderrTail()
        self._draining = asyncio.create_task(self._drain(stderr))

    async def _drain(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(1 << 16):
            self._tail.feed(chunk)
            await asyncio.sleep(0.005)  # A flood gets 13 MB a second, and little of our time.

    async def ended(self) -> str:
        status = await asyncio.shield(self._status)
        await asyncio.wait([self._draining], timeout=0.2)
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
            self._release()

    async def _all_gone(self) -> None:
        """Behind `npx` the server is a grandchild, and needs its time to clean up too."""
        await asyncio.shield(self._status)
        while self._signal(0):
            await asyncio.sleep(0.05)
