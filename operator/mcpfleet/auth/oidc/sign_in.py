"""Puts the parts of company sign-in together."""

import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from mcpfleet.auth.callers.kubernetes import Authenticator
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.oauth.tokens import Client
from mcpfleet.auth.oidc.claims import ClaimMapping
from mcpfleet.auth.oidc.issuer import CompanyIssuer
from mcpfleet.auth.oidc.jwts import JwtAuthenticator
from mcpfleet.auth.oidc.proxy.access_tokens import AccessTokens
from mcpfleet.auth.oidc.proxy.browser import CALLBACK_PATH, BrowserFlow
from mcpfleet.auth.oidc.proxy.clients import Clients
from mcpfleet.auth.oidc.proxy.provider import Provider
from mcpfleet.auth.oidc.proxy.relying_party import RelyingParty
from mcpfleet.auth.oidc.proxy.server import AuthorizationServer
from mcpfleet.auth.oidc.proxy.store import SignInStore
from mcpfleet.auth.oidc.resource import ProtectedResource, is_resource_of
from mcpfleet.gateway.seal import Seal
from mcpfleet.kube.client import Kube
from mcpfleet.kube.leases import Installation
from mcpfleet.net.addresses import AddressPolicy


@dataclass(frozen=True)
class OidcOptions:
    gateway_url: str
    issuer: str
    audience: str | None = None
    mapping: ClaimMapping = field(default_factory=ClaimMapping)
    client: Client | None = None
    scopes: Sequence[str] = ()
    ca: str | None = None


class CompanySignIn:
    def __init__(
        self,
        options: OidcOptions,
        kube: Kube,
        installation: Installation,
        key: bytes,
        leading: Callable[[], bool],
        policy: ReviewPolicy,
        addresses: AddressPolicy,
    ) -> None:
        """`addresses` are those that a client's metadata document may have."""
        url, mapping = options.gateway_url, options.mapping
        issuer = CompanyIssuer(options.issuer, options.scopes, options.ca, policy.clock)
        jwts = JwtAuthenticator(issuer, mapping, partial(_path_of, options), policy)
        self.authenticators: list[Authenticator] = [jwts]
        self.browser: BrowserFlow | None = None
        self.store: SignInStore | None = None
        server = None
        if options.client:
            # Sign-ins end when the issuer or the meaning of its claims changes. Registrations stay.
            terms = (
                "sign-in",
                options.issuer,
                options.client.id,
                mapping.username,
                mapping.groups,
                mapping.prefix,
            )
            seal = Seal(hmac.digest(key, repr(terms).encode(), "sha256"))
            clients = Clients(Seal(hmac.digest(key, b"registration", "sha256")), addresses)
            party = RelyingParty(issuer, options.client, mapping, url + CALLBACK_PATH)
            self.store = SignInStore(kube, installation, seal, leading)
            tokens = AccessTokens(seal, self.store, policy)
            provider = Provider(seal, clients, self.store, tokens, party, policy.wall_clock)
            self.browser = BrowserFlow(url, seal, clients, provider, party)
            self.authenticators.insert(0, tokens)
            server = AuthorizationServer(url, provider, self.browser)
        self.resource = ProtectedResource(url, issuer, server)


def _path_of(options: OidcOptions, audience: str) -> str | None:
    """MCP clients ask for a token for one endpoint's URL, and our own clients for the gateway's."""
    if options.audience and options.audience.rstrip("/") != options.gateway_url:
        return "" if audience == options.audience else None
    if not is_resource_of(options.gateway_url, audience):
        return None
    return audience.removeprefix(options.gateway_url).removesuffix("/")
