"""Sessions of legacy callers. The id holds what was agreed, so that any replica can serve it."""

import secrets
import time
from typing import Any

import msgspec

from mcpfleet.gateway.seal import Sealed
from mcpfleet.protocol.capabilities import relayed

SESSION_HEADER = "Mcp-Session-Id"
LIFETIME = 30 * 24 * 3600
BYTES_PER_NAMESPACE, BYTES_IN_ALL = 4 << 20, 16 << 20


class McpSession(Sealed):
    id: str
    capabilities: dict[str, Any]

    @classmethod
    def begin(cls, declared: dict[str, Any]) -> "McpSession":
        return cls(time.time() + LIFETIME, secrets.token_hex(12), relayed(declared))

    @property
    def began(self) -> float:
        return self.expires - LIFETIME

    @property
    def age(self) -> float:
        return time.time() - self.began


class SessionState(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a session asked for after it began. Every replica is told of each change."""

    level: str | None = None
    uris: frozenset[str] = frozenset()


_NONE = SessionState()


class _SessionRecord(msgspec.Struct, array_like=True, gc=False):
    began: float
    changed: float = 0
    state: SessionState | None = _NONE
    """None once the session has ended."""

    @property
    def size(self) -> int:
        uris = self.state.uris if self.state else ()
        return 250 + sum(150 + len(uri) * (1 if uri.isascii() else 4) for uri in uris) + 400 * bool(uris)


class _SessionTable(msgspec.Struct, array_like=True):
    """One namespace's sessions."""

    records: dict[str, _SessionRecord] = {}
    """The least recently used is first."""
    complete_since: float = 0
    """The latest beginning among the sessions whose state or end was evicted."""
    size: int = 0


class SessionStates:
    """What this replica knows of sessions.

    A session is served only if its state is known. That holds when it has a record, or when it began after
    the time since which no state has been missed or evicted. The client of any other must initialize again.
    """

    def __init__(self, per_namespace: int = BYTES_PER_NAMESPACE, in_all: int = BYTES_IN_ALL) -> None:
        self._per_namespace, self._in_all = per_namespace, in_all
        self._complete_since = time.time()
        self._tables: dict[str, _SessionTable] = {}
        self._size = 0

    def is_live(self, namespace: str, session: McpSession) -> bool:
        """Also counts as a use of the session, which keeps its record from being evicted."""
        table = self._table(namespace)
        if record := table.records.pop(session.id, None):
            table.records[session.id] = record
            return record.state is not None
        if session.began <= max(self._complete_since, table.complete_since):
            return False
        self._put(table, session.id, _SessionRecord(session.began))
        return True

    def get(self, namespace: str, session: McpSession | None) -> SessionState:
        record = self._table(namespace).records.get(session.id) if session else None
        return (record and record.state) or _NONE

    def set(self, namespace: str, session: McpSession, state: SessionState) -> None:
        self._put(self._table(namespace), session.id, _SessionRecord(session.began, time.time(), state))

    def end(self, namespace: str, session: McpSession) -> None:
        self._put(self._table(namespace), session.id, _SessionRecord(session.began, time.time(), None))

    def distrust_the_past(self) -> None:
        """Until now, other replicas did not tell this one of changes."""
        self._complete_since = time.time()

    def snapshot(self) -> bytes:
        """Everything that is known, for a replica that has just started."""
        return msgspec.msgpack.encode((self._complete_since, self._tables))

    def merge(self, snapshot: bytes) -> None:
        complete_since, tables = msgspec.msgpack.decode(snapshot, type=tuple[float, dict[str, _SessionTable]])
        self._complete_since = min(self._complete_since, complete_since)
        for namespace, theirs in tables.items():
            table = self._table(namespace)
            table.complete_since = max(table.complete_since, theirs.complete_since)
            for key, record in theirs.records.items():
                known = table.records.get(key)
                if not known or (known.state and (not record.state or record.changed > known.changed)):
                    self._put(table, key, record)

    def _table(self, namespace: str) -> _SessionTable:
        return self._tables.get(namespace) or self._tables.setdefault(namespace, _SessionTable())

    def _put(self, table: _SessionTable, key: str, record: _SessionRecord) -> None:
        replaced = table.records.pop(key, None)
        table.records[key] = record
        self._grow(table, record.size - (replaced.size if replaced else 0))
        while table.size > self._per_namespace:
            self._evict(table)
        while self._size > self._in_all:  # The largest pays, so that it cannot push out a small one.
            self._evict(max(self._tables.values(), key=lambda each: each.size))

    def _evict(self, table: _SessionTable) -> None:
        record = table.records.pop(next(iter(table.records)))
        self._grow(table, -record.size)
        if record.state != _NONE:
            table.complete_since = max(table.complete_since, record.began)

    def _grow(self, table: _SessionTable, size: int) -> None:
        table.size += size
        self._size += size
