"""The controller's parts, joined."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcpfleet.auth.oauth.keyring import Keyring
from mcpfleet.controller.address_index import AddressIndex
from mcpfleet.controller.events import Events
from mcpfleet.controller.local import LocalServers
from mcpfleet.controller.reconciler import Reconciler
from mcpfleet.controller.resolver import Lends, Resolver
from mcpfleet.controller.sources import LoginSecrets, Sources
from mcpfleet.controller.status import StatusWriter
from mcpfleet.controller.watch import ServiceWatch
from mcpfleet.controller.workloads.manager import Workloads
from mcpfleet.fleet.desired import Key
from mcpfleet.fleet.registry import Fleet
from mcpfleet.kube.client import Kube
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.observability.metrics import LEADER, WATCH_AGE
from mcpfleet.runtime.deadline import within

MakeRunner = Callable[[Callable[[Key], None]], Workloads | LocalServers]
"""Builds what runs a `command` or `image`, given whom to tell when one of those changes."""

_PATIENCE_SECONDS = 5
_LONGEST_START_SECONDS = 60


class Controller:
    def __init__(
        self,
        kube: Kube,
        scopes: Sequence[str],
        fleet: Fleet,
        policy: AddressPolicy,
        address_index: AddressIndex,
        election: LeaderElector,
        make_runner: MakeRunner,
        lends: Lends,
        after_kopf_starts: Callable[[], None],
    ) -> None:
        self._fleet = fleet
        self._events = Events(kube)
        self._sources = Sources(kube, scopes, self._refresh)
        self._runner = make_runner(self._refresh)
        self._keyring = Keyring(policy, LoginSecrets(kube), lambda: election.leading)
        self.writer = StatusWriter(kube, fleet, election, self._events)
        self._resolver = Resolver(self._sources, self._keyring, self._runner, lends)
        self._reconciler = Reconciler(fleet, self._resolver, self.writer)
        self.watch = ServiceWatch(kube, scopes, self._reconciler.observe, after_kopf_starts)
        self._informers = [*self._sources.informers, *address_index.informers]

        address_index.on_verdict = self._recheck_addresses
        fleet.reread = self._reread
        fleet.on_change(lambda service: self.writer.consider(service.desired.key))
        election.on_elected.append(self.writer.consider_all)
        if isinstance(self._runner, Workloads):
            election.on_elected.append(self._runner.resync)

        LEADER.set_function(lambda: election.leading)
        _export_age("mcpservices", [self.watch])
        for kind in {informer.kind for informer in self._informers}:
            _export_age(kind.plural, [it for it in self._informers if it.kind is kind])

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.run())
            for informer in self._informers:
                tasks.create_task(informer.run())
            # A Secret read before its watch has listed could be deleted unseen.
            with suppress(TimeoutError):
                has_synced = asyncio.gather(*(informer.has_synced.wait() for informer in self._informers))
                await within(has_synced, _PATIENCE_SECONDS)
            if isinstance(self._runner, Workloads):
                await self._runner.start()
            await self.watch.run()

    async def knows_its_services(self) -> None:
        """Returns once each has had its first attempt, or only slow and dead servers are left."""
        await self.watch.listed.wait()
        deadline = time.monotonic() + _LONGEST_START_SECONDS
        while self._reconciler.unknown() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        waiting, progress_at = list(self._fleet.services.values()), time.monotonic()
        while waiting and time.monotonic() < min(progress_at + _PATIENCE_SECONDS, deadline):
            await asyncio.sleep(0.05)
            still = [service for service in waiting if not service.settled]
            progress_at = time.monotonic() if len(still) < len(waiting) else progress_at
            waiting = still

    async def close(self) -> None:
        self._reconciler.close()
        await asyncio.gather(self._fleet.close(), self._runner.close())
        await self._keyring.close()

    def _refresh(self, key: Key) -> None:
        self._reconciler.refresh(key)

    def _recheck_addresses(self, namespace: str, allowed: bool) -> None:
        """Another namespace's Service was opened or closed to this one. Only a new connection is checked."""
        for name in self._fleet.names(namespace):
            service = self._fleet.services[namespace, name]
            connection = service.supervisor.connection
            refused = service.health.reason == "AddressNotAllowed"
            if service.desired.spec.url and (refused if allowed else not (connection and connection.public)):
                self._resolver.reconnect((namespace, name))
                self._refresh((namespace, name))

    async def _reread(self, key: Key) -> None:
        self._sources.expire(key)
        await self._reconciler.refreshed(key)


def _export_age(resource: str, watches: Sequence[ServiceWatch | Informer]) -> None:
    WATCH_AGE.labels(resource).set_function(lambda: time.monotonic() - min(it.heard_at for it in watches))
