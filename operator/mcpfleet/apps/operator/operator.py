"""Starts the operator's parts, and stops them in the order that fails no call."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from mcpfleet import __version__
from mcpfleet.apps.operator.certificate import Certificate
from mcpfleet.apps.operator.memory import return_freed_memory
from mcpfleet.apps.operator.probes import Probes, measure_loop_lag
from mcpfleet.apps.operator.settings import Address, CannotStart, Settings
from mcpfleet.auth.callers.kubeconfig_users import KubeconfigUsers
from mcpfleet.auth.callers.kubernetes import KubernetesAccess
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.controller.address_index import AddressIndex
from mcpfleet.controller.approvals import KubernetesApprovals
from mcpfleet.controller.controller import Controller
from mcpfleet.controller.local import LocalServers
from mcpfleet.controller.replicas import LeaseReplicas, replica_id, shared_key
from mcpfleet.controller.workloads import workload
from mcpfleet.controller.workloads.manager import Workloads
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.ports import Tracer
from mcpfleet.gateway.seal import Seal
from mcpfleet.gateway.server import Gateway
from mcpfleet.kube.client import Kube
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.kube.leases import Installation
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.observability import service_metrics
from mcpfleet.observability.audit import AuditLog
from mcpfleet.observability.logs import log_sink
from mcpfleet.observability.metrics import export_lost_lines
from mcpfleet.runtime.budget import MemoryPool
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.runtime.work_queue import WorkQueue
from mcpfleet.upstream.http_dialer import HttpDialer

log = logging.getLogger(__name__)

_DRAIN_DELAY_IN_A_POD = 5


class Operator:
    def __init__(self, settings: Settings, kube: Kube, tracer: Tracer | None) -> None:
        self._settings = settings
        self._kube = kube
        self._tracer = tracer
        self._probes = Probes()
        self._ready = asyncio.Event()
        self._stopping = asyncio.Event()
        self._hurry = asyncio.Event()
        self._crash: BaseException | None = None
        self._address_index = AddressIndex(kube, [] if settings.local else settings.scopes)
        self._policy = AddressPolicy(
            settings.local,
            self._address_index.open_to,
            settings.allow_address,
            settings.deny_address,
            default_deny=settings.address_default == "Deny",
            cluster_ranges=settings.cluster_range,
            claimed=self._address_index.claimed if settings.pods_look_public else None,
        )

    async def run(self) -> None:
        """Until SIGTERM or SIGINT. A second signal cuts the draining short."""
        self._take_signals()
        async with self._kube, AsyncExitStack() as stack:
            with _binding("--metrics-listen", self._settings.metrics_listen):
                await stack.enter_async_context(self._probes.serving(self._settings.metrics_listen))
            await stack.enter_async_context(self._running(measure_loop_lag(), return_freed_memory()))
            await _until(self._stopping, self._start(stack))
            await self._stopping.wait()
            log.info("Stopping.")
            self._probes.unready = "Stopping."
        if self._crash:
            raise self._crash

    async def _start(self, stack: AsyncExitStack) -> None:
        """The parts stop in the reverse of the order in which they are put on `stack`."""
        settings, kube = self._settings, self._kube
        certificate = (
            Certificate(settings.tls_cert, settings.tls_key)
            if settings.tls_cert and settings.tls_key
            else None
        )
        installation, own = Installation(kube.namespace, settings.installation), replica_id(settings.peer_url)
        key = await shared_key(kube, installation)
        election = LeaderElector(kube, installation, own)
        replicas = LeaseReplicas(kube, installation, own, key, lambda: election.leading)
        reviews = ReviewPolicy(settings.access_ttl)
        people = KubeconfigUsers(kube, reviews, installation, settings.scopes, lambda: election.leading)
        sign_in = None
        if settings.oidc_issuer:
            from mcpfleet.apps.operator.sign_in import company_sign_in

            sign_in = company_sign_in(settings, kube, installation, key, election, reviews, self._policy)
        access = KubernetesAccess(
            kube, reviews, self._ready, [people, *(sign_in.authenticators if sign_in else ())]
        )
        fleet = Fleet(
            HttpDialer(self._policy),
            settings.public_url,
            settings.store_namespace,
            MemoryPool(settings.memory_limit),
        )
        replicas.services = fleet.services
        make_runner = LocalServers if settings.local else partial(self._workloads, key, election)
        controller = Controller(
            kube,
            settings.scopes,
            fleet,
            self._policy,
            self._address_index,
            election,
            replicas,
            make_runner,
            access.lends,
            self._take_signals,
            Seal(key),
        )
        audit = AuditLog() if settings.audit else None
        approvals = KubernetesApprovals(
            kube, settings.scopes, fleet, controller.events, lambda: election.leading
        )
        gateway = Gateway(
            fleet,
            access,
            replicas,
            origins=settings.allow_origin,
            audit=audit,
            tracer=self._tracer,
            approvals=approvals,
            classes=controller.classes.manifests,
            search_model=settings.search_model,
            sign_in=sign_in.resource if sign_in else None,
            browser=sign_in.browser if sign_in else None,
        )
        export_lost_lines("audit", lambda: audit.lost if audit else 0)
        export_lost_lines("log", lambda: log_sink().lost)
        self._probes.unhealthy = controller.handlers.trouble
        self._probes.service_metrics = partial(service_metrics.render, fleet, settings.info_label)
        self._probes.unready = "Reading the McpServices."
        _tune_garbage_collector()

        # The port is bound first, since the elector takes over the Lease of this address's last process.
        with _binding("--listen", settings.listen):
            await gateway.listen(*settings.listen, ssl_context=certificate.context if certificate else None)
        if audit:
            stack.callback(audit.close)
        stack.push_async_callback(controller.close)
        stack.push_async_callback(replicas.leave)
        parts = (controller, approvals, replicas, replicas.informer, certificate, sign_in and sign_in.store)
        await stack.enter_async_context(
            self._running(*(part.run() for part in parts if part), *people.loops())
        )
        stack.push_async_callback(self._drain, gateway)
        stack.push_async_callback(election.resign)
        await stack.enter_async_context(self._running(election.run(), controller.writer.run()))

        await controller.wait_until_ready()
        await replicas.present()
        await gateway.adopt_sessions()
        await people.admission.tried.wait()
        self._ready.set()
        self._probes.unready = None
        fields = {"version": __version__, "endpoint": settings.public_url, "services": len(fleet.services)}
        log.info("Ready.", extra=fields)

    def _workloads(self, key: bytes, election: LeaderElector, queue: WorkQueue) -> Workloads:
        settings, kube = self._settings, self._kube
        pods = workload.PodSettings(
            settings.image,
            settings.runner_image,
            settings.image_pull_policy,
            kube.namespace,
            settings.pod_template or {},
            settings.openshift,
        )
        # The policy is for reading images' entrypoints, from registries that the kubelet reaches anyway.
        registries = self._policy.allowing_by_default()
        return Workloads(kube, registries, pods, settings.scopes, key, lambda: election.leading, queue)

    async def _drain(self, gateway: Gateway) -> None:
        gateway.start_draining()
        delay = self._settings.drain_delay
        if delay is None:
            delay = _DRAIN_DELAY_IN_A_POD if self._kube.login.in_cluster else 0
        # A Service goes on sending us new connections until every node has heard that we are leaving.
        await _until(self._hurry, asyncio.sleep(delay if self._ready.is_set() else 0))
        await _until(self._hurry, gateway.close(self._settings.drain_timeout))
        if self._hurry.is_set():
            await gateway.close(0)

    def _take_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)

    def _on_signal(self) -> None:
        (self._hurry if self._stopping.is_set() else self._stopping).set()

    @asynccontextmanager
    async def _running(self, *loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
        """Runs loops that should never end. If one does, the operator stops."""
        tasks = TaskSet()
        for loop in loops:
            tasks.spawn(loop).add_done_callback(self._on_loop_end)
        try:
            yield
        finally:
            await tasks.cancel()

    def _on_loop_end(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            self._crash = task.exception()
            self._stopping.set()


def _tune_garbage_collector() -> None:
    """With Python's defaults, a fifth of the CPU of a large apply goes to scanning long-lived services."""
    gc.freeze()
    gc.set_threshold(2000, 10, 25)


async def _until(event: asyncio.Event, work: Coroutine[Any, Any, None]) -> None:
    task, interruption = asyncio.create_task(work), asyncio.create_task(event.wait())
    await asyncio.wait([task, interruption], return_when=asyncio.FIRST_COMPLETED)
    interruption.cancel()
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


@contextmanager
def _binding(option: str, address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart(
            f"Cannot listen on {address}: {error.strerror}. Choose another {option}."
        ) from error
