"""Which replica counts a service's calls against the quotas that a user has set.

The first replica to get a call claims that role, and keeps it for as long as it runs.
"""

from contextlib import suppress
from functools import partial
from hashlib import sha256
from time import monotonic

from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.ports import Refused, Replicas
from mcpfleet.runtime.single_flight import SingleFlight

_REREAD_SECONDS = 10


class QuotaHolders:
    def __init__(self, fleet: Fleet, replicas: Replicas) -> None:
        self._fleet = fleet
        self._replicas = replicas
        self._holders: dict[tuple[str, str], tuple[str, float]] = {}
        """By service: the holder, and when to read the claim again."""
        self._claiming: SingleFlight[str] = SingleFlight()
        fleet.on_remove(self._on_remove)

    async def holder(self, service: Service) -> str:
        key = service.namespace, service.name
        if key not in self._holders:
            return await self._claiming.run(key, partial(self._claim, service))
        holder, reread_at = self._holders[key]
        if monotonic() >= reread_at:  # Another replica may have taken the role while we were cut off.
            self._claiming.start(key, partial(self._claim, service))
        return holder

    async def take_from(self, service: Service, gone: str) -> None:
        """Claims the role of a replica that has ended."""
        key = service.namespace, service.name
        if self._holders.get(key, (gone,))[0] == gone:
            await self._claiming.run((key, gone), partial(self._claim, service, gone))

    async def _claim(self, service: Service, gone: str | None = None) -> str:
        replicas, key, name = self._replicas, service.desired.key, _claim_name(service)
        # Without the API server the last known holder stays, or else all replicas choose alike.
        known = self._holders.get(key, (gone,))[0]
        holder = known if known and known != gone else min({replicas.own, *await replicas.peers()} - {gone})
        with suppress(Refused):
            if gone:
                await replicas.release(name, gone)
            holder, _ = await replicas.claim(name)
        self._holders[key] = holder, monotonic() + _REREAD_SECONDS
        return holder

    def _on_remove(self, service: Service) -> None:
        if self._holders.pop(service.desired.key, ("",))[0] == self._replicas.own:
            self._fleet.runtime.spawn(self._replicas.release(_claim_name(service), self._replicas.own))


def _claim_name(service: Service) -> str:
    return sha256(f"quota {service.namespace}/{service.name}".encode()).hexdigest()[:32]
