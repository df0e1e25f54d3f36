"""Runs a private `mcpfleet dev` for as long as the program does."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mcpfleet.sdk.errors import UnavailableError

_START_SECONDS = 600  # The first start downloads etcd and kube-apiserver.


@contextmanager
def embedded_cluster() -> Iterator[Path]:
    """Gives its kubeconfig. It stops when its stdin closes, so it also ends if this program is killed."""
    with TemporaryDirectory(prefix="mcpfleet-", ignore_cleanup_errors=True) as folder:
        home, log = Path(folder, "dev"), Path(folder, "log")
        command = [sys.executable, "-P", "-m", "mcpfleet", "dev", "--dir", str(home), "--exit-with-stdin"]
        environ = {name: value for name, value in os.environ.items() if not name.startswith("MCPFLEET_")}
        with log.open("wb") as output:
            # In a session of its own, a Ctrl-C that the program survives does not end it.
            dev = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environ,
                start_new_session=True,
            )
        with dev:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not (home / "kubeconfig").exists():
                    if dev.poll() is not None or time.monotonic() > deadline:
                        said = log.read_text(errors="replace")[-2000:]
                        raise UnavailableError(f"`mcpfleet dev` did not start:\n{said}")
                    time.sleep(0.05)
                yield home / "kubeconfig"
            finally:
                dev.terminate()
