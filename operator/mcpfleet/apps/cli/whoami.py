"""`mcpfleet whoami`."""

import click

from mcpfleet.apps.cli.output import emit, one_line, output_option
from mcpfleet.apps.cli.session import client_command
from mcpfleet.sdk._client.client import FleetClient


@client_command("whoami")
@output_option("json", "yaml")
async def whoami_command(client: FleetClient, namespace: str, output: str | None) -> None:
    """Show who the gateway takes you for, and what you may use."""
    label = client.namespace_of(namespace)
    result = await client.gateway.rest(label, "GET", f"/agents/{label}/whoami")
    if output:
        emit(result, output)
        return
    click.echo(f"User:    {one_line(result['user'])}\nGroups:  {one_line(', '.join(result['groups']))}")
    services = [service for agent in result["agents"] for service in agent["services"]]
    click.echo(f"In {label} you may use{':' if services else ' no service.'}")
    for service in services:
        click.echo(f"  {service['name']}: {one_line(', '.join(service['tools'])) or 'no tools'}")
