"""MCP servers of the modern era whose tools a test writes out, and changes while they run."""

import json
import secrets
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CACHING = {"ttlMs": 0, "cacheScope": "private"}


def tool(name, description="", **properties):
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties},
    }


def text(value):
    return {"result": {"content": [{"type": "text", "text": value}]}}


@dataclass
class Script:
    """A tool with no entry in `replies` answers with its arguments."""

    url: str
    tools: list
    name: str = "scripted"
    replies: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)
    headers: dict = field(default_factory=dict)
    """Those of the last call."""

    @property
    def spec(self):
        return {"url": self.url}

    def answer(self, method, params, headers):
        match method:
            case "server/discover":
                meta = {"io.modelcontextprotocol/serverInfo": {"name": self.name, "version": "1"}}
                found = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "_meta": meta}
                return {"result": found | _CACHING}
            case "tools/list":
                return {"result": {"tools": self.tools} | _CACHING}
            case "tools/call":
                self.calls.append(params["name"])
                self.headers = {name.lower(): value for name, value in headers.items()}
                reply = self.replies.get(params["name"]) or text(json.dumps(params["arguments"]))
                return reply(params) if callable(reply) else reply
        return {"error": {"code": -32601, "message": "Method not found"}}


class ScriptedServers(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts = {}

    def add(self, *tools):
        """Each tool is a definition or a name."""
        path = f"/{secrets.token_hex(3)}"
        definitions = [tool(each) if isinstance(each, str) else each for each in tools]
        self.scripts[path] = Script(f"http://127.0.0.1:{self.server_port}{path}", definitions)
        return self.scripts[path]

    def handle_error(self, *_):
        """The operator hangs up when a service is deleted."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = self.server.scripts[self.path.partition("?")[0]]
        answer = script.answer(request["method"], request.get("params", {}), self.headers)
        if "result" in answer:
            answer = {"result": {"resultType": "complete"} | answer["result"]}
        body = json.dumps({"jsonrpc": "2.0", "id": request.get("id")} | answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
