"""Hands each McpService to the fleet, and again whenever it or something that it refers to changes."""

from contextlib import suppress
from dataclasses import replace

from mcpfleet.api.status import McpServiceStatus
from mcpfleet.controller.classes.classes import Classes
from mcpfleet.controller.resolver import Resolver
from mcpfleet.controller.resource import read_service, read_status
from mcpfleet.controller.status import StatusWriter
from mcpfleet.fleet.desired import Blocked, Desired, Key
from mcpfleet.fleet.registry import Fleet
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Object
from mcpfleet.runtime.work_queue import Retry, WorkQueue


class Reconciler:
    def __init__(
        self, queue: WorkQueue, fleet: Fleet, resolver: Resolver, writer: StatusWriter, classes: Classes
    ) -> None:
        self._classes = classes
        self._queue = queue
        self._fleet = fleet
        self._resolver = resolver
        self._writer = writer
        self._services: dict[Key, Desired] = {}
        self._stored: dict[Key, McpServiceStatus | None] = {}
        """The status that each service had when we found it, until the fleet has taken it."""

    def observe(self, key: Key, body: Object | None) -> None:
        if body is None or body["metadata"].get("deletionTimestamp"):
            self._drop(key)
            return
        previous = self._services.get(key)
        if previous is None or previous.uid != body["metadata"]["uid"]:
            self._drop(key)
            self._stored[key] = read_status(body)
        service = read_service(body, previous)
        if service != previous:
            self._classes.track(self._services.get(key), service)
            self._services[key] = service
            self._queue.add(key)
        self._writer.observe(key, body)

    def pending(self) -> int:
        """The number of McpServices that the fleet has not been given yet."""
        return len(self._stored)

    async def reconcile(self, key: Key) -> None:
        if not (service := self._services.get(key)):
            return
        try:
            desired, again = await self._resolve(service)
            self._apply(desired)
        except KubeError as error:
            # Through an outage, a service keeps its last state.
            if not (error.transient and (self._fleet.get(key) or self._stored.get(key))):
                message = f"The operator cannot read what this service needs: {error.message}"
                self._apply(replace(service, target=Blocked("ReferenceUnreadable", message)))
            raise Retry from None
        except Exception as error:
            # Only the error's type is shown, since its text may quote a Secret's value.
            message = f"The operator cannot make sense of this spec ({type(error).__name__})."
            with suppress(Exception):
                self._apply(replace(service, target=Blocked("InvalidSpec", message, stalled=True)))
            raise Retry(message) from None
        if again is not None:
            self._queue.add(key, after=again)

    async def _resolve(self, service: Desired) -> tuple[Desired, float | None]:
        with_class = await self._classes.resolve(service) if service.spec.class_name else service
        if isinstance(with_class, Blocked):
            self._resolver.forget(service.key)  # This stops its Pod or process.
            return replace(service, target=with_class), None
        return await self._resolver.resolve(with_class)

    def _apply(self, desired: Desired) -> None:
        self._fleet.apply(desired, self._stored.get(desired.key))
        self._stored.pop(desired.key, None)
        self._writer.consider(desired.key)

    def _drop(self, key: Key) -> None:
        if service := self._services.pop(key, None):
            self._classes.track(service, None)
            self._stored.pop(key, None)
            self._queue.forget(key)
            self._writer.forget(key)
            self._fleet.remove(key)
            self._resolver.forget(key)
