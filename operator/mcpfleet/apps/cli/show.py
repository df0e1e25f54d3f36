"""`mcpfleet list` and `mcpfleet get`."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

import click

from mcpfleet.api.info import Json, ServiceInfo, pins_of
from mcpfleet.api.redact import redacted
from mcpfleet.apps.cli.activity import outcome_of
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import (
    Table,
    age,
    emit,
    milliseconds,
    note,
    one_line,
    output_option,
    plain,
    state_text,
)
from mcpfleet.apps.cli.session import client_command, complete_service
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.freshness import CHECK_SECONDS, Writer, doubts
from mcpfleet.sdk.errors import McpFleetError

Columns = dict[str, Callable[[ServiceInfo], object]]

_LABEL_WIDTH = 16
_NAMESPACE: Columns = {"NAMESPACE": lambda info: info.namespace}
_USUAL: Columns = {
    "NAME": lambda info: info.name,
    "STATE": lambda info: info.status,
    "REASON": lambda info: "ToolsDrifted" if info.drifted and info.status == "healthy" else info.reason,
    "TRANSPORT": lambda info: info.transport_type,
    "TOOLS": lambda info: info.tool_count,
    "LATENCY": lambda info: milliseconds(info.state_metadata.response_time if info.ready else None),
    "AGE": lambda info: age(info.created),
}
_WIDE: Columns = {
    "FAILURES": lambda info: info.state_metadata.consecutive_failures,
    "PROTOCOL": lambda info: info.protocol_version,
    "TARGET": lambda info: _target(info),
    "MESSAGE": lambda info: info.state_metadata.error_message,
}


@client_command("list")
@option("-A", "--all-namespaces", is_flag=True, help="List every namespace that you may read.")
@option("-w", "--watch", is_flag=True, help="Then print each change.")
@option("--no-headers", is_flag=True, help="Leave out the first line.")
@output_option("json", "yaml", "wide", "name")
async def list_command(
    client: FleetClient,
    namespace: str,
    all_namespaces: bool,
    watch: bool,
    no_headers: bool,
    output: str | None,
) -> None:
    """List services and their state."""
    agent = None if all_namespaces else namespace
    columns = (_NAMESPACE if all_namespaces else {}) | _USUAL | (_WIDE if output == "wide" else {})
    table = Table(*columns, show_headers=not no_headers)

    def show(manifests: Sequence[Object], deleted: bool = False) -> None:
        # The usual columns show no config, so they need not pay for redacting it.
        services = [client.info(redacted(manifest) if output else manifest) for manifest in manifests]
        if output == "name":
            click.echo("".join(f"{one_line(info.name)}\n" for info in services), nl=False)
        elif output in ("json", "yaml") and not watch:
            emit([info.to_dict() for info in services], output)
        elif output in ("json", "yaml"):
            for info in services:
                click.echo("---\n" if output == "yaml" else "", nl=False)
                emit(info.to_dict() | {"deleted": deleted}, output)
        elif services:
            cells = columns | ({"STATE": lambda _: "deleted"} if deleted else {})
            table.print([[cell(info) for cell in cells.values()] for info in services])

    if watch:
        seen: dict[str, Object] = {}
        checking = asyncio.create_task(_note_staleness_changes(client, seen))
        try:
            return await _follow(client, agent, seen, show)
        finally:
            checking.cancel()
    manifests = await client.list_manifests(agent)
    show(manifests)
    if not manifests and output not in ("json", "yaml"):
        note("No services found." if all_namespaces else f"No services found in {namespace}.")
    if manifests and all("notLive" in manifest for manifest in manifests):
        _note_not_live(manifests[0]["notLive"]["message"])
    elif all_namespaces:
        await _note_absent_gateway(client, manifests)
    for line in await _staleness(client, manifests):
        note(line)


async def _note_absent_gateway(client: FleetClient, stored: Sequence[Object]) -> None:
    written = next((each for each in stored if "state" in each.get("status", {})), None)
    if written and (cause := await client.gateway.absence(written["metadata"]["namespace"])):
        _note_not_live(cause)


async def _staleness(client: FleetClient, stored: Iterable[Object]) -> list[str]:
    """One line for each operator that has stopped writing these statuses."""
    writers = [(each["metadata"]["namespace"], Writer.of(each)) for each in stored if "live" not in each]
    namespaces = defaultdict(list)
    for namespace, doubt in sorted((await doubts(client.cluster, writers)).items()):
        if doubt.stale:
            namespaces[doubt.message].append(namespace)
    return [f"The status in {', '.join(each)} is out of date. {cause}" for cause, each in namespaces.items()]


async def _note_staleness_changes(client: FleetClient, seen: Mapping[str, Object]) -> NoReturn:
    before: list[str] = []
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        with suppress(McpFleetError):  # The watch reports a lost API server.
            if (lines := await _staleness(client, list(seen.values()))) != before:
                note("\n".join(lines) or "The status is current again.")
            before = lines


def _note_not_live(cause: str) -> None:
    note(f"This is the status that the operator last stored. {cause.splitlines()[0]}")


async def _follow(
    client: FleetClient,
    agent: str | None,
    seen: dict[str, Object],
    show: Callable[[Sequence[Object], bool], None],
) -> None:
    """Shows each change, and keeps `seen` current, by uid."""
    lost = False
    async for event, subject in client.watch(agent):
        if event == "LOST":
            if not lost:
                note(f"{subject}. Trying again.")
        elif event == "SYNC":
            before = dict(seen)
            seen.clear()
            seen.update((manifest["metadata"]["uid"], manifest) for manifest in subject)
            show([manifest for uid, manifest in before.items() if uid not in seen], True)
            show([manifest for uid, manifest in seen.items() if manifest != before.get(uid)], False)
            await _note_absent_gateway(client, subject)
        elif event == "DELETED":
            seen.pop(subject["metadata"]["uid"], None)
            show([subject], True)
        else:
            seen[subject["metadata"]["uid"]] = subject
            show([subject], False)
        lost = event == "LOST"


@client_command("get")
@click.argument("name", shell_complete=complete_service)
@output_option("json", "yaml", "wide")
async def get_command(client: FleetClient, namespace: str, name: str, output: str | None) -> None:
    """Show one service in full."""
    manifest = await client.manifests.one(client.namespace_of(namespace), name)
    info = client.info(redacted(manifest))
    if output in ("json", "yaml"):
        emit(info.to_dict(), output)
    else:
        version = manifest.get("status", {}).get("classVersion")
        facts = _facts(info, version) | (await _call_facts(client, namespace, name) if info.live else {})
        for label, value in facts.items():
            if value not in (None, ""):
                click.echo(f"{label + ':':<{_LABEL_WIDTH}}{_fact_text(label, value)}")
        if info.conditions:
            click.echo()
            said, rows = {info.state_metadata.error_message: "See Error."}, []
            for each in info.conditions:
                message = each.get("message", "")
                rows.append([each["type"], each["status"], each["reason"], said.get(message, message)])
                said.setdefault(message, message and f"See {each['type']}.")
            Table("CONDITION", "STATUS", "REASON", "MESSAGE").print(rows)
    if not info.live:
        _note_not_live(manifest["notLive"]["message"])


def _fact_text(label: str, value: object) -> str:
    if label == "Error":  # The indent keeps a server's lines from passing for ours.
        return plain(str(value)).replace("\n", "\n" + " " * _LABEL_WIDTH)
    return state_text(value) if label == "State" else one_line(value)


async def _call_facts(client: FleetClient, agent: str, name: str) -> dict[str, object]:
    try:
        summary = (await client.activity.calls(agent, name, limit=0))["summary"]
    except McpFleetError as error:
        return {"Calls": f"unknown: {error}"}
    median, p95, last = (
        milliseconds(summary["medianMs"]),
        milliseconds(summary["p95Ms"]),
        summary["lastFailure"],
    )
    when = last and age(datetime.fromisoformat(last["time"]))
    return {
        "Calls": f"{summary['count']} recent, {summary['failed']} failed" if summary["count"] else None,
        "Call latency": median and f"{median} median, {p95} at the 95th percentile",
        "Failed call": last and f"{when} ago, {last['name'] or last['method']}: {outcome_of(last)}",
    }


def _facts(info: ServiceInfo, class_version: int | None) -> dict[str, object]:
    state, config = info.state_metadata, info.config
    pins = pins_of(config)
    return {
        "Name": info.name,
        "Display name": info.display_name,
        "Description": config.get("description"),
        "Agent": info.agent_id,
        "Resource": f"{info.namespace}/{info.resource_name}",
        "Client id": info.client_id,
        "Class": config.get("className"),
        "Class version": class_version,
        "Target": _target(info),
        "Headers": ", ".join(config.get("headers", ())),
        "Env": ", ".join(info.env),
        "OAuth": ", ".join(config.get("auth", ())),
        "Session": config.get("session"),
        "Limits": ", ".join(_settings(config.get("limits", {}))),
        "Health call": config.get("health", {}).get("call", {}).get("name"),
        "Transport": info.transport_type,
        "Server": info.server and " ".join(info.server.values()).strip(),
        "Protocol": info.protocol_version,
        "Endpoint": info.endpoint,
        "State": info.status,
        "Reason": info.reason,
        "Error": state.error_message,
        "Since": state.state_entered_time and f"{age(state.state_entered_time)} ago",
        "Last check": state.last_health_check and f"{age(state.last_health_check)} ago",
        "Last success": state.last_success_time and f"{age(state.last_success_time)} ago",
        "Last failure": state.last_failure_time and f"{age(state.last_failure_time)} ago",
        "Next retry": state.next_retry_time and f"in {age(state.next_retry_time)}",
        "Failures": f"{state.consecutive_failures} in a row" if state.consecutive_failures else None,
        "Tools": info.tool_count,
        "Pinned tools": None if pins is None else len(pins),
        "Latency": milliseconds(state.response_time),
    }


def _settings(values: Json, path: str = "") -> Iterator[str]:
    for key, value in values.items():
        yield from _settings(value, f"{path}{key}.") if isinstance(value, dict) else [f"{path}{key}={value}"]


def _target(info: ServiceInfo) -> str:
    if owner := info.config.get("serviceRef"):
        return f"borrowed from {owner['namespace']}/{owner['name']}"
    return " ".join(filter(None, [info.url, info.config.get("image"), info.command, *info.args]))
