"""The authorization code flow with PKCE, on the machine of the person who consents."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web as http
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from mcpfleet.api.auth import Login
from mcpfleet.auth.oauth.discovery import (
    Issuer,
    Resource,
    check_issuer,
    configured_resource,
    discover_issuer,
    discover_resource,
)
from mcpfleet.auth.oauth.login_secret import StoredLogin
from mcpfleet.auth.oauth.tokens import Client, Private, TokenClient, refusal
from mcpfleet.auth.oauth.web import Web, bare, parse_url
from mcpfleet.runtime.failure import Failure

CacheEntry = Mapping[str, str]


class _Registered(Private):
    client_id: str
    client_secret: str | None = None


async def _discover(web: Web, grant: Login, client: Client | None) -> tuple[Resource, Issuer]:
    try:
        resource = await discover_resource(web, grant)
    except Failure as failure:
        # A Service's name does not resolve on a laptop; the issuer is enough.
        if not (grant.issuer and failure.reason == "DnsFailure"):
            raise
        resource = configured_resource(web, grant)
    if grant.issuer or (client and client.secret):
        return resource, await discover_issuer(web, check_issuer(resource, grant.issuer))
    # Before protected-resource metadata, a server was its own issuer.
    name = next(iter(resource.issuers), str(web.server.origin()))
    if web.server.scheme == "https" and parse_url(name).scheme != "https":
        raise Failure("OAuthDiscoveryFailed", f"The server names the issuer {name[:200]!r}, without https.")
    return resource, await discover_issuer(web, name)


async def _register(web: Web, issuer: Issuer, redirect_uri: str) -> Client:
    if not issuer.registration_endpoint:
        raise Failure(
            "ClientRequired",
            f"{issuer.issuer} does not register clients. Register one there with a redirect URI like "
            f"{redirect_uri}, and pass --client-id and --port.",
        )
    supported = issuer.token_endpoint_auth_methods_supported or ["none"]
    methods = [method for method in ("none", "client_secret_post") if method in supported]
    metadata = {
        "client_name": "mcpfleet",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": next(iter(methods), "client_secret_basic"),
    }
    url = parse_url(issuer.registration_endpoint)
    reply = await web.request("POST", url, {"Content-Type": "application/json"}, json.dumps(metadata))
    if registered := reply.parse(_Registered):
        return Client(id=registered.client_id, secret=registered.client_secret)
    raise refusal(reply, f"Registering a client at {bare(url)}")


@asynccontextmanager
async def _callback(port: int, state: str) -> AsyncIterator[tuple[str, asyncio.Future[CacheEntry]]]:
    """A redirect URI on loopback, and the query with which the browser comes back to it."""
    answer: asyncio.Future[CacheEntry] = asyncio.get_running_loop().create_future()

    async def returned(request: http.Request) -> http.Response:
        if answer.done() or not secrets.compare_digest(
            request.query.get("state", "").encode(), state.encode()
        ):
            return http.Response(status=400, text="This is not the login that mcpfleet is waiting for.")
        answer.set_result(request.query)
        return http.Response(text="You can close this tab. The result is in your terminal.")

    application = http.Application()
    application.router.add_get("/callback", returned)
    runner = http.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await http.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise Failure("PortInUse", f"Cannot listen on port {port}: {error.strerror}.") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/callback", answer
    finally:
        await runner.cleanup()


def code_from(answer: CacheEntry, issuer: Issuer) -> str:
    # RFC 9207. Nothing in an answer from another issuer is used or shown.
    unnamed = None if issuer.authorization_response_iss_parameter_supported else issuer.issuer
    if answer.get("iss", unnamed) != issuer.issuer:
        raise Failure("IssuerMismatch", f"The browser's answer did not come from {issuer.issuer}.")
    if not answer.get("code"):
        cause = ": ".join(answer[key] for key in ("error", "error_description") if key in answer)
        raise Failure("LoginRefused", f"{issuer.issuer} granted nothing ({cause[:300] or 'no code'}).")
    return answer["code"]


async def log_in(
    web: Web, grant: Login, client: Client | None, port: int, visit: Callable[[str], object]
) -> StoredLogin:
    """Calls `visit` with the page on which the person consents, and waits until they have."""
    resource, issuer = await _discover(web, grant, client)
    if not issuer.authorization_endpoint or "S256" not in (issuer.code_challenge_methods_supported or []):
        raise Failure("PkceNotSupported", f"{issuer.issuer} offers no authorization code flow with PKCE.")
    scopes = resource.scopes
    # Asking for offline_access alone would replace the issuer's default scopes.
    if scopes and "offline_access" not in scopes and "offline_access" in (issuer.scopes_supported or []):
        scopes = [*scopes, "offline_access"]
    state, verifier = secrets.token_urlsafe(), secrets.token_urlsafe(48)

    async with _callback(port, state) as (redirect_uri, answer):
        client = client or await _register(web, issuer, redirect_uri)
        visit(
            prepare_grant_uri(
                issuer.authorization_endpoint,
                client.id,
                "code",
                redirect_uri,
                scopes,
                state,
                resource=resource.indicator,
                code_challenge=create_s256_code_challenge(verifier),
                code_challenge_method="S256",
                # OpenID Connect ignores offline_access without it.
                prompt="consent" if "offline_access" in scopes else None,
            )
        )
        code = code_from(await answer, issuer)

    parameters = {
        "code": code,
        "code_verifier": verifier,
        "redirect_uri": redirect_uri,
        "resource": resource.indicator,
    }
    return StoredLogin(
        id=secrets.token_hex(8),
        server=bare(web.server),
        issuer=issuer.issuer,
        token_url=issuer.token_endpoint,
        resource=resource.indicator,
        client=client,
        token=await TokenClient(client).request(web, issuer.token_endpoint, "authorization_code", parameters),
    )
