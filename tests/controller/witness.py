"""An MCP server on a thread, which starts at once and remembers what it was sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench.upstream import answer
from tests.support.cluster import QUICK_PROBES


class Witness(ThreadingHTTPServer):
    """Of the legacy era, so that each `initialize` is one connection made."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/mcp"
        self.spec = {"url": self.url} | QUICK_PROBES
        self.requests = []
        """The method and headers of each."""
        self.tools = 1
        self.down = False
        self.authorization = None
        """When set, any other gets a 401 that quotes it."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def count(self, method):
        return sum(seen == method for seen, _ in self.requests)

    def last(self, header):
        return self.requests and self.requests[-1][1][header]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        witness, sent = self.server, self.headers["Authorization"]
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        witness.requests.append((message.get("method"), self.headers))
        if witness.down:
            self._reply(503, b"down for repairs")
        elif witness.authorization not in (None, sent):
            self._reply(401, f"I do not know {sent}".encode())
        else:
            reply = answer(message, {"era": "legacy", "tools": witness.tools})
            self._reply(200 if reply else 202, reply or b"")

    def do_GET(self):
        self._reply(405, b"")

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
