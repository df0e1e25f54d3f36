"""The pages that a browser visits while a person logs in to a server.

The link's page gives a cookie to the browser of the person for whom the link was made, and to no other. The
issuer's answer counts only with that cookie. So neither the link nor the consent page works when forwarded.
"""

import re
from collections.abc import Awaitable, Callable
from hashlib import sha256
from html import escape

from yarl import URL

from mcpfleet.api.login import login_command
from mcpfleet.api.names import DNS_LABEL
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.login_links import CONSENT_SECONDS, LoginLinks, logins_of
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.net.http_request import Request, Response

PREFIX = "/logins/"
_PATH = re.compile(f"{PREFIX}(?P<namespace>{DNS_LABEL})/(?P<name>{DNS_LABEL})(?P<callback>/callback)?")
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STYLE = "color-scheme:light dark;font:16px/1.5 system-ui;max-width:36em;margin:4em auto;padding:0 1em"
_BAD_LINK = "This link is incomplete or has expired. Call the tool again for a new one."
_BAD_ANSWER = "This login was not begun in this browser, or it has expired. Nothing was stored."

Identify = Callable[[Request], Awaitable[Caller | Response | None]]
"""Gives who sent a request, or a redirect that finds out, or None if the gateway cannot tell."""


class LoginPages:
    def __init__(self, fleet: Fleet, links: LoginLinks, identify: Identify) -> None:
        self._fleet = fleet
        self._links = links
        self._identify = identify
        self._secure = fleet.endpoint.startswith("https:")

    async def handle(self, request: Request) -> Response:
        path = _PATH.fullmatch(request.path) if request.method == "GET" else None
        service = self._fleet.get((path["namespace"], path["name"])) if path else None
        try:
            if path and path["callback"]:
                return await self._complete(request, service)
            return await self._begin(request, service)
        except Refused as refused:
            return _page("You are not logged in", escape(refused.message), refused.status)

    async def _begin(self, request: Request, service: Service | None) -> Response:
        if not (service and (link := self._links.open_link(service, request.query.get("link", "")))):
            raise Refused(400, _BAD_LINK)
        caller, title = await self._identify(request), f"Log in to {service.name}"
        if isinstance(caller, Response):
            return caller
        if caller is None:
            command = escape(login_command(service.namespace, service.name, link.scopes).strip("`"))
            why = "This gateway has no company sign-in, so it cannot tell who you are in a browser."
            return _page(title, f"{why} Run this command, and then call the tool again:<pre>{command}</pre>")
        if caller.username != link.person:
            raise Refused(403, f"This link was made for somebody else, and you are {caller.username}.")
        redirect_uri = f"{self._links.page(service)}/callback"
        url, ticket = await self._links.begin(service, caller.username, redirect_uri, link.scopes)
        server = escape(service.backend.redactor.line(logins_of(service).origin))
        # An issuer may skip its own consent page, so the person is shown here where their token will go.
        text = (
            f"You are <b>{escape(caller.username)}</b>. After you consent, your calls to the service "
            f"{service.name} in the namespace {service.namespace} carry your own token to <b>{server}</b>."
            f'<p><a href="{escape(url)}">Continue to {escape(URL(url).host or "")}</a>'
        )
        return _page(title, text, cookie=self._cookie(URL(url).query["state"], ticket, CONSENT_SECONDS))

    async def _complete(self, request: Request, service: Service | None) -> Response:
        answer = request.query
        state = answer.get("state", "")
        pairs = (
            it.strip().partition("=") for it in ";".join(request.headers.getall("Cookie", ())).split(";")
        )
        held = next((text for name, _, text in pairs if name == self._cookie_name(state)), "")
        if not (service and held and (ticket := self._links.open_ticket(service, held))):
            raise Refused(403, _BAD_ANSWER)
        await self._links.finish(service, ticket, answer)
        text = "You can close this tab, and call the tool again."
        return _page(f"You are logged in to {service.name}", text, cookie=self._cookie(state, "", 0))

    def _cookie_name(self, state: str) -> str:
        """With the prefix __Host-, no neighbouring host can plant the cookie."""
        digest = sha256(state.encode(errors="replace")).hexdigest()[:12]
        return f"{'__Host-' * self._secure}mcpfleet-login-{digest}"

    def _cookie(self, state: str, text: str, seconds: int) -> str:
        attributes = f"Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{'; Secure' * self._secure}"
        return f"{self._cookie_name(state)}={text}; {attributes}"


def _page(title: str, html: str, status: int = 200, cookie: str = "") -> Response:
    body = (
        f'<!doctype html><html lang="en" style="{_STYLE}"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><h1>{title}</h1><p>{html}"
    )
    return Response(
        body.encode(errors="replace"), status, _HEADERS | ({"Set-Cookie": cookie} if cookie else {})
    )
