"""The authorization code flow with PKCE. Its two halves may run in different processes."""

import json
import secrets
from collections.abc import Mapping, Sequence

from authlib.common.urls import add_params_to_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from yarl import URL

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
from mcpfleet.net.addresses import is_loopback_url
from mcpfleet.runtime.failure import Failure


class PendingLogin(Private):
    """What the first half leaves for the second. It holds secrets."""

    state: str
    verifier: str
    redirect_uri: str
    issuer: str
    issuer_names_itself: bool
    token_url: str
    revocation_url: str | None
    resource: str | None
    extra_scopes: tuple[str, ...]
    client: Client


class _Registered(Private):
    client_id: str
    client_secret: str | None = None


async def begin_login(
    web: Web, grant: Login, client: Client | None, redirect_uri: str, extra_scopes: Sequence[str] = ()
) -> tuple[str, PendingLogin]:
    """Returns the URL of the page on which the person consents."""
    resource, issuer = await _discover(web, grant, client)
    if not issuer.authorization_endpoint:
        raise Failure("OAuthDiscoveryFailed", f"{issuer.issuer} offers no authorization code flow.")
    if not (grant.assume_pkce or "S256" in (issuer.code_challenge_methods_supported or [])):
        raise Failure(
            "PkceNotSupported",
            f"{issuer.issuer} does not say that it supports PKCE. If you know that it does, as Entra ID "
            "does, set auth.login.assumePkce.",
        )
    scopes = list(dict.fromkeys([*resource.scopes, *extra_scopes]))
    # Asking for offline_access alone would replace the issuer's default scopes.
    if scopes and "offline_access" not in scopes and "offline_access" in (issuer.scopes_supported or []):
        scopes.append("offline_access")
    pending = PendingLogin(
        state=secrets.token_urlsafe(),
        verifier=secrets.token_urlsafe(48),
        redirect_uri=redirect_uri,
        issuer=issuer.issuer,
        issuer_names_itself=bool(issuer.authorization_response_iss_parameter_supported),
        token_url=issuer.token_endpoint,
        revocation_url=issuer.revocation_endpoint,
        resource=resource.indicator,
        extra_scopes=tuple(extra_scopes),
        client=client or await _register(web, issuer, redirect_uri, scopes, grant.per_caller),
    )
    query = {
        "prompt": "consent" if "offline_access" in scopes else None,  # OpenID Connect asks for both.
        **grant.parameters,
        "response_type": "code",
        "client_id": pending.client.id,
        "redirect_uri": redirect_uri,
        "scope": " ".join(scopes),
        "state": pending.state,
        "resource": resource.indicator,
        "audience": grant.audience,
        "code_challenge": create_s256_code_challenge(pending.verifier),
        "code_challenge_method": "S256",
    }
    given = [(name, text) for name, text in query.items() if text]
    return add_params_to_uri(issuer.authorization_endpoint, given), pending


async def finish_login(web: Web, pending: PendingLogin, answer: Mapping[str, str]) -> StoredLogin:
    """`answer` is the query with which the browser came back to the redirect URI."""
    parameters = {
        "code": _code_from(answer, pending),
        "code_verifier": pending.verifier,
        "redirect_uri": pending.redirect_uri,
        "resource": pending.resource,
    }
    return StoredLogin(
        id=secrets.token_hex(8),
        server=bare(web.server),
        issuer=pending.issuer,
        token_url=pending.token_url,
        revocation_url=pending.revocation_url,
        resource=pending.resource,
        extra_scopes=pending.extra_scopes,
        client=pending.client,
        token=await TokenClient(pending.client).request(
            web, pending.token_url, "authorization_code", parameters
        ),
    )


def _code_from(answer: Mapping[str, str], pending: PendingLogin) -> str:
    if not secrets.compare_digest(answer.get("state", "").encode(errors="replace"), pending.state.encode()):
        raise Failure("StateMismatch", "The browser's answer belongs to another login.")
    # RFC 9207. Nothing in an answer from another issuer is used or shown.
    if answer.get("iss", None if pending.issuer_names_itself else pending.issuer) != pending.issuer:
        raise Failure("IssuerMismatch", f"The browser's answer did not come from {pending.issuer}.")
    if not answer.get("code"):
        cause = ": ".join(answer[key] for key in ("error", "error_description") if key in answer)
        raise Failure("LoginRefused", f"{pending.issuer} granted nothing ({cause[:300] or 'no code'}).")
    return answer["code"]


async def _discover(web: Web, grant: Login, client: Client | None) -> tuple[Resource, Issuer]:
    try:
        resource = await discover_resource(web, grant)
    except Failure as failure:
        # A Service's name does not resolve on a laptop, and then the issuer is enough.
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


async def _register(web: Web, issuer: Issuer, redirect_uri: str, scopes: list[str], personal: bool) -> Client:
    if not issuer.registration_endpoint:
        use = "name its Secret in auth.login.secretName" if personal else "pass --client-id and --port"
        raise Failure(
            "ClientRequired",
            f"{issuer.issuer} does not register clients. Register one there with a redirect URI like "
            f"{redirect_uri}, and {use}.",
        )
    supported = issuer.token_endpoint_auth_methods_supported or ["none"]
    methods = [method for method in ("none", "client_secret_post") if method in supported]
    metadata = {
        "client_name": "mcpfleet",
        "application_type": "native" if is_loopback_url(URL(redirect_uri)) else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": next(iter(methods), "client_secret_basic"),
    }
    # Some issuers grant only the scopes that a client registered. Others refuse to register an API's scopes.
    offers = [metadata | {"scope": " ".join(scopes)}, metadata] if scopes else [metadata]
    url = parse_url(issuer.registration_endpoint)
    for offer in offers:
        reply = await web.request("POST", url, {"Content-Type": "application/json"}, json.dumps(offer))
        if registered := reply.parse(_Registered):
            return Client(id=registered.client_id, secret=registered.client_secret)
        if reply.status not in (400, 403, 422):
            break
    raise refusal(reply, f"Registering a client at {bare(url)}")
