"""The Streamable HTTP transport, in both eras."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from mcpfleet.api.names import TransportType
from mcpfleet.net.http_client import NETWORK_ERRORS, let_go, network_failure, read_body
from mcpfleet.net.http_pool import Response
from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import METHOD_NOT_FOUND, NotTaken, RpcError, SessionLost, WrongEndpoint, excerpt
from mcpfleet.protocol.event_stream import Event, EventStream
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import PROCESS_HEADER
from mcpfleet.upstream.transports.base import Observer, Pending, Transport
from mcpfleet.upstream.transports.http_endpoint import HttpEndpoint

_SESSION = "Mcp-Session-Id"
_EVENTS = "text/event-stream"
_EVENT_FIELDS = (b"event:", b"data:", b"id:", b"retry:", b":")
_PING = messages.encode({"jsonrpc": "2.0", "id": "session-check", "method": "ping"})


class StreamableHttp(Transport):
    type = TransportType.STREAMABLE_HTTP

    def __init__(self, endpoint: HttpEndpoint, observer: Observer, budget: Budget) -> None:
        super().__init__(observer, budget)
        self.endpoint = endpoint
        self._listening = False

    def agree(self, version: str, modern: bool) -> None:
        super().agree(version, modern)
        self.endpoint.headers["MCP-Protocol-Version"] = version

    async def listen(self) -> bool:
        """Follows the legacy era's GET stream until it ends. False when the server offers none."""
        try:
            response = await self.endpoint.send("GET", {"Accept": _EVENTS})
        except (WrongEndpoint, RpcError):
            return False
        if not _is_event_stream(response):
            response.close()
            return False
        self._listening = True
        try:
            await self._follow(response, EventStream(), None)
        finally:
            self._listening = False
        return True

    async def close(self) -> None:
        await super().close()
        if _SESSION in self.endpoint.headers or PROCESS_HEADER in self.endpoint.headers:
            with suppress(Failure, RpcError, TimeoutError):
                async with asyncio.timeout(1):
                    (await self.endpoint.send("DELETE", {})).close()
        await self.endpoint.client.close()

    def _cancel(self, request_id: int) -> None:
        if not self.modern:  # There, closing the response has done it.
            super()._cancel(request_id)

    async def _send(self, body: bytes) -> None:
        let_go(await self.endpoint.send("POST", {}, body))

    async def _exchange(self, pending: Pending, method: str, body: bytes, headers: Mapping[str, str]) -> None:
        if self.modern:
            headers = {"Mcp-Method": method, **headers}
        try:
            response = await self.endpoint.send("POST", headers, body)
        except (NotTaken, RpcError) as refusal:
            if self.version and await self._session_is_gone(refusal, method):
                raise SessionLost from None
            if pending.listener and isinstance(refusal, WrongEndpoint):
                # It may have run: a tool can let the status of its own backend through.
                raise Failure("HttpError", refusal.message) from None
            raise
        if method == "initialize" and _SESSION in response.headers:
            self.endpoint.headers[_SESSION] = response.headers[_SESSION]
        if _is_event_stream(response):
            return await self._read_events(response, pending)
        data = await read_body(response, messages.MAX_MESSAGE_BYTES, self._budget)
        if data[:64].lstrip().startswith(_EVENT_FIELDS):  # Under the wrong content type.
            for event in EventStream().feed(data + b"\n\n"):
                self._on_event(event, pending)
        elif data and not data.isspace():
            self._receive(data, pending)
        elif response.status == 202 and self._listening:
            return None  # The reply will come on the GET stream.
        else:
            raise Failure("EmptyReply", f"The server answered {method} with an empty HTTP {response.status}.")
        if not pending.reply.done():
            shown = "a web page" if data.lstrip().startswith(b"<") else excerpt(data)
            raise Failure(
                "InvalidReply" if self.version else "NotAnMcpServer",
                f"The answer to {method} is not its JSON-RPC reply. Check spec.url. The server sent: {shown}",
            )
        return None

    async def _session_is_gone(self, refusal: NotTaken | RpcError, method: str) -> bool:
        if not _is_about_the_session(refusal):
            return False
        if PROCESS_HEADER in self.endpoint.headers:
            return isinstance(refusal, WrongEndpoint | RpcError) and refusal.status == 404
        if _SESSION not in self.endpoint.headers:
            return False
        if method == "ping":
            return True
        # A call that ran may fail with 400 too. Only a session that refuses a ping as well is gone.
        try:
            await self._send(_PING)
        except (Failure, RpcError) as again:
            return _is_about_the_session(again)
        return False

    async def _read_events(self, response: Response, pending: Pending) -> None:
        stream = EventStream()
        await self._follow(response, stream, pending)
        # The legacy era lets a server end the stream early, for the client to pick it up again.
        while not pending.reply.done() and stream.last_id and not self.modern:
            last_id, retry = stream.last_id, stream.retry
            stream = EventStream()
            stream.last_id, stream.retry = last_id, retry
            await asyncio.sleep(min(max(1 if retry is None else retry, 0.05), 10))
            resume = {"Accept": _EVENTS, "Last-Event-ID": last_id.decode(errors="replace")}
            try:
                response = await self.endpoint.send("GET", resume)
            except (Failure, RpcError):
                break  # Whatever this says, the call was taken.
            await self._follow(response, stream, pending)
        if not pending.reply.done():
            raise Failure("ConnectionLost", "The server ended its stream before replying. Check its logs.")

    async def _follow(self, response: Response, stream: EventStream, of: Pending | None) -> None:
        try:
            await self._pump(response.content.read, stream, lambda event: self._on_event(event, of), of)
        except BaseException as error:
            response.close()
            if isinstance(error, NETWORK_ERRORS):
                raise network_failure(error, response.url) from None
            raise
        if not response.content.is_eof():
            let_go(response)
        elif not (of and of.reply.done()):
            for event in stream.feed(b"\n\n"):  # Servers forget the last blank line.
                self._on_event(event, of)

    def _on_event(self, event: Event, of: Pending | None) -> None:
        if event[0] == b"endpoint" and not self.version:  # An old server that takes any method for GET.
            raise WrongEndpoint("NotAnMcpServer", "The server speaks HTTP+SSE. Set spec.transport to auto.")
        if event[1]:
            self._receive(event[1], of)


def _is_event_stream(response: Response) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith(_EVENTS)


def _is_about_the_session(refusal: Failure | RpcError) -> bool:
    if isinstance(refusal, RpcError):
        return refusal.status in (400, 404) and refusal.code != METHOD_NOT_FOUND
    # Some servers answer 401 to a session that they do not know.
    unknown = refusal.reason == "Unauthorized" and "session" in refusal.message.lower()
    return unknown or isinstance(refusal, WrongEndpoint)
