"""`mcpfleet pin`."""

import json
import textwrap

import click

from mcpfleet.api import names
from mcpfleet.api.info import Json, pins_of
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import emit, note, output_option, reveal
from mcpfleet.apps.cli.session import client_command, complete_service
from mcpfleet.sdk._client.client import FleetClient, pin_patch


@client_command("pin")
@click.argument("name", shell_complete=complete_service)
@option("--apply", is_flag=True, help="Apply the patch, in place of printing it.")
@output_option("yaml", "json")
async def pin_command(
    client: FleetClient, namespace: str, name: str, apply: bool, output: str | None
) -> None:
    """Approve a service's tools as they are now. From then on a changed or new tool is withheld.

    The definitions to approve go to stderr, and a patch for Git to stdout.
    """
    manifest = await client.stored(namespace, name)
    offered = await client.offered_tools(namespace, name)
    _review(offered, pins_of(manifest["spec"]) or {})
    pins = {tool["name"]: tool["digest"] for tool in offered}
    if apply:
        await client.pin(namespace, name, pins)
        note(f"{name} pinned: {len(pins)} tools")
        return
    identity = {key: manifest["metadata"][key] for key in ("name", "namespace")}
    target = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": identity}
    emit(target | pin_patch(manifest, pins), output or "yaml")


def _review(offered: list[Json], pinned: dict[str, str]) -> None:
    """All of each definition, since any field of it can steer a model."""
    to_approve = [tool for tool in offered if pinned.get(tool["name"]) != tool["digest"]]
    for tool in to_approve:
        definition = json.dumps(tool["definition"], indent=2, ensure_ascii=False)
        heading = f"{'changed' if tool['name'] in pinned else 'new'}: {tool['name']!r}"
        note(reveal(f"{heading}\n{textwrap.indent(definition, '  ')}"))
    gone = sorted(pinned.keys() - {tool["name"] for tool in offered})
    for tool_name in gone:
        note(f"gone: {tool_name!r}")
    note(f"{len(to_approve)} to approve, {len(offered) - len(to_approve)} unchanged, {len(gone)} gone")
