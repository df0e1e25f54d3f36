"""`mcpfleet can-i`."""

from collections.abc import Sequence
from urllib.parse import urlencode

import click

from mcpfleet.apps.cli.output import emit, one_line, output_option
from mcpfleet.apps.cli.session import client_command, complete_tool
from mcpfleet.sdk._client.client import FleetClient


@client_command("can-i")
@click.argument("tool", shell_complete=complete_tool)
@click.option(
    "--as", "user", metavar="USER", help="Ask about this user. It takes the right to update services."
)
@click.option(
    "--as-group", "groups", metavar="GROUP", multiple=True, help="A group of that user. Repeatable."
)
@click.option("--arguments", metavar="JSON", help="The call's arguments, for rules with a condition.")
@output_option("json", "yaml")
async def can_i_command(
    client: FleetClient,
    namespace: str,
    tool: str,
    user: str | None,
    groups: Sequence[str],
    arguments: str | None,
    output: str | None,
) -> None:
    """Say whether a tool may be called, and which rule decides. The exit status is 1 for no."""
    if groups and not user:
        raise click.UsageError("--as-group needs --as.")
    given = {"tool": tool, "user": user, "groups": "\n".join(groups) or None, "arguments": arguments}
    query = urlencode({key: item for key, item in given.items() if item is not None})
    label = client.namespace_of(namespace)
    result = await client.gateway.rest(label, "GET", f"/agents/{label}/can-i?{query}")
    if output:
        emit(result, output)
    else:
        click.echo("\n".join(map(one_line, [result["answer"], *result["reasons"]])))
    if result["answer"] == "no":
        raise click.exceptions.Exit(1)
