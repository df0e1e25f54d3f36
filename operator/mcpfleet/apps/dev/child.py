"""A long-running program that logs to a file and does not outlive this process."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from mcpfleet.apps.dev.errors import DevError

# The pipe closes however we end, SIGKILL included. macOS has no PR_SET_PDEATHSIG.
_WATCHDOG = "read _; kill -s TERM -- -$0 && sleep $1 && kill -s KILL -- -$0"


def free_port(preferred: int = 0) -> int:
    """A loopback port that nothing listens on: `preferred` if possible."""
    try:
        listener = socket.create_server(("127.0.0.1", preferred))
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    # In TIME_WAIT, the port is given to nobody else for a minute, yet a server can still bind it.
    with listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def answers_ok(connection: HTTPConnection, path: str, headers: Mapping[str, str] | None = None) -> bool:
    with suppress(OSError, HTTPException), closing(connection):
        connection.request("GET", path, headers=headers or {})
        return connection.getresponse().status == 200
    return False


class Child:
    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        orphan_grace: int = 5,
    ) -> None:
        """Starts `command` in a process group of its own, by default in the folder of `log`.

        If this process dies, the group gets SIGTERM, and SIGKILL `orphan_grace` seconds later.
        """
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                cwd=cwd or log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self.process.pid), str(orphan_grace)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def require_running(self) -> None:
        if not self.running:
            raise self._error(f"exited with status {self.process.returncode}")

    def wait_until(self, ready: Callable[[], bool], timeout: float = 120) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise self._error(f"was not ready after {timeout:.0f} s")
            time.sleep(0.05)

    def stop(self, grace: float = 15) -> int:
        """SIGTERM, then SIGKILL after `grace` seconds. Returns the exit status."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        return self.kill()

    def kill(self) -> int:
        if self._watchdog.returncode is None:
            with suppress(ProcessLookupError, PermissionError):  # macOS: EPERM for a group of zombies.
                os.killpg(self.process.pid, signal.SIGKILL)
            self._watchdog.kill()
            self._watchdog.communicate()
        return self.process.wait()

    def _error(self, what: str) -> DevError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        return DevError(f"{self.log.stem} {what}. The end of {self.log}:\n{tail}")
