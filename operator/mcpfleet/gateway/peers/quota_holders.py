"""Which replica counts a service's calls against the quotas that a user has set.

The first replica to get a call claims that role, and keeps it until it drains.
"""

import asyncio
from contextlib import suppress
from functools import partial
from hashlib import sha256
from time import monotonic

from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.ports import Refused, Replicas
from mcpfleet.runtime.single_flight import SingleFlight

_REREAD_SECONDS = 10

CallCounts = dict[tuple[str, str], dict[str, int]]
"""Calls in flight, by service and caller."""


class QuotaHolders:
    def __init__(self, fleet: Fleet, replicas: Replicas) -> None:
        self._fleet = fleet
        self._replicas = replicas
        self._holders: dict[tuple[str, str], tuple[str, float]] = {}
        """By service: the holder, and when to read the claim again."""
        self._claiming: SingleFlight[str] = SingleFlight()
        self.reported: asyncio.Event | None = None
        """It exists once this replica drains, and is set when the others know of its calls in flight."""
        self.has_counted: set[tuple[str, str]] = set()
        """The services whose role this replica has held since it began to drain."""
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

    def forget(self, draining: str) -> None:
        """Has that replica's claims read again, since it may pass them to this one."""
        self._holders = {key: it for key, it in self._holders.items() if it[0] != draining}

    def in_flight(self) -> CallCounts:
        """The calls that this draining replica has counted, with those of borrowers."""
        self.has_counted |= {key for key, it in self._holders.items() if it[0] == self._replicas.own}
        return {
            key: dict(it.quota.by_caller)
            for key, it in self._fleet.services.items()
            if it.quota.in_flight and (it.owner or it).desired.key in self.has_counted
        }

    async def give_up(self, service: Service) -> bool:
        """While draining, passes the role on. True when a call that was sent here must be placed anew."""
        key, own = service.desired.key, self._replicas.own
        if not self.reported or not await self._replicas.peers():
            return False
        await self.reported.wait()
        if self._holders.get(key, ("",))[0] == own:
            self.has_counted.add(key)
            await self.take_from(service, own)
        return key in self.has_counted

    async def _claim(self, service: Service, gone: str | None = None) -> str:
        replicas, key, name = self._replicas, service.desired.key, _claim_name(service)
        # Without the API server the last known holder stays, or else all replicas choose alike.
        known = self._holders.get(key, (gone,))[0]
        others = set(await replicas.peers()) - {gone}
        heir = min(others) if self.reported and others else None  # A draining replica claims for another.
        holder = known if known and known != gone else heir or min({replicas.own, *others})
        with suppress(Refused):
            if gone:
                await replicas.release(name, gone)
            holder, _ = await replicas.claim(name, heir)
        self._holders[key] = holder, monotonic() + _REREAD_SECONDS
        return holder

    def _on_remove(self, service: Service) -> None:
        if self._holders.pop(service.desired.key, ("",))[0] == self._replicas.own:
            self._fleet.runtime.spawn(self._replicas.release(_claim_name(service), self._replicas.own))


def _claim_name(service: Service) -> str:
    return sha256(f"quota {service.namespace}/{service.name}".encode()).hexdigest()[:32]
