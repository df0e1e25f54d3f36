"""Searches what a caller may see. Each distinct definition is indexed once, within its namespace's budget."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from time import thread_time
from typing import NamedTuple
from weakref import WeakValueDictionary

from mcpfleet.fleet.catalogue.listing import Listing
from mcpfleet.fleet.directory import Directory
from mcpfleet.gateway.search.embedder import Embedder
from mcpfleet.gateway.search.index import Document, SearchIndex
from mcpfleet.runtime.budget import FOR_REQUESTS, Budget, OverBudget
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.upstream.entries import TOOLS, Entry

_INDEXES_KEPT = 8
"""For each namespace. Callers who see the same tools share one."""
_IDLE_SECONDS = 3600
_WAIT_FOR_VECTORS, _WORTH_WAITING_FOR = 3, 400
"""A search waits this many seconds for up to this many tools to be embedded. Otherwise words answer."""
_TURN_SECONDS = 0.003

Listings = tuple[tuple[str, Listing], ...]


class Found(NamedTuple):
    tools: list[tuple[str, bytes]]
    """Best first: the name of the service, and the definition."""
    by_meaning: bool


@dataclass(eq=False)
class _Indexed:
    index: SearchIndex
    tools: list[tuple[Listing, str]]
    """By position: the listing, and the name that it lists."""
    positions: dict[str, int]
    size: int


@dataclass(eq=False)
class _Namespace:
    budget: Budget
    indexes: dict[Listings, _Indexed] = field(default_factory=dict)
    """The least recently used comes first."""
    searching: asyncio.Lock = field(default_factory=asyncio.Lock)
    expiry: asyncio.TimerHandle | None = None

    def drop_oldest(self) -> None:
        self.budget.add(-self.indexes.pop(next(iter(self.indexes))).size)


class Searcher:
    def __init__(self, model: str) -> None:
        self._tasks = TaskSet()
        self._embedder = Embedder(model, self._tasks)
        self._documents: WeakValueDictionary[bytes, Document] = WeakValueDictionary()
        self._namespaces: dict[str, _Namespace] = {}
        self._building: SingleFlight[_Indexed] = SingleFlight()
        self._embedding: SingleFlight[None] = SingleFlight()

    async def search(self, name: str, budget: Budget, directory: Directory, query: str, limit: int) -> Found:
        """Raises `OverBudget`."""
        if directory.people:
            await directory.read_own_catalogues(for_a_list=True)
        shown = ((service.name, directory.listing(service)) for service in directory)
        listings = tuple((service, it) for service, it in shown if it.of(TOOLS) and not it.hidden)
        if not listings:
            return Found([], False)
        namespace = self._namespace(name, budget)
        async with namespace.searching:  # A namespace's searches take turns, so they cannot crowd out others.
            indexed = await self._index(namespace, listings)
        by_meaning = await self._has_vectors(name, indexed.index)
        async with namespace.searching:
            meaning = await self._embedder.query(query) if by_meaning else None
            best = indexed.index.rank(query, meaning, limit)
            await asyncio.sleep(0)
        if (exact := indexed.positions.get(query.strip())) is not None:
            best = [exact, *(row for row in best if row != exact)][:limit]
        tools = (indexed.tools[row] for row in best)
        return Found([(listing.service, listing.definition(listed)) for listing, listed in tools], by_meaning)

    async def close(self) -> None:
        await self._tasks.cancel()

    def _namespace(self, name: str, budget: Budget) -> _Namespace:
        namespace = self._namespaces.setdefault(name, _Namespace(budget))
        if namespace.expiry:
            namespace.expiry.cancel()
        namespace.expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._forget, name)
        return namespace

    def _forget(self, name: str) -> None:
        namespace = self._namespaces.pop(name)
        while namespace.indexes:
            namespace.drop_oldest()

    async def _index(self, namespace: _Namespace, listings: Listings) -> _Indexed:
        if indexed := namespace.indexes.pop(listings, None):
            namespace.indexes[listings] = indexed
            return indexed
        return await self._building.run(listings, partial(self._build, namespace, listings))

    async def _build(self, namespace: _Namespace, listings: Listings) -> _Indexed:
        tools = [(listing, listed) for _, listing in listings for listed in listing.names(TOOLS)]
        services = [service for service, listing in listings for _ in listing.names(TOOLS)]
        entries = [listing.of(TOOLS)[listing.names(TOOLS)[listed]] for listing, listed in tools]
        documents, size = await self._documents_of(entries)
        # Those of outdated catalogues would keep them in memory. Their documents have just been reused.
        for outdated in [key for key in namespace.indexes if any(listing.closed for _, listing in key)]:
            namespace.budget.add(-namespace.indexes.pop(outdated).size)
        while namespace.indexes and (
            len(namespace.indexes) >= _INDEXES_KEPT or not namespace.budget.fits(size)
        ):
            namespace.drop_oldest()
        if not namespace.budget.fits(size):
            raise OverBudget
        index = await asyncio.to_thread(SearchIndex, documents, services)
        positions = {entry.key: row for row, entry in enumerate(entries)}
        positions |= {listed: row for row, (_, listed) in enumerate(tools)}
        namespace.budget.add(size)
        indexed = namespace.indexes[listings] = _Indexed(index, tools, positions, size)
        return indexed

    async def _documents_of(self, entries: Sequence[Entry]) -> tuple[list[Document], int]:
        documents, size, resumed = [], 0, thread_time()
        for entry in entries:
            digest = blake2b(entry.json, digest_size=16).digest()
            documents.append(
                self._documents.get(digest) or self._documents.setdefault(digest, Document(entry.definition))
            )
            size += documents[-1].size
            if thread_time() - resumed > _TURN_SECONDS:
                if size > FOR_REQUESTS:
                    raise OverBudget
                await asyncio.sleep(0.001)  # Calls go first.
                resumed = thread_time()
        return documents, size

    async def _has_vectors(self, namespace: str, index: SearchIndex) -> bool:
        if not self._embedder.loaded or index.has_vectors:
            return self._embedder.loaded
        embedding = self._embedding.start(namespace, partial(self._embedder.documents, index.documents))
        if sum(each.vector is None for each in index.documents) <= _WORTH_WAITING_FOR:
            with suppress(TimeoutError):
                await within(asyncio.shield(embedding), _WAIT_FOR_VECTORS)
        return index.has_vectors
