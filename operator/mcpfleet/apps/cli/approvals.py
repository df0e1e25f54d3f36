"""`mcpfleet approvals`, `approve` and `deny`."""

from datetime import datetime
from urllib.parse import quote, urlencode

import click

from mcpfleet.api.info import Json
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import Table, age, emit, note, one_line, output_option, reveal
from mcpfleet.apps.cli.session import client_command
from mcpfleet.sdk._client.client import FleetClient

_SHORT_ARGUMENTS = 80
_reason = option("--reason", default="", help="What to tell the caller.")


@client_command("approvals")
@click.argument("name", required=False)
@output_option("json", "yaml", "name")
async def approvals_command(
    client: FleetClient, namespace: str, name: str | None, output: str | None
) -> None:
    """List the calls that you may approve, and your own that need approval. With NAME, show one in full."""
    label = client.namespace_of(namespace)
    found = await client.gateway.rest(label, "GET", f"/agents/{label}/approvals")
    approvals = [each for each in found if name in (None, each["name"])]
    if name and not approvals:
        raise click.ClickException(f"There is no approval {one_line(name)} for you in {label}.")
    if output == "name":
        click.echo("".join(f"{each['name']}\n" for each in approvals), nl=False)
    elif output:
        emit(approvals[0] if name else approvals, output)
    elif name:
        _describe(approvals[0])
    elif approvals:
        Table("NAME", "PHASE", "CALLER", "SERVICE", "TOOL", "AGE", "ARGUMENTS").print(
            list(map(_row, approvals))
        )
    else:
        note(f"There are no approvals for you in {label}.")


@client_command("approve")
@click.argument("name")
@_reason
async def approve_command(client: FleetClient, namespace: str, name: str, reason: str) -> None:
    """Let a waiting call run, once."""
    await _decide(client, namespace, name, "approve", reason)


@client_command("deny")
@click.argument("name")
@_reason
async def deny_command(client: FleetClient, namespace: str, name: str, reason: str) -> None:
    """Refuse a waiting call."""
    await _decide(client, namespace, name, "deny", reason)


async def _decide(client: FleetClient, agent: str, name: str, action: str, reason: str) -> None:
    label = client.namespace_of(agent)
    path = f"/agents/{label}/approvals/{quote(name, safe='')}/{action}?{urlencode({'reason': reason})}"
    _describe(await client.gateway.rest(label, "POST", path))


def _row(approval: Json) -> list[object]:
    arguments = reveal(approval["arguments"])
    if len(arguments) > _SHORT_ARGUMENTS or "  " in arguments:  # A table would close up the spaces.
        arguments = f"(see `mcpfleet approvals {approval['name']}`)"
    waited = age(datetime.fromisoformat(approval["created_at"]))
    return [
        *(reveal(approval[key]) for key in ("name", "phase", "caller", "service", "tool")),
        waited,
        arguments,
    ]


def _describe(approval: Json) -> None:
    """The arguments come last and whole, with invisible characters spelled out."""
    fields = {key.replace("_", " ").capitalize(): approval[key] for key in _DESCRIBED if approval[key]}
    for label, text in fields.items():
        click.echo(f"{label + ':':<12}{one_line(reveal(text))}")
    click.echo(f"{'Arguments:':<12}{reveal(approval['arguments'])}")


_DESCRIBED = ("name", "phase", "decided_by", "reason", "expires_at", "caller", "service", "tool")
