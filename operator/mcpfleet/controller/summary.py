"""The parts of a status whose change is worth a write. One is kept for each service, so it is small."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from mcpfleet.api.names import State
from mcpfleet.fleet.desired import Desired
from mcpfleet.kube.kinds import Object

DRIFT = "ToolsDrifted"
_NOT_HASHED = ("stateMetadata", "conditions")
_SEVERITY: dict[str | None, int] = {State.HEALTHY: 0, State.WARNING: 1, State.UNREACHABLE: 3}
_NOT_READY = 2


class StoredCondition(NamedTuple):
    """A condition as it is stored."""

    status: str
    reason: str
    message: str
    since: str


@dataclass(frozen=True, slots=True)
class Summary:
    generation: int
    state: str | None
    restarted_at: str | None
    conditions: dict[str, StoredCondition]
    facts: int
    """A hash of all the rest, but for counters and times."""

    @classmethod
    def of(cls, status: Object) -> "Summary":
        conditions = {
            it["type"]: StoredCondition(
                it["status"], it["reason"], it.get("message", ""), it["lastTransitionTime"]
            )
            for it in status.get("conditions", ())
        }
        facts = {name: value for name, value in status.items() if name not in _NOT_HASHED}
        return cls(
            status.get("observedGeneration", -1),
            status.get("state"),
            status.get("restartedAt"),
            conditions,
            hash(msgspec.json.encode(facts, order="sorted")),
        )

    @property
    def severity(self) -> tuple[int, bool]:
        """Orders statuses from good to bad: by state, and then by whether tools have drifted."""
        drift = self.conditions.get(DRIFT)
        return _SEVERITY.get(self.state, _NOT_READY), drift is not None and drift.status == "True"

    def answers(self, desired: Desired) -> bool:
        """Whether the status was written for what the user asks for now."""
        asked = desired.generation, desired.restarted_at, desired.suspended
        return asked == (self.generation, self.restarted_at, self.state == "disconnected")

    def differs(self, other: "Summary", by_message: bool) -> bool:
        """A server's error text can differ at each attempt, so only our own messages count."""
        return self.facts != other.facts or self._outline(by_message) != other._outline(by_message)

    def _outline(self, by_message: bool) -> dict[str, tuple[str, ...]]:
        return {kind: it[: 3 if by_message or kind == DRIFT else 2] for kind, it in self.conditions.items()}

    def with_transition_times(self, status: Object) -> Object:
        """`status`, with the stored time on each condition that has not changed."""
        for condition in status["conditions"]:
            held = self.conditions.get(condition["type"])
            if held and held.status == condition["status"]:
                condition["lastTransitionTime"] = held.since
        return status
