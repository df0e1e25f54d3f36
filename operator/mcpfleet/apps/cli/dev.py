"""`mcpfleet dev`."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
import threading
from bisect import bisect_left
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import click
from platformdirs import user_state_path
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from mcpfleet.api.info import ServiceInfo
from mcpfleet.api.names import KIND, mcp_path, to_label
from mcpfleet.apps.cli import output
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.console.server import serve_console
from mcpfleet.apps.dev.errors import DevError
from mcpfleet.apps.dev.files import Declared, read_files
from mcpfleet.apps.dev.stack import SCRIPTS, Stack
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk.errors import McpFleetError

Row = tuple[str, ...]

_COLUMNS = ("NAMESPACE", "NAME", "STATE", "TRANSPORT", "TOOLS", "MESSAGE")
_REDRAW_SECONDS = 0.2
# Set for some other cluster or operator, these would lead ours there.
_FOREIGN_SETTINGS = (
    "KUBECONFIG CONTEXT NAMESPACE URL TOKEN TOKEN_FILE CA_FILE ENDPOINT PEER_HOST TLS_CERT TLS_KEY"
)


@click.command("dev")
@click.argument("files", nargs=-1, metavar="[FILE]...", type=click.Path(exists=True, path_type=Path))
@option("-n", "--namespace", default="default", show_default=True, help="For services that name none.")
@option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the cluster's state lives. Delete it to start afresh. Default: your state folder.",
)
@option("--port", type=click.IntRange(1, 65535), help="The gateway's port. Default: 8080, or a free one.")
@option("--metrics-port", type=click.IntRange(1, 65535), help="Default: 9090, or a free one.")
@option("--exit-with-stdin", is_flag=True, help="Stop when standard input closes, for a parent program.")
def dev_command(
    files: tuple[Path, ...],
    namespace: str,
    folder: Path | None,
    port: int | None,
    metrics_port: int | None,
    exit_with_stdin: bool,
) -> None:
    """Run an API server and the operator on this machine, until Ctrl-C.

    Each FILE holds manifests or an MCP client's config, or is a folder of such files.
    Your own kubeconfig and cluster are never touched.
    """
    for name in _FOREIGN_SETTINGS.split():
        os.environ.pop(f"MCPFLEET_{name}", None)
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, lambda *_: sys.exit(0))
    if exit_with_stdin:
        threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()
    home = (folder or user_state_path("mcpfleet") / "dev").absolute()
    try:
        declared = read_files(files, namespace)
        output.note(f"Starting a local API server and the operator in {home}")
        with ExitStack() as cleanup:
            stack = Stack(home, cleanup, to_label(namespace), port, metrics_port, usual_ports=not folder)
            declared.notes += stack.apply(declared.manifests)
            asyncio.run(_serve(stack, declared, namespace))
    except (DevError, McpFleetError, OSError) as error:
        raise click.ClickException(output.plain(str(error))) from None


def _stop_when_stdin_closes() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


async def _serve(stack: Stack, declared: Declared, agent: str) -> NoReturn:
    async with FleetClient(kubeconfig=str(stack.admin_kubeconfig)) as client:
        for server in declared.servers:
            try:
                await client.save(agent, server.name, server.spec, server.secret_values)
            except McpFleetError as error:
                declared.notes.append(f"{server.name} is left out: {error}")
        for note in declared.notes:
            output.note(note)
        async with serve_console(client, stack.plane.lasting_port("console")) as console_link:
            stack.publish()
            agents = [each["metadata"]["namespace"] for each in declared.manifests if each["kind"] == KIND]
            if declared.servers or not agents or to_label(agent) in agents:
                agents = [to_label(agent)]
            click.echo(_welcome(stack, agents[0], console_link))
            table = asyncio.create_task(_show_services(client))
            while True:
                stack.require_running()
                if (await asyncio.wait([table], timeout=1))[0]:
                    table.result()


def _welcome(stack: Stack, namespace: str, console_link: str) -> str:
    kubeconfig = str(stack.kubeconfig)
    # In full, since a desktop client has a PATH of its own.
    mcpfleet = shutil.which("mcpfleet", path=os.pathsep.join([SCRIPTS, *os.get_exec_path()])) or "mcpfleet"
    kubectl = [str(stack.plane.programs / "kubectl"), "--kubeconfig", kubeconfig, "get", "mcp", "-A"]
    place = ["-n", namespace, "--kubeconfig", kubeconfig]
    config = {"mcpServers": {"mcpfleet": {"command": mcpfleet, "args": ["connect", *place]}}}
    return output.plain(f"""
mcpfleet is running. Ctrl-C stops it, and its services are kept for next time.

  Endpoint  {stack.url}{mcp_path(namespace)}
  Console   {console_link}
  Metrics   {stack.metrics_url}
  Log       {stack.operator.log}

In another terminal:

  {shlex.join(kubectl)}
  {shlex.join([mcpfleet, "tools", *place])}

In a desktop client's MCP config:

  {json.dumps(config, ensure_ascii=False)}
""")


async def _show_services(client: FleetClient) -> None:
    """On a terminal, a table that is redrawn. Elsewhere, a line for each change."""
    rows: dict[str, Row] = {}
    terminal = Console()
    if not terminal.is_interactive:
        lines = output.Table(*_COLUMNS)
        async for changes in _follow(client, rows):
            lines.print(changes)
        return
    # Redrawn only on a change: a terminal drops the user's selection whenever it is written to.
    live = Live(console=terminal, auto_refresh=False, get_renderable=lambda: _fitted(rows, terminal))
    loop, due = asyncio.get_running_loop(), 0.0
    with live:
        async for _ in _follow(client, rows):
            if loop.time() >= due:
                due = loop.call_later(_REDRAW_SECONDS, live.refresh).when()


async def _follow(client: FleetClient, rows: dict[str, Row]) -> AsyncIterator[list[Row]]:
    """Keeps `rows` current, by uid, and gives those that changed."""
    async for event, subject in client.resources.watch(None):
        manifests = {"SYNC": subject, "LOST": []}.get(event, [subject])
        seen = {each["metadata"]["uid"]: _row(client.info(each)) for each in manifests}
        deleted = {"SYNC": rows.keys() - seen.keys(), "DELETED": rows.keys() & seen.keys()}.get(event, set())
        changes = [(*rows.pop(uid)[:2], "deleted", "", "", "") for uid in deleted]
        if event != "DELETED":
            changes += [row for uid, row in seen.items() if rows.get(uid) != row]
            rows.update(seen)
        if changes:
            yield changes


def _row(info: ServiceInfo) -> Row:
    message = "" if info.status == "healthy" else info.state_metadata.error_message or info.reason or ""
    cells = (info.namespace, info.name, info.status, info.transport_type, info.tool_count, message)
    return tuple(map(output.one_line, cells))


def _fitted(rows: Mapping[str, Row], terminal: Console) -> Table:
    """When they do not all fit, healthy services are the first to be left out."""
    ranked = sorted(rows.values(), key=lambda row: (row[2] == "healthy", row))

    def lines(count: int) -> int:
        return len(terminal.render_lines(_table(ranked, count)))

    counts = range(1, min(len(ranked), terminal.height) + 1)
    return _table(ranked, bisect_left(counts, terminal.height, key=lines))


def _table(rows: Sequence[Row], count: int) -> Table:
    shown = rows[:count]
    caption = f"and {len(rows) - len(shown)} more" if len(shown) < len(rows) else None
    table = Table(*_COLUMNS, box=None, pad_edge=False, caption=caption, caption_justify="left")
    for namespace, name, state, *rest in sorted(shown):
        colour = output.STATE_COLOURS.get(state, "")
        table.add_row(Text(namespace), Text(name), Text(state, colour), *map(Text, rest))
    return table
