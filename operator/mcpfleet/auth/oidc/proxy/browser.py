"""The steps that happen in a person's browser: consent, the visit to the issuer, and the way back.

Each step's state is sealed and bound to a cookie, so any replica can take the next step, and no other
browser can. Consent is asked every time, because the issuer sees one client and would ask only once.
"""

import json
import re
import secrets
import time
from typing import Any, cast
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from fastmcp.server.auth.redirect_validation import build_client_redirect, is_loopback_host
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.provider import AuthorizationParams
from starlette.requests import cookie_parser
from starlette.routing import request_response

from mcpfleet.auth.oidc.proxy import pages
from mcpfleet.auth.oidc.proxy.asgi import call_asgi
from mcpfleet.auth.oidc.proxy.clients import Clients, McpClient, has_document
from mcpfleet.auth.oidc.proxy.provider import ClientRequest, Provider
from mcpfleet.auth.oidc.proxy.relying_party import RelyingParty
from mcpfleet.auth.oidc.resource import is_resource_of
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.net.http_request import Request, Response

CALLBACK_PATH = "/oauth/callback"
STEP_SECONDS = 900
MAX_STATE = 3000
_IDENTIFIED_SECONDS = 300
_32_BYTES = re.compile(r"[\w-]{43}", re.ASCII)
"""In base64url, as a PKCE challenge and a browser's cookie are."""


class _Consent(Sealed):
    request: ClientRequest
    state: str | None


class _AtIssuer(Sealed):
    verifier: str
    purpose: _Consent | str
    """What the person has allowed, or the path of the gateway's page that wants to know who they are."""


class _Identified(Sealed):
    username: str


class _OneAuthorization:
    """The provider for mcp's authorization endpoint, which checks a request and hands it over."""

    def __init__(self, client: McpClient) -> None:
        self._client = client
        self.params: AuthorizationParams | None = None

    async def get_client(self, client_id: str) -> McpClient:
        return self._client

    async def authorize(self, client: McpClient, params: AuthorizationParams) -> str:
        self.params = params
        return pages.CONSENT_PATH


class BrowserFlow:
    """Its methods raise `Refused`. It is also the gateway's `BrowserSignIn`."""

    def __init__(
        self, url: str, seal: Seal, clients: Clients, provider: Provider, issuer: RelyingParty
    ) -> None:
        self._url = url
        self._seal = seal
        self._clients = clients
        self._provider = provider
        self._issuer = issuer
        self._secure = url.startswith("https:")
        # With this prefix, no other host of the company's domain can set the cookie.
        self._cookie_prefix = "__Host-mcpfleet-" if self._secure else "mcpfleet-"

    async def authorize(self, request: Request) -> Response:
        """Shows the consent page."""
        client = await self._clients.for_consent(request.query.get("client_id", ""))
        params = await self._checked(request, client)
        redirect_uri = params.redirect_uri
        asked = ClientRequest(
            client.digest,
            str(redirect_uri),
            params.redirect_uri_provided_explicitly,
            params.code_challenge,
            params.scopes or [],
        )
        form = self._seal_for_browser(request, _Consent(time.time() + STEP_SECONDS, asked, params.state))
        local = redirect_uri.scheme not in ("http", "https") or is_loopback_host(redirect_uri.host)
        destination = f"A program on this computer ({redirect_uri})" if local else str(redirect_uri)
        publisher = urlsplit(client.client_id).netloc if has_document(client.client_id) else None
        return pages.consent_page(client.name, publisher, destination, self._url, form)

    async def consent(self, request: Request, body: bytes) -> Response:
        form = dict(parse_qsl(body.decode(errors="replace")))
        consent = self._seal.open(_Consent, form.get("request", ""), self._cookie(request, "browser"))
        if not consent or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            raise _stale()
        if form.get("action") != "allow":
            return self._to_client(consent, {"error": "access_denied"})
        return await self._to_issuer(request, consent)

    async def callback(self, request: Request) -> Response:
        query = request.query
        visit = self._seal.open(_AtIssuer, query.get("state", ""), self._cookie(request, "browser"))
        if not visit:
            raise _stale()
        purpose = visit.purpose
        if not query.get("code"):
            cause = f"The company's issuer said: {query.get('error_description') or query.get('error')}"[:300]
            if isinstance(purpose, str):
                raise Refused(403, cause)
            return self._to_client(purpose, {"error": "access_denied", "error_description": cause})
        person = await self._issuer.redeem(query["code"], visit.verifier)
        if isinstance(purpose, str):
            identified = _Identified(time.time() + _IDENTIFIED_SECONDS, person.caller.username)
            self._set_cookie(
                request, "person", self._seal.close(identified, self._cookie(request, "browser"))
            )
            return pages.redirect(self._url + purpose)
        return self._to_client(purpose, {"code": await self._provider.issue_code(person, purpose.request)})

    async def identify(self, request: Request) -> Caller | Response:
        """The person at this browser, without groups, or a redirect to the issuer that leads back here."""
        browser = self._cookie(request, "browser")
        if known := self._seal.open(_Identified, self._cookie(request, "person"), browser):
            return Caller(known.username)
        query = urlencode(request.query, errors="replace")
        return await self._to_issuer(request, quote(request.path, errors="replace") + (query and f"?{query}"))

    async def _checked(self, request: Request, client: McpClient) -> AuthorizationParams:
        """Anyone can register any redirect URI, so an error is shown here and not sent there (RFC 9700)."""
        authorization = _OneAuthorization(client)
        endpoint = request_response(AuthorizationHandler(cast(Any, authorization)).handle)
        answer = await call_asgi(endpoint, request, b"")
        if not (params := authorization.params):
            location = answer.headers.get("location")
            error = dict(parse_qsl(urlsplit(location).query)) if location else json.loads(answer.body)
            cause = str(error.get("error_description"))[:300]
        elif not _32_BYTES.fullmatch(params.code_challenge):
            cause = "code_challenge is not a SHA-256 digest."
        elif params.resource and not is_resource_of(self._url, params.resource):
            cause = f"resource is not an endpoint of {self._url}."
        else:
            return params
        raise Refused(400, f"The application's request is not valid. {cause}")

    async def _to_issuer(self, request: Request, purpose: _Consent | str) -> Response:
        visit = _AtIssuer(time.time() + STEP_SECONDS, secrets.token_urlsafe(32), purpose)
        state, lasting = self._seal_for_browser(request, visit), isinstance(purpose, _Consent)
        return pages.redirect(await self._issuer.authorization_url(state, visit.verifier, lasting))

    def _to_client(self, consent: _Consent, answer: dict[str, str]) -> Response:
        if consent.state is not None:
            answer["state"] = consent.state
        return pages.redirect(build_client_redirect(consent.request.redirect_uri, answer, iss=self._url))

    def _seal_for_browser(self, request: Request, state: Sealed) -> str:
        browser = self._cookie(request, "browser")
        if not _32_BYTES.fullmatch(browser):
            self._set_cookie(request, "browser", browser := secrets.token_urlsafe(32))
        sealed = self._seal.close(state, browser)
        if len(sealed) > MAX_STATE:
            raise Refused(400, "The request's state, scope and redirect URI are over the limit of 2 KiB.")
        return sealed

    def _cookie(self, request: Request, name: str) -> str:
        cookies = cookie_parser("; ".join(request.headers.getall("Cookie", ())))
        return cookies.get(self._cookie_prefix + name, "")

    def _set_cookie(self, request: Request, name: str, value: str) -> None:
        attributes = f"Path=/; HttpOnly; SameSite=Lax{'; Secure' if self._secure else ''}"
        request.response_headers["Set-Cookie"] = f"{self._cookie_prefix}{name}={value}; {attributes}"


def _stale() -> Refused:
    return Refused(400, "This sign-in has expired, or was started in another browser. Start it again.")
