"""`mcpfleet signin` and `mcpfleet signout`."""

import click

from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import note
from mcpfleet.apps.cli.session import Duration, client_command
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.sign_in_file import SignInFile
from mcpfleet.sdk._client.sign_in_flow import Prompt, SignInFlow, open_link, print_link
from mcpfleet.sdk.errors import McpFleetError


def _flow(client: FleetClient) -> SignInFlow:
    if not client.url:
        raise click.UsageError("Name the gateway with --url or MCPFLEET_URL.")
    return SignInFlow(client.url, client.ca_file, SignInFile(client.url))


@client_command("signin")
@option("--client-id", help="A public client at the issuer, if neither it nor the gateway registers clients.")
@option("--port", type=click.IntRange(0, 65535), default=0, help="Of the redirect URI. Default: a free one.")
@option("--browser/--no-browser", default=True, help="Open the link, or only print it.")
@option("--timeout", type=Duration(), default="5m", show_default=True, help="How long to wait for you.")
async def signin_command(
    client: FleetClient, _: str, client_id: str | None, port: int, browser: bool, timeout: float
) -> None:
    """Sign in to a gateway with your company account. Commands with the same --url then call as you."""
    flow = _flow(client)
    if not await flow.offered():
        raise click.ClickException(f"{client.url} has no company sign-in. Use a kubeconfig or a token.")
    async with flow.locked():
        await flow.sign_in(Prompt(open_link if browser else print_link, timeout, client_id, port))
    click.echo(f"Signed in to {client.url}.")


@client_command("signout")
async def signout_command(client: FleetClient, _: str) -> None:
    """End this machine's sign-in to a gateway, and delete its tokens."""
    flow, signed_in = _flow(client), True
    try:
        async with flow.locked():
            signed_in = await flow.sign_out()
    except McpFleetError as error:
        note(str(error))
        raise click.ClickException("The tokens are deleted here, but could not be revoked.") from None
    click.echo(f"Signed out of {client.url}." if signed_in else f"You were not signed in to {client.url}.")
