"""The checks that a supervisor runs on an open connection."""

import asyncio
from time import monotonic

from mcpfleet.api.spec import HealthCall, HealthSettings, McpServiceSpec
from mcpfleet.protocol.errors import JsonRpcError, Throttled, excerpt
from mcpfleet.protocol.messages import value
from mcpfleet.runtime.budget import Reservation
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.upstream.catalogue import Catalogue, read_catalogue
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.entries import KINDS, TOOLS, Entry


async def probe(connection: Connection, health: HealthSettings, catalogue: Catalogue | None) -> float:
    """Sends the probe or `health.call`, and returns the milliseconds that it took. Raises `Failure`."""
    try:
        if health.call is None:
            return await connection.probe(health.timeout)
        began = monotonic()
        async with asyncio.timeout(health.timeout):
            await _call(connection, health.call, catalogue)
        return (monotonic() - began) * 1000
    except TimeoutError:
        fix = "See if it is stuck, or raise spec.health.timeout."
        raise Failure("Timeout", f"No answer to a check in {health.timeout:g} s. {fix}") from None
    except JsonRpcError as error:
        message = "The tool in spec.health.call failed. Check what it depends on."
        raise Failure("HealthCallFailed", f"{message} It said: {excerpt(error.message)}") from None


async def _call(connection: Connection, call: HealthCall, catalogue: Catalogue | None) -> None:
    entry = (catalogue.of(TOOLS).get(call.name) if catalogue else None) or Entry(call.name, b"", b"")
    headers = entry.headers(call.arguments) if connection.transport.modern else {}
    params = {"name": call.name, "arguments": call.arguments}
    result = await connection.transport.request("tools/call", params, headers)
    if value(result, "isError") or value(result, "resultType") == "input_required":
        blocks = value(result, "content", list[dict[str, object]]) or []
        raise JsonRpcError(0, " ".join(str(block.get("text", "")) for block in blocks[:5]))


class SessionTest:
    """Some servers answer a probe without looking at the session, so a list that worked is tried."""

    def __init__(self) -> None:
        self._limiter = KeyedRateLimiter(per_second=0.2, burst=2)

    async def error(self, connection: Connection, spec: McpServiceSpec) -> JsonRpcError | Failure | None:
        """What the server now answers instead of its tools. None also when the test was not made."""
        if spec.tools.declared is not None or not self._limiter.admit():
            return None
        try:
            async with asyncio.timeout(spec.health.timeout):
                await connection.transport.request("tools/list", {})
        except (TimeoutError, Throttled):
            return None
        except (JsonRpcError, Failure) as error:
            return error
        return None


async def read(
    connection: Connection, spec: McpServiceSpec, previous: Catalogue | None, reservation: Reservation
) -> Catalogue:
    offered = connection.server_info.capabilities
    # Tools are asked for even when they are not announced: servers forget to.
    kinds = [k for k in KINDS if (spec.tools.declared is None if k is TOOLS else k.capability in offered)]
    return await read_catalogue(connection.transport, kinds, spec.timeouts, previous, reservation)
