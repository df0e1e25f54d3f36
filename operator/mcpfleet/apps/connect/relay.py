"""Carries one stdio client's messages to an agent's endpoint, and the endpoint's back."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any

import aiohttp
import msgspec

from mcpfleet.apps.connect.endpoint import RETRY_PAUSE, Endpoint, Message, messages
from mcpfleet.apps.connect.session import LONGEST_PAUSE, Session
from mcpfleet.protocol.errors import HEADER_MISMATCH, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR
from mcpfleet.protocol.messages import VERSION_KEY
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.gateway import broken, header_value
from mcpfleet.sdk._client.tools import ToolClient

DRAIN_SECONDS = 10

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_CHANGES = {f"{kind}ListChanged": kind for kind in ("tools", "prompts", "resources")}


class _Params(msgspec.Struct):
    """The few parameters that decide where a message goes."""

    meta: dict[str, Any] | None = msgspec.field(default=None, name="_meta")
    name: Any = None
    uri: Any = None
    arguments: Any = None
    request_id: int | str | None = msgspec.field(default=None, name="requestId")


def _stateless_headers(method: str, params: _Params) -> dict[str, str] | None:
    """None for a message of the legacy era."""
    version = (params.meta or {}).get(VERSION_KEY)
    if version is None:
        return None
    values = {"MCP-Protocol-Version": version, "Mcp-Method": method}
    if method in _NAMED_BY:
        values["Mcp-Name"] = getattr(params, _NAMED_BY[method])
    return {header: header_value(value) for header, value in values.items() if isinstance(value, str)}


class Relay:
    def __init__(self, endpoint: Endpoint, write: Callable[[Message], None]) -> None:
        self._endpoint = endpoint
        self._write = write
        self._tools = ToolClient(endpoint.gateway)
        self._session: Session | None = None
        self._handshake: set[asyncio.Task[None]] = set()
        self._requests: dict[int | str, asyncio.Task[None]] = {}
        self._finite: set[asyncio.Task[None]] = set()
        self._streams: set[asyncio.Task[None]] = set()

    def receive(self, line: bytes) -> None:
        try:
            message = Message.parse(line)
            params = msgspec.json.decode(message.envelope.params, type=_Params | None) or _Params()
        except (ValueError, RecursionError) as error:
            code = INVALID_REQUEST if isinstance(error, msgspec.ValidationError) else PARSE_ERROR
            self._fail(None, code, f"Expected one JSON-RPC message on each line: {error}")
            return
        method, request_id = message.envelope.method, message.envelope.id
        headers = _stateless_headers(method or "", params)

        if method == "notifications/cancelled" and params.request_id is not None:
            # Closing its stream cancels a request of the modern era; a session is told as well.
            if cancelled := self._requests.pop(params.request_id, None):
                cancelled.cancel()
            if not self._session:
                return
        if method == "subscriptions/listen" and headers:
            task = self._spawn(self._streams, message, self._listen(message, headers))
        elif method == "tools/call" and headers and "Mcp-Name" in headers:
            task = self._spawn(self._finite, message, self._call(message, headers, params))
        elif method == "initialize":
            self._session = Session(self._endpoint, message)
            task = self._spawn(self._finite, message, self._begin(self._session))
        else:
            task = self._spawn(self._finite, message, self._forward(message, headers, set(self._handshake)))

        if method in ("initialize", "notifications/initialized"):
            self._handshake.add(task)
            task.add_done_callback(self._handshake.discard)
        if method and request_id is not None:
            self._requests[request_id] = task
            task.add_done_callback(lambda _: self._requests.pop(request_id, None))

    async def close(self) -> None:
        """Answers what was asked before stdin ended, so that a shell pipeline works."""
        if self._finite:
            await asyncio.wait(self._finite, timeout=DRAIN_SECONDS)
        tasks = self._finite | self._streams
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._session:
            await self._session.end()

    def _spawn(
        self, group: set[asyncio.Task[None]], message: Message, work: Coroutine[Any, Any, None]
    ) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            group.discard(task)
            if not task.cancelled() and (error := task.exception()):
                text = str(error) if isinstance(error, errors.McpFleetError) else repr(error)
                print(f"mcpfleet connect: {text}", file=sys.stderr)
                if message.envelope.method and message.envelope.id is not None:
                    self._fail(message.envelope.id, INTERNAL_ERROR, text)

        task = asyncio.create_task(work)
        group.add(task)
        task.add_done_callback(finished)
        return task

    def _fail(self, request_id: int | str | None, code: int, text: str) -> None:
        self._write(Message.build(id=request_id, error={"code": code, "message": text}))

    def _answer(self, request: Message, reply: Message) -> None:
        """A refusal at the door, such as a 403, comes without the request's id."""
        if reply.envelope.id is None:
            reply = Message.build(id=request.envelope.id, error=reply.envelope.error)
        self._write(reply)

    async def _begin(self, session: Session) -> None:
        self._answer(session.initialize, await session.begin())

    async def _open(self, message: Message, headers: dict[str, str] | None) -> aiohttp.ClientResponse:
        if headers is None and self._session:
            return await self._session.open("POST", message.raw)
        return await self._endpoint.open("POST", headers or {}, message.raw)

    async def _call(self, request: Message, headers: dict[str, str], params: _Params) -> None:
        """On stdio a client has no headers, so the arguments that a tool wants in them are ours to add."""
        await self._tools.with_mirrored(
            self._endpoint.namespace,
            params.name,
            params.arguments if isinstance(params.arguments, dict) else {},
            self._endpoint.service,
            lambda mirrored: self._forward(request, headers | mirrored, set()),
        )

    async def _forward(
        self, message: Message, headers: dict[str, str] | None, handshake: set[asyncio.Task[None]]
    ) -> None:
        if handshake:
            await asyncio.wait(handshake)
        method = message.envelope.method
        is_request = method is not None and message.envelope.id is not None
        async with aclosing(messages(await self._open(message, headers))) as replies:
            async for reply in replies:
                if reply.envelope.method:
                    self._write(reply)
                elif (error := reply.envelope.error) and error.get("code") == HEADER_MISMATCH:
                    raise errors.RpcError(error["message"], HEADER_MISMATCH)
                elif is_request:
                    if self._session and reply.envelope.result:
                        self._session.remember(message)
                    self._answer(message, reply)
                    return
        if is_request:
            raise broken("its stream ended without an answer")
        if method == "notifications/initialized" and self._session:
            self._spawn(self._streams, message, self._session.listen(self._write))

    async def _listen(self, request: Message, headers: dict[str, str]) -> None:
        """One subscription for the client, however many streams and gateways it takes."""
        pause, acknowledged = RETRY_PAUSE, False
        while True:
            try:
                async with aclosing(messages(await self._open(request, headers))) as replies:
                    async for reply in replies:
                        if reply.envelope.method == "notifications/subscriptions/acknowledged":
                            for notice in _changes(reply) if acknowledged else [reply]:
                                self._write(notice)
                            pause, acknowledged = RETRY_PAUSE, True
                        elif reply.envelope.method:
                            self._write(reply)
                        elif not acknowledged:
                            self._answer(request, reply)
                            return
            except errors.McpFleetError:
                if not acknowledged:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)


def _changes(acknowledgement: Message) -> list[Message]:
    """Whatever the client subscribed to may have changed while nobody listened."""
    params = msgspec.json.decode(acknowledgement.envelope.params)
    agreed, meta = params["notifications"], {"_meta": params["_meta"]}
    lists = [kind for key, kind in _CHANGES.items() if agreed.get(key)]
    return [Message.build(method=f"notifications/{kind}/list_changed", params=meta) for kind in lists] + [
        Message.build(method="notifications/resources/updated", params=meta | {"uri": uri})
        for uri in agreed.get("resourceSubscriptions", [])
    ]
