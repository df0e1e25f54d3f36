"""`mcpfleet test`, `restart`, `refresh`, `suspend` and `resume`."""

from collections.abc import Sequence
from dataclasses import asdict

import click

from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import Table, emit, milliseconds, one_line, output_option
from mcpfleet.apps.cli.session import Duration, client_command, complete_service
from mcpfleet.sdk._client.client import WAIT_SECONDS, FleetClient

_RESULTS = {True: "ok", False: "failed", None: "skipped"}

_services = click.argument(
    "names", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_service
)
_wait = option("--wait", is_flag=True, help="Return once its tools can be called.")
_timeout = option("--timeout", type=Duration(), default=WAIT_SECONDS, help="How long to --wait.")


@client_command("test")
@click.argument("name", shell_complete=complete_service)
@output_option("json", "yaml")
async def test_command(client: FleetClient, namespace: str, name: str, output: str | None) -> None:
    """Test a service's connection from the operator, step by step. The exit status is 1 if a step fails."""
    result = await client.check(namespace, name)
    if output:
        emit(asdict(result), output)
    else:
        rows = [
            [step.name, _RESULTS[step.ok], milliseconds(step.ms or None), step.detail]
            for step in result.steps
        ]
        Table("STEP", "RESULT", "TIME", "DETAIL").print(rows)
    if not result.ok:
        raise click.exceptions.Exit(1)


@client_command("restart")
@_services
@_wait
@_timeout
async def restart_command(
    client: FleetClient, namespace: str, names: Sequence[str], wait: bool, timeout: float
) -> None:
    """Reconnect to a service, restarting its process or Pod."""
    for name in names:
        await client.restart(namespace, name)
        if wait:
            await client.wait(namespace, name, timeout)
        _done(name, "restarted")


@client_command("refresh")
@_services
async def refresh_command(client: FleetClient, namespace: str, names: Sequence[str]) -> None:
    """Read a service's catalogue again."""
    for name in names:
        await client.refresh(namespace, name)
        info = await client.get_service(namespace, name)
        _done(name, "refreshed" if info.ready else f"is {info.status}; it is refreshed when it connects")


@client_command("suspend")
@_services
async def suspend_command(client: FleetClient, namespace: str, names: Sequence[str]) -> None:
    """Disconnect a service until it is resumed. Calls in flight finish."""
    for name in names:
        await client.suspend(namespace, name)
        _done(name, "suspended")


@client_command("resume")
@_services
@_wait
@_timeout
async def resume_command(
    client: FleetClient, namespace: str, names: Sequence[str], wait: bool, timeout: float
) -> None:
    """Connect a suspended service."""
    for name in names:
        await client.resume(namespace, name)
        if wait:
            await client.wait(namespace, name, timeout)
        _done(name, "resumed")


def _done(name: str, action: str) -> None:
    click.echo(f"{one_line(name)} {action}")
