"""Real MCP clients and commands that are given only a URL, and a small server for them to call."""

import asyncio
import json
import os
import warnings
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from fastmcp import Client
from fastmcp.client.auth import OAuth

from mcpfleet.apps.dev.child import free_port
from tests.signin.browser import Browser, sign_in
from tests.support.operators import MCPFLEET
from tests.support.tools import TYPESCRIPT_SDKS, node, node_env, npm_packages

TOOLS = [
    {"name": "read", "annotations": {"readOnlyHint": True}, "inputSchema": {"type": "object"}},
    {"name": "erase", "inputSchema": {"type": "object"}},
]


@asynccontextmanager
async def files_server():
    """It has the tools `read` and `erase`, and lists the calls that it got in `.calls`."""

    async def serve(request):
        message = await request.json()
        results = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "tools": TOOLS}
        if message["method"] == "tools/call":
            server.calls.append(name := message["params"]["name"])
            results = {"content": [{"type": "text", "text": f"{name} ran"}]}
        return web.json_response({"jsonrpc": "2.0", "id": message.get("id"), "result": results})

    async with RawTestServer(serve) as server:
        server.calls, server.spec = [], {"url": str(server.make_url("/mcp"))}
        yield server


@asynccontextmanager
async def running(*command, env):
    process = await asyncio.create_subprocess_exec(*command, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def typescript(sdk, url, person):
    script = Path(__file__).with_name("client.mjs")
    async with running(node(), script, npm_packages(*TYPESCRIPT_SDKS), sdk, url, env=node_env()) as process:
        link = (await process.stdout.readline()).decode().strip()
        assert link, await process.stderr.read()
        async with Browser(person) as browser:
            out, err = await process.communicate(f"{await browser.follow(link)}\n".encode())
        assert process.returncode == 0, err
        return json.loads(out)


def fastmcp_client(url, visit):
    """`visit(link)` plays the person, once the client listens for their answer."""

    class Visiting(OAuth):
        async def redirect_handler(self, authorization_url):
            self.visiting = asyncio.create_task(when_listening(authorization_url))

    async def when_listening(link):
        while True:
            try:
                (await asyncio.open_connection("127.0.0.1", port))[1].close()
                return await visit(link)
            except ConnectionRefusedError:
                await asyncio.sleep(0.02)

    port = free_port()
    with warnings.catch_warnings(action="ignore"):  # It warns that its tokens are kept in memory.
        return Client(
            url, auth=Visiting(url, client_name="<b>Editor", callback_host="127.0.0.1", callback_port=port)
        )


class Laptop:
    """A person's machine, with no kubeconfig. Its browser command prints to stdout, as some do."""

    def __init__(self, home, url, person):
        self.person = person
        own = {"HOME": str(home), "XDG_STATE_HOME": str(home), "MCPFLEET_URL": url, "BROWSER": "echo"}
        self.env, self.home = os.environ | own, home

    @property
    def files(self):
        return list(self.home.rglob("sign-ins/*.json"))

    def start(self, *words, program=MCPFLEET):
        return running(*program, *words, env=self.env)

    async def follow_link(self, process):
        shown = b""
        while not (line := await process.stderr.readline()).strip().startswith(b"http"):
            assert line, shown
            shown += line
        await sign_in(line.decode().strip(), self.person)

    async def run(self, *words, signs_in=False, status=0, **options):
        async with self.start(*words, **options) as process:
            if signs_in:
                await self.follow_link(process)
            out, err = await process.communicate()
            assert process.returncode == status, err
            return (err if status else out).decode()
