"""Reads an McpService into the fleet's terms."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from mcpfleet.api.names import GROUP
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.kube.kinds import Object, key_of

MAX_SPEC_DEPTH = 64
UNRESOLVED = Blocked("InvalidSpec", "Set url, command or image.", stalled=True)


class UnusableSpec(Exception):
    """The spec gives nothing to connect to."""

    def __init__(self, reason: str, message: str, stalled: bool = False) -> None:
        super().__init__(message)
        self.blocked = Blocked(reason, message, stalled)


def read_service(body: Object, previous: Desired | None) -> Desired:
    """The target is `UNRESOLVED`, unless the spec is invalid. `previous` saves parsing a spec twice."""
    metadata = body["metadata"]
    uid, generation, labels = metadata["uid"], metadata["generation"], metadata.get("labels", {})
    ours = {name: it for name, it in metadata.get("annotations", {}).items() if name.startswith(f"{GROUP}/")}
    if previous and (previous.uid, previous.generation) == (uid, generation):
        return replace(previous, labels=labels, annotations=ours)
    return Desired(*key_of(body), *_read_spec(body.get("spec", {})), uid, generation, labels, ours)


def _read_spec(spec: Object) -> tuple[McpServiceSpec, Blocked]:
    """The API server has checked most of it, but perhaps against another version of the CRD."""
    message = f"The spec nests more than {MAX_SPEC_DEPTH} levels deep."
    try:
        if not _deeper_than(MAX_SPEC_DEPTH, spec):
            return McpServiceSpec.model_validate(spec), UNRESOLVED
    except ValidationError as error:
        message = faults_of(error)
    return McpServiceSpec(), Blocked("InvalidSpec", message, stalled=True)


def faults_of(error: ValidationError) -> str:
    faults = (f"{'.'.join(map(str, ('spec', *it['loc'])))}: {it['msg']}" for it in error.errors()[:3])
    return "; ".join(faults)[:1000]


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
