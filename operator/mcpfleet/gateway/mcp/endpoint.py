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
from mcpfleet.gateway.context import RequestContext, invalid
from mcpfleet.gateway.http.response_writer import Pieces
from mcpfleet.gateway.mcp.changes import LISTS
from mcpfleet.gateway.mcp.sessions import SESSION_HEADER, McpSession, SessionState, SessionStates
from mcpfleet.gateway.mcp.streams import Streams
from mcpfleet.gateway.peers.affinity import SessionAffinity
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
Handler = Callable[[RequestContext], Awaitable[Answer]]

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
_MODERN_LIST_END = b"]," + encode(revisions.for_modern(dict(revisions.CACHEABLE), ""))[1:]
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
        recheck: Callable[[RequestContext], Awaitable[Directory]],
    ) -> None:
        self._seal = Seal(replicas.key)
        self._recheck = recheck
        self._session_states = SessionStates()
        self._affinity = SessionAffinity(fleet, replicas)
        self.peers = Peers(replicas, self._seal)
        self.streams = Streams(fleet)
        self.questions = Questions(self._seal, replicas.own)
        self.relay = Relay(self.peers, self.questions, self._affinity, self._session_states, records)
        common: dict[str, Handler] = dict.fromkeys(_KINDS, self._list)
        common |= dict.fromkeys(routing.PARAMS, self.relay.serve) | {"completion/complete": self._complete}
        self.modern_methods = common | {
            "server/discover": self._discover,
            "subscriptions/listen": self._listen,
        }
        self.legacy_methods = common | {
            "initialize": self._initialize,
            "ping": self._ping,
            "logging/setLevel": self._set_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._subscribe,
        }

    def answer(self, context: RequestContext) -> Awaitable[Answer]:
        """Raises `RpcError` or `Refused`."""
        if context.http.method != "POST":
            self._open_session(context)
            return self._follow(context) if context.http.method == "GET" else self._end_session(context)
        context.parse()
        if not context.modern and context.method != "initialize":
            self._open_session(context)
        if not context.method or context.message.id is None:
            return self._take(context)
        if handler := (self.modern_methods if context.modern else self.legacy_methods).get(context.method):
            return handler(context)
        raise RpcError(METHOD_NOT_FOUND, f"There is no method {context.method[:100]!r} in this revision.")

    async def _take(self, context: RequestContext) -> Answer:
        """A notification, or the answer to a question."""
        if context.method == "notifications/cancelled":
            await self.relay.cancel(context)
        elif not context.method and (peer := self.questions.take_answer(context)):
            with suppress(PeerGone, Failure):
                return await self.peers.forward(context, peer, _ANSWER_FORWARD_SECONDS)
            raise Refused(410, "The replica that asked this question has ended, and its call with it.")
        return web.Response(status=202, headers=context.writer.headers)

    # From memory.

    async def _list(self, context: RequestContext) -> Answer:
        if value(context.params, "cursor"):
            raise invalid("Lists come whole here, so no cursor is valid.")
        kind, directory = _KINDS[context.method], context.directory
        pieces: Pieces = [b'{"%b":[' % kind.field.encode()]
        size = 0
        for service in directory:
            if size > _LISTED_IN_ONE_GO:  # The first to list a service encodes its entries.
                size = 0
                await asyncio.sleep(0)
            if entries := service.listing.encoded(kind, directory.prefixed, context.modern):
                pieces += (b",", entries) if len(pieces) > 1 else (entries,)
                size += len(entries)
        return [*pieces, _MODERN_LIST_END if context.modern else b"]}"]

    async def _complete(self, context: RequestContext) -> Answer:
        try:
            return await self.relay.serve(context)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
        return {"completion": {"values": []}}  # We offer completions, whichever servers do.

    async def _ping(self, context: RequestContext) -> Answer:
        return {}

    async def _discover(self, context: RequestContext) -> Answer:
        return (
            {"supportedVersions": MODERN_PROTOCOL_VERSIONS}
            | revisions.CACHEABLE
            | _server_description(context.directory)
        )

    # Sessions of the legacy era.

    async def _initialize(self, context: RequestContext) -> Answer:
        asked = value(context.params, "protocolVersion", str)
        session = McpSession.begin(value(context.params, "capabilities", dict) or {})
        context.writer.headers[SESSION_HEADER] = self._seal.close(session, context.holder)
        version = asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        return {"protocolVersion": version, "serverInfo": messages.IMPLEMENTATION} | _server_description(
            context.directory
        )

    def _open_session(self, context: RequestContext) -> None:
        if text := context.headers.get(SESSION_HEADER):
            context.session = self._seal.open(McpSession, text, context.holder)
            if not context.session or self._session_states.has_ended(context.session):
                raise Refused(404, "This session has ended, or is not this caller's. Initialize again.")

    async def _end_session(self, context: RequestContext) -> Answer:
        session = _session_of(context)
        self._session_states.end(context.namespace, session)
        self.streams.end(session)
        # Clients hang up on this as they exit.
        await asyncio.shield(
            asyncio.gather(self._affinity.end_session(context), self.peers.tell_all(context))
        )
        return web.Response(headers=context.writer.headers)

    async def _set_level(self, context: RequestContext) -> Answer:
        level = value(context.params, "level", str)
        if level not in LOG_LEVELS:
            raise invalid(f"The level is one of {', '.join(LOG_LEVELS)}.")
        return await self._update_session(context, level=level)

    async def _subscribe(self, context: RequestContext) -> Answer:
        uri, uris = context.text("uri"), self._session_states.get(context.namespace, context.session).uris
        if context.method == "resources/unsubscribe":
            return await self._update_session(context, uris=uris - {uri})
        try:
            context.directory.resolve_uri(uri)
        except Unresolved as unresolved:
            raise routing.refusal(unresolved, context) from None
        return await self._update_session(context, uris=_within_limit(uris | {uri}))

    async def _update_session(self, context: RequestContext, **changes: Any) -> Answer:
        session = _session_of(context)
        session_state = replace(self._session_states.get(context.namespace, session), **changes)
        self._session_states.set(context.namespace, session, session_state)
        await self.streams.update_session(session, session_state)
        await self.peers.tell_all(context)
        return {}

    # Streams.

    async def _follow(self, context: RequestContext) -> Answer:
        session = _session_of(context)
        with self.streams.open(
            context, LISTS, self._session_states.get(context.namespace, session)
        ) as stream:
            await stream.subscribe()
            context.writer.open()
            if session.age > _FRESH_SESSION_SECONDS:
                stream.announce(LISTS)  # It may have missed a change while it had no stream.
            await stream.follow(self._recheck)
        return await context.writer.finish()

    async def _listen(self, context: RequestContext) -> Answer:
        wanted = value(context.params, "notifications", _Filter)
        if wanted is None:
            raise invalid("params.notifications must be an object, and its resourceSubscriptions URIs.")
        uris = wanted.resource_subscriptions or frozenset()
        lists = [name for name in LISTS if getattr(wanted, f"{name}_list_changed")]
        with self.streams.open(context, lists, SessionState(uris=_within_limit(uris))) as stream:
            agreed: Params = {f"{name}ListChanged": True for name in lists}
            await stream.subscribe()
            agreed |= {"resourceSubscriptions": stream.uris} if uris else {}
            stream.acknowledge(agreed)
            await stream.follow(self._recheck)
        return {"_meta": {messages.SUBSCRIPTION_KEY: context.message.id}}


def _session_of(context: RequestContext) -> McpSession:
    if context.session:
        return context.session
    if context.http.method == "POST":
        raise invalid(f"{context.method} needs a session. Send initialize first.")
    raise Refused(405, "Without a session, this endpoint takes only POST.")


def _within_limit(uris: frozenset[str]) -> frozenset[str]:
    if len(uris) > MAX_SUBSCRIPTIONS or sum(map(len, uris)) > MAX_SUBSCRIBED_LENGTH:
        limits = f"{MAX_SUBSCRIPTIONS} resources, whose URIs have {MAX_SUBSCRIBED_LENGTH} characters in all"
        raise invalid(f"A caller may subscribe to {limits}.")
    return uris


def _server_description(directory: Directory) -> Params:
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
