"""`mcpfleet connect`."""

import asyncio
import codecs
import sys
import threading
from contextlib import suppress

import click

from mcpfleet.api.names import mcp_path, search_path, to_label
from mcpfleet.apps.cli.options import option
from mcpfleet.apps.cli.session import client_command, complete_service
from mcpfleet.apps.connect.proxy import StdioProxy
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.transport import RawMessage


def _write(message: RawMessage) -> None:
    # In JSON a line break can only be white space.
    line = message.raw.replace(b"\n", b" ").replace(b"\r", b" ")
    with suppress(BrokenPipeError):  # The client is gone, so stdin is about to end.
        sys.stdout.buffer.writelines((line, b"\n"))
        sys.stdout.buffer.flush()


def _read(proxy: StdioProxy, loop: asyncio.AbstractEventLoop, ended: asyncio.Event) -> None:
    # Stdin is opened again, because Python aborts at exit while a thread holds sys.stdin.
    with open(sys.stdin.fileno(), "rb", buffering=2**16, closefd=False) as stdin:
        for line in stdin:
            if not line.isspace():
                loop.call_soon_threadsafe(proxy.receive, line.removeprefix(codecs.BOM_UTF8))
    loop.call_soon_threadsafe(ended.set)


@client_command("connect")
@option("--service", shell_complete=complete_service, help="Serve this service alone, under its own names.")
@option("--search", is_flag=True, help="Serve search_tools and call_tool in place of all tools.")
async def connect_command(client: FleetClient, namespace: str, service: str | None, search: bool) -> None:
    """Serve an agent's tools on stdio, for a desktop client."""
    if search and service:
        raise click.UsageError("Give --search or --service, not both.")
    label, service = client.namespace_of(namespace), service and to_label(service)
    path = search_path(label) if search else mcp_path(label, service)
    proxy = StdioProxy(client.gateway, label, service, _write, path)
    ended = asyncio.Event()
    # A thread reads stdin, because asyncio cannot when it is a file, or on Windows.
    threading.Thread(target=_read, args=(proxy, asyncio.get_running_loop(), ended), daemon=True).start()
    try:
        await ended.wait()
    finally:
        await proxy.close()
