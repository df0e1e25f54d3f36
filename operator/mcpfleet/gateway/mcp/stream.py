"""One long-lived stream of notifications: `subscriptions/listen`, or the legacy era's GET."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from mcpfleet.fleet.catalogue.uris import qualified
from mcpfleet.fleet.directory import Directory, Unresolved
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import Recheck, RequestContext
from mcpfleet.gateway.mcp.changes import LISTS, ROUTES, Changed
from mcpfleet.gateway.mcp.subscriptions import Subscriptions, is_below
from mcpfleet.gateway.pipeline.links import Links, spelling
from mcpfleet.gateway.ports import Refused
from mcpfleet.gateway.sessions import SessionState
from mcpfleet.protocol.messages import SUBSCRIPTION_KEY, Fields, Params, encode, notification, value

RECHECK_SECONDS = 5
"""How often an open stream's access is asked for again."""
_SUBSCRIBE_SECONDS = 5


Resource = tuple[Service, str]
"""A service, and its server's own URI."""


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
        links: Links,
    ) -> None:
        self.context = context
        self.session_state = session_state
        self._subscriptions = subscriptions
        self.task_ids: frozenset[str] = frozenset()
        """The tasks that a modern caller listens for."""
        self._links = links
        self._lists = set(lists)
        self._from_the_id = encode(context.message.id) + b"}}}"
        self._acknowledged = not context.modern
        self._ended = False
        self._changed: set[str] = set()
        self._held: dict[str, Resource] = {}
        """By the URI that the caller gave."""
        self._resolving = asyncio.Lock()
        self._woken = asyncio.Event()
        self._own_lists = _own_lists(context.directory)

    @property
    def uris(self) -> list[str]:
        return sorted(self._held)

    def covers(self, service: Service) -> bool:
        return self.context.directory.get(service.name) is service

    def spellings(self, service: Service, uri: str) -> set[str]:
        """How the caller knows an updated resource: as it subscribed to it, or to one above it."""
        found = set()
        for given, (source, own) in self._held.items():
            if source is service and own == uri:
                found.add(given)
            elif source is service and is_below(uri, own):
                below = spelling(uri, self.context.directory, service)
                found.add(below if given == own else qualified(uri, service.name))
        return found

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

    async def follow(self, recheck: Recheck) -> None:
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
        """Makes the servers' subscriptions match the caller's subscriptions and grants."""
        async with self._resolving:
            wanted = {}
            for uri in self.session_state.uris:
                with suppress(Refused):
                    await self._links.find_claim(self.context, uri)
                if (resource := self._resource_for(uri)) and self.context.directory.may_read(*resource):
                    wanted[uri] = resource
                await asyncio.sleep(0)
            return self._hold({} if self._ended else wanted)

    def _resource_for(self, uri: str) -> Resource | None:
        try:
            return self.context.directory.resolve_uri(uri)
        except Unresolved:  # A neighbour that arrives with the same URI does not end a subscription.
            held = self._held.get(uri)
            return (
                (service, held[1]) if held and (service := self.context.directory.get(held[0].name)) else None
            )

    def _hold(self, wanted: dict[str, Resource]) -> set[asyncio.Task[None]]:
        before, after, self._held = set(self._held.values()), set(wanted.values()), wanted
        removing = {self._subscriptions.remove(*resource, self) for resource in before - after}
        return removing | {self._subscriptions.add(*resource, self) for resource in after - before}


def _own_lists(directory: Directory) -> object:
    """It changes when the caller logs in or out, or a server shows them something else."""
    return [(service, service.listing.fingerprints) for service in directory.personal()]
