"""A program that listens on loopback, and that a test can kill, freeze and start again."""

import secrets
import signal
import socket

from mcpfleet.apps.dev.child import Child


class Program:
    def __init__(self, name, command, folder, port, env=None):
        self.command = command
        self.env = env
        self.port = port
        self.log_path = folder / f"{name}-{secrets.token_hex(3)}.log"
        self.child = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self, wait=True):
        """Starts it, on the same port as before if it ran before."""
        self.child = Child(self.command, self.log_path, self.env)
        return self.wait() if wait else self

    def wait(self):
        self.child.wait_until(self.ready)
        return self

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.thaw()
        return self.child.stop()

    def kill(self):
        self.child.kill()

    def freeze(self):
        self.child.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.child.process.send_signal(signal.SIGCONT)

    @property
    def pid(self):
        return self.child.process.pid

    @property
    def log(self):
        """Everything it wrote to stdout and stderr."""
        return self.log_path.read_text(errors="replace")
