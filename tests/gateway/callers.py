"""A caller that hides nothing: each message can be seen, and sent to any replica."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from mcp.shared.inbound import encode_header_value

PREFIX = "io.modelcontextprotocol/"
ERAS = ["modern", "legacy"]
ERROR = "mcpfleet.dev/error"


class Caller:
    def __init__(self, http, operator, path, token, era, capabilities):
        self.http, self.operator, self.path = http, operator, path
        self.modern, self.capabilities = era == "modern", capabilities
        self.headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
        self._ids = itertools.count(1)

    async def connect(self):
        if not self.modern:
            hello = {"protocolVersion": "2025-11-25", "capabilities": self.capabilities}
            async with self.post(self.message("initialize", hello)) as response:
                assert response.status == 200, await response.text()
                self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
                self.headers["MCP-Protocol-Version"] = "2025-11-25"
        return self

    def message(self, method, params=None, meta=None, id=None):
        if self.modern:
            envelope = {"protocolVersion": "2026-07-28", "clientCapabilities": self.capabilities}
            meta = {PREFIX + key: item for key, item in envelope.items()} | (meta or {})
        params = (params or {}) | ({"_meta": meta} if meta else {})
        return {"jsonrpc": "2.0", "id": id or next(self._ids), "method": method, "params": params}

    def post(self, message, via=None, headers=None, data=None):
        sent = dict(self.headers)
        if self.modern:
            sent |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": message["method"]}
            if (
                name := message["params"].get("name")
                or message["params"].get("uri")
                or message["params"].get("taskId")
            ):
                sent["Mcp-Name"] = encode_header_value(name)
        body = data or json.dumps(message)
        return self.http.post(
            (via or self.operator).url + self.path, data=body, headers=sent | (headers or {})
        )

    async def exchange(self, message, **options):
        """Every message of the response. The reply is last."""
        async with self.post(message, **options) as response:
            return [each async for each in messages_of(response)]

    async def reply(self, method, params=None, meta=None, **options):
        return (await self.exchange(self.message(method, params, meta), **options))[-1]

    async def result(self, method, params=None, **options):
        reply = await self.reply(method, params, **options)
        assert "result" in reply, reply
        return reply["result"]

    async def tools(self):
        return [tool["name"] for tool in (await self.result("tools/list"))["tools"]]

    async def try_call(self, name, via=None, **arguments):
        return await self.reply("tools/call", {"name": name, "arguments": arguments}, via=via)

    async def call(self, name, via=None, **arguments):
        return facts(await self.try_call(name, via, **arguments))

    async def failure(self, name, via=None, **arguments):
        """Our account of a call that failed, with its text."""
        result = (await self.try_call(name, via, **arguments))["result"]
        assert result.get("isError"), result
        return result["_meta"][ERROR] | {"text": result["content"][0]["text"]}

    async def ledger(self, service):
        return (await self.call(f"{service}_ledger"))["ledger"]

    @asynccontextmanager
    async def notifications(self, uris=(), via=None):
        """A list that fills as they come. It ends with None when the stream does."""
        if self.modern:
            wanted = {"toolsListChanged": True, "resourceSubscriptions": list(uris)}
            opening = self.post(self.message("subscriptions/listen", {"notifications": wanted}), via)
        else:
            for uri in uris:
                await self.result("resources/subscribe", {"uri": uri})
            opening = self.http.get((via or self.operator).url + self.path, headers=self.headers)
        heard = []

        async def listen(messages):
            async for message in messages:
                heard.extend([message] if "method" in message else [])
            heard.append(None)

        async with opening as response:
            assert response.status == 200, await response.text()
            messages = messages_of(response)
            if self.modern:
                assert (await anext(messages))["method"] == "notifications/subscriptions/acknowledged"
            task = asyncio.create_task(listen(messages))
            try:
                yield heard
            finally:
                task.cancel()


async def messages_of(response):
    if response.content_type != "text/event-stream":
        yield await response.json()
        return
    async for line in response.content:
        if line.startswith(b"data:"):
            yield json.loads(line[5:])


def facts(reply):
    assert "result" in reply and not reply["result"].get("isError"), reply
    return json.loads(reply["result"]["content"][0]["text"])


def methods(notifications):
    return [notice and notice["method"].removeprefix("notifications/") for notice in notifications]
