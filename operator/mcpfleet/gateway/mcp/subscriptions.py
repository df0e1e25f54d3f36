"""Which streams follow which of a service's resources, and keeps its server told."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

from mcpfleet.fleet.service import Service
from mcpfleet.fleet.supervisor.supervisor import Supervisor

T = TypeVar("T", bound=Hashable)
Source = tuple[Service, Supervisor]
"""A borrower's supervisor changes with its loan."""


class Subscriptions(Generic[T]):
    def __init__(self) -> None:
        self._followers: dict[Source, dict[str, set[T]]] = {}
        self._telling: dict[Source, asyncio.Task[None]] = {}
        self._told: dict[Source, set[str]] = {}

    def add(self, source: Source, uri: str, follower: T) -> asyncio.Task[None]:
        """The task ends when the server has been told."""
        self._followers.setdefault(source, {}).setdefault(uri, set()).add(follower)
        return self._tell_soon(source)

    def remove(self, source: Source, uri: str, follower: T) -> asyncio.Task[None]:
        uris = self._followers[source]
        uris[uri].remove(follower)
        if not uris[uri]:
            del uris[uri]
        return self._tell_soon(source)

    def following(self, service: Service, uri: str) -> set[T]:
        """Of this URI, or of one above it."""
        uris = self._followers.get((service, service.supervisor), {})
        covering = (it for it in uris if uri == it or uri.startswith(it.rstrip("/") + "/"))
        return {follower for it in covering for follower in uris[it]}

    def _tell_soon(self, source: Source) -> asyncio.Task[None]:
        if source not in self._telling:
            self._telling[source] = source[1].runtime.spawn(self._tell(source))
        return self._telling[source]

    async def _tell(self, source: Source) -> None:
        """Telling costs as much as all subscriptions together, so changes made meanwhile share a turn."""
        told = self._told.pop(source, set())
        try:
            while (wanted := set(self._followers[source])) != told:
                before, told = told, wanted
                await source[1].subscribe(wanted - before, before - wanted)
        finally:
            del self._telling[source]
            if self._followers[source]:
                self._told[source] = told
            else:
                del self._followers[source]
