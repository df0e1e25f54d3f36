"""A cache of the fleet's rows, so that a page opens without waiting for a list, and tabs share one watch."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcpfleet.api.info import Json
from mcpfleet.apps.console.messages import UNEXPECTED, in_words
from mcpfleet.apps.console.views import row
from mcpfleet.kube.kinds import Object, key_of
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.freshness import Writer
from mcpfleet.sdk.errors import ForbiddenError, McpFleetError, UnauthenticatedError

log = logging.getLogger(__name__)

Rows = dict[tuple[str, str], Json]
_EVERYWHERE = ""
_RETRY_SECONDS = 1.5


@dataclass
class _Scope:
    """A namespace, or all of them."""

    rows: Rows | None = None
    writers: dict[tuple[str, str], Writer] = field(default_factory=dict)
    lost: str | None = None
    forbidden: str | None = None


@dataclass
class Board:
    client: FleetClient
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set at the next change, and then replaced."""
    _scopes: dict[str, _Scope] = field(default_factory=lambda: {_EVERYWHERE: _Scope()})
    _named: list[str] = field(default_factory=list)
    _survey: asyncio.Task[None] | None = None

    @property
    def rows(self) -> Rows:
        return {key: each for scope in self._scopes.values() for key, each in (scope.rows or {}).items()}

    @property
    def writers(self) -> list[tuple[str, Writer]]:
        """Each service's namespace, and who writes its status."""
        return [(key[0], each) for scope in self._scopes.values() for key, each in scope.writers.items()]

    @property
    def status(self) -> Json:
        """Whether the rows can be shown, and why not."""
        scopes = list(self._scopes.values())
        forbidden = scopes[0].forbidden if all(scope.forbidden for scope in scopes) else None
        return {
            "loading": not forbidden and all(scope.rows is None for scope in scopes),
            "lost": next((scope.lost for scope in scopes if scope.lost), None),
            "forbidden": forbidden,
            "confined": _EVERYWHERE not in self._scopes,
        }

    def look(self, agents: Iterable[str] = ()) -> None:
        """Starts following. For a user who may not see everything, tries again, and in these agents too."""
        self._named[:0] = map(self.client.namespace_of, agents)
        if self._survey and not self._survey.done() and _EVERYWHERE in self._scopes:
            return
        if self._survey:
            self._survey.cancel()
        self._survey = asyncio.create_task(self._follow_all())

    async def close(self) -> None:
        if self._survey:
            self._survey.cancel()
            await asyncio.wait([self._survey])

    async def _follow_all(self) -> None:
        await self._follow(_EVERYWHERE)
        likely = [*self._named, self.client.namespace, self.client.store_namespace]
        with suppress(McpFleetError):
            likely += await self.client.resources.namespaces()
        self._scopes = {name: self._scopes.get(name, _Scope()) for name in likely}
        await asyncio.gather(*map(self._follow, self._scopes))

    async def _follow(self, name: str) -> None:
        """Watches one scope for as long as the user may read it."""
        while True:
            listed = False
            try:
                async for event, payload in self.client.watch(name or None):
                    listed = True
                    self._take(name, event, payload)
            except UnauthenticatedError as error:  # The next round reads the kubeconfig again.
                self._take(name, "LOST", str(error))
            except ForbiddenError as error:
                if not listed:  # A user who may list but not watch gets a new list each round.
                    return self._take(name, "FORBIDDEN", in_words(error)) if name else None
            except McpFleetError as error:
                self._take(name, "LOST", str(error))
            except Exception:  # Otherwise the pages would go on looking live.
                log.exception("Cannot follow the services")
                self._take(name, "LOST", UNEXPECTED)
            await asyncio.sleep(_RETRY_SECONDS)

    def _take(self, name: str, event: str, payload: Any) -> None:
        scope = self._scopes.setdefault(name, _Scope())
        match event:
            case "SYNC":
                rows = {key_of(manifest): self._row(manifest) for manifest in payload}
                writers = {key_of(each): Writer.of(each) for each in payload if "live" not in each}
                listed = {name: _Scope(rows, writers)}
                self._scopes = self._scopes | listed if name else listed
            case "FORBIDDEN":
                self._scopes[name] = _Scope(forbidden=payload)
            case "LOST":
                scope.lost = payload
            case "DELETED" if scope.rows:
                scope.rows.pop(key_of(payload), None)
                scope.writers.pop(key_of(payload), None)
            case "ADDED" | "MODIFIED" if scope.rows is not None:
                scope.rows[key_of(payload)] = self._row(payload)
                scope.writers[key_of(payload)] = Writer.of(payload)
        self.changed.set()
        self.changed = asyncio.Event()

    def _row(self, manifest: Object) -> Json:
        return row(self.client.info(manifest))
