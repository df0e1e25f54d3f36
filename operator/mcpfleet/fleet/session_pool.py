"""Connections that belong to one caller each, for `session: PerCaller`."""

import asyncio
import secrets
from dataclasses import replace
from time import monotonic

from mcpfleet.fleet.supervisor.supervisor import Supervisor
from mcpfleet.protocol.errors import Throttled
from mcpfleet.protocol.messages import Fields
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.targets import PROCESS_HEADER, HttpTarget, Target


class StateLost(Failure):
    def __init__(self) -> None:
        super().__init__(
            "SessionLost",
            "Your own connection to this server has ended, and the state in it, such as open pages or "
            "shells, is gone. This call was not run. The next call starts afresh.",
        )


class Reconfigured(Failure):
    def __init__(self) -> None:
        super().__init__("Reconfigured", "The service was changed meanwhile. Call again.")


def own_process(target: Target, key: str) -> Target:
    """Every connection to a server is a session or process of its own, except through a bridge."""
    if isinstance(target, HttpTarget) and target.bridged:
        return replace(target, headers={**target.headers, PROCESS_HEADER: key})
    return target


class SessionPool:
    """A seat is never reconnected: whoever finds theirs gone is told."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._seats: dict[str, Connection] = {}
        self._opening = 0
        self._clearances = 0
        self._sweep: asyncio.TimerHandle | None = None

    def get(self, key: str) -> Connection | None:
        return self._seats.get(key)

    async def open(self, key: str) -> Connection:
        supervisor = self._supervisor
        shared, spec = await supervisor.acquire(), supervisor.desired.spec
        if len(self._seats) + self._opening >= spec.limits.sessions:
            oldest = min((seat.last_used for seat in self._seats.values()), default=monotonic())
            message = (
                f"All {spec.limits.sessions} of its connections for callers are taken (spec.limits.sessions)."
            )
            raise Throttled("TooManySessions", message, max(oldest + spec.timeouts.session - monotonic(), 1))
        connection = Connection(own_process(shared.target, secrets.token_hex(16)), self)
        self._opening += 1
        clearances = self._clearances
        try:
            await connection.open(supervisor.runtime.policy, supervisor.budget, spec.timeouts)
            connection.notifications.start()
            if clearances != self._clearances:
                raise Reconfigured
        except BaseException:
            supervisor.runtime.spawn(connection.close())
            raise
        finally:
            self._opening -= 1
        self._seats[key] = connection
        connection.last_used = monotonic()
        self._close_idle()
        return connection

    def close(self, key: str) -> None:
        if connection := self._seats.pop(key, None):
            self._supervisor.runtime.spawn(connection.close(drain=True))

    def close_all(self) -> None:
        """Also those that are still opening."""
        self._clearances += 1
        for key in list(self._seats):
            self.close(key)
        self._close_idle()

    def _close_idle(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        patience = self._supervisor.desired.spec.timeouts.session
        for key, seat in list(self._seats.items()):
            if not seat.busy and monotonic() - seat.last_used >= patience:
                self.close(key)
        if self._seats:
            self._sweep = asyncio.get_running_loop().call_later(min(patience / 4, 10), self._close_idle)

    # Each connection's Watcher.

    def on_notification(self, method: str, params: Fields) -> None:
        """The catalogue and subscriptions belong to the shared connection."""

    def on_noise(self, line: bytes) -> None:
        self._supervisor.on_noise(line)

    def on_drop(self, connection: Connection) -> None:
        if connection.transport.failure:
            for key in [key for key, seat in self._seats.items() if seat is connection]:
                self.close(key)
