"""The redirect URI on a person's own machine, to which the browser brings the issuer's answer."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from mcpfleet.runtime.failure import Failure


class LoopbackRedirect:
    uri: str

    def __init__(self) -> None:
        self._state = secrets.token_urlsafe()
        self._answer: asyncio.Future[Mapping[str, str]] = asyncio.get_running_loop().create_future()

    async def answer_to(self, authorization_url: str) -> Mapping[str, str]:
        """Waits for the query that the issuer sends back for this request."""
        self._state = URL(authorization_url).query["state"]
        return await self._answer

    async def handle(self, request: web.Request) -> web.Response:
        state = request.query.get("state", "").encode(errors="replace")
        if self._answer.done() or not secrets.compare_digest(state, self._state.encode()):
            return web.Response(status=400, text="This is not the login that mcpfleet is waiting for.")
        self._answer.set_result(request.query)
        return web.Response(text="You can close this tab. The result is in your terminal.")


@asynccontextmanager
async def loopback_redirect(host: str, port: int) -> AsyncIterator[LoopbackRedirect]:
    """`host` is the name in the URI. It always listens on 127.0.0.1."""
    redirect, application = LoopbackRedirect(), web.Application()
    application.router.add_get("/callback", redirect.handle)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise Failure("PortInUse", f"Cannot listen on port {port}: {error.strerror}.") from None
        redirect.uri = f"http://{host}:{runner.addresses[0][1]}/callback"
        yield redirect
    finally:
        await runner.cleanup()
