"""`mcpfleet dev` as a user has it: in a terminal or a pipe, with a home folder of its own."""

import os
import pty
import re
import signal
import subprocess
import termios
from contextlib import suppress
from threading import Thread

import psutil

from mcpfleet.apps.dev.cache import cache_dir
from mcpfleet.apps.dev.child import free_port
from tests.support.waiting import eventually, gone

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r")


def user_env(home, **variables):
    """Nothing of this checkout or its virtual environment. Only the download cache is shared."""
    home.mkdir(exist_ok=True)
    env = {"HOME": str(home), "PATH": os.defpath, "TERM": "xterm", "MCPFLEET_CACHE_DIR": str(cache_dir())}
    env |= {"MCPFLEET_PORT": str(free_port()), "MCPFLEET_METRICS_PORT": str(free_port())}
    return env | {name: os.environ[name] for name in ["KUBEBUILDER_ASSETS"] if name in os.environ} | variables


class Dev:
    def __init__(self, command, cwd, env, terminal=False):
        self.env = env
        self._written = b""
        ours, its = pty.openpty() if terminal else os.pipe()
        if terminal:
            termios.tcsetwinsize(its, (50, 120))
        streams = {"stdin": its if terminal else subprocess.DEVNULL, "stdout": its, "stderr": its}
        self.process = subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True, **streams)
        os.close(its)
        self._reader = Thread(target=self._read, args=[ours], daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.output[-5000:])  # pytest shows it if the test failed.
        if self.process.poll() is None:
            self.stop()

    @property
    def output(self):
        return _TERMINAL_CODES.sub("", self._written.decode(errors="replace"))

    def shows(self, pattern):
        """The first group of the first line that matches, or all of the match. Waits for it."""

        def found():
            match = re.search(pattern, self.output, re.MULTILINE)
            if not match and not self._reader.is_alive():
                raise RuntimeError(f"It ended without showing {pattern}:\n{self.output}")
            return match

        match = eventually(found, timeout=150)
        return match[match.lastindex or 0]

    def paste(self, line):
        """Runs a line in another terminal of the same user."""
        result = subprocess.run(line, shell=True, cwd="/", env=self.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    @property
    def kubectl(self):
        return self.shows(r"^  (.*kubectl.*) get mcp -A$")

    @property
    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, stop_signal=signal.SIGINT):
        """As Ctrl-C does by default. Nothing that it started may be left."""
        processes = self.processes
        os.killpg(self.process.pid, stop_signal)
        status = self.process.wait(60)
        eventually(lambda: gone(processes))
        self._reader.join(60)
        return status

    def _read(self, descriptor):
        with suppress(OSError):  # How a terminal says that its last program has gone.
            while chunk := os.read(descriptor, 2**16):
                self._written += chunk
        os.close(descriptor)
