"""The board as a stream: all rows at first, then those that changed. An empty message is a sign of life."""

import asyncio
from contextlib import suppress
from typing import NoReturn

import msgspec
from aiohttp import WSMsgType, web

from mcpfleet.apps.console.board import Board, Rows
from mcpfleet.runtime.deadline import within
from mcpfleet.sdk.errors import McpFleetError

BOARD = web.AppKey("board", Board)
_BEAT_SECONDS = 2
_BATCH_SECONDS = 0.1
_PULSE_SECONDS = 5


async def serve_feed(request: web.Request) -> web.WebSocketResponse:
    """`?agent=` names one more namespace to try, for a user who may not list them."""
    board = request.app[BOARD]
    board.look(request.query.getall("agent", []))
    protocols = request.headers.getall("Sec-WebSocket-Protocol", ())
    socket = web.WebSocketResponse(protocols=protocols, compress=False)
    await socket.prepare(request)
    feed = _Feed(board, socket)
    try:
        async with asyncio.TaskGroup() as group:
            loops = feed.send_changes(), feed.take_pulse(), feed.look_for_the_operator()
            tasks = [group.create_task(loop) for loop in loops]
            await socket.receive()  # The page says nothing until it closes.
            for task in tasks:
                task.cancel()
    except* ConnectionError:
        pass  # It went away in the middle of a message.
    return socket


class _Feed:
    def __init__(self, board: Board, socket: web.WebSocketResponse) -> None:
        self._board = board
        self._socket = socket
        self._silence: str | None = None
        self._stale: str | None = None

    async def send_changes(self) -> NoReturn:
        sent: Rows = {}
        while True:
            changed, rows, standing = self._board.changed, self._board.rows, self._board.standing
            message = {
                "standing": standing | {"lost": standing["lost"] or self._silence, "stale": self._stale},
                "changed": [row for key, row in rows.items() if sent.get(key) != row],
                "deleted": [sent[key] for key in sent.keys() - rows.keys()],
            }
            await self._socket.send_frame(msgspec.json.encode(message), WSMsgType.TEXT)
            sent = rows
            await asyncio.sleep(_BATCH_SECONDS)
            with suppress(TimeoutError):
                await within(changed.wait(), _BEAT_SECONDS)

    async def take_pulse(self) -> NoReturn:
        """A watch is just as quiet when the network has gone as when nothing changes."""
        while True:
            await asyncio.sleep(_PULSE_SECONDS)
            try:
                with suppress(McpFleetError):  # The watch tells of those.
                    await within(self._board.client.cluster.request("GET", "/version"), _PULSE_SECONDS)
                self._silence = None
            except TimeoutError:
                self._silence = "The Kubernetes API server does not answer."

    async def look_for_the_operator(self) -> NoReturn:
        """A status outlives the operator that wrote it."""
        while True:
            written = next((row for row in self._board.rows.values() if row["reason"]), None)
            self._stale = await self._board.client.gateway.absence(written["namespace"]) if written else None
            await asyncio.sleep(_PULSE_SECONDS)
