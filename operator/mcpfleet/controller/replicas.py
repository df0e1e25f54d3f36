"""The gateway's `Replicas`: a key in a Secret, a Lease for each replica, and a Lease for each claim."""

import asyncio
import logging
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NoReturn

from mcpfleet.gateway.ports import Refused
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError, ignoring
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import LEASE, SECRET, Object, key_of
from mcpfleet.kube.leases import Installation, holder_of
from mcpfleet.runtime.work_queue import Key

log = logging.getLogger(__name__)

ORPHAN_SECONDS = 24 * 3600
"""A dead replica's claim stays as long as a session may idle, to tell its caller that the state is lost."""
_SWEEP_SECONDS = 600


def replica_id(url: str) -> str:
    return f"{secrets.token_hex(6)}@{url}"


async def shared_key(kube: Kube, installation: Installation) -> bytes:
    """The installation's signing key, which the first replica makes. It waits for the API server."""
    name = f"{installation.name}-key"
    made = {"metadata": {"name": name}, "data": {"key": b64encode(secrets.token_bytes(32)).decode()}}
    trouble = ""
    while True:
        try:
            secret = await kube.find(SECRET, installation.namespace, name)
            secret = secret or await kube.create(SECRET, installation.namespace, made)
            if stored := secret.get("data", {}).get("key"):
                return sha256(b64decode(stored)).digest()
            raise KubeError(422, "it has no `key`; delete it, and a new one is made")
        except KubeError as error:
            if error.code != 409 and error.message != trouble:
                trouble = error.message
                log.warning("Waiting for the Secret %s/%s: %s", installation.namespace, name, trouble)
        await asyncio.sleep(1)


class LeaseReplicas:
    def __init__(
        self,
        kube: Kube,
        installation: Installation,
        own: str,
        key: bytes,
        leading: Callable[[], bool],
        presence_seconds: int = 20,
    ) -> None:
        self._presence_seconds, self._renew_seconds = presence_seconds, 0.3 * presence_seconds
        self.own = own
        self.key = key
        self.informer = Informer(
            kube, LEASE, installation.namespace, self._on_presence, labels=installation.selector("replica")
        )
        self.services: Collection[Key] = ()
        """The services that exist. A claim made for one lasts as long as it does."""
        self._kube = kube
        self.installation = installation
        self._leading = leading
        self._seen: dict[str, tuple[str, float]] = {}
        """By Lease name: its holder, and when we last saw it renewed."""
        self._renewed_at = time.monotonic()
        self._orphaned_at: dict[str, float] = {}

    async def peers(self) -> Sequence[str]:
        return [holder for holder, at in self._seen.values() if holder != self.own and not self._lapsed(at)]

    async def claim(self, name: str, holder: str | None = None) -> tuple[str, bool]:
        lease = self.installation.lease("claim", name, holder or self.own, ORPHAN_SECONDS)
        try:
            while True:
                if held := await self._find_claim(name):
                    return holder_of(held), False
                with ignoring(409):  # Another replica was quicker.
                    await self._kube.promptly(self._kube.create(LEASE, self.installation.namespace, lease))
                    return holder or self.own, True
        except KubeError as error:
            log.warning("Cannot claim a session: %s", error)
            raise Refused(503, "A new session needs the Kubernetes API server. Retry shortly.", 2) from error

    async def holder(self, name: str) -> str | None:
        try:
            lease = await self._find_claim(name)
        except KubeError as error:
            raise Refused(503, "This call needs the Kubernetes API server. Retry shortly.", 2) from error
        return holder_of(lease) if lease else None

    async def release(self, name: str, holder: str) -> None:
        with suppress(KubeError):  # The leader later deletes claims that are left behind.
            lease = await self._find_claim(name)
            if lease and holder_of(lease) == holder:
                await self._kube.promptly(self._delete(lease))

    async def run(self) -> NoReturn:
        swept_at = time.monotonic()
        while True:
            try:
                await self._renew()
                if self._leading():
                    await self._delete_lapsed()
                    if time.monotonic() > swept_at + _SWEEP_SECONDS:
                        await self.sweep_claims()
                        swept_at = time.monotonic()
            except KubeError as error:
                log.warning("Cannot keep up the replicas' Leases: %s", error)
            await asyncio.sleep(self._renew_seconds)

    async def present(self) -> None:
        """Returns once our own Lease is listed, so that we and the other replicas know of each other."""
        while all(holder != self.own for holder, _ in self._seen.values()):
            await asyncio.sleep(0.05)

    async def leave(self) -> None:
        with suppress(KubeError):
            await self._kube.promptly(self._kube.delete(LEASE, *key_of(self._presence())))

    async def sweep_claims(self, orphan_seconds: float = ORPHAN_SECONDS) -> None:
        live, now = {self.own, *await self.peers()}, time.monotonic()
        live |= {"/".join(key) for key in self.services}
        installation = self.installation
        claims = await self._kube.list(LEASE, installation.namespace, labels=installation.selector("claim"))
        orphans = {claim["metadata"]["uid"]: claim for claim in claims if holder_of(claim) not in live}
        self._orphaned_at = {uid: self._orphaned_at.get(uid, now) for uid in orphans}
        for uid, claim in orphans.items():
            if now - self._orphaned_at[uid] >= orphan_seconds and self._leading():
                await self._delete(claim)

    async def _find_claim(self, name: str) -> Object | None:
        key = key_of(self.installation.lease("claim", name, "", 0))
        return await self._kube.promptly(self._kube.find(LEASE, *key))

    def _presence(self) -> Object:
        return self.installation.lease(
            "replica", self.own.partition("@")[0], self.own, self._presence_seconds
        )

    def _lapsed(self, seen_at: float) -> bool:
        """Measured against our own renewals, so that an outage does not make everyone look dead."""
        return seen_at < self._renewed_at - self._presence_seconds

    async def _renew(self) -> None:
        await self._kube.promptly(self._kube.apply(LEASE, self._presence()))
        now = time.monotonic()
        if now - self._renewed_at > 2 * self._renew_seconds:  # The others may have been cut off as well.
            self._seen = {name: (holder, now) for name, (holder, _) in self._seen.items()}
        self._renewed_at = now

    async def _delete_lapsed(self) -> None:
        for name in [name for name, (_, seen_at) in self._seen.items() if self._lapsed(seen_at)]:
            await self._kube.delete(LEASE, self.installation.namespace, name)

    async def _delete(self, lease: Object) -> None:
        await self._kube.delete(LEASE, *key_of(lease), preconditions={"uid": lease["metadata"]["uid"]})

    def _on_presence(self, key: Key, lease: Object | None) -> None:
        if lease is None:
            self._seen.pop(key[1], None)
        else:
            self._seen[key[1]] = holder_of(lease), time.monotonic()
