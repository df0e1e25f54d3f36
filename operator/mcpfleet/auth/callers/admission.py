"""Proof that the admission policy for McpTokens is in force, and since when.

An McpToken that was made while the policy was missing or altered may name anybody. So the proof is tied to
one revision of the policy and its binding, and covers only the objects made after that took effect.
"""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple, NoReturn

from mcpfleet.api import tokens
from mcpfleet.api.names import GROUP
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError, ignoring
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.kinds import Object, created_at
from mcpfleet.kube.leases import Installation
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.single_flight import SingleFlight

log = logging.getLogger(__name__)

_EXPECTED = {kinds.ADMISSION_POLICY: tokens.POLICY_SPEC, kinds.ADMISSION_BINDING: tokens.BINDING_SPEC}
_REVISION, _SINCE = f"{GROUP}/policy-revision", f"{GROUP}/in-force-since"
# Each API server reloads its policies once a second, and a dry run reaches only one of them.
_SOONEST_SECONDS = 3
_LATEST_SECONDS = 10
_DRY_RUNS = 15


class NotInForce(Exception):
    """The message says what is wrong with the policy."""


class Proof(NamedTuple):
    revision: str
    since: float
    """The earliest creationTimestamp that is trusted, by the API server's clock."""


class AdmissionProof:
    def __init__(self, kube: Kube, installation: Installation, scopes: list[str]) -> None:
        self.latest: Proof | None = None
        self.tried = asyncio.Event()
        """Set after the first attempt. If that worked, a token made from then on is trusted."""
        self._kube = kube
        self._lease = installation.namespace, f"{installation.name}-token-policy"
        self._namespaces = [installation.namespace, *filter(None, scopes)]
        self._proving: SingleFlight[Proof] = SingleFlight()
        self._changed = asyncio.Event()
        named = f"metadata.name={tokens.POLICY_NAME}"
        self.informers = [
            Informer(kube, kind, "", lambda *_: self._changed.set(), fields=named) for kind in _EXPECTED
        ]

    async def run(self) -> NoReturn:
        """Proves each revision as soon as it appears, so that the first token made under it works."""
        failures = 0
        while True:
            self._changed.clear()
            try:
                await self.current()
                failures = 0
            except (NotInForce, KubeError) as error:
                if not failures:
                    log.warning("People with a kubeconfig cannot call: %s", error)
                failures += 1
            self.tried.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff(failures, 60) if failures else None):
                    await self._changed.wait()

    async def current(self) -> Proof:
        """It reads the policy afresh, so it speaks for every McpToken that was read before the call."""
        parts = []
        for kind, spec in _EXPECTED.items():
            part = await self._kube.promptly(self._kube.find(kind, "", tokens.POLICY_NAME))
            if not part or part["spec"] != spec:
                self.latest = None
                fault = "has been altered" if part else "is missing"
                raise NotInForce(
                    f"The {kind.kind} {tokens.POLICY_NAME} {fault}. Apply mcpfleet's CRDs again."
                )
            parts.append(part)
        revision = " ".join(f"{it['metadata']['uid']}/{it['metadata']['generation']}" for it in parts)
        if self.latest and self.latest.revision == revision:
            return self.latest
        self.latest = proof = await self._proving.run(revision, lambda: self._prove(revision, parts))
        return proof

    async def _prove(self, revision: str, parts: list[Object]) -> Proof:
        """Returns once a new McpToken would be trusted."""
        refused_at = await self._refusal_time()
        # An edit leaves no time that can be trusted, so it counts as made just now.
        edited = any(part["metadata"]["generation"] > 1 for part in parts)
        changed_at = refused_at if edited else max(map(created_at, parts))
        since = min(max(refused_at + 1, changed_at + _SOONEST_SECONDS), changed_at + _LATEST_SECONDS)
        since = await self._earliest(Proof(revision, since))
        while refused_at < since:
            await asyncio.sleep(0.2)
            refused_at = await self._refusal_time()
        return Proof(revision, since)

    async def _earliest(self, proof: Proof) -> float:
        """A Lease keeps a revision's first proof, so that tokens work on every replica and after restarts."""
        stored = await self._kube.promptly(self._kube.find(kinds.LEASE, *self._lease))
        noted = stored["metadata"].get("annotations", {}) if stored else {}
        if noted.get(_REVISION) == proof.revision and noted.get(_SINCE, "").isdecimal():
            return min(proof.since, int(noted[_SINCE]))
        namespace, name = self._lease
        annotations = {_REVISION: proof.revision, _SINCE: str(int(proof.since))}
        lease = {"metadata": {"namespace": namespace, "name": name, "annotations": annotations}}
        await self._kube.promptly(self._kube.apply(kinds.LEASE, lease))
        return proof.since

    async def _refusal_time(self) -> float:
        """The API server's time just after it refused a forged dry run, and admitted an honest one."""
        review = await self._kube.promptly(self._kube.create(kinds.SELF_REVIEW, "", {}))
        own = review["status"]["userInfo"]
        for _ in range(_DRY_RUNS):
            if await self._dry_run(own | {"username": f"not {own['username']}"}) is None:
                if honest := await self._dry_run(own):
                    return created_at(honest)
                raise NotInForce("The API server refuses every McpToken. Apply mcpfleet's CRDs again.")
            await asyncio.sleep(0.2)
        raise NotInForce(f"The API server does not enforce the admission policy {tokens.POLICY_NAME}.")

    async def _dry_run(self, user_info: Object) -> Object | None:
        """None when it is refused as invalid. It uses the first namespace in which we may create one."""
        body = tokens.token_manifest(tokens.new_token("dry-run", ""), user_info, 1)
        for namespace in self._namespaces:
            with ignoring(*(() if namespace == self._namespaces[-1] else (403, 404))):
                with ignoring(422):
                    creating = self._kube.create(kinds.MCP_TOKEN, namespace, body, dry_run=True)
                    return await self._kube.promptly(creating)
                break
        return None
