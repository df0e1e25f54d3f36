"""An HTTP/1.1 server: the listening socket, the limits on its connections, and draining."""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mcpfleet.net.http_connection import HttpConnection, ServerLimits
from mcpfleet.net.http_request import Request, Response
from mcpfleet.runtime.budget import Budget

_UNSENT_IN_KERNEL = 128 << 10
"""Without a limit, the kernel buffers up to 4 MiB for each client that does not read."""
_HANDSHAKE_SECONDS = 10
_LAST_REQUEST_SECONDS = 1


class HttpServer:
    def __init__(
        self, handle: Callable[[Request], Awaitable[Response]], limits: ServerLimits | None = None
    ) -> None:
        """`handle` is cancelled when its client disconnects."""
        self.handle = handle
        self.limits = limits or ServerLimits()
        self.draining = False
        """Once set, each response closes its connection, so that clients move to other replicas."""
        self.anonymous = Budget()
        self._socket: asyncio.Server | None = None
        self._ticker: asyncio.TimerHandle | None = None
        self._connections: set[HttpConnection] = set()
        self._anonymous: dict[HttpConnection, None] = {}
        """The connections that no namespace is charged for, oldest first."""
        self._by_address: Counter[str] = Counter()

    async def open(self, host: str, port: int, context: ssl.SSLContext | None = None) -> None:
        self._socket = await asyncio.get_running_loop().create_server(
            lambda: HttpConnection(self),
            host,
            port,
            ssl=context,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if context else None,
            backlog=2048,
        )
        for listener in self._socket.sockets:  # Accepted sockets inherit the option.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_IN_KERNEL)

    async def close(self, grace: float) -> None:
        """Requests in flight get `grace` seconds to finish."""
        self.draining = True
        if self._socket:
            self._socket.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                # Closing an idle connection just as its client sends on it would fail that request.
                for _ in range(20):
                    if self._connections:
                        await asyncio.sleep(_LAST_REQUEST_SECONDS / 20)
                while tasks := self._close_idle():
                    await asyncio.wait(tasks)
        tasks = self._close_idle()
        for connection in list(self._connections):
            if connection.task:
                connection.abort()
        await asyncio.gather(*tasks, return_exceptions=True)

    def opened(self, connection: HttpConnection) -> None:
        self._connections.add(connection)
        self._anonymous[connection] = None
        self._by_address[connection.address] += 1
        if self._by_address[connection.address] > self.limits.connections_per_address:
            connection.abort()
        if not self._ticker:
            self._tick_later()

    def charged(self, connection: HttpConnection) -> None:
        if connection.budget is not self.anonymous:
            self._anonymous.pop(connection, None)
        # Refusing the newest would let anyone without a token lock every caller out.
        while self.anonymous.held > self.limits.anonymous_bytes:
            next(iter(self._anonymous)).abort()

    def closed(self, connection: HttpConnection) -> None:
        self._connections.remove(connection)
        self._anonymous.pop(connection, None)
        self._by_address[connection.address] -= 1
        if not self._by_address[connection.address]:
            del self._by_address[connection.address]

    def _close_idle(self) -> list[asyncio.Task[None]]:
        """Returns the handlers of the other connections."""
        for connection in list(self._connections):
            if not connection.task:
                connection.close()
        return [connection.task for connection in self._connections if connection.task]

    def _tick_later(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(self.limits.tick_seconds, self._tick)

    def _tick(self) -> None:
        self._ticker = None
        if self._connections:
            self._tick_later()
        for connection in list(self._connections):
            connection.tick()
