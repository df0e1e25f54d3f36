"""Which of an agent's lists have changed: worked out once, however many streams want to know."""

from collections.abc import Iterable, Mapping

from mcpfleet.fleet.service import Service
from mcpfleet.upstream.entries import KINDS, ListKind

LISTS = ("tools", "prompts", "resources")
ROUTES = "routes"
"""Not a list: a subscription may belong elsewhere now."""
Changed = dict[str, set[str]]
"""Each list that changed, and the services that changed it."""

_Seen = tuple[Mapping[ListKind, int], int | None, Service | None]
"""A service's fingerprints, its count of reconnections if it was ready, and the Service itself."""
_ABSENT: _Seen = {}, None, None


class Changes:
    def __init__(self, services: Iterable[Service]) -> None:
        self._seen = {service.name: _look(service) for service in services}
        self._touched: dict[str, Service | None] = {}

    def __bool__(self) -> bool:
        return bool(self._touched)

    def note(self, name: str, service: Service | None) -> None:
        self._touched[name] = service

    def take(self) -> Changed:
        changed: Changed = {}
        for name, service in self._touched.items():
            before, after = self._seen.pop(name, _ABSENT), _look(service) if service else _ABSENT
            if service:
                self._seen[name] = after
            (old, then, _), (new, now, _) = before, after
            recovered = now not in (None, then)
            lists = {k.capability for k in KINDS if old.get(k) != new.get(k) or (recovered and k in new)}
            for what in (*lists, ROUTES) if before != after else ():
                changed.setdefault(what, set()).add(name)
        self._touched.clear()
        return changed


def _look(service: Service) -> _Seen:
    health = service.health
    fingerprints = service.listing.fingerprints
    if service.rules:  # They change what a caller's lists hold.
        fingerprints = {kind: hash((each, repr(service.rules))) for kind, each in fingerprints.items()}
    return fingerprints, health.reconnects if health.ready else None, service
