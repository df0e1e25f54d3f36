"""One negotiated connection to a server, whatever its transport."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from mcpfleet.api.names import TransportType
from mcpfleet.api.spec import Timeouts
from mcpfleet.protocol import messages
from mcpfleet.protocol.capabilities import Capabilities
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import LOG_LEVELS, Fields, Params
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.handshake import Agreement, shake_hands
from mcpfleet.upstream.notifications import NotificationStream
from mcpfleet.upstream.offers import Offer, Terms
from mcpfleet.upstream.probing import Prober
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.targets import HttpTarget, StdioTarget, Target, own_process
from mcpfleet.upstream.transports.base import Transport
from mcpfleet.upstream.transports.listeners import CallListener
from mcpfleet.upstream.transports.stdio import Stdio


class Watcher(Protocol):
    """Whoever holds a connection."""

    def on_notification(self, method: str, params: Fields) -> None: ...

    def on_noise(self, line: bytes) -> None: ...

    def on_drop(self, connection: "Connection") -> None:
        """Its notification stream ended, or the transport broke."""


class Connection:
    transport: Transport
    server_info: ServerInfo
    offer: Offer
    notifications: NotificationStream
    prober: Prober

    def __init__(
        self, target: Target, watcher: Watcher, terms: Terms | None = None, discover_timeout: float = 3.0
    ) -> None:
        self.target = target
        self.terms = terms or Terms()
        self._watcher = watcher
        self._discover_timeout = discover_timeout
        self.last_used = time.monotonic()
        self._deadlines: dict[CallListener, float] = {}
        self._unanswered_since_reply: float | None = None
        self._drained: asyncio.Event | None = None
        self._log_level = len(LOG_LEVELS)

    @property
    def busy(self) -> bool:
        return bool(self._deadlines or self.transport.tasks.by_id)

    @property
    def bridged(self) -> bool:
        return isinstance(self.target, HttpTarget) and self.target.bridged

    @property
    def transport_type(self) -> TransportType:
        return TransportType.STDIO if self.bridged else self.transport.type

    @property
    def has_session(self) -> bool:
        """Whether the server holds an MCP session for it, over HTTP. Another would be a separate one."""
        return self.transport.has_session

    @property
    def renewable(self) -> bool:
        """Only a legacy HTTP server has a session that a handshake replaces at no other cost."""
        return self.transport_type is not TransportType.STDIO and not self.transport.modern

    @property
    def public(self) -> bool:
        return self.transport.public

    async def open(self, dialer: "Dialer", budget: Budget, timeouts: Timeouts) -> None:
        """Raises `Failure`. The connection must be closed either way."""
        limit = "startup" if isinstance(self.target, StdioTarget) or self.bridged else "connect"
        seconds: float = getattr(timeouts, limit)
        discover_timeout = min(self._discover_timeout, seconds / 2)
        try:
            async with asyncio.timeout(seconds):
                self.server_info, self.offer = await dialer.dial(self, budget, seconds, discover_timeout)
        except TimeoutError:
            message = f"No handshake within {seconds:g} s. Check the server, or raise spec.timeouts.{limit}."
            raise Failure("Timeout", message) from None
        self.prober = Prober(self.transport, self.server_info)
        self.notifications = NotificationStream(
            self.transport, self.server_info, lambda: self._watcher.on_drop(self)
        )

    def for_caller(self, capabilities: Capabilities, watcher: Watcher) -> "Connection":
        """Another connection to the same server, not yet open, which declares a caller's capabilities."""
        start = None if self.transport.modern else self.offer
        terms = Terms(capabilities, self.terms.version, shared=False, start=start)
        target = own_process(self.target, secrets.token_hex(16), capabilities)
        if isinstance(target, HttpTarget) and not target.bridged:
            target = replace(target, transport=self.transport.type)
        return Connection(target, watcher, terms)

    async def call(
        self, method: str, params: Params, headers: Mapping[str, str], listener: CallListener, deadline: float
    ) -> Fields:
        """Sends a caller's request, with `_meta` in the modern form. The caller enforces `deadline`."""
        self._deadlines[listener] = deadline
        try:
            if not self.transport.modern:
                params, headers = await self._for_legacy(params), {}
            result = await self.transport.request(method, params, headers, listener)
            self._unanswered_since_reply = None
            return result
        except JsonRpcError:
            self._unanswered_since_reply = None
            raise
        except asyncio.CancelledError:
            self._unanswered_since_reply = min(self._unanswered_since_reply or deadline, deadline)
            raise
        finally:
            del self._deadlines[listener]
            self.last_used = time.monotonic()
            if self._drained and not self._deadlines:
                self._drained.set()

    async def _for_legacy(self, params: Params) -> Params:
        meta = params.get("_meta") or {}
        level = meta.get(messages.LOG_LEVEL_KEY)
        if level and LOG_LEVELS.index(level) < self._log_level and "logging" in self.server_info.capabilities:
            # The level belongs to the connection, so it only goes down. Each caller is filtered to its own.
            with suppress(JsonRpcError):
                await self.transport.request("logging/setLevel", {"level": level})
            self._log_level = min(self._log_level, LOG_LEVELS.index(level))
        kept = {key: item for key, item in meta.items() if key not in _MODERN_KEYS}
        params = params | {"_meta": kept}
        if not kept:
            del params["_meta"]
        return params

    def excused(self) -> bool:
        """Whether a single-threaded server may still be at work on the oldest call it has not answered."""
        deadlines = [*self._deadlines.values(), *filter(None, [self._unanswered_since_reply])]
        return bool(deadlines) and time.monotonic() < min(deadlines)

    async def probe(self, timeout: float) -> float:
        ms = await self.prober.probe(timeout)
        self._unanswered_since_reply = None
        return ms

    async def close(self, drain: bool = False) -> None:
        try:
            if drain and self._deadlines:
                self._drained = asyncio.Event()
                await self._drained.wait()
            if drain and hasattr(self, "transport") and not self.transport.failure:
                await asyncio.sleep(0)  # The last call may have made a task.
                await self.transport.tasks.all_removed()
        finally:
            if hasattr(self, "transport"):
                await self.transport.close()

    # The transport's Observer.

    def on_notification(self, method: str, params: Fields) -> None:
        if method != "notifications/subscriptions/acknowledged":
            self._watcher.on_notification(method, params)
        elif hasattr(self, "notifications"):
            self.notifications.acknowledged.set()

    def noise(self, line: bytes) -> None:
        self._watcher.on_noise(line)

    def closed(self, failure: Failure) -> None:
        self._watcher.on_drop(self)


class Dialer:
    """Gives a connection its transport, and makes the handshake. This one reaches only processes."""

    async def dial(
        self, connection: Connection, budget: Budget, seconds: float, discover_timeout: float
    ) -> Agreement:
        """`seconds` is the time that the whole handshake has. Raises `Failure`."""
        target = connection.target
        assert isinstance(target, StdioTarget)

        async def new_transport() -> Transport:
            await connection.close()
            connection.transport = Stdio(await target.launcher.launch(), connection, budget)
            return connection.transport

        return await shake_hands(new_transport, connection.terms, discover_timeout)


_MODERN_KEYS = frozenset(
    (messages.VERSION_KEY, messages.CLIENT_INFO_KEY, messages.CAPABILITIES_KEY, messages.LOG_LEVEL_KEY)
)
