"""The HTTP+SSE transport of 2024-11-05: replies on one long GET, requests posted where it says."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from yarl import URL

from mcpfleet.api.names import TransportType
from mcpfleet.net.http_client import NETWORK_ERRORS, let_go
from mcpfleet.net.http_pool import ClientResponse
from mcpfleet.protocol.errors import JsonRpcError, SessionLost, WrongEndpoint
from mcpfleet.protocol.event_stream import Event, EventStream
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.transports.base import Transport
from mcpfleet.upstream.transports.http_endpoint import HarmlessRequest, HttpEndpoint
from mcpfleet.upstream.transports.listeners import Observer, Pending


class HttpSse(Transport):
    type = TransportType.SSE

    def __init__(self, endpoint: HttpEndpoint, observer: Observer, budget: Budget) -> None:
        super().__init__(observer, budget)
        self.endpoint = endpoint
        self._opened = asyncio.Event()

    @property
    def has_session(self) -> bool:
        return True

    @property
    def public(self) -> bool:
        return self.endpoint.client.public

    async def open(self) -> None:
        response = await self.endpoint.send("GET", {"Accept": "text/event-stream"})
        if response.content_type != "text/event-stream":
            response.close()
            raise WrongEndpoint(
                "NotAnMcpServer", "The URL serves no event stream. Check the path in spec.url."
            )
        self.spawn(self._read(response))
        await self._opened.wait()
        if self.failure:
            raise self.failure

    async def close(self) -> None:
        await super().close()
        await self.endpoint.close()

    async def _read(self, response: ClientResponse) -> None:
        try:
            with suppress(*NETWORK_ERRORS):
                await self._reader.read(
                    response.content.read, EventStream(), lambda e: self._on_event(e, response.url)
                )
            self._broken(SessionLost("The server ended its event stream. Check its logs."))
        except Failure as failure:
            self._broken(failure)
        finally:
            response.close()
            self._opened.set()

    def _on_event(self, event: Event, base: URL) -> None:
        kind, data = event
        if kind == b"endpoint":
            self.endpoint.url = self._same_origin(base, data.decode(errors="replace").strip())
            self._opened.set()
        elif kind == b"message" and data:
            self._receive(data)

    def _same_origin(self, base: URL, reference: str) -> URL:
        with suppress(ValueError):
            named = base.join(URL(reference))
            if (named.scheme, named.host, named.port) == (base.scheme, base.host, base.port):
                return named.with_user(self.endpoint.url.user).with_password(self.endpoint.url.password)
        raise Failure(
            "EndpointRefused",
            "The server's endpoint event names another origin, and credentials stay on the configured one. "
            "Have it send a relative URL.",
        )

    async def _exchange(self, pending: Pending, method: str, body: bytes, headers: Mapping[str, str]) -> None:
        if not pending.listener:
            return await self._send(body)
        try:
            let_go(await self.endpoint.call({}, body, self._harmless_request))
        except WrongEndpoint:
            raise SessionLost from None

    def _harmless_request(self) -> HarmlessRequest:
        return HarmlessRequest({}, self._encode_request(self.harmless_method, {})[1])

    async def _send(self, body: bytes) -> None:
        try:
            let_go(await self.endpoint.send("POST", {}, body))
        except (WrongEndpoint, JsonRpcError) as refusal:
            if self.version and (isinstance(refusal, WrongEndpoint) or refusal.status == 404):
                raise SessionLost from None
            raise
