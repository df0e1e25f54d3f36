"""An MCP server that costs next to nothing, so that what stands in front of it is what gets measured.

`python -m bench.upstream PORT` serves any number of servers at /ANY/PATH; with no port it speaks stdio.
The query sets each one up: `tools=40`, `reply=sse`, `era=legacy`.
"""

import sys
from functools import cache
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

MODERN, LEGACY = "2026-07-28", "2025-11-25"
INFO = {"name": "bench", "version": "1"}
CAPABILITIES = {"tools": {}}
CACHING = {"ttlMs": 0, "cacheScope": "private"}
LINE = 'A line of a long result, with "quotes" to escape and an accent: café.\n'


def start_upstream(folder):
    """The server as a process, to enter. Its servers are at f"{upstream.url}/NAME"."""
    from mcpfleet.apps.dev.child import free_port
    from tests.support.servers import HttpServer

    port = free_port()
    return HttpServer("upstream", [*STDIO, str(port)], folder, port)


STDIO = [sys.executable, str(Path(__file__))]


@cache
def filler(size):
    return (LINE * (size // len(LINE) + 1))[:size]


@cache
def catalogue(count):
    schema = {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "The text to return."},
            "size": {"type": "integer", "description": "How many characters of filler to add to it."},
        },
        "required": ["text"],
    }
    names = ["echo", *(f"echo_{number}" for number in range(1, count))]
    description = "Returns the text that it is given, followed by as much filler as was asked for."
    return [{"name": name, "description": description, "inputSchema": schema} for name in names]


def answer(message, options):
    """The encoded reply; None for a notification."""
    if "id" not in message:
        return None
    params = message.get("params") or {}
    modern = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    caching = CACHING if modern else {}
    match message["method"]:
        case "tools/call":
            arguments = params["arguments"]
            text = arguments["text"] + filler(arguments.get("size", 0))
            result = {"content": [{"type": "text", "text": text}]}
        case "tools/list":
            result = {"tools": catalogue(int(options.get("tools", 1)))} | caching
        case "server/discover" if options.get("era") != "legacy":
            meta = {"io.modelcontextprotocol/serverInfo": INFO}
            result = {"supportedVersions": [MODERN], "capabilities": CAPABILITIES, "_meta": meta} | caching
        case "initialize":
            result = {"protocolVersion": LEGACY, "capabilities": CAPABILITIES, "serverInfo": INFO}
        case "ping":
            result = {}
        case _:
            error = {"code": -32601, "message": "Method not found"}
            return msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], "error": error})
    if modern:
        result["resultType"] = "complete"
    return msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], "result": result})


async def handle(request):
    if request.method != "POST":
        return web.Response(status=405)
    reply = answer(msgspec.json.decode(await request.read()), request.query)
    if reply is None:
        return web.Response(status=202)
    if request.query.get("reply") != "sse":
        return web.Response(body=reply, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"event: message\ndata: " + reply + b"\n\n")
    return response


def serve_stdio():
    for line in sys.stdin.buffer:
        if reply := answer(msgspec.json.decode(line), {}):
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()


def serve_http(port):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, backlog=4096, access_log=None, print=None, loop=loop)


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else serve_stdio()
