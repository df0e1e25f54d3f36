"""`mcpfleet token`."""

import click

from mcpfleet.api.tokens import LONGEST_SECONDS
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import emit, output_option
from mcpfleet.apps.cli.session import Duration, client_command
from mcpfleet.sdk._client.client import FleetClient

_SHORTEST_SECONDS = 600


@client_command("token")
@option("--service-account", help="Mint this ServiceAccount's token, in place of your own.")
@option(
    "--duration",
    type=Duration(),
    default="1h",
    show_default=True,
    help="Its life, from 10m. Your own lasts at most 1h.",
)
@output_option("json", "yaml")
async def token_command(
    client: FleetClient, namespace: str, service_account: str | None, duration: float, output: str | None
) -> None:
    """Print a gateway token for an agent. Only the gateway accepts it, not the API server."""
    if duration < _SHORTEST_SECONDS:
        raise click.BadParameter("No token is minted for less than 10m.", param_hint="'--duration'")
    label = client.namespace_of(namespace)
    if service_account:
        token, expiry = await client.tokens.mint_for(label, service_account, int(duration))
    elif duration > LONGEST_SECONDS:
        message = "Your own token lasts at most 1h. For a longer one, name a --service-account."
        raise click.BadParameter(message, param_hint="'--duration'")
    else:
        token, expiry = await client.tokens.mint(label, int(duration))
    if output:
        emit({"token": token, "expires": expiry.isoformat()}, output)
    else:
        click.echo(token)
