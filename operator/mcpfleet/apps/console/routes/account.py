"""Routes about the user: who the gateway takes them for, and their own logins to servers."""

from urllib.parse import urlencode

import msgspec
from aiohttp import web
from yarl import URL

from mcpfleet.api.info import Json
from mcpfleet.apps.console.routes.base import AGENT, SERVICE, agent_of, answer, body_of, target
from mcpfleet.sdk import errors

routes = web.RouteTableDef()


class _IssuerAnswer(msgspec.Struct, omit_defaults=True):
    """The ticket of a login, and the query that the issuer sent to the redirect URI."""

    ticket: str
    state: str
    code: str | None = None
    iss: str | None = None
    error: str | None = None
    error_description: str | None = None


@routes.get(AGENT + "/{view:whoami|logins}")
async def show(request: web.Request) -> web.Response:
    client, namespace = agent_of(request)
    path = f"/agents/{namespace}/{request.match_info['view']}"
    return answer(await client.gateway.rest(namespace, "GET", path))


@routes.post(f"{SERVICE}/login")
async def begin_login(request: web.Request) -> web.Response:
    """The issuer sends the browser back to the console's page /callback."""
    begun = await _post(request, "login", {"redirect_uri": f"http://{request.host}/callback"})
    url = URL(begun["authorization_url"])
    if url.scheme not in ("http", "https"):
        raise errors.InvalidError("The issuer's login page is not a web address.")
    return answer({"url": begun["authorization_url"], "state": url.query["state"], "ticket": begun["ticket"]})


@routes.post(f"{SERVICE}/login/complete")
async def complete_login(request: web.Request) -> web.Response:
    query = msgspec.to_builtins(await body_of(request, _IssuerAnswer))
    return answer(await _post(request, "login/complete", query))


@routes.post(f"{SERVICE}/logout")
async def log_out(request: web.Request) -> web.Response:
    return answer(await _post(request, "logout", {}))


async def _post(request: web.Request, action: str, query: Json) -> Json:
    client, namespace, name = target(request)
    path = f"/agents/{namespace}/services/{name}/{action}?{urlencode(query)}"
    answered: Json = await client.gateway.rest(namespace, "POST", path)
    return answered
