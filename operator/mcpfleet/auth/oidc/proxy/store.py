"""Sign-ins, each in a Lease, so that all replicas agree on which code or refresh token is the current one.

A Lease is made only after the issuer has vouched for a person.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import NoReturn

from mcpfleet.api.names import GROUP
from mcpfleet.auth.oidc.proxy.relying_party import Person
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError, ignoring
from mcpfleet.kube.kinds import LEASE, Object, key_of
from mcpfleet.kube.leases import Installation

log = logging.getLogger(__name__)

MAX_PER_PERSON = 50
_SWEEP_SECONDS = 600
_STATE = f"{GROUP}/sign-in"
_PERSON = f"{GROUP}/person"


class SignInState(Sealed):
    person: Person
    generation: int = 0
    """Of the one code or refresh token that may be used next."""
    advanced_at: float = 0


@dataclass(frozen=True)
class StoredSignIn:
    id: str
    state: SignInState
    uid: str
    version: str


class SignInStore:
    """Its methods raise `KubeError`."""

    def __init__(
        self,
        kube: Kube,
        installation: Installation,
        seal: Seal,
        leading: Callable[[], bool],
        per_person: int = MAX_PER_PERSON,
    ) -> None:
        self._kube = kube
        self._installation = installation
        self._seal = seal
        self._leading = leading
        self._per_person = per_person

    async def create(self, state: SignInState) -> str:
        """The new sign-in's id. Past the person's limit, their least recently used ones end."""
        kube, namespace, new_id = self._kube, self._installation.namespace, secrets.token_hex(12)
        created = await kube.promptly(kube.create(LEASE, namespace, self._lease(new_id, state)))
        labels = f"{self._installation.selector('signin')},{_PERSON}={created['metadata']['labels'][_PERSON]}"
        own = await kube.promptly(kube.list(LEASE, namespace, labels=labels))
        for lease in sorted(own, key=_renewed_at)[: -self._per_person]:
            await kube.promptly(kube.delete(LEASE, *key_of(lease)))
        return new_id

    async def find(self, sign_in: str) -> StoredSignIn | None:
        lease = await self._kube.promptly(self._kube.find(LEASE, *self._key(sign_in)))
        if lease is None:
            return None
        metadata = lease["metadata"]
        state = self._seal.open(SignInState, metadata.get("annotations", {}).get(_STATE, ""), sign_in)
        return StoredSignIn(sign_in, state, metadata["uid"], metadata["resourceVersion"]) if state else None

    async def replace(self, stored: StoredSignIn, state: SignInState) -> StoredSignIn | None:
        """None when it has changed or ended since it was read."""
        lease = self._lease(stored.id, state)
        # Without the uid, the API server would create a Lease that has been deleted.
        lease["metadata"] |= {"resourceVersion": stored.version, "uid": stored.uid}
        with ignoring(404, 409):
            written = await self._kube.promptly(self._kube.replace(LEASE, lease))
            return StoredSignIn(stored.id, state, stored.uid, written["metadata"]["resourceVersion"])
        return None

    async def delete(self, sign_in: str) -> None:
        await self._kube.promptly(self._kube.delete(LEASE, *self._key(sign_in)))

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            try:
                if self._leading():
                    await self.sweep(time.time())
            except KubeError as error:
                log.warning("Cannot remove old sign-ins: %s", error)

    async def sweep(self, now: float) -> None:
        namespace, labels = self._installation.namespace, self._installation.selector("signin")
        async for page in self._kube.pages(LEASE, namespace, 200, labels=labels):
            for lease in page["items"]:
                if _renewed_at(lease) + lease["spec"].get("leaseDurationSeconds", 0) < now:
                    unchanged = {"resourceVersion": lease["metadata"]["resourceVersion"]}
                    with ignoring(409):
                        await self._kube.delete(LEASE, *key_of(lease), preconditions=unchanged)

    def _key(self, sign_in: str) -> tuple[str, str]:
        return key_of(self._installation.lease("signin", sign_in, "", 0))

    def _lease(self, sign_in: str, state: SignInState) -> Object:
        username, seconds = state.person.caller.username, max(1, math.ceil(state.expires - time.time()))
        lease = self._installation.lease("signin", sign_in, username, seconds)
        lease["metadata"]["labels"][_PERSON] = sha256(username.encode()).hexdigest()[:32]
        lease["metadata"]["annotations"] = {_STATE: self._seal.close(state, sign_in)}
        return lease


def _renewed_at(lease: Object) -> float:
    renewed = lease["spec"].get("renewTime") or lease["metadata"]["creationTimestamp"]
    return datetime.fromisoformat(renewed).timestamp()
