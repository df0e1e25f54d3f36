"""`mcpfleet chat`."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import click

from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.output import coloured, one_line, plain
from mcpfleet.apps.cli.session import INTERRUPTED, client_command
from mcpfleet.chat.conversation import Chat, Event, Reasoning, Text, ToolCall, ToolOutcome
from mcpfleet.sdk._chat.conversation import MAX_HISTORY, MAX_ROUNDS
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk.errors import McpFleetError

SHOWN_RESULT = 400


class Screen:
    """The answer goes to stdout, and all else to stderr."""

    def __init__(self) -> None:
        self._open: Text | Reasoning | None = None

    def show(self, event: Event) -> None:
        if type(event) is not type(self._open):
            self.end_line()
        match event:
            case Text() | Reasoning():
                self._open = event
                thinking = isinstance(event, Reasoning)
                click.echo(
                    coloured(plain(event.text), "bright_black" if thinking else None), nl=False, err=thinking
                )
            case ToolCall():
                # The arguments are shown in full, since the user approves them.
                arguments = json.dumps(event.arguments, ensure_ascii=False)
                self.note(f"-> {one_line(event.name)} [{event.service or 'no service'}] {arguments}", "cyan")
            case ToolOutcome():
                text = one_line(event.text[:SHOWN_RESULT]) + "..." * (len(event.text) > SHOWN_RESULT)
                verdict, colour = (" failed", "red") if event.is_error else ("", "green")
                self.note(f"<- {event.call.name}{verdict}: {text}", colour)

    def end_line(self) -> None:
        if self._open and not self._open.text.endswith("\n"):
            click.echo(err=isinstance(self._open, Reasoning))
        self._open = None

    def note(self, text: str, colour: str | None = None) -> None:
        self.end_line()
        click.echo(coloured(plain(text), colour), err=True)


@contextmanager
def _on_interrupt(handler: Callable[..., object]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


async def _read(prompt: str) -> str | None:
    """A line, or None at the end of input. Raises `KeyboardInterrupt`."""
    try:
        with _on_interrupt(signal.default_int_handler):
            if sys.stdin.isatty() and sys.stdout.isatty():
                return input(prompt).strip()
            click.echo(prompt, nl=False, err=True)
            return input().strip()
    except EOFError:
        click.echo(err=True)
        return None
    finally:
        await asyncio.sleep(0.01)  # input() blocked the loop, which must now notice closed connections.


async def _approve(call: ToolCall) -> bool:
    try:
        answer = await _read(f"Run {plain(call.name)}? It is not marked read-only. [y/N] ")
    except KeyboardInterrupt:
        raise asyncio.CancelledError from None
    if answer is None:
        click.echo("Nobody answered. --yes runs such tools without asking.", err=True)
    return (answer or "").lower() in ("y", "yes")


async def _answer(chat: Chat, screen: Screen, question: str) -> bool:
    """False when Ctrl-C stopped it."""
    task = asyncio.create_task(chat.ask(question))
    with _on_interrupt(lambda *_: task.get_loop().call_soon_threadsafe(task.cancel)):
        await asyncio.wait([task])
    screen.end_line()
    if task.cancelled():
        screen.note("(stopped)")
        return False
    if not task.result():
        screen.note("(The model's answer is empty.)")
    return True


async def _converse(chat: Chat, screen: Screen) -> None:
    with suppress(ImportError):  # Windows edits lines by itself.
        import_module("readline")
    screen.note("Ask a question, or type tools, clear or quit. Ctrl-C stops an answer.")
    while True:
        try:
            line = await _read("> ")
            match line and line.lower():
                case None | "quit" | "exit" | "bye":
                    return
                case "clear":
                    chat.clear()
                    screen.note("(The conversation is forgotten.)")
                case "tools":
                    tools = await chat.tools()
                    for tool in tools:
                        click.echo(plain(f"{tool.name} [{tool.service}]{' read-only' * tool.read_only}"))
                    screen.note(f"({len(tools)} tools)")
                case _ if line:
                    await _answer(chat, screen, line)
        except KeyboardInterrupt:
            click.echo(err=True)
        except McpFleetError as error:
            screen.note(f"Error: {error}", "red")


def _json_object(context: click.Context, parameter: click.Parameter, text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise click.BadParameter("""must be a JSON object, such as '{"enable_thinking": true}'""")


@client_command("chat")
@click.argument("question", nargs=-1)
@option("--model", help="The model's name. Also OPENAI_MODEL.")
@option("--base-url", help="An OpenAI-compatible API, up to /v1. Also OPENAI_BASE_URL.")
@option("--api-key", help="Its key. Also OPENAI_API_KEY.")
@option("--extra-body", default="{}", callback=_json_object, help="More fields for each request, as JSON.")
@option("--system", help="A system prompt.")
@option("--yes", "-y", is_flag=True, help="Run tools that are not marked read-only without asking.")
@option("--max-rounds", type=click.IntRange(1), default=MAX_ROUNDS, show_default=True, help="Per question.")
@option(
    "--max-history", type=click.IntRange(1000), default=MAX_HISTORY, show_default=True, help="Characters."
)
async def chat_command(
    client: FleetClient, namespace: str, question: tuple[str, ...], **options: Any
) -> None:
    """Let a model use an agent's tools. With a QUESTION, answer it and exit."""
    screen = Screen()
    chat = Chat(client, namespace, approve=_approve, on_event=screen.show, **options)
    if not question:
        await _converse(chat, screen)
    elif not await _answer(chat, screen, " ".join(question)):
        raise click.exceptions.Exit(INTERRUPTED)
