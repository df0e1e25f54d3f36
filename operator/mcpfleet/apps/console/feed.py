"""The board as a stream: all rows at first, then those that changed. An empty message is a sign of life."""

import asyncio
from contextlib import suppress
from typing import NoReturn

import msgspec
from aiohttp import WSMsgType, web

from mcpfleet.apps.console.board import Board, Rows
from mcpfleet.apps.console.messages import in_words
from mcpfleet.runtime.deadline import within
from mcpfleet.sdk._client.freshness import CHECK_SECONDS, Doubt, doubts
from mcpfleet.sdk.errors import McpFleetError

BOARD = web.AppKey("board", Board)
_HEARTBEAT_SECONDS = 2
_FIRST_CHECK_SECONDS = 0.3
_BATCH_SECONDS = 0.1
_PING_SECONDS = 5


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
            loops = feed.send_changes(), feed.check_api_server(), feed.check_operators()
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
        self._doubts: dict[str, Doubt] | None = None
        """By namespace. None until the Leases have been read."""
        self._checked = asyncio.Event()

    async def send_changes(self) -> NoReturn:
        sent: Rows = {}
        with suppress(TimeoutError):  # Rows that are out of date should not look current even at first.
            await within(self._checked.wait(), _FIRST_CHECK_SECONDS)
        while True:
            changed, rows, status = self._board.changed, self._board.rows, self._board.status
            message = {
                "status": status | {"lost": status["lost"] or self._silence, "doubts": self._doubts},
                "changed": [row for key, row in rows.items() if sent.get(key) != row],
                "deleted": [sent[key] for key in sent.keys() - rows.keys()],
            }
            await self._socket.send_frame(msgspec.json.encode(message), WSMsgType.TEXT)
            sent = rows
            await asyncio.sleep(_BATCH_SECONDS)
            with suppress(TimeoutError):
                await within(changed.wait(), _HEARTBEAT_SECONDS)

    async def check_api_server(self) -> NoReturn:
        """A watch is just as quiet when the network has gone as when nothing changes."""
        while True:
            await asyncio.sleep(_PING_SECONDS)
            try:
                with suppress(McpFleetError):  # The watch reports those.
                    await within(self._board.client.cluster.request("GET", "/version"), _PING_SECONDS)
                self._silence = None
            except TimeoutError:
                self._silence = "The Kubernetes API server does not answer."

    async def check_operators(self) -> NoReturn:
        while True:
            while self._board.status["loading"]:
                await self._board.changed.wait()
            try:
                self._doubts = await doubts(self._board.client.cluster, self._board.writers)
            except McpFleetError as error:
                self._doubts = {name: Doubt(False, in_words(error)) for name, _ in self._board.writers}
            self._checked.set()
            await asyncio.sleep(CHECK_SECONDS)
