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

LEASE_SECONDS = 12
LEAD_SECONDS = 8
"""How long after a renewal began we go on writing. The rest of the Lease lets those writes end."""
_RENEW_SECONDS = 2
_POLL_SECONDS = 1
_HOST = f"{GROUP}/host"


class LeaderElector:
    def __init__(self, kube: Kube, installation: Installation, own: str) -> None:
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
        """By the clock, so that it turns false even while a request hangs or the process is frozen."""
        return time.monotonic() < self._renewed_at + LEAD_SECONDS

    def term(self) -> asyncio.Timeout:
        """Around a write: gives up on it before anyone else can lead."""
        return asyncio.timeout(self._renewed_at + LEASE_SECONDS - 1 - time.monotonic())

    async def run(self) -> NoReturn:
        led, trouble = False, ""
        while True:
            started = time.monotonic()
            try:
                await within(self._contend(), LEAD_SECONDS / 2)
                trouble = ""
            except (KubeError, TimeoutError) as error:
                if not trouble and getattr(error, "code", 0) != 409:
                    trouble = str(error) or "no answer in time"
                    log.warning("Cannot reach the Lease %s: %s", self._installation.name, trouble)
            if led and not self.leading:
                log.warning("No longer leading.")
            led = self.leading
            await asyncio.sleep(started + (_RENEW_SECONDS if led else _POLL_SECONDS) - time.monotonic())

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
        """Judged on the last Lease seen: deleting it does not end its holder's term."""
        if self._lease is None or not holder_of(self._lease):
            return True
        # We have bound the holder's port on the holder's machine, so it is gone.
        host = self._lease["metadata"].get("annotations", {}).get(_HOST)
        same_address = holder_of(self._lease).partition("@")[2] == self._own.partition("@")[2]
        succeeded = same_address and host == self._host
        return succeeded or time.monotonic() > self._seen_at + LEASE_SECONDS

    async def _take(self, found: Object | None) -> Object:
        lease = self._installation.lease("leader", "", self._own, LEASE_SECONDS)
        lease["metadata"]["annotations"] = {_HOST: self._host}
        before = (found or {}).get("spec", {})
        kept = holder_of(found) == self._own
        lease["spec"]["acquireTime"] = before.get("acquireTime") if kept else micro_time()
        lease["spec"]["leaseTransitions"] = before.get("leaseTransitions", 0) + bool(found and not kept)
        if found is None:
            return await self._kube.create(LEASE, self._installation.namespace, lease)
        lease["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"]
        return await self._kube.replace(LEASE, lease)
