"""`mcpfleet connect`."""

import asyncio
import codecs
import sys
import threading
from contextlib import suppress

from mcpfleet.api.names import to_label
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.session import client_command, complete_service
from mcpfleet.apps.connect.endpoint import Endpoint, Message
from mcpfleet.apps.connect.relay import Relay
from mcpfleet.sdk._client.client import FleetClient


def _write(message: Message) -> None:
    # In JSON a line break can only be white space.
    line = message.raw.replace(b"\n", b" ").replace(b"\r", b" ")
    with suppress(BrokenPipeError):  # The client is gone, so stdin is about to end.
        sys.stdout.buffer.writelines((line, b"\n"))
        sys.stdout.buffer.flush()


def _read(relay: Relay, loop: asyncio.AbstractEventLoop, ended: asyncio.Event) -> None:
    # A reader of its own: Python aborts at exit while a thread holds sys.stdin.
    with open(sys.stdin.fileno(), "rb", buffering=2**16, closefd=False) as stdin:
        for line in stdin:
            if not line.isspace():
                loop.call_soon_threadsafe(relay.receive, line.removeprefix(codecs.BOM_UTF8))
    loop.call_soon_threadsafe(ended.set)


@client_command("connect")
@option("--service", shell_complete=complete_service, help="Serve this service alone, under its own names.")
async def connect_command(client: FleetClient, namespace: str, service: str | None) -> None:
    """Serve an agent's tools on stdio, for a desktop client."""
    endpoint = Endpoint(client.gateway, client.namespace_of(namespace), service and to_label(service))
    relay, ended = Relay(endpoint, _write), asyncio.Event()
    # A thread, since asyncio cannot read stdin when it is a file, or on Windows.
    threading.Thread(target=_read, args=(relay, asyncio.get_running_loop(), ended), daemon=True).start()
    try:
        await ended.wait()
    finally:
        await relay.close()
