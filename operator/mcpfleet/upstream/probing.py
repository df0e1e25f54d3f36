"""The cheapest request that a server answers, sent to see that it is alive."""

import asyncio
from time import monotonic

from mcpfleet.api.names import TransportType
from mcpfleet.protocol.errors import METHOD_NOT_FOUND, RpcError, SessionLost, Throttled, WrongEndpoint
from mcpfleet.protocol.messages import encode
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.handshake import ServerInfo
from mcpfleet.upstream.transports.base import Transport

_DISCOVER = "server/discover"
_FALLBACKS = ("resources/templates/list", "tools/list")


class Prober:
    def __init__(self, transport: Transport, server_info: ServerInfo) -> None:
        self._transport = transport
        self._greeting = server_info
        self._methods = (_DISCOVER if transport.modern else "ping", *_FALLBACKS)
        self.rank = 0
        """Which method is the probe."""
        self.proven = server_info.discovered
        """Whether the server is known to answer it."""
        self._usual_error: int | None = None
        self._last_said: int | None = None

    async def probe(self, timeout: float) -> float:
        """Milliseconds until a reply. Any JSON-RPC reply proves life. Raises `Failure` or `TimeoutError`."""
        resent = False
        while True:
            began = monotonic()
            try:
                async with asyncio.timeout(timeout):
                    await self._send(self._methods[self.rank])
            except (Failure, TimeoutError) as error:
                if self._transport.failure or isinstance(error, Throttled):
                    raise
                if not resent and isinstance(error, Failure) and error.reason == "ConnectionLost":
                    resent = True  # The server may have closed an idle socket just as we wrote to it.
                elif self.proven or self.rank + 1 == len(self._methods):
                    raise
                else:
                    self.rank += 1
            else:
                self.proven = True
                return (monotonic() - began) * 1000

    async def _send(self, method: str) -> None:
        # A process stays who it is. Behind a URL, another server can take over without a word.
        replaceable = self.proven and self._transport.type is not TransportType.STDIO
        try:
            result = await self._transport.request(method, {})
        except RpcError as error:
            if not self.proven:
                self._usual_error = error.code
            elif replaceable and error.code != self._usual_error and _disowns_us(error):
                raise SessionLost from None
        except WrongEndpoint:
            raise SessionLost from None
        else:
            if replaceable and method == _DISCOVER and (said := hash(encode(result))) != self._last_said:
                if ServerInfo.of_discover(result) != self._greeting:
                    raise SessionLost("The server has been replaced.")
                self._last_said = said


def _disowns_us(error: RpcError) -> bool:
    return error.status in (400, 404) or error.code == METHOD_NOT_FOUND or "session" in error.message.lower()
