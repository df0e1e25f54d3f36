"""The authorization server's routes. mcp's handlers serve those that clients call."""

import math
from typing import Any, cast

import msgspec
from mcp.server.auth import routes
from mcp.server.auth.settings import ClientRegistrationOptions, RevocationOptions
from pydantic import AnyHttpUrl
from starlette.formparsers import MultiPartException
from starlette.routing import Router

from mcpfleet.auth.oidc.proxy import pages
from mcpfleet.auth.oidc.proxy.asgi import call_asgi
from mcpfleet.auth.oidc.proxy.browser import CALLBACK_PATH, BrowserFlow
from mcpfleet.auth.oidc.proxy.provider import Provider
from mcpfleet.auth.oidc.resource import public_document
from mcpfleet.gateway.ports import Refused
from mcpfleet.kube.errors import KubeError
from mcpfleet.net.http_request import Request, Response

MAX_BODY_BYTES = 16 << 10
_METADATA_PATH = "/.well-known/oauth-authorization-server"
_BROWSER_METHODS = {routes.AUTHORIZATION_PATH: "GET", pages.CONSENT_PATH: "POST", CALLBACK_PATH: "GET"}
_PATHS = {
    *_BROWSER_METHODS,
    *(_METADATA_PATH, routes.TOKEN_PATH, routes.REGISTRATION_PATH, routes.REVOCATION_PATH),
}


class AuthorizationServer:
    def __init__(self, url: str, provider: Provider, browser: BrowserFlow) -> None:
        self._browser = browser
        options = (
            AnyHttpUrl(url),
            None,
            ClientRegistrationOptions(enabled=True),
            RevocationOptions(enabled=True),
        )
        # The provider leaves out `authorize`, since the browser flow serves that endpoint.
        self._app = Router(routes.create_auth_routes(cast(Any, provider), *options))
        self._metadata = routes.build_metadata(*options).model_dump(mode="json", exclude_none=True) | {
            "issuer": url,
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }

    def serves(self, path: str) -> bool:
        return path in _PATHS

    async def serve(self, request: Request) -> Response:
        if request.path == _METADATA_PATH:
            return public_document(request, self._metadata)
        try:
            return await self._answer(request)
        except KubeError:
            refused = Refused(503, "Signing in needs the Kubernetes API server. Retry shortly.", 2)
        except (MultiPartException, UnicodeError):
            refused = Refused(400, "The request's body cannot be read.")
        except Refused as raised:
            refused = raised
        if refused.retry_after:
            request.response_headers["Retry-After"] = str(math.ceil(refused.retry_after))
        if request.path in _BROWSER_METHODS:
            # A 401 here is about the issuer's ID token, and no challenge would help the person.
            return pages.error_page(403 if refused.status == 401 else refused.status, refused.message)
        code = "temporarily_unavailable" if refused.retry_after else "invalid_request"
        body = msgspec.json.encode({"error": code, "error_description": refused.message})
        return Response(
            body, refused.status, {"Content-Type": "application/json", "Cache-Control": "no-store"}
        )

    async def _answer(self, request: Request) -> Response:
        body = await request.read_small(MAX_BODY_BYTES)
        if body is None or request.head_bytes > 2 * MAX_BODY_BYTES:
            raise Refused(413, f"The request is over the limit of {MAX_BODY_BYTES >> 10} KiB.")
        if "multipart" in request.headers.get("Content-Type", "").lower():
            raise Refused(415, "Send a form as application/x-www-form-urlencoded.")
        if request.path in (routes.TOKEN_PATH, CALLBACK_PATH):
            # A connection that shows no token is closed at a certain age, even a proxy's in mid-request,
            # and the code or refresh token would be lost. So this one may finish, and is then closed.
            request.admit()
            request.keep_alive = False
        if request.path not in _BROWSER_METHODS:
            return await call_asgi(self._app, request, body)
        if request.method != (method := _BROWSER_METHODS[request.path]):
            raise Refused(405, f"This page takes {method}.")
        if request.path == pages.CONSENT_PATH:
            return await self._browser.consent(request, body)
        if request.path == CALLBACK_PATH:
            return await self._browser.callback(request)
        return await self._browser.authorize(request)
