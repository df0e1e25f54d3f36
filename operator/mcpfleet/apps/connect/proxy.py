"""Passes a stdio client's messages to an agent's endpoint, and the endpoint's messages back."""

import asyncio
import itertools
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import aiohttp
import msgspec

from mcpfleet.apps.connect.session import GATEWAY_ERRORS, LISTS, LegacySession, pause
from mcpfleet.protocol.errors import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    JsonRpcError,
)
from mcpfleet.protocol.headers import NAME_PARAMS
from mcpfleet.protocol.messages import VERSION_KEY
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.gateway import GatewayClient
from mcpfleet.sdk._client.tools import ToolClient
from mcpfleet.sdk._client.transport import (
    GatewayEndpoint,
    GatewayTransport,
    RawMessage,
    Write,
    modern_headers,
)

RESTART_SECONDS = 30
"""How long a request waits for a gateway that cannot be reached."""
DRAIN_SECONDS = 10


class _Params(msgspec.Struct):
    """The parameters that decide where a message goes, and with which headers."""

    meta: dict[str, Any] | None = msgspec.field(default=None, name="_meta")
    name: Any = None
    uri: Any = None
    arguments: Any = None
    request_id: int | str | None = msgspec.field(default=None, name="requestId")

    def headers(self, method: str) -> dict[str, str]:
        """The headers of a modern message. A legacy message has none of its own."""
        version = (self.meta or {}).get(VERSION_KEY)
        name = getattr(self, NAME_PARAMS.get(method, ""), None)
        return {} if version is None else modern_headers(version, method, name)


class StdioProxy:
    def __init__(
        self, gateway: GatewayClient, namespace: str, service: str | None, write: Write, path: str
    ) -> None:
        self._path = path
        self._gateway = gateway
        self._namespace = namespace
        self._service = service
        self._write = write
        self._tools = ToolClient(gateway)
        self._session: LegacySession | None = None
        self._handshake: asyncio.Task[None] | None = None
        self._requests: dict[int | str, asyncio.Task[None]] = {}
        self._exchanges = TaskSet()
        self._streams = TaskSet()

    def receive(self, line: bytes) -> None:
        try:
            message = RawMessage.parse(line)
            params = msgspec.json.decode(message.envelope.params, type=_Params | None) or _Params()
        except (ValueError, RecursionError) as error:
            code = INVALID_REQUEST if isinstance(error, msgspec.ValidationError) else PARSE_ERROR
            text = f"Expected one JSON-RPC message on each line: {error}"
            return self._write(RawMessage.build(id=None, error={"code": code, "message": text}))
        method, request_id = message.envelope.method, message.envelope.id
        headers = params.headers(method or "")

        if method == "notifications/cancelled" and params.request_id is not None:
            # Closing its stream cancels a modern request. A legacy session gets the notification too.
            if cancelled := self._requests.pop(params.request_id, None):
                cancelled.cancel()
            if not self._session:
                return None
        tasks = self._exchanges
        work: Callable[[], Awaitable[RawMessage | None]]
        if method == "subscriptions/listen" and headers:
            tasks, work = self._streams, partial(self._subscribe, message, headers)
        elif method == "tools/call" and "Mcp-Name" in headers:
            # A stdio client has no headers, so the arguments that a tool wants in headers are added here.
            arguments = params.arguments if isinstance(params.arguments, dict) else {}
            call = self._namespace, params.name, arguments, self._service
            work = partial(self._tools.with_mirrored, *call, partial(self._forward, message, headers, None))
        elif method == "initialize":
            self._session = LegacySession(self._send, message, self._write)
            work = self._session.begin
        else:
            work = partial(self._forward, message, headers, self._handshake, {})

        task = tasks.spawn(self._respond(message, work))
        if method in ("initialize", "notifications/initialized"):
            self._handshake = task
        if method and request_id is not None:
            self._requests[request_id] = task
            task.add_done_callback(lambda _: self._requests.pop(request_id, None))
        return None

    async def close(self) -> None:
        """Answers what was asked before stdin ended, so that a shell pipeline works."""
        await self._exchanges.wait(DRAIN_SECONDS)
        await self._exchanges.cancel()
        await self._streams.cancel()
        if self._session:
            await self._session.end()

    async def _send(
        self, method: str, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        """Waits for a gateway that is restarting, as long as the request has certainly not been sent."""
        deadline = time.monotonic() + RESTART_SECONDS
        for failures in itertools.count(1):
            try:
                response = await self._gateway.send(self._namespace, self._path, method, headers, body)
                break
            except errors.UnavailableError as error:
                if isinstance(error, errors.InterruptedCallError) or time.monotonic() >= deadline:
                    raise
            await pause(failures)
        return response

    async def _respond(self, message: RawMessage, work: Callable[[], Awaitable[RawMessage | None]]) -> None:
        """Writes the response that `work` gives, or else its error, so that every request gets an answer."""
        try:
            response = await work()
        except JsonRpcError as error:  # A refusal with an HTTP error status may lack the request's id.
            response = RawMessage.build(id=message.envelope.id, error=error.body())
        except Exception as error:
            text = str(error) or repr(error)
            print(f"mcpfleet connect: {text}", file=sys.stderr)
            response = RawMessage.build(
                id=message.envelope.id, error={"code": INTERNAL_ERROR, "message": text}
            )
        if response and message.is_request:
            self._write(response)

    def _endpoint(self, headers: Mapping[str, str]) -> GatewayEndpoint:
        return self._session if self._session and not headers else GatewayEndpoint(self._send, headers)

    async def _forward(
        self,
        message: RawMessage,
        headers: dict[str, str],
        after: asyncio.Task[None] | None,
        mirrored: dict[str, str],
    ) -> RawMessage | None:
        if after and not after.done():
            await asyncio.wait([after])
        try:
            response = await GatewayTransport(self._endpoint(headers | mirrored), self._write).forward(
                message
            )
        except JsonRpcError as error:
            if error.code == HEADER_MISMATCH:
                raise errors.RpcError(error.message, error.code) from None
            raise
        if self._session and response and response.envelope.result:
            self._session.remember(message)
        if self._session and message.envelope.method == "notifications/initialized":
            self._streams.spawn(self._session.listen())
        return response

    async def _subscribe(self, request: RawMessage, headers: dict[str, str]) -> RawMessage | None:
        """Keeps one subscription open for the client, over any number of streams and gateway restarts."""
        acknowledged, failures = False, 0

        def write(message: RawMessage) -> None:
            nonlocal acknowledged, failures
            is_acknowledgement = message.envelope.method == "notifications/subscriptions/acknowledged"
            for each in _changes(message) if is_acknowledgement and acknowledged else [message]:
                self._write(each)
            acknowledged, failures = acknowledged or is_acknowledgement, 0

        while True:
            try:
                response = await GatewayTransport(self._endpoint(headers), write).forward(request)
                if not acknowledged:
                    return response
            except GATEWAY_ERRORS:
                if not acknowledged:
                    raise
            failures += 1
            await pause(failures)


def _changes(acknowledgement: RawMessage) -> list[RawMessage]:
    """A notification for all that the client subscribed to, which may have changed while it was cut off."""
    params = msgspec.json.decode(acknowledgement.envelope.params)
    agreed, meta = params["notifications"], {"_meta": params["_meta"]}
    lists = [kind for kind in LISTS if agreed.get(f"{kind}ListChanged")]
    return [RawMessage.build(method=f"notifications/{kind}/list_changed", params=meta) for kind in lists] + [
        RawMessage.build(method="notifications/resources/updated", params=meta | {"uri": uri})
        for uri in agreed.get("resourceSubscriptions", [])
    ]
