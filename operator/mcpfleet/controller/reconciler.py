"""Hands each resource to the fleet, again whenever it or something that it refers to changes."""

import asyncio
import logging
import random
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

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


@dataclass(slots=True)
class _Tracked:
    revision: Revision
    spec: McpServiceSpec | Blocked
    stored: McpServiceStatus | None
    """The status that we found, until the fleet has taken it."""
    stale: bool = True
    task: asyncio.Task[None] | None = None
    timer: asyncio.TimerHandle | None = None

    def cancel(self) -> None:
        for pending in (self.task, self.timer):
            if pending:
                pending.cancel()


class Reconciler:
    def __init__(self, fleet: Fleet, resolver: Resolver, writer: StatusWriter) -> None:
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
            self.refresh(key)
        elif tracked.revision != revision:
            tracked.revision, tracked.spec = revision, read_spec(body)
            self.refresh(key)
        self._writer.observe(key, body)

    def refresh(self, key: Key) -> None:
        if tracked := self._tracked.get(key):
            tracked.stale = True
            tracked.task = tracked.task or asyncio.create_task(self._reconcile(key, tracked))

    async def refreshed(self, key: Key) -> None:
        """Returns once the fleet has the result."""
        self.refresh(key)
        if (tracked := self._tracked.get(key)) and tracked.task:
            await asyncio.wait([tracked.task])

    def unknown(self) -> int:
        """Resources that the fleet has not been given yet."""
        return len(self._tracked) - len(self._fleet.services)

    def close(self) -> None:
        for tracked in self._tracked.values():
            tracked.cancel()
        self._tracked.clear()

    def _drop(self, key: Key) -> None:
        if tracked := self._tracked.pop(key, None):
            tracked.cancel()
            self._writer.forget(key)
            self._fleet.remove(key)
            self._resolver.forget(key)

    async def _reconcile(self, key: Key, tracked: _Tracked) -> None:
        try:
            while tracked.stale:
                tracked.stale = False
                desired, again = await self._resolve(key, tracked)
                if desired:
                    self._fleet.apply(desired, tracked.stored)
                    tracked.stored = None
                    self._writer.consider(key)
                if tracked.timer:
                    tracked.timer.cancel()
                if again is not None:
                    tracked.timer = asyncio.get_running_loop().call_later(again, self.refresh, key)
        except Exception:
            log.exception("Could not apply the McpService %s/%s", *key)
        finally:
            tracked.task = None

    async def _resolve(self, key: Key, tracked: _Tracked) -> tuple[Desired | None, float | None]:
        revision, spec = tracked.revision, tracked.spec
        retry = _RETRY_SECONDS * random.uniform(1, 2)
        try:
            return await self._resolver.resolve(key, revision, spec)
        except KubeError as error:
            if error.transient and (self._fleet.get(key) or tracked.stored):
                return None, retry  # What was true stays so through an outage.
            why = Blocked("ReferenceUnreadable", f"The operator cannot read a reference: {error.message}")
            return unresolved(key, revision, spec, why), retry if error.transient else 5 * retry
        except Exception as error:
            # Only the type: the text may quote a Secret's value.
            message = f"The operator cannot make sense of this spec ({type(error).__name__})."
            log.error(message, extra={"namespace": key[0], "service": key[1]})
            return unresolved(key, revision, spec, Blocked("InvalidSpec", message, stalled=True)), None
