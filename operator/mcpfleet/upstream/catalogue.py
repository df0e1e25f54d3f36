"""What a server offers: its tools, prompts, resources and resource templates."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from time import thread_time

from msgspec import Raw

from mcpfleet.api.spec import Timeouts
from mcpfleet.protocol.errors import (
    METHOD_NOT_FOUND,
    JsonRpcError,
    NotTaken,
    Throttled,
    WrongEndpoint,
    excerpt,
)
from mcpfleet.protocol.messages import MAX_VALUES, Fields, Params, crowded, value
from mcpfleet.runtime.budget import CATALOGUES, Reservation
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import KINDS, TOOLS, Entry, ListKind, Unusable
from mcpfleet.upstream.transports.base import Transport

MAX_ENTRIES = 20_000
MAX_BYTES = 16 << 20
MAX_PAGES = 2_000
_BYTES_AROUND_AN_ENTRY = 300
_TURN = 0.003
_COST_OF_A_PAGE, _COST_OF_A_BYTE = 3e-4, 1e-8


@dataclass(frozen=True, slots=True)
class Catalogue:
    entries: Mapping[ListKind, Mapping[str, Entry]] = field(default_factory=dict)
    problem: Failure | None = field(default=None, compare=False)
    """Why only part of it is usable."""
    tools_known: bool = True
    timed_out: bool = field(default=False, compare=False)
    cost: float = field(default=0, compare=False)
    """Seconds of CPU that it took to read, roughly."""

    def of(self, kind: ListKind) -> Mapping[str, Entry]:
        return self.entries.get(kind, {})

    def plus(self, other: "Catalogue") -> "Catalogue":
        """With the entries that only `other` has, in each list that then stays within its limits."""
        entries = dict(self.entries)
        for kind, more in other.entries.items():
            both = {**more, **self.of(kind)}
            if len(both) <= MAX_ENTRIES and sum(len(entry.source) for entry in both.values()) <= MAX_BYTES:
                entries[kind] = dict(sorted(both.items()))
        return replace(self, entries=entries, cost=self.cost + other.cost)

    @property
    def size(self) -> int:
        entries = (entry for group in self.entries.values() for entry in group.values())
        return sum(len(entry.source) + _BYTES_AROUND_AN_ENTRY for entry in entries)


async def read_catalogue(
    transport: Transport,
    kinds: list[ListKind],
    timeouts: Timeouts,
    previous: Catalogue | None,
    reservation: Reservation,
) -> Catalogue:
    """A list that cannot be read keeps its last known entries, and is named in `problem`."""
    reader = _ListReader(transport, timeouts.connect, reservation)
    entries: dict[ListKind, Mapping[str, Entry]] = {}
    tools_known, timed_out = True, False
    for kind in kinds:
        known = previous.of(kind) if previous else {}
        try:
            async with asyncio.timeout(max(timeouts.startup, timeouts.connect)):
                entries[kind] = await reader.read(kind, known)
        except (JsonRpcError, Failure, TimeoutError) as error:
            unknown_method = isinstance(error, JsonRpcError) and error.code == METHOD_NOT_FOUND
            if unknown_method or (isinstance(error, WrongEndpoint) and kind is not TOOLS):
                continue
            if isinstance(error, NotTaken | Throttled):
                raise
            entries[kind] = known
            tools_known &= kind is not TOOLS or bool(previous and previous.tools_known)
            if isinstance(error, TimeoutError):
                timed_out, why = True, "took too long. Check the server, or raise spec.timeouts.connect"
            else:
                why = f"failed ({excerpt(error.message)}). Check the server's logs"
            reader.problems.append(Failure("CatalogueIncomplete", f"{kind.method} {why}."))
    if transport.failure:
        raise transport.failure
    problems = reader.problems
    problem = Failure(problems[0].reason, " ".join(p.message for p in problems)) if problems else None
    found = {kind: entries[kind] for kind in KINDS if entries.get(kind)}
    return Catalogue(found, problem, tools_known, timed_out, reader.cost)


class _ListReader:
    def __init__(self, transport: Transport, page_timeout: float, reservation: Reservation) -> None:
        self._transport = transport
        self._page_timeout = page_timeout
        self.problems: list[Failure] = []
        self.cost = 0.0
        self._reservation = reservation
        self._reserved = 0

    async def read(self, kind: ListKind, known: Mapping[str, Entry]) -> dict[str, Entry]:
        unchanged = {entry.source: entry for entry in known.values()}
        entries: dict[str, Entry] = {}
        unusable: list[str] = []
        items = await self._items(kind)
        resumed = thread_time()
        for item in items:
            source = bytes(item)
            try:
                entry = unchanged.get(source) or kind.entry(source)
                entries.setdefault(entry.key, entry)
            except Unusable as why:
                unusable.append(str(why))
            if (spent := thread_time() - resumed) > _TURN:
                self.cost += spent
                await asyncio.sleep(0.001)  # Calls go first.
                resumed = thread_time()
        faulty = [f"{excerpt(key)} ({it.schema_fault})" for key, it in entries.items() if it.schema_fault]
        for what, named in (
            (f"Left out of {kind.method}", unusable),
            ("Served without their outputSchema, which would make clients refuse the list", faulty),
        ):
            if named:
                more = f", and {len(named) - 5} more" if len(named) > 5 else ""
                message = f"{what}: {'; '.join(named[:5])}{more}. Fix them in the server."
                reason = "UnusableTools" if kind is TOOLS else "CatalogueIncomplete"
                self.problems.append(Failure(reason, message))
        return dict(sorted(entries.items()))

    async def _items(self, kind: ListKind) -> list[Raw]:
        items: list[Raw] = []
        cursors: set[str | int] = set()
        params: Params = {}
        size = 0
        while True:
            page = await self._page(kind, params, items)
            page = {name: raw.copy() for name, raw in page.items()}  # Or they keep the whole reply alive.
            size += (page_size := sum(len(name) + len(raw) for name, raw in page.items()))
            self.cost += _COST_OF_A_PAGE + page_size * _COST_OF_A_BYTE
            too_large = size > MAX_BYTES or crowded(page.get(kind.field, b""))
            if not too_large:
                listed = self._listed(page, kind)[: MAX_ENTRIES + 1]
                if not self._has_room(page_size + len(listed) * _BYTES_AROUND_AN_ENTRY, kind):
                    return items
                items += listed
            cursor = value(page, "nextCursor", str | int)
            ended = cursor is None or cursor in cursors
            if too_large or len(items) > MAX_ENTRIES or (not ended and len(cursors) + 1 >= MAX_PAGES):
                limits = f"{MAX_ENTRIES} entries, {MAX_PAGES} pages, {MAX_BYTES >> 20} MiB"
                message = f"{kind.method} was cut at a limit: {limits}, or {MAX_VALUES} values in a page."
                self.problems.append(Failure("CatalogueTooLarge", f"{message} Have the server offer less."))
                return items[:MAX_ENTRIES]
            if ended:
                return items
            cursors.add(cursor)
            params = {"cursor": cursor}

    async def _page(self, kind: ListKind, params: Params, items: list[Raw]) -> Fields:
        """Some servers end a list with the cursor "". Asked for that page, they fail or start again."""
        may_be_past_the_end = params.get("cursor") == ""
        try:
            async with asyncio.timeout(self._page_timeout):
                page = await self._transport.request(kind.method, params)
        except (JsonRpcError, Failure, TimeoutError) as error:
            says_nothing_of_the_cursor = isinstance(error, NotTaken | Throttled)
            if may_be_past_the_end and (isinstance(error, WrongEndpoint) or not says_nothing_of_the_cursor):
                return {}
            raise
        if may_be_past_the_end and items and (value(page, kind.field, list[Raw]) or [])[:1] == items[:1]:
            return {}
        return page

    def _has_room(self, size: int, kind: ListKind) -> bool:
        if self._reservation.grow(self._reserved + size):
            self._reserved += size
            return True
        message = (
            f"{kind.method} was cut: this namespace's catalogues may take {CATALOGUES >> 20} MiB in all."
        )
        self.problems.append(Failure("CatalogueTooLarge", f"{message} Have its servers offer less."))
        return False

    @staticmethod
    def _listed(page: Fields, kind: ListKind) -> list[Raw]:
        listed: list[Raw] | None = value(page, kind.field, list[Raw])
        if listed is None and value(page, kind.field) is not None:
            raise Failure("InvalidReply", f"its {kind.field} is not a list")
        return listed or []  # Go writes null for an empty list.
