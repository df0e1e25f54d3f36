"""The MCP methods. Those that need a server go through the pipeline."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from mcpfleet.fleet.directory import Unresolved
from mcpfleet.gateway.context import Recheck, RequestContext, invalid
from mcpfleet.gateway.mcp.catalogue_methods import Answer, CatalogueMethods, describe
from mcpfleet.gateway.mcp.changes import LISTS
from mcpfleet.gateway.mcp.open_apps import OPENED, OpenApps
from mcpfleet.gateway.mcp.search_methods import SearchMethods
from mcpfleet.gateway.mcp.streams import Streams
from mcpfleet.gateway.peers.forwarding import PeerGone
from mcpfleet.gateway.peers.peers import Peers
from mcpfleet.gateway.pipeline import route
from mcpfleet.gateway.pipeline.dispatch import Dispatcher
from mcpfleet.gateway.pipeline.pipeline import Pipeline
from mcpfleet.gateway.ports import Refused
from mcpfleet.gateway.seal import Seal
from mcpfleet.gateway.sessions import SESSION_HEADER, McpSession, SessionState, SessionStates
from mcpfleet.gateway.tasks.methods import LEGACY_METHODS, MODERN_METHODS, TaskMethods
from mcpfleet.gateway.tasks.notifications import RELAYED
from mcpfleet.net.http_request import Response
from mcpfleet.protocol import apps, messages
from mcpfleet.protocol.errors import METHOD_NOT_FOUND, JsonRpcError
from mcpfleet.protocol.messages import LOG_LEVELS, Params, value
from mcpfleet.protocol.versions import LATEST_LEGACY, LEGACY_VERSIONS
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import KINDS

Handler = Callable[[RequestContext], Awaitable[Answer]]

MAX_SUBSCRIPTIONS, MAX_SUBSCRIBED_LENGTH = 256, 64 << 10
_FRESH_SESSION_SECONDS = 5
_ANSWER_FORWARD_SECONDS = 5


class _Filter(msgspec.Struct, rename="camel"):
    tools_list_changed: bool | None = None
    prompts_list_changed: bool | None = None
    resources_list_changed: bool | None = None
    resource_subscriptions: frozenset[str] | None = None
    task_ids: frozenset[str] = frozenset()


class Endpoint:
    def __init__(
        self,
        pipeline: Pipeline,
        dispatcher: Dispatcher,
        catalogues: CatalogueMethods,
        search: SearchMethods,
        streams: Streams,
        session_states: SessionStates,
        peers: Peers,
        seal: Seal,
        tasks: TaskMethods,
        recheck: Recheck,
    ) -> None:
        self._pipeline = pipeline
        self._dispatcher = dispatcher
        self._streams = streams
        self._session_states = session_states
        self._peers = peers
        self._seal = seal
        self._recheck = recheck
        self._tasks = tasks
        self._links = dispatcher.links
        self._open_apps = OpenApps(peers.forwarder)
        common: dict[str, Handler] = {kind.method: catalogues.list for kind in KINDS}
        common |= dict.fromkeys(route.PARAMS, pipeline.serve)
        common |= {"resources/read": self._read, "completion/complete": self._complete}
        self._search_methods = {"tools/list": search.list, "tools/call": search.call}
        self._modern_methods = common | {
            "server/discover": catalogues.discover,
            "subscriptions/listen": self._listen,
        }
        self._legacy_methods = common | {
            "initialize": self._initialize,
            "ping": self._ping,
            "logging/setLevel": self._set_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._subscribe,
            "tasks/list": tasks.list,
        }
        self._modern_methods |= dict.fromkeys(MODERN_METHODS, tasks.serve)
        self._legacy_methods |= dict.fromkeys(LEGACY_METHODS, tasks.serve)

    def answer(self, context: RequestContext) -> Awaitable[Answer]:
        """Raises `JsonRpcError` or `Refused`."""
        if context.http.method != "POST":
            self._open_session(context)
            return self._follow(context) if context.http.method == "GET" else self._end_session(context)
        context.parse()
        if not context.modern and context.method != "initialize":
            self._open_session(context)
        if not context.method or context.message.id is None:
            return self._take(context)
        if context.selection.search and context.method in self._search_methods:
            return self._search_methods[context.method](context)
        if handler := (self._modern_methods if context.modern else self._legacy_methods).get(context.method):
            if "extensions" in context.capabilities and apps.is_declared(context.capabilities):
                handler = partial(self._for_app_host, handler)
            return _with_own_catalogues(handler, context) if context.directory.people else handler(context)
        raise JsonRpcError(METHOD_NOT_FOUND, f"There is no method {context.method[:100]!r} in this revision.")

    async def _take(self, context: RequestContext) -> Answer:
        """A notification, or the answer to an input request."""
        if context.method == "notifications/cancelled":
            await self._pipeline.cancellations.cancel(context)
        elif context.method == OPENED and context.hops:
            self._open_apps.take(context)
        elif context.method == RELAYED and context.hops:
            self._tasks.notifications.take(context)
        elif not context.method and (peer := self._dispatcher.take_answer(context)):
            with suppress(PeerGone, Failure):
                return await self._peers.forwarder.forward(context, peer, _ANSWER_FORWARD_SECONDS)
            raise Refused(410, "The replica that asked this question has ended, and its call with it.")
        return Response(status=202)

    async def _for_app_host(self, handler: Handler, context: RequestContext) -> Answer:
        context.directory.open_apps = self._open_apps.of(context)
        await self._open_apps.note(context)
        return await handler(context)

    async def _read(self, context: RequestContext) -> Answer:
        await self._links.find_claim(context, context.name)
        return await self._pipeline.serve(context)

    async def _complete(self, context: RequestContext) -> Answer:
        try:
            return await self._pipeline.serve(context)
        except JsonRpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
        return {"completion": {"values": []}}  # We offer completions, whichever servers do.

    async def _ping(self, context: RequestContext) -> Answer:
        return {}

    # Sessions of the legacy era.

    async def _initialize(self, context: RequestContext) -> Answer:
        asked = value(context.params, "protocolVersion", str)
        session = McpSession.begin(context.decoded("capabilities", dict) or {})
        context.writer.headers[SESSION_HEADER] = self._seal.close(session, context.holder)
        version = asked if asked in LEGACY_VERSIONS else LATEST_LEGACY
        return {"protocolVersion": version, "serverInfo": messages.IMPLEMENTATION} | describe(
            context.directory, modern=False
        )

    def _open_session(self, context: RequestContext) -> None:
        if text := context.headers.get(SESSION_HEADER):
            context.session = self._seal.open(McpSession, text, context.holder)
            if not context.session or not self._session_states.is_live(context.namespace, context.session):
                raise Refused(404, "This session has ended, or is not this caller's. Initialize again.")

    async def _end_session(self, context: RequestContext) -> Answer:
        session = _session_of(context)
        self._session_states.end(context.namespace, session)
        self._streams.end(session)
        # Clients hang up on this as they exit.
        await asyncio.shield(
            asyncio.gather(self._peers.sessions.end_session(context), self._peers.forwarder.tell_all(context))
        )
        return Response()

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
            await self._links.find_claim(context, uri)
            if not context.directory.may_read(*context.directory.resolve_uri(uri)):
                raise invalid("No rule in the service's spec.access lets you subscribe to this resource.")
        except Unresolved as unresolved:
            raise route.Unroutable(unresolved, context) from None
        return await self._update_session(context, uris=_within_limit(uris | {uri}))

    async def _update_session(self, context: RequestContext, **changes: Any) -> Answer:
        session = _session_of(context)
        session_state = msgspec.structs.replace(
            self._session_states.get(context.namespace, session), **changes
        )
        self._session_states.set(context.namespace, session, session_state)
        await self._streams.update_session(session, session_state)
        await self._peers.forwarder.tell_all(context)
        return {}

    # Streams.

    async def _follow(self, context: RequestContext) -> Answer:
        session = _session_of(context)
        with self._streams.open(
            context, LISTS, self._session_states.get(context.namespace, session)
        ) as stream:
            await stream.subscribe()
            context.writer.open()
            if session.age > _FRESH_SESSION_SECONDS:
                stream.announce(LISTS)  # It may have missed a change while it had no stream.
            await stream.follow(self._recheck)
        return await context.writer.finish()

    async def _listen(self, context: RequestContext) -> Answer:
        wanted = context.decoded("notifications", _Filter)
        if wanted is None:
            raise invalid("params.notifications must be an object, and its resourceSubscriptions URIs.")
        uris = wanted.resource_subscriptions or frozenset()
        lists = [name for name in LISTS if getattr(wanted, f"{name}_list_changed")]
        with self._streams.open(context, lists, SessionState(uris=_within_limit(uris))) as stream:
            agreed: Params = {f"{name}ListChanged": True for name in lists}
            if wanted.task_ids:
                stream.task_ids = await self._tasks.followed(context, wanted.task_ids)
                agreed["taskIds"] = sorted(stream.task_ids)
            await stream.subscribe()
            agreed |= {"resourceSubscriptions": stream.uris} if uris else {}
            stream.acknowledge(agreed)
            await stream.follow(self._recheck)
        return {"_meta": {messages.SUBSCRIPTION_KEY: context.message.id}}


async def _with_own_catalogues(handler: Handler, context: RequestContext) -> Answer:
    """A call that names its service does not wait for the catalogues of the caller's other logins."""
    directory, (prefix, underscore, _) = context.directory, context.name.partition("_")
    if not (context.method == "ping" or (underscore and directory.get(prefix))):
        await directory.read_own_catalogues(for_a_list=context.method.endswith("/list"))
    return await handler(context)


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
