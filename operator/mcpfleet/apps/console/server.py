"""Serves the console on loopback."""

import secrets
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from mcpfleet.apps.console.board import Board
from mcpfleet.apps.console.feed import BOARD, serve_feed
from mcpfleet.apps.console.guard import add_security_headers, guard
from mcpfleet.apps.console.routes import routes
from mcpfleet.apps.console.routes.base import CLIENT, explain_errors
from mcpfleet.configs.syntax import MAX_BYTES
from mcpfleet.sdk._client.client import FleetClient

_STATIC = Path(__file__).with_name("static")


@asynccontextmanager
async def serve_console(client: FleetClient, port: int = 0, browser: bool = False) -> AsyncIterator[str]:
    """Gives the link to open. Its token is new for each run, and in the fragment, which is never sent."""
    token = secrets.token_urlsafe(32)
    # Other users can read a browser's command line, so it gets a ticket that works once, and not the token.
    ticket = secrets.token_urlsafe(32)
    unspent = {ticket}

    async def redeem(request: web.Request) -> web.StreamResponse:
        if request.match_info["ticket"] not in unspent:
            return web.FileResponse(_STATIC / "index.html", status=403)
        unspent.clear()
        raise web.HTTPSeeOther(f"/#token={token}")

    app = web.Application(middlewares=[guard(token), explain_errors], client_max_size=MAX_BYTES)
    app[CLIENT] = client
    app[BOARD] = board = Board(client)
    app.on_response_prepare.append(add_security_headers)
    app.add_routes([*routes, web.get("/api/feed", serve_feed), web.static("/static", _STATIC)])
    app.router.add_get("/open/{ticket}", redeem)
    app.router.add_get(
        "/{page:(?!api/|static/).*}", _page
    )  # The page itself says when there is no such page.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        board.look()
        origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        if browser:  # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[f"{origin}/open/{ticket}"], daemon=True).start()
        yield f"{origin}/#token={token}"
    finally:
        await runner.cleanup()
        await board.close()


async def _page(_: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")
