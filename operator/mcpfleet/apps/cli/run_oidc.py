"""The options of `mcpfleet run` for company sign-in."""

from pathlib import Path

import click
from yarl import URL

from mcpfleet.apps.cli.options import F, option
from mcpfleet.apps.operator.settings import Settings
from mcpfleet.kube.login import is_loopback

_OPTIONS = [
    option(
        "--oidc-issuer", type=str.strip, metavar="URL", help="Accept this OpenID Connect issuer's tokens."
    ),
    option("--oidc-audience", help="The aud that its tokens must have.  [default: the gateway's URL]"),
    option("--oidc-username-claim", default="sub", metavar="CLAIM", help="The claim that names a person."),
    option("--oidc-groups-claim", default="groups", metavar="CLAIM", help="The claim with their groups."),
    option("--oidc-prefix", default="oidc:", help="Put before those names and groups."),
    option("--oidc-scopes", metavar="SCOPES", help="To ask for.  [default: openid, email, profile, groups]"),
    option(
        "--oidc-client-id", help="The gateway's client at the issuer. It then signs MCP clients in itself."
    ),
    option("--oidc-client-secret", type=str.strip, help="Its secret. Prefer the variable."),
    option(
        "--oidc-ca-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A private CA of the issuer.",
    ),
]


def oidc_options(command: F) -> F:
    for add in reversed(_OPTIONS):
        command = add(command)
    return command


def check_oidc(settings: Settings) -> None:
    if settings.oidc_client_secret and not settings.oidc_client_id:
        raise click.UsageError("--oidc-client-secret needs --oidc-client-id.")
    if not settings.oidc_issuer:
        if settings.oidc_client_id or settings.oidc_audience:
            raise click.UsageError("--oidc-client-id and --oidc-audience need --oidc-issuer.")
        return
    if not _is_secure(settings.oidc_issuer, plain_loopback=settings.local):
        raise click.UsageError(
            "--oidc-issuer must be an https URL with no query. Under --local, http on loopback will do."
        )
    if settings.oidc_prefix.startswith("system:"):
        raise click.UsageError("--oidc-prefix cannot start with system:, which is Kubernetes' own.")
    secure = _is_secure(settings.public_url, plain_loopback=True)
    if settings.oidc_client_id and not (secure and URL(settings.public_url).path == "/"):
        raise click.UsageError(
            "With --oidc-client-id, --endpoint must be the https URL at which people reach the gateway, "
            "with no path."
        )


def _is_secure(text: str, plain_loopback: bool) -> bool:
    try:
        url = URL(text)
        local = url.scheme == "http" and plain_loopback and is_loopback(text)
    except ValueError:
        return False
    return (url.scheme == "https" or local) and bool(url.host) and not (url.query or url.fragment or url.user)
