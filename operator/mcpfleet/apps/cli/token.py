"""`mcpfleet token`."""

import click

from mcpfleet.api.names import CALLER_ACCOUNT
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import emit, output_option
from mcpfleet.apps.cli.session import Duration, client_command
from mcpfleet.sdk._client.client import FleetClient

_SHORTEST_SECONDS = 600


@client_command("token")
@option("--service-account", default=CALLER_ACCOUNT, show_default=True, help="Whose token to mint.")
@option("--duration", type=Duration(), default="1h", show_default=True, help="Its life, from 10m.")
@output_option("json", "yaml")
async def token_command(
    client: FleetClient, namespace: str, service_account: str, duration: float, output: str | None
) -> None:
    """Print a gateway token for an agent. Only the gateway accepts it, not the API server."""
    if duration < _SHORTEST_SECONDS:
        raise click.BadParameter("Kubernetes mints no token for less than 10m.", param_hint="'--duration'")
    token, expiry = await client.tokens.mint(client.namespace_of(namespace), service_account, int(duration))
    if output:
        emit({"token": token, "expires": expiry.isoformat()}, output)
    else:
        click.echo(token)
