"""Finds out that a server has lost a session which no monitor checks: a caller's own, or a person's."""

from contextlib import suppress

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.supervisor.checks import SessionTest
from mcpfleet.fleet.supervisor.failed_calls import RUN, FailedCalls
from mcpfleet.protocol.errors import HttpServerError, JsonRpcError, SessionLost
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection


class OwnSession:
    """Applies a monitor's checks to one connection, before the call that follows a failed one."""

    def __init__(self) -> None:
        self._failed_calls = FailedCalls()
        self._test = SessionTest()
        self._served = self._doubted = self._given_up = False

    def succeeded(self) -> None:
        self._failed_calls.clear()
        self._served, self._doubted, self._given_up = True, False, False

    def failed(self, error: JsonRpcError | Failure) -> None:
        if _is_refusal(error):
            # If no call has worked in this session, another session is unlikely to do better.
            self._given_up |= self._failed_calls.failed("", error) and self._served
            self._doubted |= self._failed_calls.calls_for_a_check(error)

    async def is_lost(self, connection: Connection, spec: McpServiceSpec, listed: bool) -> bool:
        """`listed` is whether the server is known to list its tools."""
        doubted, self._doubted = self._doubted, False
        if not (doubted and connection.renewable):
            return False
        if self._given_up:
            return True
        with suppress(Failure, TimeoutError):  # A check that gets no answer shows nothing.
            try:
                if connection.prober.proven:
                    await connection.probe(spec.health.timeout)
            except SessionLost:
                return True
        if not listed or self._failed_calls.total < RUN:
            return False
        return _is_refusal(await self._test.error(connection, spec))


def _is_refusal(error: JsonRpcError | Failure | None) -> bool:
    """An outage of the network or of a proxy says nothing about the session, and must not cost its state."""
    if isinstance(error, JsonRpcError | HttpServerError):
        return error.status <= 500
    return error is not None and error.reason in ("SessionLost", "InvalidReply", "HttpError")
