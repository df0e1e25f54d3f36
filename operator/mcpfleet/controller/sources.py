"""Reads the Secrets and ConfigMaps that services refer to. Of all others, only metadata is watched."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from mcpfleet.fleet.desired import Key
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError, ignoring
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import CONFIG_MAP, SECRET, Kind, Object

Reference = tuple[Kind, str]
"""A kind and a name, always in the namespace of the service that refers to it."""

_READS_AT_ONCE = 16


@dataclass
class _Source:
    users: set[Key] = field(default_factory=set)
    reading: asyncio.Task[Object | None] | None = None
    read_at: float = 0


class Sources:
    def __init__(self, kube: Kube, namespaces: Sequence[str], changed: Callable[[Key], None]) -> None:
        self.informers = [
            Informer(kube, kind, namespace, partial(self._on_change, kind), metadata_only=True)
            for kind in (SECRET, CONFIG_MAP)
            for namespace in namespaces
        ]
        self._kube = kube
        self._changed = changed
        self._sources: dict[tuple[str, Reference], _Source] = {}
        self._used: dict[Key, set[Reference]] = {}
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)

    def use(self, key: Key, references: set[Reference]) -> None:
        """Sets the references whose changes cause the service to be reconciled."""
        for reference in self._used.pop(key, set()) - references:
            source = self._sources[key[0], reference]
            source.users.discard(key)
            if not source.users:
                del self._sources[key[0], reference]
        for reference in references:
            self._sources.setdefault((key[0], reference), _Source()).users.add(key)
        if references:
            self._used[key] = references

    async def get(self, namespace: str, reference: Reference) -> Object | None:
        """The object behind a reference that is in use, or None when it does not exist."""
        source = self._sources[namespace, reference]
        if source.reading is None:
            source.reading = asyncio.create_task(self._read(namespace, *reference))
            source.read_at = time.monotonic()
        reading = source.reading
        try:
            return await asyncio.shield(reading)
        except KubeError:
            if source.reading is reading:
                source.reading = None
            raise

    def expire(self, key: Key) -> None:
        """The next `get` asks the API server, unless it did so within the last second."""
        for reference in self._used.get(key, ()):
            source = self._sources[key[0], reference]
            if time.monotonic() - source.read_at > 1:
                source.reading = None

    async def _read(self, namespace: str, kind: Kind, name: str) -> Object | None:
        async with self._reads:
            found = await self._kube.find(kind, namespace, name)
        if found:
            found["metadata"].pop("managedFields", None)
        return found

    def _on_change(self, kind: Kind, key: Key, _: Object | None) -> None:
        if source := self._sources.get((key[0], (kind, key[1]))):
            source.reading = None
            for user in source.users:
                self._changed(user)


class LoginSecrets:
    """Uncached reads and guarded writes, for the tokens of `auth.login`."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def read(self, namespace: str, name: str) -> Object | None:
        return await self._kube.find(SECRET, namespace, name)

    async def replace(self, secret: Object) -> bool:
        with ignoring(404, 409):
            await self._kube.replace(SECRET, secret)
            return True
        return False
