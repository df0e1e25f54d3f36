"""The calls that this replica has lately served, by namespace. It holds no arguments and no results."""

from collections import deque

import msgspec

from mcpfleet.api.calls import SLOW_SECONDS
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service

PER_NAMESPACE = 1000
IN_ALL = 20_000
NOT_FAILED = frozenset({"ok", "input_required", "cancelled"})


class CallRecord(msgspec.Struct, gc=False, array_like=True, frozen=True):
    time: float
    service: str | None
    """None when the name led to no service."""
    uid: str
    """The service's, so that a new service of the same name does not show an old one's calls."""
    method: str
    name: str | None
    caller: str
    outcome: str
    reason: str | None
    total: float
    waiting: float
    server: float


KeptCalls = tuple[deque[CallRecord], deque[CallRecord]]
"""The latest calls, and the latest slow or failed ones, which quick successes therefore cannot push out."""


class RecentCalls:
    def __init__(self, fleet: Fleet, per_namespace: int = PER_NAMESPACE, in_all: int = IN_ALL) -> None:
        self._fleet = fleet
        self._per_namespace, self._in_all = per_namespace, in_all
        self._kept: dict[str, KeptCalls] = {}
        self._length = per_namespace // 2
        fleet.on_remove(self._service_removed)

    def add(self, namespace: str, record: CallRecord) -> None:
        if (kept := self._kept.get(namespace)) is None:
            if not self._fleet.names(namespace):
                return
            self._kept[namespace] = deque(maxlen=self._length), deque(maxlen=self._length)
            self._share()
            kept = self._kept[namespace]
        kept[0].append(record)
        if record.total >= SLOW_SECONDS or record.outcome not in NOT_FAILED:
            kept[1].append(record)

    def of(self, namespace: str) -> tuple[list[CallRecord], list[CallRecord]]:
        latest, notable = self._kept.get(namespace, ((), ()))
        return list(latest), list(notable)

    def _service_removed(self, service: Service) -> None:
        if not self._fleet.names(service.namespace) and service.namespace in self._kept:
            del self._kept[service.namespace]
            self._share()

    def _share(self) -> None:
        """Gives every namespace the same room. The room changes by halves, so that copying is rare."""
        length = self._per_namespace // 2
        while 2 * length * len(self._kept) > self._in_all:
            length //= 2
        if length != self._length:
            self._length = length
            for namespace, (latest, notable) in self._kept.items():
                self._kept[namespace] = deque(latest, length), deque(notable, length)
