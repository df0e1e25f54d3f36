"""The MCP methods. Lists and greetings are answered from memory, and the rest is relayed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
from aiohttp import web
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS

from mcpfleet.fleet.catalogue.directory import Directory, Unresolved
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.context import Inbound, invalid
from mcpfleet.gateway.http.response_writer import Pieces
from mcpfleet.gateway.mcp.changes import LISTS
from mcpfleet.gateway.mcp.sessions import SESSION_HEADER, Session, SessionWishes, Wishes
from mcpfleet.gateway.mcp.streams import Streams
from mcpfleet.gateway.peers.affinity import Seating
from mcpfleet.gateway.peers.forwarding import PeerGone, Peers
from mcpfleet.gateway.pipeline import routing
from mcpfleet.gateway.pipeline.records import Records
from mcpfleet.gateway.pipeline.relay import Relay
from mcpfleet.gateway.pipeline.suspended import Questions
from mcpfleet.gateway.ports import Refused, Replicas
from mcpfleet.gateway.seal import Seal
from mcpfleet.protocol import messages, revisions
from mcpfleet.protocol.errors import METHOD_NOT_FOUND, RpcError
from mcpfleet.protocol.messages import LOG_LEVELS, Params, encode, value
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import KINDS

Answer = Params | Pieces | web.StreamResponse
"""A result, a result's JSON in pieces, or the whole response."""
Handler = Callable[[Inbound], Awaitable[Answer]]

CAPABILITIES: Params = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
MAX_INSTRUCTIONS = 64 << 10
MAX_SUBSCRIPTIONS, MAX_SUBSCRIBED_LENGTH = 256, 64 << 10
_LISTED_IN_ONE_GO = 64 << 10
_KINDS = {kind.method: kind for kind in KINDS}
_NEW_LIST_END = b"]," + encode(revisions.for_new_era(dict(revisions.CACHEABLE), ""))[1:]
_FRESH_SESSION_SECONDS = 5
_ANSWER_FORWARD_SECONDS = 5


class _Filter(msgspec.Struct, rename="camel"):
    tools_list_changed: bool | None = None
    prompts_list_changed: bool | None = None
    resources_list_changed: bool | None = None
    resource_subscriptions: frozenset[str] | None = None


class Endpoint:
    def __init__(
        self,
        fleet: Fleet,
        replicas: Replicas,
        records: Records,
        recheck: Callable[[Inbound], Awaitable[Directory]],
    ) -> None:
        self._seal = Seal(replicas.key)
        self._recheck = recheck
        self._wishes = SessionWishes()
        self._seating = Seating(fleet, replicas)
        self.peers = Peers(replicas, self._seal)
        self.streams = Streams(fleet)
        self.questions = Questions(self._seal, replicas.own)
        self.relay = Relay(self.peers, self.questions, self._seating, self._wishes, records)
        common: dict[str, Handler] = dict.fromkeys(_KINDS, self._list)
        common |= dict.fromkeys(routing.PARAMS, self.relay.serve) | {"completion/complete": self._complete}
        self.new_era = common | {"server/discover": self._discover, "subscriptions/listen": self._listen}
        self.old_era = common | {
            "initialize": self._initialize,
            "ping": self._ping,
            "logging/setLevel": self._set_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._subscribe,
        }

    def answer(self, inbound: Inbound) -> Awaitable[Answer]:
        """Raises `RpcError` or `Refused`."""
        if inbound.http.method != "POST":
            self._open_session(inbound)
            return self._follow(inbound) if inbound.http.method == "GET" else self._end_session(inbound)
        inbound.parse()
        if not inbound.modern and inbound.method != "initialize":
            self._open_session(inbound)
        if not inbound.method or inbound.message.id is None:
            return self._take(inbound)
        if handler := (self.new_era if inbound.modern else self.old_era).get(inbound.method):
            return handler(inbound)
        raise RpcError(METHOD_NOT_FOUND, f"There is no method {inbound.method[:100]!r} in this revision.")

    async def _take(self, inbound: Inbound) -> Answer:
        """A notification, or the answer to a question."""
        if inbound.method == "notifications/cancelled":
            await self.relay.cancel(inbound)
        elif not inbound.method and (peer := self.questions.take_answer(inbound)):
            with suppress(PeerGone, Failure):
                return await self.peers.forward(inbound, peer, _ANSWER_FORWARD_SECONDS)
            raise Refused(410, "The replica that asked this question has ended, and its call with it.")
        return web.Response(status=202, headers=inbound.outlet.headers)

    # From memory.

    async def _list(self, inbound: Inbound) -> Answer:
        if value(inbound.params, "cursor"):
            raise invalid("Lists come whole here, so no cursor is valid.")
        kind, directory = _KINDS[inbound.method], inbound.directory
        pieces: Pieces = [b'{"%b":[' % kind.field.encode()]
        size = 0
        for service in directory:
            if size > _LISTED_IN_ONE_GO:  # The first to list a service encodes its entries.
                size = 0
                await asyncio.sleep(0)
            if entries := service.listing.encoded(kind, directory.prefixed, inbound.modern):
                pieces += (b",", entries) if len(pieces) > 1 else (entries,)
                size += len(entries)
        return [*pieces, _NEW_LIST_END if inbound.modern else b"]}"]

    async def _complete(self, inbound: Inbound) -> Answer:
        try:
            return await self.relay.serve(inbound)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
        return {"completion": {"values": []}}  # We offer completions, whichever servers do.

    async def _ping(self, inbound: Inbound) -> Answer:
        return {}

    async def _discover(self, inbound: Inbound) -> Answer:
        return (
            {"supportedVersions": MODERN_PROTOCOL_VERSIONS}
            | revisions.CACHEABLE
            | _greeting(inbound.directory)
        )

    # Sessions of the older era.

    async def _initialize(self, inbound: Inbound) -> Answer:
        asked = value(inbound.params, "protocolVersion", str)
        session = Session.begin(value(inbound.params, "capabilities", dict) or {})
        inbound.outlet.headers[SESSION_HEADER] = self._seal.close(session, inbound.holder)
        version = asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        return {"protocolVersion": version, "serverInfo": messages.IMPLEMENTATION} | _greeting(
            inbound.directory
        )

    def _open_session(self, inbound: Inbound) -> None:
        if text := inbound.headers.get(SESSION_HEADER):
            inbound.session = self._seal.open(Session, text, inbound.holder)
            if not inbound.session or self._wishes.has_ended(inbound.session):
                raise Refused(404, "This session has ended, or is not this caller's. Initialize again.")

    async def _end_session(self, inbound: Inbound) -> Answer:
        session = _session_of(inbound)
        self._wishes.end(inbound.namespace, session)
        self.streams.end(session)
        # Clients hang up on this as they exit.
        await asyncio.shield(asyncio.gather(self._seating.end_session(inbound), self.peers.tell_all(inbound)))
        return web.Response(headers=inbound.outlet.headers)

    async def _set_level(self, inbound: Inbound) -> Answer:
        level = value(inbound.params, "level", str)
        if level not in LOG_LEVELS:
            raise invalid(f"The level is one of {', '.join(LOG_LEVELS)}.")
        return await self._wish(inbound, level=level)

    async def _subscribe(self, inbound: Inbound) -> Answer:
        uri, uris = inbound.text("uri"), self._wishes.get(inbound.namespace, inbound.session).uris
        if inbound.method == "resources/unsubscribe":
            return await self._wish(inbound, uris=uris - {uri})
        try:
            inbound.directory.resolve_uri(uri)
        except Unresolved as unresolved:
            raise routing.refusal(unresolved, inbound) from None
        return await self._wish(inbound, uris=_within_limit(uris | {uri}))

    async def _wish(self, inbound: Inbound, **changes: Any) -> Answer:
        session = _session_of(inbound)
        wishes = replace(self._wishes.get(inbound.namespace, session), **changes)
        self._wishes.set(inbound.namespace, session, wishes)
        await self.streams.wish(session, wishes)
        await self.peers.tell_all(inbound)
        return {}

    # Streams.

    async def _follow(self, inbound: Inbound) -> Answer:
        session = _session_of(inbound)
        with self.streams.open(inbound, LISTS, self._wishes.get(inbound.namespace, session)) as stream:
            await stream.subscribe()
            inbound.outlet.open()
            if session.age > _FRESH_SESSION_SECONDS:
                stream.announce(LISTS)  # It may have missed a change while it had no stream.
            await stream.follow(self._recheck)
        return await inbound.outlet.finish()

    async def _listen(self, inbound: Inbound) -> Answer:
        wanted = value(inbound.params, "notifications", _Filter)
        if wanted is None:
            raise invalid("params.notifications must be an object, and its resourceSubscriptions URIs.")
        uris = wanted.resource_subscriptions or frozenset()
        lists = [name for name in LISTS if getattr(wanted, f"{name}_list_changed")]
        with self.streams.open(inbound, lists, Wishes(uris=_within_limit(uris))) as stream:
            agreed: Params = {f"{name}ListChanged": True for name in lists}
            await stream.subscribe()
            agreed |= {"resourceSubscriptions": stream.uris} if uris else {}
            stream.acknowledge(agreed)
            await stream.follow(self._recheck)
        return {"_meta": {messages.SUBSCRIPTION_KEY: inbound.message.id}}


def _session_of(inbound: Inbound) -> Session:
    if inbound.session:
        return inbound.session
    if inbound.http.method == "POST":
        raise invalid(f"{inbound.method} needs a session. Send initialize first.")
    raise Refused(405, "Without a session, this endpoint takes only POST.")


def _within_limit(uris: frozenset[str]) -> frozenset[str]:
    if len(uris) > MAX_SUBSCRIPTIONS or sum(map(len, uris)) > MAX_SUBSCRIBED_LENGTH:
        limits = f"{MAX_SUBSCRIPTIONS} resources, whose URIs have {MAX_SUBSCRIBED_LENGTH} characters in all"
        raise invalid(f"A caller may subscribe to {limits}.")
    return uris


def _greeting(directory: Directory) -> Params:
    """The capabilities are fixed, since a client reads them once and services come and go."""
    parts, room = [], MAX_INSTRUCTIONS
    for service in directory:
        if (text := service.instructions) and len(text) <= room:
            room -= len(text)
            parts.append(
                f"## {service.name} (its tools start with {service.name}_)\n{text}"
                if directory.prefixed
                else text
            )
    return {"capabilities": CAPABILITIES} | ({"instructions": "\n\n".join(parts)} if parts else {})
