"""Finds out who issues a server's tokens, and for which resource (RFC 9728 and RFC 8414)."""

from collections.abc import Iterable
from dataclasses import dataclass

from mcp.client.auth.utils import (
    build_oauth_authorization_server_metadata_discovery_urls as issuer_document_urls,
)
from mcp.client.auth.utils import (
    build_protected_resource_metadata_discovery_urls as resource_document_urls,
)
from mcp.client.auth.utils import issuers_match
from mcp.shared.auth_utils import check_resource_allowed
from pydantic import BaseModel

from mcpfleet.api.auth import Grant
from mcpfleet.auth.oauth.web import Document, Web, bare, parse_url
from mcpfleet.protocol.challenges import challenge_parameter
from mcpfleet.runtime.failure import Failure

_PING = '{"jsonrpc":"2.0","id":0,"method":"ping"}'
_PING_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class _ResourceDocument(BaseModel):
    resource: str
    authorization_servers: list[str] | None = None
    scopes_supported: list[str] | None = None


class Issuer(BaseModel):
    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


@dataclass(frozen=True)
class Resource:
    """What to ask for, and the issuers that the server says it trusts."""

    indicator: str | None
    scopes: list[str]
    issuers: list[str]


def configured_resource(web: Web, grant: Grant) -> Resource:
    return Resource((grant.resource or bare(web.server)) if grant.send_resource else None, grant.scopes, [])


async def _first_document(web: Web, urls: Iterable[str], model: type[Document]) -> Document | None:
    for text in urls:
        url = parse_url(text)
        reply = await web.request("GET", url)
        if reply.status >= 500 or reply.status == 429:
            raise Failure("OAuthDiscoveryFailed", f"{bare(url)} answered HTTP {reply.status}.")
        if reply.status == 200 and (document := reply.parse(model)):
            return document
    return None


async def discover_resource(web: Web, grant: Grant) -> Resource:
    server = bare(web.server)
    challenge = (await web.request("POST", web.server, _PING_HEADERS, _PING)).challenge
    urls = resource_document_urls(challenge_parameter(challenge, "resource_metadata"), server)
    document = await _first_document(web, urls, _ResourceDocument) or _ResourceDocument(resource=server)
    # Otherwise a server could have us fetch, and hand it, a token for some other API.
    chosen_by_server = grant.send_resource and not grant.resource
    if chosen_by_server and not check_resource_allowed(server, bare(parse_url(document.resource))):
        raise Failure(
            "ResourceMismatch",
            f"The server asks for tokens for {document.resource[:200]!r}, which is not its url. "
            "If that is right, set it as resource under spec.auth.",
        )
    asked = (challenge_parameter(challenge, "scope") or "").split() or document.scopes_supported or []
    indicator = (grant.resource or document.resource) if grant.send_resource else None
    return Resource(indicator, grant.scopes or asked, document.authorization_servers or [])


def check_issuer(resource: Resource, allowed: str | None) -> str:
    """Returns the issuer `allowed`. Raises `Failure` if it is unset, or if the server does not trust it."""
    if allowed and (not resource.issuers or any(issuers_match(allowed, named) for named in resource.issuers)):
        return allowed
    named = ", ".join(repr(issuer[:200]) for issuer in resource.issuers[:3]) or "no issuer"
    raise Failure(
        "IssuerNotAllowed",
        f"The server names {named}, and the spec allows {allowed or 'none'}. "
        "Set issuer under spec.auth to the authorization server that you trust with these credentials.",
    )


async def discover_issuer(web: Web, name: str) -> Issuer:
    secure = parse_url(name).scheme == "https"
    issuer = await _first_document(web, issuer_document_urls(name, ""), Issuer)
    if issuer is None:
        raise Failure("OAuthDiscoveryFailed", f"{name[:200]} publishes no OAuth or OpenID Connect metadata.")
    if not issuers_match(issuer.issuer, name):
        raise Failure(
            "OAuthDiscoveryFailed", f"The metadata at {name[:200]} is that of {issuer.issuer[:200]!r}."
        )
    optional = issuer.authorization_endpoint, issuer.registration_endpoint, issuer.revocation_endpoint
    for endpoint in (issuer.token_endpoint, *optional):
        if endpoint is not None and parse_url(endpoint).scheme != "https" and secure:
            raise Failure("OAuthDiscoveryFailed", f"{name[:200]} names {endpoint[:200]!r}, without https.")
    return issuer
