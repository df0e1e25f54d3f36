"""The Leases through which replicas find each other and share out roles."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from mcpfleet.api.names import GROUP
from mcpfleet.kube.kinds import Object

Role = Literal["leader", "replica", "claim", "signin", "activation"]


def micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def holder_of(lease: Object | None) -> str:
    return str((lease or {}).get("spec", {}).get("holderIdentity", ""))


@dataclass(frozen=True)
class Installation:
    """The replicas that share one leader and one key."""

    namespace: str
    name: str

    def selector(self, role: Role) -> str:
        return ",".join(f"{label}={value}" for label, value in self._labels(role).items())

    def lease(self, role: Role, suffix: str, holder: str, seconds: int) -> Object:
        name = f"{self.name}-{role}-{suffix}" if suffix else self.name
        return {
            "metadata": {"namespace": self.namespace, "name": name, "labels": self._labels(role)},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": micro_time()},
        }

    def _labels(self, role: Role) -> dict[str, str]:
        return {f"{GROUP}/installation": self.name, f"{GROUP}/lease": role}
