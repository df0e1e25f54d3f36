"""`mcpfleet logs` and `mcpfleet calls`."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime

import click

from mcpfleet.api.calls import MOST_ITEMS, SLOW_SECONDS, USUAL_CALLS, USUAL_LINES
from mcpfleet.api.info import Json
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import Table, emit, milliseconds, note, output_option, plain
from mcpfleet.apps.cli.session import client_command, complete_service
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient

_POLL_SECONDS = 1
_COUNT = click.IntRange(0, MOST_ITEMS)
_TIMES = {"TOTAL": "totalMs", "WAITING": "waitingMs", "SERVER": "serverMs", "GATEWAY": "gatewayMs"}


async def _polled(read: Callable[[], Awaitable[Json]]) -> AsyncIterator[Json]:
    """An answer every second. It outlasts a restart of the gateway or the API server."""
    lost = False
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            yield await read()
            lost = False
        except (errors.UnavailableError, errors.InterruptedCallError, errors.WaitTimeoutError) as error:
            if not lost:
                note(f"{str(error).rstrip('.')}. Trying again.")
            lost = True


@client_command("logs")
@click.argument("name", shell_complete=complete_service)
@option("-f", "--follow", is_flag=True, help="Then print new lines as they come.")
@option("-p", "--previous", is_flag=True, help="Print the log of the run before the last restart.")
@option("--tail", type=_COUNT, default=USUAL_LINES, help="How many of the last lines to print.")
async def logs_command(
    client: FleetClient, namespace: str, name: str, follow: bool, previous: bool, tail: int
) -> None:
    """Print what a service's server wrote to stderr."""
    if follow and previous:
        raise click.UsageError("The previous run has ended, so it cannot be followed.")

    def show(log: Json, last_note: str | None) -> None:
        click.echo("".join(f"{plain(line)}\n" for line in log["lines"]), nl=False)
        if log["note"] and log["note"] != last_note:
            note(log["note"])

    log = await client.activity.logs(namespace, name, previous=previous, tail=tail)
    show(log, None)
    if follow:
        async for more in _polled(
            lambda: client.activity.logs(namespace, name, tail=MOST_ITEMS, cursor=log["cursor"])
        ):
            show(more, log["note"])
            log.update(more)
    elif tail and not log["lines"] and not log["note"]:
        note("The server has written nothing to stderr.")


@client_command("calls")
@click.argument("name", required=False, shell_complete=complete_service)
@option("--slow", is_flag=True, help=f"Only calls that took {SLOW_SECONDS:g} s or more.")
@option("--failed", is_flag=True, help="Only calls that failed or were refused.")
@option("-f", "--follow", is_flag=True, help="Then print new calls as they end.")
@option("--tail", type=_COUNT, default=USUAL_CALLS, help="How many of the last calls to print.")
@output_option("json", "yaml")
async def calls_command(
    client: FleetClient,
    namespace: str,
    name: str | None,
    slow: bool,
    failed: bool,
    follow: bool,
    tail: int,
    output: str | None,
) -> None:
    """List an agent's recent calls, and where their time went."""
    table = Table("TIME", "SERVICE", "CALL", "CALLER", "OUTCOME", *_TIMES)

    def read() -> Awaitable[Json]:
        limit = MOST_ITEMS if follow else tail
        return client.activity.calls(namespace, name, slow=slow, failed=failed, limit=limit)

    def show(calls: list[Json]) -> None:
        if output and not follow:
            emit(calls, output)
        elif output:
            for call in calls:
                click.echo(("---\n" if output == "yaml" else "") + plain(json.dumps(call)))
        elif calls:
            table.print([_row(call) for call in calls])

    found = await read()
    show(found["calls"][-tail:] if tail else [])
    _note_missing(found, 0)
    if follow:
        seen = dict.fromkeys(call["id"] for call in found["calls"])
        async for more in _polled(read):
            show([call for call in more["calls"] if call["id"] not in seen])
            _note_missing(more, found["missingReplicas"])
            # A replica that misses one answer brings its calls back with the next.
            seen = dict.fromkeys([*(call["id"] for call in more["calls"]), *list(seen)[: 10 * MOST_ITEMS]])
            found = more
    elif not found["calls"] and not output:
        note(f"No {'slow ' * slow}{'failed ' * failed}calls found in {namespace}.")


def _note_missing(found: Json, before: int) -> None:
    if (missing := found["missingReplicas"]) > before:
        note(f"{missing} of the gateway's replicas did not answer, so some calls may be missing.")


def outcome_of(call: Json) -> str:
    return f"{call['outcome']} ({call['reason']})" if call["reason"] else str(call["outcome"])


def _row(call: Json) -> list[object]:
    return [
        datetime.fromisoformat(call["time"]).astimezone().strftime("%b %d %H:%M:%S"),
        call["service"],
        call["name"] if call["method"] == "tools/call" else f"{call['method']} {call['name'] or ''}",
        call["caller"],
        outcome_of(call),
        *(milliseconds(call[key]) for key in _TIMES.values()),
    ]
