"""A service's status, as of now."""

from collections.abc import Callable
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from mcpfleet.api import names
from mcpfleet.api.base import format_duration
from mcpfleet.api.names import State
from mcpfleet.api.status import MAX_TOOLS_IN_STATUS, Condition, McpServiceStatus, Server, StateMetadata
from mcpfleet.fleet.backends.base import Snapshot
from mcpfleet.fleet.catalogue.view import ToolView
from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.fleet.redaction import Redactor
from mcpfleet.health.machine import CANNOT_WORK, CONDITIONS
from mcpfleet.protocol.errors import excerpt
from mcpfleet.runtime.failure import Failure

UNMATCHED_RULES = "UnmatchedToolRules"
_LONGEST_NAME = 128


class StatusInputs(NamedTuple):
    """What a status is derived from."""

    desired: Desired
    snapshot: Snapshot
    view: ToolView | None
    """None while the tools are not known."""
    stored: McpServiceStatus | None
    """The status that an earlier operator wrote."""
    explain: Callable[[str, bool], str]
    """Turns a message about the backend into what the service's namespace may see."""
    problem: Failure | None
    """Why the service serves nothing, though its backend may be well."""

    def verdict(self) -> tuple[State, str, str]:
        """The state, its reason and its message."""
        health = self.snapshot.health
        if self.problem and health.ready:
            return State.WARNING, self.problem.reason, self.problem.message
        if (rollout := self.desired.rollout) and health.ready:
            state = State.INITIALIZING if rollout.pending else State.WARNING
            return state, rollout.reason, self.explain(rollout.message, True)
        return health.state, health.reason, self.explain(health.message, health.failing)


def status_of(
    observed: StatusInputs, redactor: Redactor, endpoint: str, store_namespace: str
) -> McpServiceStatus:
    desired, snapshot, view, stored, _, problem = observed
    health, server_info, line = snapshot.health, snapshot.server_info, redactor.line
    agent = names.agent_id(desired.namespace, desired.annotations, store_namespace)
    name = names.service_name(desired.name, desired.annotations)
    state, reason, message = observed.verdict()
    learned: dict[str, Any] = {}
    if server_info:
        implementation = {key: line(text, _LONGEST_NAME) for key, text in server_info.implementation.items()}
        learned["transport"] = snapshot.transport_type
        learned["protocol_version"] = line(server_info.version)
        learned["server"] = Server(**implementation)
    elif stored and stored.observed_generation == desired.generation:
        keys = ("transport", "protocol_version", "server", "tool_count", "tools")
        learned = {key: getattr(stored, key) for key in keys}
    if view:
        learned["tool_count"] = len(view.served)
        learned["tools"] = [line(tool, _LONGEST_NAME) for tool in islice(view.served, MAX_TOOLS_IN_STATUS)]
    connected = snapshot.connected or health.reason in ("Connected", "Connecting")
    return McpServiceStatus(
        observed_generation=desired.generation,
        state=state,
        reason=reason,
        conditions=_conditions(observed, redactor),
        class_version=desired.service_class.version if desired.service_class else None,
        client_id=f"{agent}:{name}",
        endpoint=endpoint + names.mcp_path(desired.namespace),
        restarted_at=_handled(observed, "restarted_at"),
        refreshed_at=_handled(observed, "refreshed_at"),
        state_metadata=StateMetadata(
            consecutive_failures=health.consecutive_failures,
            consecutive_successes=health.consecutive_successes,
            reconnect_attempts=health.reconnect_attempts,
            last_ping_time=_time(health.last_ping),
            last_success_time=_time(health.last_success),
            last_failure_time=_time(health.last_failure),
            last_health_check=_time(max(health.last_ping or 0, health.last_success or 0)),
            next_retry_time=_time(health.next_retry),
            state_entered_time=_time(health.entered),
            response_time_ms=health.response_time_ms and round(health.response_time_ms, 2),
            last_response_time_ms=health.last_response_time_ms and round(health.last_response_time_ms, 2),
            error_message=message if health.failing or problem or desired.rollout else None,
            disconnect_reason=None if connected else health.reason,
            service_name=name,
            agent_id=agent,
            service_config=_config(desired, snapshot),
        ),
        **learned,
    )


def _handled(observed: StatusInputs, request: str) -> str | None:
    """An annotation's value once it has been acted on, and until then the one before."""
    asked: str | None = getattr(observed.desired, request)
    done: str | None = getattr(observed.snapshot, request)
    # A borrower's backend goes by values that are derived from the owner's and its own.
    if asked is None or done == getattr(observed.snapshot.desired, request):
        return asked
    return (None if observed.desired.spec.service_ref else done) or getattr(observed.stored, request, None)


def _conditions(observed: StatusInputs, redactor: Redactor) -> list[Condition]:
    desired, snapshot, view, _, explain, _ = observed
    state, reason, message = observed.verdict()
    health, target, drifted = snapshot.health, snapshot.desired.target, view.drifted if view else ()
    found = [(kind, holds, reason, message) for kind, holds in CONDITIONS[state].items()]
    if desired.rollout and state is State.WARNING and not desired.rollout.pending:
        found.append(
            ("Stalled", True, reason, message)
        )  # Calls work, but Flux must report the change as failed.
    if isinstance(target, Blocked) and not target.accepted:
        found.append(("Accepted", False, target.reason, explain(target.message, True)))
    elif health.reason in CANNOT_WORK and health.state is State.UNREACHABLE:
        found.append(("Accepted", False, health.reason, message))
    elif view and view.unmatched:  # This is no fault, since the server may offer the tool later.
        rules = ", ".join(excerpt(rule, _LONGEST_NAME) for rule in view.unmatched[:10])
        text = f"The config is usable. These match no tool: {rules}. `mcpfleet tools` lists the names."
        found.append(("Accepted", True, UNMATCHED_RULES, text))
    else:
        found.append(("Accepted", True, "Accepted", "The config is usable."))
    if drifted := drifted or (view.drifted_in_class if view else ()):
        more = f" and {len(drifted) - 10} more" if len(drifted) > 10 else ""
        fix = f"Review them with `mcpfleet pin {desired.name} -n {desired.namespace}`."
        if view and not view.drifted:
            fix = f"An administrator must review the pins of the class {desired.spec.class_name}."
        withheld = ", ".join(excerpt(name, _LONGEST_NAME) for name in drifted[:10])
        text = f"New or changed since they were pinned, and withheld: {withheld}{more}. {fix}"
        found.append(("ToolsDrifted", True, "ToolsDrifted", redactor.line(text)))
    elif desired.pinned and view:
        found.append(("ToolsDrifted", False, "Pinned", "Every tool matches its pin."))
    return [
        Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=text,
            observed_generation=desired.generation,
            last_transition_time=datetime.fromtimestamp(int(health.entered), UTC)
            if kind != "ToolsDrifted"
            else datetime.now(UTC).replace(microsecond=0),
        )
        for kind, holds, reason, text in found
    ]


def _config(desired: Desired, snapshot: Snapshot) -> dict[str, Any]:
    """Names but no values, and no URL or arguments: credentials hide in those."""
    spec = desired.spec
    if spec.service_ref:
        return {"serviceRef": spec.service_ref.manifest()}
    shown = {
        "className": spec.class_name,
        "command": spec.command,
        "image": spec.image,
        "headers": sorted(spec.headers),
        "env": [v.name for v in spec.env],
    }
    return {key: item for key, item in shown.items() if item} | {
        "transport": spec.transport,
        "keepAlive": spec.keep_alive,
        "session": spec.session.value,
        "timeouts": spec.timeouts.model_dump(mode="json"),
        "health": spec.health.model_dump(mode="json", exclude={"call"})
        | {"interval": format_duration(snapshot.probe_interval)},
        "reconnect": spec.reconnect.model_dump(mode="json"),
    }


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(round(seconds, 3), UTC) if seconds else None
