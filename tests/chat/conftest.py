import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from mcpfleet.apps.dev.child import free_port
from tests.support.servers import HttpServer


class ScriptedModel(ThreadingHTTPServer):
    """An OpenAI-compatible API that plays `script`, one reply for each request.

    A reply is a list of pieces: a delta, raw bytes, or an Event to wait for. Or it is (status, type, body).
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = []
        self.requests = []

    def handle_error(self, *_):
        """A client that stops an answer hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        reply = self.server.script.pop(0)
        status, media, pieces = reply if isinstance(reply, tuple) else (200, "text/event-stream", reply)
        self.send_response(status)
        self.send_header("Content-Type", media)
        self.end_headers()
        for piece in [*pieces, b"data: [DONE]\n\n"] if isinstance(reply, list) else [pieces]:
            if isinstance(piece, threading.Event):
                piece.wait(120)
            elif isinstance(piece, dict):
                self.wfile.write(f"data: {json.dumps({'choices': [{'delta': piece}]})}\n\n".encode())
            else:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with ScriptedModel() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def agent(cluster, operator, tmp_path_factory):
    """A namespace with the service `notes`."""
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("notes_server.py"), str(port)]
    namespace = cluster.namespace()
    with HttpServer("notes", command, tmp_path_factory.mktemp("notes"), port) as server:
        namespace.apply("notes", server.spec)
        namespace.wait("notes")
        yield namespace
        namespace.clear()
