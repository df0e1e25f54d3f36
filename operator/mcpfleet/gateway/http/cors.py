"""Which browser origins may call the gateway, and the CORS headers that let their pages read responses."""

import re
from collections.abc import Sequence

from mcpfleet.gateway.ports import Refused
from mcpfleet.net.http_request import Request, Response

_LOOPBACK = re.compile(r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_EXPOSED = "Mcp-Session-Id, MCP-Protocol-Version, Retry-After, WWW-Authenticate"


class Cors:
    def __init__(self, origins: Sequence[str]) -> None:
        self._origins = {origin.lower().rstrip("/") for origin in origins}

    def check(self, request: Request, origin: str) -> Response | None:
        """Raises `Refused` for an origin that is not allowed. Returns the answer to a preflight request."""
        if origin.lower() not in self._origins and not _LOOPBACK.fullmatch(origin):
            raise Refused(403, "This Origin is not allowed. An administrator lists it with --allow-origin.")
        # Cookies are not allowed, so a page can act only with a token that it already has.
        request.response_headers |= {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Expose-Headers": _EXPOSED,
            "Vary": "Origin",
        }
        if request.method != "OPTIONS" or "Access-Control-Request-Method" not in request.headers:
            return None
        allowed = {
            "Access-Control-Allow-Methods": "GET, POST, DELETE",
            # Tools name their own Mcp-Param-* headers, so no fixed list would do.
            "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
            "Access-Control-Max-Age": "600",
        }
        return Response(status=204, headers=allowed)
