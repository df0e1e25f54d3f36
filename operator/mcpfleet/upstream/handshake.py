"""Agreeing on a protocol revision. It imports neither fastmcp nor mcp, so that a bridge can stay small."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from mcpfleet.protocol import errors, messages
from mcpfleet.protocol.errors import HttpServerError, JsonRpcError, SessionLost, WrongEndpoint, excerpt
from mcpfleet.protocol.messages import Params, encode, value
from mcpfleet.protocol.versions import LATEST_LEGACY, LATEST_MODERN, LEGACY_VERSIONS, MODERN_VERSIONS
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.offers import Offer, Terms
from mcpfleet.upstream.server_info import ServerInfo
from mcpfleet.upstream.transports.base import Transport
from mcpfleet.upstream.transports.stdio import Stdio

# How legacy servers fail on server/discover, and how front ends refuse a method that they do not know.
_LEGACY_REFUSALS = ("EmptyReply", "NotAnMcpServer", "InvalidReply", "HttpError", "ConnectionLost")
_DENIALS = ("Unauthorized", "Forbidden")


class Agreement(NamedTuple):
    server_info: ServerInfo
    offer: Offer


class Handshake:
    """One offer, made on a new transport."""

    def __init__(self, transport: Transport, terms: Terms, offer: Offer, discover_timeout: float) -> None:
        self.transport, self.offer = transport, offer
        self._terms = terms
        self._discover_timeout = discover_timeout
        self.server_info: ServerInfo | None = None
        self.discover_error: JsonRpcError | Failure | None = None
        self.initialize_error: JsonRpcError | Failure | None = None

    async def run(self, detect: "Detect") -> ServerInfo:
        """Raises `Failure`."""
        try:
            if self.offer.version in MODERN_VERSIONS:
                if not await self.discover(self.offer.version):
                    raise self.discover_error or JsonRpcError(0, "It offers only legacy revisions.")
            elif self.offer.discover:
                await detect(self)
            else:
                await self.initialize()
        except (JsonRpcError, Failure) as error:
            if server_info := await self._without_discover():
                return server_info
            raise self._explained(error) from None
        assert self.server_info
        return self.server_info

    async def discover(self, version: str = LATEST_MODERN) -> bool:
        """Whether the server is modern. An outage says nothing about that, and raises `Failure`."""
        meta = {
            messages.VERSION_KEY: version,
            messages.CLIENT_INFO_KEY: messages.IMPLEMENTATION,
            messages.CAPABILITIES_KEY: {},
        }
        headers = {"MCP-Protocol-Version": version, "Mcp-Method": "server/discover"}
        modern_only = self.offer.version in MODERN_VERSIONS
        try:
            async with asyncio.timeout(None if modern_only else self._discover_timeout):
                result = await self.transport.request("server/discover", {"_meta": meta}, headers)
        except TimeoutError:
            self.discover_error = Failure("Timeout", "The server does not answer server/discover.")
            return False
        except (JsonRpcError, Failure) as error:
            self.discover_error = error
            if (
                isinstance(error, JsonRpcError)
                or error.reason in _LEGACY_REFUSALS + _DENIALS
                or _is_500(error)
            ):
                return False
            raise
        self.server_info = ServerInfo.of_discover(result)
        if self.server_info:
            self.transport.agree(version, modern=True)
        return self.server_info is not None

    async def initialize(self) -> None:
        """Raises `JsonRpcError` or `Failure`."""
        declared = self._terms.declared(self.offer)
        params: Params = {"protocolVersion": self.offer.version, "capabilities": declared}
        try:
            result = await self.transport.request(
                "initialize", params | {"clientInfo": messages.IMPLEMENTATION}
            )
            if not result.keys() & {"protocolVersion", "capabilities", "serverInfo"}:
                raise Failure("NotAnMcpServer", "The server speaks JSON-RPC but not MCP. Check the spec.")
            version = value(result, "protocolVersion", str) or self.offer.version
            if self._terms.version not in (None, version):
                message = f"The server answers with the revision {excerpt(version, 64)}."
                raise Failure("HandshakeFailed", f"{message} Change or remove spec.protocolVersion.")
            self.transport.agree(version if version in LEGACY_VERSIONS else LATEST_LEGACY, modern=False)
            await self._send_initialized()
        except (JsonRpcError, Failure) as error:
            self.initialize_error = error
            raise
        self.transport.declared_for_all = frozenset(declared if self._terms.shared else ())
        self.server_info = ServerInfo.of(version, value(result, "serverInfo"), result)

    async def _send_initialized(self) -> None:
        """Servers that have no use for it refuse it. Others echo any revision, and then refuse its header."""
        try:
            await self.transport.notify("notifications/initialized")
        except (JsonRpcError, WrongEndpoint) as refusal:
            if refusal.status == 400 and await self._refuses_every_request():
                raise

    async def _refuses_every_request(self) -> bool:
        try:
            await self.transport.request("tools/list", {})
        except (JsonRpcError, WrongEndpoint) as error:
            return error.status == 400 and not _has_code(error, errors.METHOD_NOT_FOUND)
        except SessionLost:
            return True
        return False

    async def _without_discover(self) -> ServerInfo | None:
        """A modern server that has no `server/discover`, or whose front end denies it."""
        missing = _has_code(self.discover_error, errors.METHOD_NOT_FOUND) or self.discover_was_denied
        legacy_refused = isinstance(self.initialize_error, JsonRpcError) and not self.transport.version
        if not (missing and (legacy_refused or self.offer.version in MODERN_VERSIONS)):
            return None
        self.transport.agree(LATEST_MODERN, modern=True)
        with suppress(JsonRpcError, Failure, TimeoutError):
            result = await within(self.transport.request("tools/list", {}), self._discover_timeout)
            info = (value(result, "_meta", dict) or {}).get(messages.SERVER_INFO_KEY)
            offered = ServerInfo.of(LATEST_MODERN, info, {})
            offered.capabilities.update(tools={}, prompts={}, resources={})
            # A legacy server that has refused the offer may list its tools too, but with no resultType.
            is_modern = "resultType" in result or not self.offer_was_refused
            return offered if "tools" in result and is_modern else None
        return None

    @property
    def discover_was_denied(self) -> bool:
        return isinstance(self.discover_error, Failure) and self.discover_error.reason in _DENIALS

    @property
    def offer_was_refused(self) -> bool:
        """Whether `initialize` failed in a way that what it offered could explain."""
        error = self.initialize_error
        if isinstance(error, JsonRpcError):
            wrong_place = error.code == errors.METHOD_NOT_FOUND or error.status in (404, 405)
            return not (wrong_place or _wants_modern(error))
        if isinstance(error, WrongEndpoint):
            return error.status == 400
        return error is not None and (error.reason == "HttpError" or _is_500(error))

    def _explained(self, error: JsonRpcError | Failure) -> Failure:
        if self.discover_was_denied and isinstance(error, JsonRpcError) and not self.offer_was_refused:
            error = self.discover_error or error  # It is a modern server, so the denial is what counts.
        if isinstance(error, Failure):
            return error
        check = "spec.protocolVersion, and its logs" if self._terms.version else "its logs and version"
        message = f"The server refused the handshake. Check {check}. It said: {excerpt(error.message)}"
        if error.status in (400, 404, 405):
            return WrongEndpoint("HandshakeFailed", message, error.status)
        return Failure("HandshakeFailed", message)


Detect = Callable[[Handshake], Awaitable[None]]
"""Finds a server's era, with a handshake's `discover` and `initialize`."""


async def detect_on_stdio(handshake: Handshake) -> None:
    """A process that starts slowly can take `server/discover` after we have stopped waiting for it."""
    try:
        if not await handshake.discover():
            await handshake.initialize()
    except JsonRpcError as error:
        if not (_wants_modern(error) and await handshake.discover()):
            raise


async def shake_hands(
    new_transport: Callable[[], Awaitable[Transport]],
    terms: Terms,
    discover_timeout: float,
    detect: Detect | None = detect_on_stdio,
) -> Agreement:
    """Makes each offer on a new transport, until the server takes one. Raises `Failure`.

    `new_transport` closes the transport before it. Without `detect`, only legacy offers are made.
    """
    offers = [offer for offer in terms.offers() if detect or not offer.discover]
    refused: set[bytes] = set()
    failure = Failure("InvalidConfig", "HTTP+SSE has no modern era. Change spec.protocolVersion.")
    doubtful: Offer | None = None
    answers = explained = repeated = False
    while offers:
        offer = offers.pop(0)
        sent = encode((offer.version, terms.declared(offer)))
        if sent in refused and not offer.discover:
            continue
        handshake = Handshake(await new_transport(), terms, offer, discover_timeout)
        is_process = isinstance(handshake.transport, Stdio)
        try:
            server_info = await handshake.run(detect or detect_on_stdio)
        except asyncio.CancelledError:
            if is_process and offer.discover and handshake.discover_error and not terms.version:
                terms.remembered = offer._replace(discover=False)  # Some hang after an unknown method.
            raise
        except Failure as error:
            # A process that has answered nothing may be unable to start, whatever it is offered.
            answers |= JsonRpcError in (type(handshake.discover_error), type(handshake.initialize_error))
            died_of_it = error.reason == "ProcessExited" and (answers or offer.discover)
            outdated = offer is terms.remembered and error.reason in ("HandshakeFailed", "NotAnMcpServer")
            if not (handshake.offer_was_refused or died_of_it or outdated):
                raise
            if not explained:
                failure, explained = error, not (outdated or (is_process and offer.discover))
            if not (is_process and offer.discover):  # A new process may take it as its first message.
                refused.add(sent)
            cause = handshake.initialize_error
            if not is_process and (_is_500(cause) or _has_code(cause, errors.INTERNAL_ERROR)):
                doubtful = doubtful or offer
            continue
        if doubtful and not repeated:
            # The server may only have been starting, so the first offer that it failed on is made once more.
            offers, refused, repeated = [doubtful, offer], set(), True
            continue
        if handshake.discover_was_denied and not handshake.transport.modern:
            offer = offer._replace(discover=False)
        terms.remember(offer, server_info.implementation)
        return Agreement(server_info, offer)
    raise failure


def _wants_modern(error: JsonRpcError) -> bool:
    """Whether the error names a modern revision as one that the server supports."""
    supported = error.data.get("supported") if isinstance(error.data, dict) else None
    named = isinstance(supported, list) and any(version in supported for version in MODERN_VERSIONS)
    return error.code == errors.UNSUPPORTED_VERSION and named


def _has_code(error: Exception | None, code: int) -> bool:
    return isinstance(error, JsonRpcError) and error.code == code


def _is_500(error: Exception | None) -> bool:
    """An old server that trips on a message answers 500. Higher statuses come from a proxy, in an outage."""
    return isinstance(error, HttpServerError) and error.status == 500
