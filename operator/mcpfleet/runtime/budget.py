"""Memory and CPU budgets: what each namespace may hold, and how namespaces share the process's memory."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from weakref import WeakValueDictionary

from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.token_bucket import TokenBucket

MIB = 1 << 20
DEFAULT_MEMORY_LIMIT = 1024 * MIB
"""The container's memory limit in the chart."""

# The most that a namespace may hold after an allocation of each kind. Work that has come further gets more
# room, so new requests are refused before the replies of calls that have run. What is left of 256 MiB is
# for copies that last less than one turn of the event loop.
FOR_REQUESTS = 136 * MIB
FOR_REPLIES = 160 * MIB
FOR_SHARED_STREAMS = 192 * MIB

CATALOGUES = 64 * MIB
"""The JSON of all of a namespace's catalogues."""
SMALL = 16 << 10
"""A message up to this size is covered by the fixed charge for its request or connection."""
LARGE = 256 << 10
"""Messages over this size are read a few at a time, and written in slices."""
TLS_BYTES = 64 << 10
"""What TLS adds to a connection."""
GUARANTEED = 2 * MIB
"""A namespace whose traffic holds no more than this may use the part of the pool that is kept back."""

_CATALOGUE_OVERHEAD = 1.25
_READ_AT_ONCE = 48 * MIB
READ_BUFFERS = 384 << 10
"""What the HTTP client buffers for a response that is not being read."""
_CPU = 0.2, 1.0


class OverBudget(Failure):
    def __init__(self) -> None:
        super().__init__(
            "MemoryLimit",
            "This namespace's requests and unread replies fill its share of the gateway's memory. "
            "Read replies sooner, or make fewer large calls at once.",
        )


class MemoryPool:
    """The memory that all namespaces share: half of the process's limit."""

    def __init__(self, memory_limit: int = DEFAULT_MEMORY_LIMIT, cpu: tuple[float, float] = _CPU) -> None:
        """`cpu` is each namespace's share of a core for unsolicited work, and its burst in seconds."""
        self.cpu = cpu
        self.limit = memory_limit // 2
        self.held = 0
        self._budgets: WeakValueDictionary[str, Budget] = WeakValueDictionary()

    def budget(self, namespace: str) -> "Budget":
        return self._budgets.get(namespace) or self._budgets.setdefault(namespace, Budget(self))


class Budget:
    """One namespace's share."""

    def __init__(self, pool: MemoryPool | None = None) -> None:
        self._pool = pool or MemoryPool()
        self._cpu = TokenBucket(*self._pool.cpu)
        self.held = 0
        self.reserved = 0
        """The size of its catalogues' JSON."""
        self.request_bytes = 0
        """The size of its large requests' bodies."""
        self._cached = self._unsent = 0
        self._buffers: Counter[int] = Counter()
        """How many replies and caches hold each buffer, by its id."""
        self._readers: dict[object, int] = {}
        self._large_readers: tuple[dict[object, int], dict[object, int]] = {}, {}
        """Those of shared streams, and those of single calls, each in order of arrival."""
        self._freed = asyncio.Event()
        self._last_progress = 0.0

    def fits(self, size: int, limit: int = FOR_REQUESTS, guaranteed: int = GUARANTEED) -> bool:
        """Whether the namespace may hold `size` more bytes.

        A namespace may hold twice what it leaves free, so each further large one gets less and leaves some.
        An eighth of the pool is kept back for namespaces that hold little.
        """
        pool, held = self._pool, self.held + size
        free = pool.limit - pool.held - size
        if held - self.reserved * _CATALOGUE_OVERHEAD - self._cached <= guaranteed:
            return free >= 0
        return held <= limit and held * FOR_REQUESTS <= 2 * (free - pool.limit // 8) * limit

    def add(self, size: int) -> None:
        """Counts memory that is held already, or with a negative `size`, that has been freed."""
        self.held += size
        self._pool.held += size

    def check(self, size: int) -> None:
        """Raises `OverBudget` when there is no room for a reply of this size."""
        if size > SMALL and not self.fits(size, FOR_REPLIES):
            raise OverBudget

    @contextmanager
    def sending(self, size: int) -> Iterator[None]:
        """Counts a message for as long as it waits for its caller."""
        self.add(size)
        self._unsent += size
        try:
            yield
        finally:
            self.add(-size)
            self._unsent -= size
            self._progress()

    @contextmanager
    def sending_buffers(self, buffers: Iterable[bytes | memoryview]) -> Iterator[None]:
        """Like `sending`, but raises `OverBudget`. A buffer that several replies share counts once."""
        distinct = {id(buffer): buffer for buffer in buffers}
        overhead = 256 * len(distinct)
        self.check(
            overhead + sum(len(buffer) for key, buffer in distinct.items() if key not in self._buffers)
        )
        with self.sending(overhead):
            self._unsent += (size := self._share(distinct.values()))
            try:
                yield
            finally:
                self._unshare(distinct.values())
                self._unsent -= size

    def cache(self, buffer: bytes, limit: int) -> bool:
        """Counts a buffer that later replies will share, if the namespace then holds no more than `limit`."""
        if buffer and not self.fits(len(buffer), limit, GUARANTEED - self._cached):
            return False
        self._cached += len(buffer)
        self._share([buffer])
        return True

    def uncache(self, buffer: bytes) -> None:
        self._cached -= len(buffer)
        self._unshare([buffer])

    async def reserve(self, reader: object, size: int, patience: float | None = None) -> None:
        """Counts the `size` bytes that `reader` has of a message, and returns when it may read more.

        The reader of a shared stream waits only for other such readers, and never for a caller. The reader
        of one call's reply gives its `patience`. It also waits for callers to read their replies, until
        nothing has moved for that many seconds. Raises `OverBudget`.
        """
        of_a_call = patience is not None
        cost = size + READ_BUFFERS if size > LARGE else size
        growth = cost - self._readers.get(reader, 0)
        if growth > 0 and not self.fits(growth, FOR_REPLIES if of_a_call else FOR_SHARED_STREAMS):
            raise OverBudget
        self.add(growth)
        self._readers[reader] = cost
        queue = self._large_readers[of_a_call]
        if size <= LARGE:
            if queue.pop(reader, None):
                self._progress()
            return
        if not queue:
            self._last_progress = monotonic()
        queue[reader] = size
        while True:
            unsent = self._unsent if of_a_call else 0
            # The first reader goes on, or nothing would ever be freed.
            first = next(iter(queue)) is reader and unsent <= _READ_AT_ONCE
            if first or sum(queue.values()) + unsent <= _READ_AT_ONCE:
                self._last_progress = monotonic()
                return
            seconds = None if patience is None else self._last_progress + patience - monotonic()
            if seconds is not None and seconds <= 0:
                return
            self._freed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._freed.wait()

    def release(self, reader: object) -> None:
        if cost := self._readers.pop(reader, 0):
            self.add(-cost)
            if any(queue.pop(reader, None) for queue in self._large_readers):
                self._progress()

    def rest(self, cpu_seconds: float) -> float:
        """How long to pause after this much work that no caller asked for."""
        wait = self._cpu.wait(monotonic(), cpu_seconds)
        self._cpu.take(cpu_seconds)
        return wait

    def _share(self, buffers: Iterable[bytes | memoryview]) -> int:
        """Returns the size of those that were not counted before."""
        size = 0
        for buffer in buffers:
            self._buffers[id(buffer)] += 1
            size += len(buffer) if self._buffers[id(buffer)] == 1 else 0
        self.add(size)
        return size

    def _unshare(self, buffers: Iterable[bytes | memoryview]) -> None:
        for buffer in buffers:
            self._buffers[id(buffer)] -= 1
            if not self._buffers[id(buffer)]:
                del self._buffers[id(buffer)]
                self.add(-len(buffer))

    def _progress(self) -> None:
        self._last_progress = monotonic()
        self._freed.set()


class UnlimitedBudget(Budget):
    """For a client, which has no tenants to keep apart."""

    def fits(self, size: int, limit: int = FOR_REQUESTS, guaranteed: int = GUARANTEED) -> bool:
        return True


class Reservation:
    """One catalogue's part of a budget. The catalogue that is kept and the one being read count once."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._size = 0
        self._closed = False

    def grow(self, size: int) -> bool:
        """False when the namespace has no room for that much."""
        if (growth := size - self._size) > 0:
            budget, cost = self.budget, int(growth * _CATALOGUE_OVERHEAD)
            if budget.reserved + growth > CATALOGUES:
                return False
            # A catalogue stays, so only a small one may use the memory that is kept back.
            if not budget.fits(cost, FOR_SHARED_STREAMS, GUARANTEED - budget.reserved):
                return False
            self.keep(size)
        return True

    def keep(self, size: int) -> None:
        if not self._closed:
            self.budget.add(int(size * _CATALOGUE_OVERHEAD) - int(self._size * _CATALOGUE_OVERHEAD))
            self.budget.reserved += size - self._size
            self._size = size

    def close(self) -> None:
        self.keep(0)
        self._closed = True
