"""Who may use the console: the holder of this run's token, from the console's own page."""

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "font-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "media-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)


def guard(token: str) -> Middleware:
    """The token is no cookie, because a browser sends those to every port of a host."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        # Any port will do, so that an SSH tunnel works. A rebound DNS name will not.
        if host.rstrip("0123456789").removesuffix(":") not in _LOOPBACK_NAMES and host not in _LOOPBACK_NAMES:
            return web.json_response({"message": "Open the console at 127.0.0.1 or localhost."}, status=403)
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return web.json_response({"message": "Only the console's own page may ask."}, status=403)
        if request.path.startswith("/api/") and not secrets.compare_digest(_offered(request), token.encode()):
            return web.json_response({"message": "Open the link that the console printed."}, status=401)
        return await handler(request)

    return check


async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers["Content-Security-Policy"] = "; ".join(_POLICY)
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Referrer-Policy"] = "no-referrer"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    response.headers["Cache-Control"] = "no-cache" if isinstance(response, web.FileResponse) else "no-store"


def _offered(request: web.Request) -> bytes:
    # A page cannot set Authorization on a WebSocket, but it can name a subprotocol.
    header = request.headers.get("Authorization") or request.headers.get("Sec-WebSocket-Protocol", "")
    return header.removeprefix("Bearer ").encode(errors="replace")
