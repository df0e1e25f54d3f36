"""Sends requests to other replicas. Neither the caller's token nor any plain text goes with them."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
import msgspec
from cachetools import TTLCache
from multidict import CIMultiDict

from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.http.response_writer import EVENTS, ONE_LINE
from mcpfleet.gateway.peers.forwarding import HEADER, PATH, Forwarder, PeerGone, Sender, Unreached
from mcpfleet.gateway.ports import Caller, Refused, Replicas
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.gateway.selection import EVERYTHING, Selection
from mcpfleet.gateway.sessions import SESSION_HEADER
from mcpfleet.net.http_request import STREAMED, Request, Response
from mcpfleet.protocol.messages import Fields, Params, notification, value
from mcpfleet.runtime.budget import READ_BUFFERS
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure

MAX_HOPS = 2
_CONNECT_SECONDS = 2
_SILENT_SECONDS = 30
"""A live replica sends a keep-alive well within this time."""
_VALID_SECONDS = 120
_RECEIPTS_KEPT = 100_000
_FORWARDED_HEADERS = ("mcp-", "traceparent", "tracestate", "baggage")
_Payload = tuple[list[tuple[str, str]], bytes]


class ForwardedIdentity(Sealed):
    receipt: str
    """The peer sends it back to prove that it has the key, since its address may now be another Pod's."""
    username: str
    uid: str
    groups: tuple[str, ...]
    pod: str
    namespace: str
    only: str | None
    hops: int
    selection: Selection = EVERYTHING


_NO_ANSWER = aiohttp.ClientError, TimeoutError, PeerGone, Failure


class HttpForwarder(Forwarder):
    def __init__(self, replicas: Replicas, seal: Seal) -> None:
        self.own = replicas.own
        self._replicas = replicas
        self._seal = seal
        self._taken: TTLCache[str, bool] = TTLCache(_RECEIPTS_KEPT, 2 * _VALID_SECONDS)
        self._session: aiohttp.ClientSession | None = None

    async def forward(self, context: RequestContext, peer: str, patience: float) -> Response:
        request = context.http
        keep_alive, request.on_silence = request.on_silence, None  # The peer's keep-alives are relayed.
        try:
            async with asyncio.timeout(patience + _CONNECT_SECONDS):
                response = await self._send(context, peer)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            refused = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
            if refused or peer not in await self._replicas.peers():
                raise PeerGone from None
            raise Unreached from None
        except (aiohttp.ClientError, TimeoutError):
            raise Failure("ReplicaLost", "The replica that held this call stopped answering.") from None
        else:
            async with response:
                return await _pipe(response, context)
        finally:
            request.on_silence = keep_alive

    async def tell_all(self, context: RequestContext) -> None:
        if not context.hops:
            await asyncio.gather(*(self._tell(context, peer) for peer in await self._replicas.peers()))

    async def notify_all(self, sender: Sender, method: str, params: Params) -> None:
        payload = [(SESSION_HEADER, sender.session_header)], notification(method, params)

        async def tell(peer: str) -> None:
            with suppress(*_NO_ANSWER):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    (await self._request(sender, 1, peer, "POST", "application/json", payload)).release()

        await asyncio.gather(*map(tell, await self.peers()))

    async def ask_all(self, context: RequestContext) -> list[Fields]:

        async def ask(peer: str) -> Fields:
            with suppress(*_NO_ANSWER, ValueError):
                async with asyncio.timeout(_CONNECT_SECONDS), await self._send(context, peer) as response:
                    return (
                        value(msgspec.json.decode(await response.read(), type=Fields), "result", Fields) or {}
                    )
            return {}

        return [] if context.hops else await asyncio.gather(*map(ask, await self.peers()))

    async def peers(self) -> Sequence[str]:
        return await self._replicas.peers()

    def admit(self, request: Request) -> RequestContext:
        """A forwarded request, with its body still to be read and unpacked."""
        identity = self._seal.open(ForwardedIdentity, request.headers.get(HEADER, ""), self.own)
        if not identity:
            raise Refused(410, "This request is not for this replica.")
        if identity.receipt in self._taken:
            raise Refused(409, "This request has been taken before.")
        self._taken[identity.receipt] = True
        caller = Caller(identity.username, identity.uid, identity.groups, identity.pod)
        context = RequestContext(request, caller, identity.namespace, identity.only, identity.selection)
        context.hops = identity.hops
        context.writer.headers[HEADER] = identity.receipt
        return context

    def unpack(self, context: RequestContext, sealed: bytes) -> None:
        try:
            plain = self._seal.decrypt(sealed, context.writer.headers[HEADER])
        except ValueError:
            raise Refused(400, "The forwarded request was changed on its way.") from None
        headers, context.body = msgspec.msgpack.decode(plain, type=_Payload)
        context.headers = CIMultiDict(headers)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _tell(self, context: RequestContext, peer: str) -> None:
        with suppress(*_NO_ANSWER):
            async with asyncio.timeout(_CONNECT_SECONDS):
                (await self._send(context, peer)).release()

    async def _send(self, context: RequestContext, peer: str) -> aiohttp.ClientResponse:
        if context.hops >= MAX_HOPS:
            raise Unreached
        carried = [
            (str(name), text.encode(errors="replace").decode())
            for name, text in context.headers.items()
            if name.lower().startswith(_FORWARDED_HEADERS)
        ]
        how = context.http.method, _accepted(context), (carried, context.body)
        return await self._request(Sender.of(context), context.hops + 1, peer, *how)

    async def _request(
        self, sender: Sender, hops: int, peer: str, method: str, accept: str, payload: _Payload
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            # A certificate names the Service and not a Pod. The receipt does its job.
            connector = aiohttp.TCPConnector(ssl=False, limit=0)
            timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
            self._session = aiohttp.ClientSession(connector=connector, timeout=timeout)
        who, receipt = sender.caller, secrets.token_hex(16)
        where = sender.namespace, sender.only, hops, sender.selection
        identity = ForwardedIdentity(
            time.time() + _VALID_SECONDS, receipt, who.username, who.uid, who.groups, who.pod, *where
        )
        response = await self._session.request(
            method,
            peer.partition("@")[2] + PATH,
            headers={HEADER: self._seal.close(identity, peer), "Accept": accept},
            data=self._seal.encrypt(msgspec.msgpack.encode(payload), receipt),
            allow_redirects=False,
        )
        if response.headers.get(HEADER) != receipt:
            response.close()
            raise PeerGone
        return response


def _accepted(context: RequestContext) -> str:
    """The caller's Accept header, reduced to what the peer's response depends on."""
    writer = context.writer
    if context.http.started and not writer.is_event_stream:
        return "application/json"
    return EVENTS if writer.names_events else "*/*" if writer.takes_events else "application/json"


async def _pipe(source: aiohttp.ClientResponse, context: RequestContext) -> Response:
    request, budget = context.http, context.charge.budget
    # A keep-alive may have opened an event stream before the call was placed.
    as_event = context.writer.is_event_stream and source.content_type != EVENTS
    if as_event:
        request.send(b"data: ")
    elif not request.started:
        kept = ("Content-Type", "Cache-Control", "Retry-After", "X-Accel-Buffering")
        headers = {name: source.headers[name] for name in kept if name in source.headers}
        request.start(source.status, headers, source.content_length)
    try:
        while chunk := await within(source.content.readany(), _SILENT_SECONDS):
            with budget.sending(len(chunk) + READ_BUFFERS):
                await request.write_all([chunk.translate(ONE_LINE) if as_event else chunk])
    except (aiohttp.ClientError, TimeoutError):
        request.abort()
    request.send(b"\n\n" if as_event else b"")
    return STREAMED
