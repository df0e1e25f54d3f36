"""One long-lived stream of notices: `subscriptions/listen`, or the legacy era's GET."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from mcpfleet.fleet.directory import Directory, Unresolved
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.mcp.changes import LISTS, ROUTES, Changed
from mcpfleet.gateway.mcp.subscriptions import Subscriptions
from mcpfleet.gateway.ports import Refused
from mcpfleet.gateway.sessions import SessionState
from mcpfleet.protocol.messages import SUBSCRIPTION_KEY, Fields, Params, encode, notification, value

RECHECK_SECONDS = 5
"""How often an open stream's access is asked for again."""
_SUBSCRIBE_SECONDS = 5


class Notification:
    """Encoded once, and held once, for all the streams that get it."""

    def __init__(self, method: str, params: Params) -> None:
        self.plain = notification(method, params)
        meta = value(params, "_meta", Fields) or {}
        meta.pop(SUBSCRIPTION_KEY, None)
        rest = {key: item for key, item in params.items() if key != "_meta"}
        tagged = notification(method, rest | {"_meta": meta | {SUBSCRIPTION_KEY: 0}})
        self.up_to_the_id = tagged.removesuffix(b"0}}}")


_LIST_CHANGED = {name: Notification(f"notifications/{name}/list_changed", {}) for name in LISTS}


class Stream:
    def __init__(
        self,
        context: RequestContext,
        lists: Iterable[str],
        session_state: SessionState,
        subscriptions: Subscriptions["Stream"],
    ) -> None:
        self.context = context
        self.session_state = session_state
        self._subscriptions = subscriptions
        self._lists = set(lists)
        self._from_the_id = encode(context.message.id) + b"}}}"
        self._acknowledged = not context.modern
        self._ended = False
        self._changed: set[str] = set()
        self._held: dict[str, Service] = {}
        self._resolving = asyncio.Lock()
        self._woken = asyncio.Event()
        self._own_lists = _own_lists(context.directory)

    @property
    def uris(self) -> list[str]:
        return sorted(self._held)

    def covers(self, service: Service) -> bool:
        return self.context.directory.get(service.name) is service

    def acknowledge(self, agreed: Params) -> None:
        self._acknowledged = True
        self.send(Notification("notifications/subscriptions/acknowledged", {"notifications": agreed}))

    def announce(self, lists: Iterable[str]) -> None:
        for name in sorted(self._lists.intersection(lists)):
            self.send(_LIST_CHANGED[name])

    def send(self, encoded: Notification) -> None:
        """A caller that lags too far loses its stream, rather than believe that nothing has changed."""
        pieces = (encoded.up_to_the_id, self._from_the_id) if self.context.modern else (encoded.plain,)
        if self._acknowledged and not self.context.writer.send(*pieces):
            self.end()

    def wake(self, changed: Changed) -> None:
        """Even for another's service: a new one may be named in this caller's grant."""
        granted = self.context.directory.granted
        self._changed |= {
            what for what, by in changed.items() if granted is None or not granted.isdisjoint(by)
        }
        self._woken.set()

    def end(self) -> None:
        self._ended = True
        self._woken.set()
        self._hold({})

    async def follow(self, recheck: Callable[[RequestContext], Awaitable[Directory]]) -> None:
        context = self.context
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_SECONDS):
                    await self._woken.wait()
            self._woken.clear()
            if self._ended:
                return
            granted, changed, self._changed = context.directory.granted, self._changed, set()
            try:
                context.directory = await recheck(context)
            except Refused:
                return
            if context.directory.people:
                await context.directory.read_own_catalogues()
            before, self._own_lists = self._own_lists, _own_lists(context.directory)
            if granted != context.directory.granted or before != self._own_lists:
                changed = {*LISTS, ROUTES}
            if ROUTES in changed:
                await self._resubscribe()
            self.announce(changed)

    async def subscribe(self) -> None:
        """Returns once the servers have taken the subscriptions, or have had their time."""
        if tasks := await self._resubscribe():
            await asyncio.wait(tasks, timeout=_SUBSCRIBE_SECONDS)

    async def _resubscribe(self) -> set[asyncio.Task[None]]:
        """Makes the servers' subscriptions match the caller's wishes and grants."""
        async with self._resolving:
            wanted = {}
            for uri in self.session_state.uris:
                if (service := self._service_for(uri)) and self.context.directory.may_read(service, uri):
                    wanted[uri] = service
                await asyncio.sleep(0)
            return self._hold({} if self._ended else wanted)

    def _service_for(self, uri: str) -> Service | None:
        try:
            return self.context.directory.resolve_uri(uri)
        except Unresolved:  # A neighbour that arrives with the same URI does not end a subscription.
            return self.context.directory.get(self._held[uri].name) if uri in self._held else None

    def _hold(self, wanted: dict[str, Service]) -> set[asyncio.Task[None]]:
        held, self._held = self._held.items(), wanted
        removing = {self._subscriptions.remove(source, uri, self) for uri, source in held - wanted.items()}
        return removing | {
            self._subscriptions.add(source, uri, self) for uri, source in wanted.items() - held
        }


def _own_lists(directory: Directory) -> object:
    """It changes when the caller logs in or out, or a server shows them something else."""
    return [(service, service.listing.fingerprints) for service in directory.personal()]
