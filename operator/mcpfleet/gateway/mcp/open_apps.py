"""Which apps each client has open. An app calls tools by their bare names, and does not say who it is."""

from contextlib import suppress
from typing import NamedTuple

from cachetools import TTLCache

from mcpfleet.fleet.directory import Unresolved
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.peers.forwarding import Forwarder, Sender
from mcpfleet.protocol import apps
from mcpfleet.protocol.messages import value
from mcpfleet.upstream.entries import TOOLS

OPENED = "notifications/mcpfleet/app_opened"
"""From one replica to the others."""
OPEN_SECONDS = 24 * 3600
CLIENTS_PER_AGENT = 2000
_RETELL_SECONDS = 60


class Opened(NamedTuple):
    """Names of services. A host may read pages ahead of time, so a call says more than a read."""

    called: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()


class OpenApps:
    def __init__(self, forwarder: Forwarder) -> None:
        self._forwarder = forwarder
        self._open: dict[str, TTLCache[str, Opened]] = {}
        self._told: TTLCache[tuple[str, str, Opened], bool] = TTLCache(10_000, _RETELL_SECONDS)

    def of(self, context: RequestContext) -> Opened:
        clients = self._open.get(context.namespace)
        return clients.get(context.user, Opened()) if clients else Opened()

    async def note(self, context: RequestContext) -> None:
        """Remembers a call of a tool that has a page, or a read of a page, and tells the other replicas."""
        if more := _opened_by(context):
            opened = self._add(context, more)
            if (key := (context.namespace, context.user, opened)) not in self._told:
                self._told[key] = True
                await self._forwarder.notify_all(Sender.of(context), OPENED, {"opened": opened})

    def take(self, notification: RequestContext) -> None:
        self._add(notification, value(notification.params, "opened", Opened))

    def _add(self, context: RequestContext, more: Opened) -> Opened:
        before = self.of(context)
        clients = self._open.setdefault(context.namespace, TTLCache(CLIENTS_PER_AGENT, OPEN_SECONDS))
        clients[context.user] = opened = Opened(before.called | more.called, before.read | more.read)
        return opened


def _opened_by(context: RequestContext) -> Opened | None:
    directory = context.directory
    with suppress(Unresolved):
        if directory.prefixed and context.method == "tools/call":
            service, name = directory.resolve(TOOLS, context.name)
            if service.listing.app_tools.get(name, apps.PLAIN_TOOL).pages:
                return Opened(called=frozenset([service.name]))
        elif directory.prefixed and context.name.startswith(apps.PAGE_SCHEME):
            return Opened(read=frozenset([directory.resolve_uri(context.name)[0].name]))
    return None
