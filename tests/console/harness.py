"""`mcpfleet ui` as a process, and Chromium to open it."""

import os
import re
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from mcpfleet.apps.dev.child import free_port
from tests.support.operators import MCPFLEET, http
from tests.support.programs import Program
from tests.support.servers import HttpServer
from tests.support.tools import ROOT, chromium

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-gpu",
]


class Console(Program):
    def __init__(self, kubeconfig, folder, browser=None, args=()):
        """`browser` is the command that opens a link."""
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [*MCPFLEET, "ui", "--port", str(port), *args, *([] if browser else ["--no-browser"])]
        env = os.environ | {"KUBECONFIG": str(kubeconfig), "BROWSER": browser or ""}
        super().__init__("console", command, folder, port, env)

    def ready(self):
        return "#token=" in self.log and super().ready()

    @property
    def token(self):
        return re.findall(r"#token=(\S+)", self.log)[-1]

    def link(self, path="/"):
        return f"{self.url}{path}#token={self.token}"

    def api(self, method, path, body=None, **headers):
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        return http.request(method, f"{self.url}/api{path}", json=body, headers=headers)


@contextmanager
def open_browser():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium(), args=_OFFLINE) as browser,
    ):
        yield browser


def studio_server(folder):
    port = free_port()
    command = [sys.executable, "-m", "tests.console.studio_server", "http", "modern", str(port)]
    return HttpServer("studio", command, folder, port, env=os.environ | {"PYTHONPATH": str(ROOT)})
