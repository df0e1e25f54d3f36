"""What every command that talks to a cluster shares: kubectl's options, a client, and exit codes."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import click
from click.shell_completion import CompletionItem

from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import plain
from mcpfleet.runtime.deadline import within
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk.errors import McpFleetError

AsyncCommand = Callable[..., Coroutine[Any, Any, None]]
Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
_CLIENT_OPTIONS = ("kubeconfig", "context", "url", "token_file", "ca_file")
INTERRUPTED = 130


class Duration(click.ParamType[float]):
    """Seconds, from 30s or 1m30s as kubectl takes them, or from a bare number."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        import durationpy

        with suppress(ValueError, OverflowError):
            text = f"{value}s" if str(value)[-1:].isdigit() else value
            if (seconds := float(durationpy.from_str(text).total_seconds())) > 0:
                return seconds
        self.fail(f"{value!r} is not a duration, such as 30s or 2m.", param, ctx)


def client_command(name: str, **settings: Any) -> Callable[[AsyncCommand], click.Command]:
    """Makes a command of `async def run(client, namespace, ...)`. `namespace` is the agent's id as typed."""

    def decorate(run: AsyncCommand) -> click.Command:
        @click.command(name, **settings)
        @option(
            "-n", "--namespace", shell_complete=complete_namespace, help="The agent. Default: the context's."
        )
        @option("--context", help="The kubeconfig context to use.")
        @option("--kubeconfig", metavar="FILE", help="The kubeconfig to use, in place of $KUBECONFIG.")
        @option("--url", help="The gateway's address, in place of finding it.")
        @option("--token-file", metavar="FILE", help="A file with a gateway token, in place of minting one.")
        @option("--ca-file", metavar="FILE", help="The certificates to trust for an https gateway.")
        @functools.wraps(run)
        def command(**params: Any) -> None:
            own = {key: value for key, value in params.items() if key not in (*_CLIENT_OPTIONS, "namespace")}
            try:
                asyncio.run(_with_client(params, functools.partial(run, **own)))
            except McpFleetError as error:
                raise click.ClickException(plain(str(error))) from None
            except KeyboardInterrupt:
                raise click.exceptions.Exit(INTERRUPTED) from None

        made: click.Command = command
        return made

    return decorate


async def _with_client(
    params: dict[str, Any],
    run: Callable[[FleetClient, str], Coroutine[Any, Any, Any]],
    may_prompt: bool = True,
) -> Any:
    settings: dict[str, Any] = {key: params.get(key) for key in _CLIENT_OPTIONS}
    async with FleetClient(**settings, may_prompt=may_prompt) as client:
        return await run(client, params.get("namespace") or client.namespace)


def _completer(known: Callable[[FleetClient, str], Coroutine[Any, Any, list[str]]]) -> Completer:
    def complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            words = asyncio.run(within(_with_client(ctx.params, known, may_prompt=False), 5))
        except (McpFleetError, TimeoutError):
            return []
        return [CompletionItem(word) for word in words if word.startswith(typed)]

    return complete


@_completer
async def complete_namespace(client: FleetClient, _: str) -> list[str]:
    return await client.resources.namespaces()


@_completer
async def complete_service(client: FleetClient, agent: str) -> list[str]:
    return [item["metadata"]["name"] for item in await client.resources.list(client.namespace_of(agent))]


@_completer
async def complete_tool(client: FleetClient, agent: str) -> list[str]:
    return [tool.name for tool in await client.list_tools(agent)]
