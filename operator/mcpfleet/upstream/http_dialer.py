"""Reaches servers at URLs. It needs aiohttp and fastmcp, so a bridge does not import it."""

from functools import partial

from mcpfleet.api.names import TransportType
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.protocol.errors import JsonRpcError, WrongEndpoint, excerpt
from mcpfleet.protocol.versions import LATEST_MODERN, MODERN_VERSIONS
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection, Dialer
from mcpfleet.upstream.detection import detect_with_fastmcp
from mcpfleet.upstream.handshake import Agreement, shake_hands
from mcpfleet.upstream.offers import Terms
from mcpfleet.upstream.targets import HttpTarget
from mcpfleet.upstream.transports.base import Transport
from mcpfleet.upstream.transports.http_endpoint import HttpEndpoint
from mcpfleet.upstream.transports.http_sse import HttpSse
from mcpfleet.upstream.transports.streamable_http import StreamableHttp


class HttpDialer(Dialer):
    """Reaches the URLs that `policy` allows, as well as processes."""

    def __init__(self, policy: AddressPolicy) -> None:
        self._policy = policy

    async def dial(
        self, connection: Connection, budget: Budget, seconds: float, discover_timeout: float
    ) -> Agreement:
        target, terms = connection.target, connection.terms
        if not isinstance(target, HttpTarget):
            return await super().dial(connection, budget, seconds, discover_timeout)

        async def new_transport(over_sse: bool = False) -> Transport:
            await connection.close()
            endpoint = HttpEndpoint(target, self._policy)
            if over_sse:
                connection.transport = sse = HttpSse(endpoint, connection, budget)
                try:
                    await sse.open()
                except (WrongEndpoint, JsonRpcError) as error:
                    raise refusal or _not_spoken(TransportType.SSE, error) from None
            else:
                connection.transport = StreamableHttp(endpoint, connection, budget)
            return connection.transport

        refusal: Failure | None = None
        if target.bridged:  # The bridge is modern, and makes the offers to its server itself.
            return await shake_hands(new_transport, Terms(version=LATEST_MODERN), seconds)
        if target.transport is not TransportType.SSE:
            try:
                return await shake_hands(new_transport, terms, discover_timeout, detect_with_fastmcp)
            except WrongEndpoint as wrong:
                if terms.version in MODERN_VERSIONS:
                    raise
                if target.transport:
                    raise _not_spoken(target.transport, wrong) from None
                refusal = wrong
        return await shake_hands(partial(new_transport, over_sse=True), terms, discover_timeout, None)


def _not_spoken(transport: TransportType, error: WrongEndpoint | JsonRpcError) -> Failure:
    advice = f"The URL does not serve {transport}. Leave out spec.transport to have it detected."
    if isinstance(error, JsonRpcError):
        return Failure("NotAnMcpServer", f"{advice} It said: {excerpt(error.message)}")
    return Failure(error.reason, f"{advice} {error.message}")
