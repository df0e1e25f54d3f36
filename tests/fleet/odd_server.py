"""An MCP server on loopback, in the test's own process, that a test can bend any way it likes."""

import asyncio
import inspect
import json
import secrets
from typing import NamedTuple

from aiohttp import web

MODERN, LEGACY = "2026-07-28", "2025-11-25"
EVENTS = {"Content-Type": "text/event-stream"}


class Seen(NamedTuple):
    method: str
    """The JSON-RPC method, "answer" for a reply to the server, or else the HTTP method."""
    message: dict
    request: web.Request
    body: bytes

    @property
    def params(self):
        return self.message.get("params", {})


class Refuse(Exception):
    """Raised by a hook, it becomes a JSON-RPC error."""

    def __init__(self, code, message="refused", status=200):
        self.error, self.status = {"code": code, "message": message}, status


def tool(name, **fields):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object"}} | fields


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def reply(seen, result):
    return {"jsonrpc": "2.0", "id": seen.message["id"], "result": result}


def event(message):
    return f"data: {json.dumps(message)}\n\n".encode()


def http(status, body="", **headers):
    """A hook that answers in bare HTTP."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: web.Response(status=status, text=body, headers=headers)


def refuse(*args, **options):
    def hook(_):
        raise Refuse(*args, **options)

    return hook


def once(hook):
    unused = [hook]
    return lambda seen: unused.pop()(seen) if unused else None


async def hang(_):
    await asyncio.Event().wait()


async def open_stream(seen, headers=EVENTS):
    stream = web.StreamResponse(headers=headers)
    await stream.prepare(seen.request)
    return stream


class Gate:
    """A hook that holds requests until it is opened."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def __call__(self, _):
        self.reached.set()
        await self.opened.wait()


class OddServer:
    """`on[method]` or `on["*"]` is a hook. It returns a result, an HTTP response, or None to carry on."""

    def __init__(self, era="legacy", sse=False, tls=None):
        self.era, self.sse, self.tls = era, sse, tls
        self.on = {}
        self.seen = []
        self.tools = [tool("echo")]
        self.version = "1"
        self.capabilities = {"tools": {"listChanged": True}}
        self.sessions = set()
        self.unknown_session = http(404)
        self.endpoint = "/messages?session={}"
        self.streams = {}
        self.port = 0

    async def start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._server = server
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(server, "127.0.0.1", self.port, ssl=self.tls)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self.port}/mcp"
        self.spec = {"url": self.url}
        return self

    async def stop(self):
        """As if it were killed."""
        self._listener.close()
        self.sessions.clear()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._server.shutdown(1)

    def saw(self, method):
        return [seen for seen in self.seen if seen.method == method]

    def push(self, method, **fields):
        """Sends a notification, or with an `id` a request, on every open stream."""
        for queue in self.streams.values():
            queue.put_nowait({"jsonrpc": "2.0", "method": method} | fields)

    def drop_streams(self):
        for queue in self.streams.values():
            queue.put_nowait(None)

    async def _handle(self, request):
        body = await request.content.read()
        message = json.loads(body or "{}")
        method = message.get("method", "answer") if message else request.method
        self.seen.append(seen := Seen(method, message, request, body))
        try:
            for hook in (self.on.get("*"), self._check_session, self.on.get(method), self._usual):
                outcome = hook(seen) if hook else None
                outcome = await outcome if inspect.isawaitable(outcome) else outcome
                if outcome is not None:
                    break
        except Refuse as refusal:
            error = {"jsonrpc": "2.0", "id": message.get("id"), "error": refusal.error}
            return self._deliver(seen, error, refusal.status)
        return (
            outcome if isinstance(outcome, web.StreamResponse) else self._deliver(seen, reply(seen, outcome))
        )

    def _deliver(self, seen, message, status=200):
        if self.sse and status == 200:
            self.streams[seen.request.query["session"]].put_nowait(message)
            return web.Response(status=202, text="Accepted")
        response = web.json_response(message, status=status)
        if seen.method == "initialize" and "result" in message:
            self.sessions.add(session := secrets.token_hex(8))
            response.headers["Mcp-Session-Id"] = session
        return response

    def _check_session(self, seen):
        if self.sse and seen.method != "GET" and seen.request.query.get("session") not in self.streams:
            return web.Response(status=404 if "session" in seen.request.query else 405)
        if self.sse or self.era == "modern" or seen.method in ("initialize", "server/discover"):
            return None
        return (
            None
            if seen.request.headers.get("Mcp-Session-Id") in self.sessions
            else self.unknown_session(seen)
        )

    async def _usual(self, seen):
        info = {"name": "odd", "version": self.version}
        match seen.method, self.era:
            case "server/discover", "modern":
                meta = {"io.modelcontextprotocol/serverInfo": info}
                return {"supportedVersions": [MODERN], "capabilities": self.capabilities, "_meta": meta}
            case "server/discover", "legacy":
                raise Refuse(-32000, "Bad Request: Server not initialized", 400)
            case "initialize", "legacy":
                return {"protocolVersion": LEGACY, "capabilities": self.capabilities, "serverInfo": info}
            case "ping", "legacy":
                return {}
            case "tools/list", _:
                return {"tools": self.tools}
            case "tools/call", _:
                return text(seen.params["arguments"].get("text", ""))
            case ("GET", "legacy") | ("subscriptions/listen", "modern"):
                return await self._stream(seen)
        if "id" not in seen.message or seen.method == "answer":
            return web.Response(status=202)
        raise Refuse(-32601, "Method not found", 404 if self.era == "modern" else 200)

    async def _stream(self, seen):
        stream, key = await open_stream(seen), secrets.token_hex(8)
        self.streams[key] = queue = asyncio.Queue()
        try:
            first = f"event: endpoint\ndata: {self.endpoint.format(key)}" if self.sse else ": open"
            await stream.write(f"{first}\n\n".encode())
            while message := await queue.get():
                await stream.write(event(message))
        finally:
            del self.streams[key]
        return stream
