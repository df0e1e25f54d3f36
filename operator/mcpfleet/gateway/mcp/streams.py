"""Every open stream of notifications: their limits, and which of them hear what."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Raw

from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.mcp.changes import Changes
from mcpfleet.gateway.mcp.stream import Notification, Stream
from mcpfleet.gateway.mcp.subscriptions import Subscriptions
from mcpfleet.gateway.pipeline.links import Links, marked
from mcpfleet.gateway.ports import Refused
from mcpfleet.gateway.sessions import McpSession, SessionState
from mcpfleet.gateway.tasks.notifications import TaskEvent
from mcpfleet.protocol import tasks
from mcpfleet.protocol.messages import Fields, encode, is_wanted, notification, value
from mcpfleet.runtime.failure import Failure

STREAMS_PER_CALLER = 1000
STREAMS_PER_AGENT = 4000
SUBSCRIPTIONS_PER_AGENT = 10_000
MAX_NOTIFICATION_BYTES = 64 << 10
"""Each stream's socket may hold a copy."""
_GATHER_SECONDS = 0.1
_WOKEN_TOGETHER, _PAUSE_SECONDS = 25, 0.02
"""So that services that keep changing under many streams leave time for calls."""


class _Audience:
    """One agent's streams."""

    def __init__(self, services: Iterable[Service]) -> None:
        self.streams: set[Stream] = set()
        self.by_caller: Counter[str] = Counter()
        self.subscriptions = 0
        self.changes = Changes(services)
        self.telling = False

    async def tell(self) -> None:
        while self.changes and self.streams:
            await asyncio.sleep(_GATHER_SECONDS)
            changed = self.changes.take()
            for count, stream in enumerate(list(self.streams) if changed else (), 1):
                stream.wake(changed)
                if count % _WOKEN_TOGETHER == 0:
                    await asyncio.sleep(_PAUSE_SECONDS)
        self.telling = False


class Streams:
    def __init__(self, fleet: Fleet, links: Links) -> None:
        self._links = links
        self._fleet = fleet
        self._audiences: dict[str, _Audience] = {}
        self._by_session: dict[str, Stream] = {}
        self._subscriptions: Subscriptions[Stream] = Subscriptions()
        self._closed = False
        fleet.on_change(self._on_change)
        fleet.on_remove(self._on_change)
        fleet.on_notification(self._on_notification)

    def of(self, namespace: str) -> Iterable[Stream]:
        return self._audiences[namespace].streams if namespace in self._audiences else ()

    @contextmanager
    def open(
        self, context: RequestContext, lists: Iterable[str], session_state: SessionState
    ) -> Iterator[Stream]:
        namespace, who, session = context.namespace, context.caller.username, context.session
        audience = self._audiences.get(namespace) or _Audience(self._fleet.directory(namespace, None))
        self._admit(context, audience, session_state)
        stream = Stream(context, lists, session_state, self._subscriptions, self._links)
        if session:
            self.end(session)  # A notification goes to one stream of a session.
            self._by_session[session.id] = stream
        self._audiences[namespace] = audience
        audience.streams.add(stream)
        audience.by_caller[who] += 1
        audience.subscriptions += len(session_state.uris)
        try:
            yield stream
        finally:
            stream.end()
            audience.streams.remove(stream)
            audience.by_caller[who] -= 1
            audience.subscriptions -= len(stream.session_state.uris)
            if not audience.by_caller[who]:
                del audience.by_caller[who]
            if not audience.streams:
                del self._audiences[namespace]
            if session and self._by_session.get(session.id) is stream:
                del self._by_session[session.id]

    async def update_session(self, session: McpSession, session_state: SessionState) -> None:
        if stream := self._by_session.get(session.id):
            audience = self._audiences[stream.context.namespace]
            audience.subscriptions += len(session_state.uris) - len(stream.session_state.uris)
            stream.session_state = session_state
            if audience.subscriptions > SUBSCRIPTIONS_PER_AGENT:
                stream.end()  # The request may have gone to another replica. Opening it again says why.
            await stream.subscribe()

    def end(self, session: McpSession) -> None:
        if stream := self._by_session.get(session.id):
            stream.end()

    def deliver(self, namespace: str, holder: str, event: TaskEvent) -> None:
        """Sends a task's notification to the session that made it, and to its caller's listening streams."""
        for stream in self.of(namespace):
            context = stream.context
            in_session = context.session and context.session.id == event.session
            if (in_session or event.task_id in stream.task_ids) and context.holder == holder:
                service = context.directory.get(event.service)
                if service and context.directory.may_call(service, event.tool):
                    self._fleet.runtime.spawn(self._send_event(stream, service, event))

    async def _send_event(self, stream: Stream, service: Service, event: TaskEvent) -> None:
        method, params, context = event.method, event.params, stream.context
        if method != tasks.MODERN_NOTIFICATION:
            wanted = method != "notifications/message" or is_wanted(params, stream.session_state.level)
            if wanted and not context.modern:
                context.writer.send(notification(method, params))
        elif not context.modern:
            context.writer.send(notification(tasks.LEGACY_NOTIFICATION, tasks.as_legacy(params)))
        elif result := tasks.result_in(params):
            with suppress(Failure):
                result = await self._links.readable(result, context, service)
                stream.send(Notification(method, params | {"result": tasks.raw(result)}))
        elif tasks.status_of(params) != "completed":  # Otherwise the result is too large, and is polled for.
            stream.send(Notification(method, params))

    def close(self) -> None:
        self._closed = True
        for audience in self._audiences.values():
            for stream in audience.streams:
                stream.end()

    def _admit(self, context: RequestContext, audience: _Audience, session_state: SessionState) -> None:
        if self._closed:
            raise Refused(503, "This replica is stopping. Open the stream again.", 1)
        if not context.writer.takes_events:
            raise Refused(406, "A stream needs the header Accept: text/event-stream.")
        own = audience.by_caller[context.caller.username]
        if own >= STREAMS_PER_CALLER or len(audience.streams) >= STREAMS_PER_AGENT:
            limits = f"{STREAMS_PER_CALLER} for a caller and {STREAMS_PER_AGENT} for an agent"
            raise Refused(429, f"Too many open streams. The limits are {limits}.", 5)
        if audience.subscriptions + len(session_state.uris) > SUBSCRIPTIONS_PER_AGENT:
            raise Refused(
                429, f"An agent's streams may follow {SUBSCRIPTIONS_PER_AGENT} resources in all.", 5
            )

    def _on_change(self, service: Service) -> None:
        if audience := self._audiences.get(service.namespace):
            audience.changes.note(service.name, self._fleet.get(service.desired.key))
            if not audience.telling:
                audience.telling = True
                self._fleet.runtime.spawn(audience.tell())

    def _on_notification(self, service: Service, method: str, params: Fields) -> None:
        if service.namespace in self._audiences:
            with suppress(Failure):
                if method == "notifications/resources/updated":
                    self._updated(service, method, params)
                elif method == "notifications/message" and _is_small(params):
                    self._logged(service, method, params)

    def _updated(self, service: Service, method: str, params: Fields) -> None:
        if not _is_small(params):
            params = {key: params[key] for key in params.keys() & {"uri"}}
        uri = value(params, "uri", str) if _is_small(params) else None
        if uri and (streams := self._subscriptions.following(service, uri)):
            params = service.masked(params)
            encoded = {uri: Notification(method, params)}
            for stream in streams:
                if stream.covers(service) and stream.context.directory.may_read(service, uri):
                    for known_as in stream.spellings(service, uri):
                        if known_as not in encoded:
                            shown = service.masked({"uri": Raw(encode(known_as))})
                            encoded[known_as] = Notification(method, marked(params | shown))
                        stream.send(encoded[known_as])

    def _logged(self, service: Service, method: str, params: Fields) -> None:
        """Outside a call, only the legacy era has log messages."""
        message = notification(method, service.masked(params))
        for stream in self.of(service.namespace):
            if (
                not stream.context.modern
                and stream.covers(service)
                and not service.rules  # It could be about anything that the rules withhold.
                and is_wanted(params, stream.session_state.level)
            ):
                stream.context.writer.send(message)


def _is_small(params: Fields) -> bool:
    return len(encode(params)) <= MAX_NOTIFICATION_BYTES
