"""Who hears what a server says: the caller of one call, or else whoever holds the connection."""

import asyncio
from typing import Protocol

from mcpfleet.protocol.messages import Fields, Message
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure


class CallListener(Protocol):
    """The caller's side of one call."""

    @property
    def account(self) -> object:
        """Equal for calls of one authenticated caller."""

    @property
    def owner(self) -> object:
        """Equal for calls of one client, such as one MCP session."""

    @property
    def budget(self) -> Budget:
        """The caller's, which is charged for a reply that has a stream of its own."""

    @property
    def patience(self) -> float:
        """How long such a reply may wait for its turn while nothing moves in that budget, in seconds."""

    def on_notification(self, method: str, params: Fields) -> None: ...

    async def ask(self, method: str, params: Fields) -> Fields:
        """Puts the server's input request to the caller. May raise `RpcError`."""


class Observer(Protocol):
    """Hears what belongs to no call."""

    def on_notification(self, method: str, params: Fields) -> None: ...

    def closed(self, failure: Failure) -> None: ...

    def noise(self, line: bytes) -> None:
        """The server sent something that is not a JSON-RPC message."""


class Pending:
    """A request that waits for its reply. It is a caller's call when it has a listener."""

    __slots__ = ("has_asked", "id", "input_requests", "listener", "reply")

    def __init__(
        self, request_id: int, listener: CallListener | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.id = request_id
        self.listener = listener
        self.input_requests: frozenset[object] = frozenset()
        """The ids of the server's input requests for which this call waits."""
        self.has_asked = False
        self.reply: asyncio.Future[Message | Failure] = loop.create_future()

    def settle(self, reply: Message | Failure) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)
