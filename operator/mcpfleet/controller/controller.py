"""Builds the controller's parts and runs them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcpfleet.auth.oauth.keyring import Keyring
from mcpfleet.controller.address_index import AddressIndex
from mcpfleet.controller.classes.classes import Classes
from mcpfleet.controller.events import Events
from mcpfleet.controller.handlers import Handlers
from mcpfleet.controller.local import LocalServers
from mcpfleet.controller.reconciler import Reconciler
from mcpfleet.controller.replicas import LeaseReplicas
from mcpfleet.controller.resolver import Lends, Resolver
from mcpfleet.controller.scaling.scaler import Scaler
from mcpfleet.controller.sources import LoginSecrets, Sources
from mcpfleet.controller.status import StatusWriter
from mcpfleet.controller.workloads.manager import Workloads
from mcpfleet.fleet.desired import Key
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.seal import Seal
from mcpfleet.kube.client import Kube
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import MCP_SERVICE
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.observability.metrics import LEADER, WATCH_AGE
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.work_queue import WorkQueue

_PATIENCE_SECONDS = 5
_LONGEST_START_SECONDS = 60


class Controller:
    """`make_runner` builds what runs a `command` or an `image`, given the queue to report changes to."""

    def __init__(
        self,
        kube: Kube,
        scopes: Sequence[str],
        fleet: Fleet,
        policy: AddressPolicy,
        address_index: AddressIndex,
        election: LeaderElector,
        replicas: LeaseReplicas,
        make_runner: Callable[[WorkQueue], Workloads | LocalServers],
        lends: Lends,
        after_kopf_starts: Callable[[], None],
        seal: Seal,
    ) -> None:
        self._fleet = fleet
        # It has no limit on workers, so that a backlog cannot put off the check that ends a loan.
        self._queue = WorkQueue("reconcile")
        self.events = Events(kube)
        self._sources = Sources(kube, scopes, self._queue.add)
        self._runner = make_runner(self._queue)
        self._keyring = Keyring(policy, LoginSecrets(kube), lambda: election.leading, personal=(kube, seal))
        self.writer = StatusWriter(kube, fleet, election, self.events)
        self._scaler = Scaler(kube, fleet, replicas, lambda: election.leading, self._queue, self.events)
        self._resolver = Resolver(self._sources, self._keyring, self._runner, lends, self._scaler)
        self.classes = Classes(kube, replicas.installation, lambda: election.leading, self._queue)
        self._reconciler = Reconciler(self._queue, fleet, self._resolver, self.writer, self.classes)
        self._informers = [*self._sources.informers, *address_index.informers]

        self.handlers = Handlers(kube, scopes, after_kopf_starts)
        self.handlers.watch(MCP_SERVICE, self._reconciler.observe)

        address_index.on_verdict = self._recheck_addresses
        fleet.reread = self._reread
        fleet.on_change(lambda service: self.writer.consider(service.desired.key))
        election.on_elected += self.writer.consider_all, self.classes.resync
        if isinstance(self._runner, Workloads):
            election.on_elected.append(self._runner.resync)
            self._informers += self._runner.informers

        LEADER.set_function(lambda: election.leading)
        informers = [*self._informers, *self.handlers.informers]
        for kind in {informer.kind for informer in informers}:
            _export_age([it for it in informers if it.kind is kind])

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run(self._reconciler.reconcile))
            tasks.create_task(self.events.run())
            tasks.create_task(self.classes.run(self.handlers.informers))
            tasks.create_task(self._scaler.run())
            for informer in self._informers:
                tasks.create_task(informer.run())
            if isinstance(self._runner, Workloads):
                tasks.create_task(self._runner.run())
            # A Secret that is read before its informer has listed could be deleted unnoticed.
            with suppress(TimeoutError):
                has_synced = asyncio.gather(*(informer.has_synced.wait() for informer in self._informers))
                await within(has_synced, _PATIENCE_SECONDS)
            await self.handlers.run()

    async def wait_until_ready(self) -> None:
        """Returns once each service has had its first attempt, or only slow and dead servers are left."""
        for informer in self.handlers.informers:
            await informer.has_synced.wait()
        deadline = time.monotonic() + _LONGEST_START_SECONDS
        while self._reconciler.pending() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        waiting, progress_at = list(self._fleet.services.values()), time.monotonic()
        while waiting and time.monotonic() < min(progress_at + _PATIENCE_SECONDS, deadline):
            await asyncio.sleep(0.05)
            still = [service for service in waiting if not service.settled]
            progress_at = time.monotonic() if len(still) < len(waiting) else progress_at
            waiting = still

    async def close(self) -> None:
        local = [self._runner.close()] if isinstance(self._runner, LocalServers) else []
        await asyncio.gather(self._fleet.close(), *local)
        await self._keyring.close()

    def _recheck_addresses(self, namespace: str, allowed: bool) -> None:
        """Reconnects when a Service is opened or closed to a namespace. Only new connections are checked."""
        for name in self._fleet.names(namespace):
            service = self._fleet.services[namespace, name]
            refused = service.health.reason == "AddressNotAllowed"
            if service.desired.spec.url and (refused if allowed else not service.backend.snapshot().public):
                self._resolver.reconnect((namespace, name))
                self._queue.add((namespace, name))

    async def _reread(self, key: Key) -> None:
        self._sources.expire(key)
        await self._queue.add_and_wait(key)


def _export_age(informers: Sequence[Informer]) -> None:
    gauge = WATCH_AGE.labels(informers[0].kind.plural)
    gauge.set_function(lambda: time.monotonic() - min(it.heard_at for it in informers))
