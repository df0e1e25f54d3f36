"""Whether stored statuses are current. A status outlives its operator, but that operator's Lease does not."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime

from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import LEASE, Object
from mcpfleet.kube.leases import holder_of
from mcpfleet.sdk._client.cluster import Cluster

CHECK_SECONDS = 4
"""How often a live view asks again."""
_PICK_UP_SECONDS = 5
_LEASES_AT_ONCE = 8


@dataclass(frozen=True)
class Doubt:
    """Why a namespace's statuses may be out of date."""

    stale: bool
    """True when no operator is writing them, and False when that could not be checked."""
    message: str


@dataclass(frozen=True, order=True)
class Writer:
    """What a service says about the operator that writes its status."""

    has_status: bool
    lease: str
    created: str

    @classmethod
    def of(cls, service: Object) -> "Writer":
        status = service.get("status", {})
        return cls(
            "state" in status, status.get("lease", ""), service["metadata"].get("creationTimestamp", "")
        )


async def doubts(cluster: Cluster, writers: Iterable[tuple[str, Writer]]) -> dict[str, Doubt]:
    """Takes each service's namespace and writer. A namespace whose statuses are current is left out."""
    by_namespace: dict[str, list[Writer]] = {}
    for namespace, writer in writers:
        by_namespace.setdefault(namespace, []).append(writer)
    if not by_namespace:
        return {}
    leases = sorted({writer.lease for each in by_namespace.values() for writer in each if writer.has_status})
    turn = asyncio.Semaphore(_LEASES_AT_ONCE)

    async def judge(lease: str) -> Doubt | None:
        async with turn:
            return await _judge(kube, lease, now)

    with cluster.api() as kube:
        now = await _server_time(kube)
        verdicts = dict(zip(leases, await asyncio.gather(*map(judge, leases)), strict=True))
    found = {}
    for namespace, each in by_namespace.items():
        if own := _leases(each):
            if doubt := next(filter(None, (verdicts[lease] for lease in own)), None):
                found[namespace] = doubt
        elif _seconds_since(min(each).created, now) > _PICK_UP_SECONDS:
            found[namespace] = Doubt(True, "No operator has picked these services up. Is mcpfleet running?")
    return found


def _leases(writers: list[Writer]) -> list[str]:
    return sorted({writer.lease for writer in writers if writer.has_status})


async def _judge(kube: Kube, reference: str, now: datetime) -> Doubt | None:
    namespace, _, name = reference.partition("/")
    if not name:
        return Doubt(False, "The status does not say which operator wrote it.")
    try:
        lease = await kube.find(LEASE, namespace, name)
    except KubeError as error:
        if error.transient:
            raise
        return Doubt(False, f"Checking on the operator takes the right to get the Lease {reference}.")
    if not lease or not holder_of(lease):
        return Doubt(True, f"The operator has stopped: nobody holds the Lease {reference}.")
    # The API server's own time for the last write, since the clocks of other machines may differ from it.
    written = [entry["time"] for entry in lease["metadata"].get("managedFields", []) if "time" in entry]
    renewed = max(written, default=lease["metadata"]["creationTimestamp"])
    if _seconds_since(renewed, now) > lease["spec"].get("leaseDurationSeconds", 0):
        cause = "The operator has stopped, or has lost the API server"
        return Doubt(True, f"{cause}: the Lease {reference} was last renewed at {renewed}.")
    return None


async def _server_time(kube: Kube) -> datetime:
    async with await kube.send("GET", "/version", seconds=10) as response:
        return parsedate_to_datetime(response.headers["Date"])


def _seconds_since(moment: str, now: datetime) -> float:
    return (now - datetime.fromisoformat(moment)).total_seconds()
