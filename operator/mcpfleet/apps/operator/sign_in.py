"""Company sign-in, from the operator's options. This module is imported only with --oidc-issuer."""

from mcpfleet.apps.operator.settings import CannotStart, Settings
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.oauth.tokens import Client
from mcpfleet.auth.oidc.claims import ClaimMapping
from mcpfleet.auth.oidc.sign_in import CompanySignIn, OidcOptions
from mcpfleet.kube.client import Kube
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.kube.leases import Installation
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.tls import TlsMaterial, tls_context
from mcpfleet.runtime.failure import Failure


def company_sign_in(
    settings: Settings,
    kube: Kube,
    installation: Installation,
    key: bytes,
    election: LeaderElector,
    reviews: ReviewPolicy,
    addresses: AddressPolicy,
) -> CompanySignIn:
    options, strangers = _options(settings), addresses.for_strangers()
    return CompanySignIn(options, kube, installation, key, lambda: election.leading, reviews, strangers)


def _options(settings: Settings) -> OidcOptions:
    assert settings.oidc_issuer
    ca, client_id = None, settings.oidc_client_id
    if settings.oidc_ca_file:
        ca = settings.oidc_ca_file.read_bytes().replace(b"\0", b"").decode("ascii", "ignore")
        try:
            tls_context(TlsMaterial(ca))
        except Failure:
            raise CannotStart(f"--oidc-ca-file {settings.oidc_ca_file} holds no PEM certificate.") from None
    return OidcOptions(
        settings.public_url,
        settings.oidc_issuer,
        settings.oidc_audience,
        ClaimMapping(settings.oidc_username_claim, settings.oidc_groups_claim, settings.oidc_prefix),
        Client(id=client_id, secret=settings.oidc_client_secret or None) if client_id else None,
        (settings.oidc_scopes or "").replace(",", " ").split(),
        ca,
    )
