"""An McpService as the controller holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from mcpfleet.api.names import GROUP
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.fleet.desired import Blocked
from mcpfleet.kube.kinds import Object

MAX_SPEC_DEPTH = 64


class UnusableSpec(Exception):
    """The spec gives nothing to connect to."""

    def __init__(self, reason: str, message: str, stalled: bool = False) -> None:
        super().__init__(message)
        self.blocked = Blocked(reason, message, stalled)


@dataclass(frozen=True)
class Revision:
    """The metadata that tells whether a resource has changed in more than its status."""

    uid: str
    generation: int
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, body: Object) -> "Revision":
        metadata = body["metadata"]
        annotations = metadata.get("annotations", {})
        ours = {name: value for name, value in annotations.items() if name.startswith(f"{GROUP}/")}
        return cls(metadata["uid"], metadata["generation"], metadata.get("labels", {}), ours)


def read_spec(body: Object) -> McpServiceSpec | Blocked:
    """The API server has checked most of it, but perhaps against another version of the CRD."""
    spec = body.get("spec", {})
    if _deeper_than(MAX_SPEC_DEPTH, spec):
        return Blocked("InvalidSpec", f"The spec nests more than {MAX_SPEC_DEPTH} levels deep.", stalled=True)
    try:
        return McpServiceSpec.model_validate(spec)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, ('spec', *it['loc'])))}: {it['msg']}" for it in error.errors()[:3])
        return Blocked("InvalidSpec", "; ".join(faults)[:1000], stalled=True)


def read_status(body: Object) -> McpServiceStatus | None:
    try:
        status = McpServiceStatus.model_validate(body.get("status", {}))
    except ValidationError:
        return None
    return status if status.state else None


def _deeper_than(limit: int, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(_deeper_than(limit - 1, child) for child in children)
