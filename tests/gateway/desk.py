"""An MCP server that does as it is told, and keeps a ledger of what it ran.

`desk.py PORT` serves one for each path, set up by the query: `era=legacy`, `tools=a,b`, `uris=x,y`.
`desk.py stdio ERA` speaks stdio.
"""

import asyncio
import itertools
import json
import os
import sys
import uuid
from functools import partial

from aiohttp import web

TOOLS = "ask big count die echo flood fail hold ledger log nest progress raw region release retool update"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
REGION = {"region": {"type": "string", "x-mcp-header": "Region"}}
_ids = itertools.count(1)


class RpcError(Exception):
    pass


class Desk:
    def __init__(self, name, options):
        self.name = name
        self.modern = options.get("era", "modern") == "modern"
        self.tools = dict.fromkeys(
            [*TOOLS.split(), *filter(None, options.get("tools", "").split(","))], "A tool."
        )
        self.uris = options.get("uris", f"desk://{name}").split(",")
        self.ledger, self.counts, self.subscribed = [], {}, set()
        self.listeners, self.running, self.asked, self.gates = {}, {}, {}, {}
        self.state = uuid.uuid4().hex

    async def handle(self, message, send, session="", headers=()):
        method, params, key = message.get("method"), message.get("params", {}), (session, message.get("id"))
        if not method:
            return self.asked.pop(message["id"]).set_result(message)
        if method == "notifications/cancelled" and (task := self.running.get((session, params["requestId"]))):
            task.cancel()
        if "id" not in message:
            return None
        self.running[key] = asyncio.current_task()
        try:
            result = await self.answer(message, params, send, session, dict(headers))
            reply = {"result": ({"resultType": "complete"} if self.modern else {}) | result}
        except RpcError as error:
            reply = {"error": error.args[0]}
        finally:
            self.running.pop(key, None)
        return await send({"id": message["id"]} | reply)

    async def answer(self, message, params, send, session, headers):
        flags = {"listChanged": True}
        offer = {"tools": flags, "prompts": flags, "resources": flags | {"subscribe": True}, "logging": {}}
        hello = {"capabilities": offer, "instructions": f"Mind the {self.name}."}
        match message["method"], self.modern:
            case "server/discover", True:
                return hello | {"supportedVersions": ["2026-07-28"]}
            case "initialize", False:
                return hello | {
                    "protocolVersion": "2025-11-25",
                    "serverInfo": {"name": "desk", "version": "1"},
                }
            case "ping" | "logging/setLevel", False:
                return {}
            case "resources/subscribe", False:
                return self.subscribed.add(params["uri"]) or {}
            case "resources/unsubscribe", False:
                return self.subscribed.discard(params["uri"]) or {}
            case "subscriptions/listen", True:
                self.subscribed = set(params["notifications"].get("resourceSubscriptions", []))
                await send(notice("subscriptions/acknowledged", _meta={SUBSCRIPTION: message["id"]}))
                await self.listen(send)
            case "tools/list", _:
                return {"tools": [self.definition(name) for name in self.tools]}
            case "prompts/list", _:
                return {"prompts": [{"name": "greet"}]}
            case "resources/list", _:
                return {"resources": [{"uri": uri, "name": uri} for uri in self.uris]}
            case "resources/templates/list", _:
                return {"resourceTemplates": [{"uriTemplate": f"desk://{self.name}/{{id}}", "name": "item"}]}
            case "prompts/get", _:
                return {"messages": [], "description": f"{self.name} {params['name']}"}
            case "resources/read", _:
                caching = {"ttlMs": 5000, "cacheScope": "public"} if self.modern else {}
                return {"contents": [{"uri": params["uri"], "text": self.name}]} | caching
            case "completion/complete", _ if params["ref"]["type"] == "ref/prompt":
                return {"completion": {"values": [self.name, params["ref"]["name"]]}}
            case "tools/call", _:
                return await self.call(params, params.get("arguments", {}), send, session, headers)
        raise RpcError({"code": -32601, "message": "Method not found"})

    def definition(self, name):
        schema = {"type": "object", "properties": REGION if name == "region" else {}}
        return {"name": name, "description": self.tools[name], "inputSchema": schema, "x-extra": 1}

    async def listen(self, send):
        send = partial(send)  # On stdio, two streams have the same one.
        try:
            self.listeners[send] = True
            await asyncio.Event().wait()
        finally:
            del self.listeners[send]

    async def call(self, params, given, send, session, headers):
        name, tag = params["name"], given.get("tag")
        self.ledger.append(f"{name} {tag}")
        match name:
            case "raw":
                return given["result"]
            case "nest":
                raise RpcError({"code": 1, "message": "Deep.", "data": json.loads(given["data"])})
            case "fail":
                raise RpcError(given["error"])
            case "die":
                os._exit(3)
            case "ask":
                return await self.ask(params, given, send)
            case "big":
                return {"content": [{"type": "text", "text": "x" * given["size"]}]}
            case "shout":
                for listener in list(self.listeners):
                    await listener(notice("message", level="error", data="x" * given["size"]))
            case "hold":
                try:
                    await self.gates.setdefault(tag, asyncio.Event()).wait()
                except asyncio.CancelledError:
                    self.ledger.append(f"cancelled {tag}")
                    raise
            case "release":
                self.gates.setdefault(tag, asyncio.Event()).set()
            case "progress":
                for step in range(3):
                    token = params["_meta"]["progressToken"]
                    await send(notice("progress", progressToken=token, progress=step, message=tag))
                    await asyncio.sleep(0.01)
            case "log":
                for level in ("debug", "error"):
                    await send(notice("message", level=level, data=tag))
            case "flood":
                for _ in range(given["count"]):
                    await send(notice("message", level="error", data="x" * 100_000))
            case "count":
                self.counts[session] = self.counts.get(session, 0) + 1
            case "retool":
                self.tools |= given["tools"]
                for listener in list(self.listeners):
                    await listener(notice("tools/list_changed"))
            case "update":
                for listener in list(self.listeners):
                    await listener(notice("resources/updated", uri=given["uri"]))
        facts = {"server": self.name, "tool": name, "params": params, "headers": headers, "pid": os.getpid()}
        facts |= {"count": self.counts.get(session), "subscribed": sorted(self.subscribed)}
        return said(facts | ({"ledger": self.ledger} if name == "ledger" else {}))

    async def ask(self, params, given, send):
        question = {"method": given["method"], "params": given.get("params", {})}
        if given.get("after"):
            await self.gates.setdefault(given["after"], asyncio.Event()).wait()
        if not self.modern:
            number = next(_ids)
            answer = self.asked[number] = asyncio.get_running_loop().create_future()
            await send({"id": number} | question)
            answer.add_done_callback(
                lambda _: answer.cancelled() and self.ledger.append("cancelled question")
            )
            return said({key: item for key, item in (await answer).items() if key in ("result", "error")})
        if "inputResponses" not in params:
            return {
                "resultType": "input_required",
                "inputRequests": {"q": question},
                "requestState": self.state,
            }
        if params.get("requestState") != self.state:
            raise RpcError({"code": -32602, "message": "Not the state of this process"})
        return said({"result": params["inputResponses"]["q"]})


def said(facts):
    return {"content": [{"type": "text", "text": json.dumps(facts)}]}


def notice(method, **params):
    return {"method": f"notifications/{method}", "params": params}


async def serve_http(port):
    desks = {}

    async def handle(request):
        desk = desks.setdefault(request.path, Desk(request.path.rpartition("/")[2], request.query))
        session = request.headers.get("Mcp-Session-Id") or ("" if desk.modern else uuid.uuid4().hex)
        headers = {"Content-Type": "text/event-stream"} | ({"Mcp-Session-Id": session} if session else {})
        response = web.StreamResponse(headers=headers)

        async def send(message):
            await response.prepare(request)
            await response.write(b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0"} | message).encode())

        if request.method == "GET":
            await response.prepare(request)
            await desk.listen(send)
        if request.method == "POST":
            work = desk.handle(json.loads(await request.content.read()), send, session, request.headers)
            await (
                work if desk.modern else asyncio.shield(work)
            )  # Only the modern era cancels by hanging up.
        return response if response.prepared else web.Response(status=202)

    server = web.Server(handle, handler_cancellation=True)
    await (await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)).serve_forever()


async def serve_stdio(era):
    desk, reader, tasks = Desk("stdio", {"era": era}), asyncio.StreamReader(1 << 26), []
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), sys.stdin
    )

    async def send(message):
        print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)

    if not desk.modern:
        desk.listeners[send] = True
    while line := await reader.readline():
        tasks.append(asyncio.create_task(desk.handle(json.loads(line), send)))


if __name__ == "__main__":
    sys.setrecursionlimit(5000)
    asyncio.run(serve_stdio(sys.argv[2]) if sys.argv[1] == "stdio" else serve_http(int(sys.argv[1])))
