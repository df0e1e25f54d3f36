"""`mcpfleet test`, `restart`, `refresh`, `suspend` and `resume`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict

import click

from mcpfleet.apps.cli import COMMANDS
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import Table, emit, milliseconds, one_line, output_option
from mcpfleet.apps.cli.session import Duration, client_command, complete_service
from mcpfleet.sdk._client.client import WAIT_SECONDS, FleetClient

_RESULTS = {True: "ok", False: "failed", None: "skipped"}

_services = click.argument(
    "names", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_service
)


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


def _reconnecting(command: str, action: Callable[..., Awaitable[None]], outcome: str) -> click.Command:
    """Makes `restart` and `resume`, which can wait for the service to be connected again."""

    @client_command(command, help=COMMANDS[command][1])
    @_services
    @option("--wait", is_flag=True, help="Return once its tools can be called.")
    @option("--timeout", type=Duration(), default=WAIT_SECONDS, help="How long to --wait.")
    async def run(client: FleetClient, namespace: str, names: list[str], wait: bool, timeout: float) -> None:
        for name in names:
            await action(client, namespace, name)
            if wait:
                await client.wait(namespace, name, timeout)
            _done(name, outcome)

    return run


restart_command = _reconnecting("restart", FleetClient.restart, "restarted")
resume_command = _reconnecting("resume", FleetClient.resume, "resumed")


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


def _done(name: str, action: str) -> None:
    click.echo(f"{one_line(name)} {action}")
