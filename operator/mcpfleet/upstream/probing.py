"""The cheapest request that a server answers, sent to see that it is alive."""

import asyncio
from time import monotonic

from mcpfleet.api.names import TransportType
from mcpfleet.protocol.errors import JsonRpcError, SessionLost, Throttled, WrongEndpoint, excerpt
from mcpfleet.protocol.messages import encode
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.transports.base import Transport

_DISCOVER = "server/discover"
_FALLBACKS = ("resources/templates/list", "tools/list")


class Prober:
    def __init__(self, transport: Transport, server_info: ServerInfo) -> None:
        self._transport = transport
        self._server_info = server_info
        self._methods = (_DISCOVER if transport.modern else "ping", *_FALLBACKS)
        self._is_process = transport.type is TransportType.STDIO
        self.rank = 0
        """The index of the method that is the probe."""
        self.proven = server_info.discovered
        """Whether the server is known to answer it."""
        self._usual_error: tuple[int, int] | None = None
        """The code and HTTP status of the error with which it answered at first, if it did."""
        self._discover_hash: int | None = None
        if self.proven:
            transport.harmless_method = _DISCOVER

    def learn_from(self, other: "Prober") -> None:
        """Expects what the same server answers on another connection."""
        self.rank, self.proven, self._usual_error = other.rank, other.proven, other._usual_error
        self._transport.harmless_method = other._transport.harmless_method

    async def probe(self, timeout: float) -> float:
        """Milliseconds until a reply like the first one. Raises `Failure` or `TimeoutError`."""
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
        try:
            result = await self._transport.request(method, {})
        except JsonRpcError as error:
            return self._compare(method, error)
        except WrongEndpoint:
            raise SessionLost from None
        self._compare(method, None)
        # Behind a URL, another server can take over at any time.
        replaceable = method == _DISCOVER and self.proven and not self._is_process
        if replaceable and (said := hash(encode(result))) != self._discover_hash:
            if ServerInfo.of_discover(result) != self._server_info:
                raise SessionLost("The server has been replaced.")
            self._discover_hash = said

    def _compare(self, method: str, error: JsonRpcError | None) -> None:
        """Some servers always answer a probe with an error, so what counts is a change in the answer."""
        answer = (error.code, error.status) if error else None
        if not self.proven:
            self._usual_error = answer
            if not error or error.status == 200:
                self._transport.harmless_method = method
        elif answer != self._usual_error and not self._is_process:
            raise SessionLost(f"The server no longer answers {method} as it did at the handshake.")
        elif answer != self._usual_error and error:
            # A new handshake would restart the process, so this counts towards the failure threshold.
            message = f"The server now answers {method} with an error. Check its logs."
            raise Failure("ServerError", f"{message} It said: {excerpt(error.message)}")
