"""Picks the replica that writes. Only this process's own clock is trusted, never a time in the Lease."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from mcpfleet.api.names import GROUP
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import LEASE, Object
from mcpfleet.kube.leases import Installation, holder_of, micro_time
from mcpfleet.runtime.deadline import within

log = logging.getLogger(__name__)

_HOST = f"{GROUP}/host"


class LeaderElector:
    """The leader starts writes for two thirds of the Lease. The last third lets those writes end."""

    def __init__(self, kube: Kube, installation: Installation, own: str, lease_seconds: int = 12) -> None:
        self._lease_seconds = lease_seconds
        self.on_elected: list[Callable[[], None]] = []
        self.lease_name = f"{installation.namespace}/{installation.name}"
        self._kube = kube
        self._installation = installation
        self._own = own
        self._host = socket.gethostname()
        self._lease: Object | None = None
        self._seen_at = 0.0
        self._renewed_at = float("-inf")

    @property
    def leading(self) -> bool:
        """This goes by the clock, so it turns false even while a request hangs or the process is frozen."""
        return time.monotonic() < self._renewed_at + self._lease_seconds * 2 / 3

    def term(self) -> asyncio.Timeout:
        """A timeout for a write, which expires before another replica can lead."""
        return asyncio.timeout(self._renewed_at + self._lease_seconds * 11 / 12 - time.monotonic())

    async def run(self) -> NoReturn:
        led, trouble, poll = False, "", min(1, self._lease_seconds / 12)
        while True:
            started = time.monotonic()
            try:
                await within(self._contend(), self._lease_seconds / 3)
                trouble = ""
            except (KubeError, TimeoutError) as error:
                if not trouble and getattr(error, "code", 0) != 409:
                    trouble = str(error) or "no answer in time"
                    log.warning("Cannot reach the Lease %s: %s", self._installation.name, trouble)
            if led and not self.leading:
                log.warning("No longer leading.")
            led = self.leading
            await asyncio.sleep(started + (2 * poll if led else poll) - time.monotonic())

    async def resign(self) -> None:
        """Lets another replica lead at once. Call it after `run` and all writes have stopped."""
        self._renewed_at = float("-inf")
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(3):
                lease = await self._kube.find(LEASE, self._installation.namespace, self._installation.name)
                if lease and holder_of(lease) == self._own:
                    lease["spec"]["holderIdentity"] = ""
                    await self._kube.replace(LEASE, lease)

    async def _contend(self) -> None:
        lease = await self._kube.find(LEASE, self._installation.namespace, self._installation.name)
        if lease is not None and lease != self._lease:
            self._lease, self._seen_at = lease, time.monotonic()
        if holder_of(self._lease) != self._own:
            self._renewed_at = float("-inf")
            if not self._vacant():
                return
        asked_at = time.monotonic()
        self._lease = await self._take(lease)
        led, self._renewed_at = self.leading, asked_at
        if not led:
            log.info("Leading.")
            for callback in self.on_elected:
                callback()

    def _vacant(self) -> bool:
        """Goes by the last Lease that we saw, since deleting a Lease does not end its holder's term."""
        if self._lease is None or not holder_of(self._lease):
            return True
        # We have bound the holder's port on the holder's machine, so it is gone.
        host = self._lease["metadata"].get("annotations", {}).get(_HOST)
        same_address = holder_of(self._lease).partition("@")[2] == self._own.partition("@")[2]
        succeeded = same_address and host == self._host
        return succeeded or time.monotonic() > self._seen_at + self._lease_seconds

    async def _take(self, found: Object | None) -> Object:
        lease = self._installation.lease("leader", "", self._own, self._lease_seconds)
        lease["metadata"]["annotations"] = {_HOST: self._host}
        before = (found or {}).get("spec", {})
        kept = holder_of(found) == self._own
        lease["spec"]["acquireTime"] = before.get("acquireTime") if kept else micro_time()
        lease["spec"]["leaseTransitions"] = before.get("leaseTransitions", 0) + bool(found and not kept)
        if found is None:
            return await self._kube.create(LEASE, self._installation.namespace, lease)
        lease["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"]
        return await self._kube.replace(LEASE, lease)
