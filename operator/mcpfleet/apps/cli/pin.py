"""`mcpfleet pin`."""

from collections import Counter
from collections.abc import Sequence

import click

from mcpfleet.api import names
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import emit, note, output_option, reveal
from mcpfleet.apps.cli.session import client_command, complete_service
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.pins import ToolReview, pin_patch, review, unpin_patch


@client_command("pin")
@click.argument("name", shell_complete=complete_service)
@click.option("--tool", "only", multiple=True, metavar="TOOL", help="Approve only this tool. Repeatable.")
@click.option("--remove", is_flag=True, help="Remove the pins: those of each --tool, or else all of them.")
@option("--apply", is_flag=True, help="Apply the patch, in place of printing it.")
@output_option("yaml", "json")
async def pin_command(
    client: FleetClient,
    namespace: str,
    name: str,
    only: Sequence[str],
    remove: bool,
    apply: bool,
    output: str | None,
) -> None:
    """Approve a service's tools as they are now. From then on a changed or new tool is withheld.

    What changed since the last approval goes to stderr, and a patch for Git to stdout.
    """
    service = await client.stored(namespace, name)
    identity = {key: service["metadata"][key] for key in ("name", "namespace")}
    if remove and not only:
        patch, done = unpin_patch(), "unpinned"
        if apply:
            await client.unpin(namespace, name)
    else:
        offered = await client.offered_tools(namespace, name)
        chosen = _chosen(review(service, offered), only, name)
        withdraw = [tool.name for tool in chosen if remove or tool.change == "gone"]
        approved = {tool.name for tool in chosen}.difference(withdraw)
        approve = [tool for tool in offered if tool["name"] in approved]
        if not remove:
            _show(chosen)
        patch = pin_patch(service, approve, withdraw)
        count = sum(map(bool, patch["spec"]["tools"]["pins"].values()))
        done = f"pinned: {count} tool{'s' * (count != 1)}"
        if apply:
            await client.pin(namespace, name, approve, withdraw)
    if apply:
        note(f"{name} {done}")
    else:
        patch["metadata"] = identity | patch["metadata"]
        emit({"apiVersion": names.API_VERSION, "kind": names.KIND} | patch, output or "yaml")


def _chosen(tools: list[ToolReview], only: Sequence[str], service: str) -> list[ToolReview]:
    known = [tool.name for tool in tools]
    for wanted in only:
        if wanted not in known:
            raise errors.not_found(f"tool of {service}", wanted, known)
    return [tool for tool in tools if not only or tool.name in only]


def _show(tools: list[ToolReview]) -> None:
    """Prints all of each definition, since any field of it can steer a model."""
    for tool in tools:
        if tool.change != "unchanged":
            unknown = ["  (The approved definition was not kept.)"] * (
                tool.change != "new" and not tool.compared
            )
            lines = [f"{line[0]} {line[1:]}" for line in tool.lines]
            note(reveal("\n".join([f"{tool.change}: {tool.name!r}", *unknown, *lines])))
    count = Counter(tool.change for tool in tools)
    note(
        f"{count['new'] + count['changed']} to approve, {count['unchanged']} unchanged, {count['gone']} gone"
    )
