"""The Streamable HTTP transport, in both eras."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from mcpfleet.api.names import TransportType
from mcpfleet.net.http_client import NETWORK_ERRORS, let_go, network_failure, read_body
from mcpfleet.net.http_pool import ClientResponse
from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import (
    METHOD_NOT_FOUND,
    JsonRpcError,
    NotTaken,
    SessionLost,
    WrongEndpoint,
    excerpt,
)
from mcpfleet.protocol.event_stream import Event, EventStream
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import PROCESS_HEADER
from mcpfleet.upstream.transports.base import Transport
from mcpfleet.upstream.transports.http_endpoint import HarmlessRequest, HttpEndpoint
from mcpfleet.upstream.transports.listeners import Observer, Pending

SESSION_HEADER = "Mcp-Session-Id"
_EVENTS = "text/event-stream"
_EVENT_FIELDS = (b"event:", b"data:", b"id:", b"retry:", b":")


class StreamableHttp(Transport):
    type = TransportType.STREAMABLE_HTTP
    max_message_bytes = messages.MAX_MESSAGE_BYTES

    def __init__(self, endpoint: HttpEndpoint, observer: Observer, budget: Budget) -> None:
        super().__init__(observer, budget)
        self.endpoint = endpoint
        self._listening = False

    @property
    def has_session(self) -> bool:
        return SESSION_HEADER in self.endpoint.headers

    @property
    def public(self) -> bool:
        return self.endpoint.client.public

    def agree(self, version: str, modern: bool) -> None:
        super().agree(version, modern)
        self.endpoint.headers["MCP-Protocol-Version"] = version

    async def listen(self) -> bool:
        """Follows the legacy era's GET stream until it ends. False when the server offers none."""
        try:
            response = await self.endpoint.send("GET", {"Accept": _EVENTS})
        except (WrongEndpoint, JsonRpcError):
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
        if SESSION_HEADER in self.endpoint.headers or PROCESS_HEADER in self.endpoint.headers:
            with suppress(Failure, JsonRpcError, TimeoutError):
                async with asyncio.timeout(1):
                    (await self.endpoint.send("DELETE", {})).close()
        await self.endpoint.close()

    def _cancel(self, request_id: int) -> None:
        if not self.modern:  # In the modern era, closing the response cancels the request.
            super()._cancel(request_id)

    async def _send(self, body: bytes) -> None:
        let_go(await self.endpoint.send("POST", {}, body))

    async def _exchange(self, pending: Pending, method: str, body: bytes, headers: Mapping[str, str]) -> None:
        if self.modern:
            headers = {"Mcp-Method": method, **headers}
        try:
            if pending.listener:
                response = await self.endpoint.call(headers, body, self._harmless_request)
            else:
                response = await self.endpoint.send("POST", headers, body)
        except (NotTaken, JsonRpcError) as error:
            gone = False
            with suppress(Failure, TimeoutError):  # A check that gets no answer shows nothing.
                gone = self.version is not None and await self._session_is_gone(error, pending)
            if gone:
                raise SessionLost from None
            raise
        if method == "initialize" and SESSION_HEADER in response.headers:
            self.endpoint.headers[SESSION_HEADER] = response.headers[SESSION_HEADER]
        if _is_event_stream(response):
            return await self._read_events(response, pending)
        caller = pending.listener
        budget, patience = (caller.budget, caller.patience) if caller else (self._budget, None)
        data = await read_body(response, self.max_message_bytes, budget, patience)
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

    def _harmless_request(self, method: str | None = None) -> HarmlessRequest:
        method = method or self.harmless_method
        headers = {"Mcp-Method": method} if self.modern else {}
        return HarmlessRequest(headers, self._encode_request(method, {})[1])

    async def _session_is_gone(self, error: NotTaken | JsonRpcError, refused: Pending) -> bool:
        if PROCESS_HEADER in self.endpoint.headers:
            return (
                isinstance(error, WrongEndpoint | JsonRpcError)
                and error.status == 404
                and _refuses_the_session(error)
            )
        if SESSION_HEADER not in self.endpoint.headers:
            return False
        if isinstance(error, NotTaken) and error.reason == "Unauthorized":
            return await self._unauthorized_only_with_the_session()
        if refused.listener:  # The endpoint raises this for a call only after it has checked.
            return isinstance(error, WrongEndpoint)
        if not _refuses_the_session(error):
            return False
        ping = await self.endpoint.refusal_of(self._harmless_request("ping"))
        return ping is not None and _refuses_the_session(ping.error)

    async def _unauthorized_only_with_the_session(self) -> bool:
        """Some servers answer 401 to a session that they do not know, though the credentials are good."""
        ping = await self.endpoint.refusal_of(self._harmless_request("ping"))
        if ping is None or ping.status != 401:
            return False
        # A legacy server refused this at the handshake too, but not with 401.
        discover = self._harmless_request("server/discover")._replace(headers={SESSION_HEADER: ""})
        without = await self.endpoint.refusal_of(discover)
        return without is None or without.status != 401

    async def _read_events(self, response: ClientResponse, pending: Pending) -> None:
        stream = EventStream(self.max_message_bytes)
        await self._follow(response, stream, pending)
        # The legacy era lets a server end the stream early, for the client to pick it up again.
        while not pending.reply.done() and stream.last_id and not self.modern:
            last_id, retry = stream.last_id, stream.retry
            stream = EventStream(self.max_message_bytes)
            stream.last_id, stream.retry = last_id, retry
            await asyncio.sleep(min(max(1 if retry is None else retry, 0.05), 10))
            resume = {"Accept": _EVENTS, "Last-Event-ID": last_id.decode(errors="replace")}
            try:
                response = await self.endpoint.send("GET", resume)
            except (Failure, JsonRpcError):
                break  # The call may have run, whatever this error says.
            await self._follow(response, stream, pending)
        if not pending.reply.done():
            raise Failure("ConnectionLost", "The server ended its stream before replying. Check its logs.")

    async def _follow(self, response: ClientResponse, stream: EventStream, of: Pending | None) -> None:
        try:
            await self._reader.read(
                response.content.read, stream, lambda event: self._on_event(event, of), of
            )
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


def _is_event_stream(response: ClientResponse) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith(_EVENTS)


def _refuses_the_session(error: Failure | JsonRpcError) -> bool:
    if isinstance(error, JsonRpcError):
        return error.status in (400, 404) and error.code != METHOD_NOT_FOUND
    return isinstance(error, WrongEndpoint)
