"""Hands each McpService to the fleet, and again whenever it or something that it refers to changes."""

from contextlib import suppress
from dataclasses import dataclass

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.controller.resolver import Resolver, unresolved
from mcpfleet.controller.resource import Revision, read_spec, read_status
from mcpfleet.controller.status import StatusWriter
from mcpfleet.fleet.desired import Blocked, Desired, Key
from mcpfleet.fleet.registry import Fleet
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import Object
from mcpfleet.runtime.work_queue import Retry, WorkQueue


@dataclass(slots=True)
class _Tracked:
    revision: Revision
    spec: McpServiceSpec | Blocked
    stored: McpServiceStatus | None
    """The status that we found, until the fleet has taken it."""


class Reconciler:
    def __init__(self, queue: WorkQueue, fleet: Fleet, resolver: Resolver, writer: StatusWriter) -> None:
        self._queue = queue
        self._fleet = fleet
        self._resolver = resolver
        self._writer = writer
        self._tracked: dict[Key, _Tracked] = {}

    def observe(self, key: Key, body: Object | None) -> None:
        if body is None or body["metadata"].get("deletionTimestamp"):
            self._drop(key)
            return
        revision, tracked = Revision.of(body), self._tracked.get(key)
        if tracked is None or tracked.revision.uid != revision.uid:
            self._drop(key)
            self._tracked[key] = _Tracked(revision, read_spec(body), read_status(body))
            self._queue.add(key)
        elif tracked.revision != revision:
            tracked.revision, tracked.spec = revision, read_spec(body)
            self._queue.add(key)
        self._writer.observe(key, body)

    def pending(self) -> int:
        """The number of McpServices that the fleet has not been given yet."""
        return len(self._tracked) - len(self._fleet.services)

    async def reconcile(self, key: Key) -> None:
        if not (tracked := self._tracked.get(key)):
            return
        revision, spec = tracked.revision, tracked.spec
        try:
            desired, again = await self._resolver.resolve(key, revision, spec)
            self._apply(desired, tracked)
        except KubeError as error:
            # Through an outage, a service keeps its last state.
            if not (error.transient and (self._fleet.get(key) or tracked.stored)):
                message = f"The operator cannot read what this service needs: {error.message}"
                self._apply(unresolved(key, revision, spec, Blocked("ReferenceUnreadable", message)), tracked)
            raise Retry from None
        except Exception as error:
            # Only the error's type is shown, since its text may quote a Secret's value.
            message = f"The operator cannot make sense of this spec ({type(error).__name__})."
            with suppress(Exception):
                self._apply(unresolved(key, revision, spec, Blocked("InvalidSpec", message, True)), tracked)
            raise Retry(message) from None
        if again is not None:
            self._queue.add(key, after=again)

    def _apply(self, desired: Desired, tracked: _Tracked) -> None:
        self._fleet.apply(desired, tracked.stored)
        tracked.stored = None
        self._writer.consider(desired.key)

    def _drop(self, key: Key) -> None:
        if self._tracked.pop(key, None):
            self._queue.forget(key)
            self._writer.forget(key)
            self._fleet.remove(key)
            self._resolver.forget(key)
