"""Which streams follow which of a service's resources, and keeps its server told."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

from mcpfleet.fleet.service import Service
from mcpfleet.runtime.tasks import TaskSet

T = TypeVar("T", bound=Hashable)


def is_below(uri: str, parent: str) -> bool:
    return uri.startswith(parent.rstrip("/") + "/")


class Subscriptions(Generic[T]):
    def __init__(self) -> None:
        self._followers: dict[Service, dict[str, set[T]]] = {}
        self._telling: dict[Service, asyncio.Task[None]] = {}
        self._tasks = TaskSet()
        self._told: dict[Service, set[str]] = {}

    def add(self, service: Service, uri: str, follower: T) -> asyncio.Task[None]:
        """The task ends when the server has been told."""
        self._followers.setdefault(service, {}).setdefault(uri, set()).add(follower)
        return self._tell_soon(service)

    def remove(self, service: Service, uri: str, follower: T) -> asyncio.Task[None]:
        uris = self._followers[service]
        uris[uri].remove(follower)
        if not uris[uri]:
            del uris[uri]
        return self._tell_soon(service)

    def following(self, service: Service, uri: str) -> set[T]:
        """Of this URI, or of one above it."""
        uris = self._followers.get(service, {})
        covering = (it for it in uris if uri == it or is_below(uri, it))
        return {follower for it in covering for follower in uris[it]}

    def _tell_soon(self, service: Service) -> asyncio.Task[None]:
        if service not in self._telling:
            self._telling[service] = self._tasks.spawn(self._tell(service))
        return self._telling[service]

    async def _tell(self, service: Service) -> None:
        """Telling costs as much as all subscriptions together, so changes made meanwhile share a turn."""
        told = self._told.pop(service, set())
        try:
            while (wanted := set(self._followers[service])) != told:
                before, told = told, wanted
                await service.backend.subscribe(wanted - before, before - wanted)
        finally:
            del self._telling[service]
            if self._followers[service]:
                self._told[service] = told
            else:
                del self._followers[service]
