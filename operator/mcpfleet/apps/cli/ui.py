"""`mcpfleet ui`."""

import asyncio
from contextlib import AsyncExitStack, suppress

import click

from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.session import client_command
from mcpfleet.apps.console.server import serve_console
from mcpfleet.sdk._client.client import FleetClient


@client_command("ui")
@option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1. Default: a free one."
)
@option("--browser/--no-browser", default=True, help="Open the link in a browser.")
async def ui_command(client: FleetClient, namespace: str, port: int, browser: bool) -> None:
    """Serve the web console on this machine. It can do exactly what your kubeconfig or sign-in may."""
    client.namespace = client.namespace_of(namespace)
    if await client.gateway_only(client.namespace):
        server = client.url
        await client.tokens.prepare(client.namespace)
    else:
        server = client.cluster.kube.login.server
    async with AsyncExitStack() as stack:
        try:
            link = await stack.enter_async_context(serve_console(client, port, browser))
        except OSError as error:
            raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}") from None
        click.echo(link)
        click.echo(f"The console for {server}. Whoever has this link acts as you. Ctrl-C stops it.", err=True)
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
