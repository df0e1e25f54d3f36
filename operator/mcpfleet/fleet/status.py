"""A service's status, as of now."""

from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

from mcpfleet.api import names
from mcpfleet.api.base import format_duration
from mcpfleet.api.names import State
from mcpfleet.api.status import MAX_TOOLS_IN_STATUS, Condition, McpServiceStatus, Server, StateMetadata
from mcpfleet.fleet.desired import Blocked
from mcpfleet.fleet.supervisor.supervisor import CANNOT_WORK
from mcpfleet.health.machine import CONDITIONS
from mcpfleet.protocol.errors import excerpt

if TYPE_CHECKING:
    from mcpfleet.fleet.service import Service

_LONGEST_NAME = 128


def status_of(service: "Service") -> McpServiceStatus:
    desired, supervisor, health = service.desired, service.supervisor, service.health
    line = supervisor.redactor.line
    agent = names.agent_id(desired.namespace, desired.annotations, service.fleet.store_namespace)
    name = names.service_name(desired.name, desired.annotations)
    message = service.explain(health.message, health.failing)
    learned: dict[str, Any] = {}
    if (
        (stored := service.stored)
        and not supervisor.server_info
        and stored.observed_generation == desired.generation
    ):
        learned = {
            key: getattr(stored, key)
            for key in ("transport", "protocol_version", "server", "tool_count", "tools")
        }
    if server_info := supervisor.server_info:
        learned["transport"] = supervisor.transport_type
        learned["protocol_version"] = line(server_info.version)
        learned["server"] = Server(
            **{key: line(text, _LONGEST_NAME) for key, text in server_info.implementation.items()}
        )
    if service.known:
        learned["tool_count"] = len(service.tools)
        learned["tools"] = [line(tool, _LONGEST_NAME) for tool in islice(service.tools, MAX_TOOLS_IN_STATUS)]
    connected = supervisor.connection is not None or health.reason in ("Connected", "Connecting")
    return McpServiceStatus(
        observed_generation=desired.generation,
        state=health.state,
        reason=health.reason,
        conditions=_conditions(service, message),
        client_id=f"{agent}:{name}",
        endpoint=service.fleet.endpoint + names.mcp_path(desired.namespace),
        restarted_at=_handled(service, "restarted_at"),
        refreshed_at=_handled(service, "refreshed_at"),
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
            error_message=message if health.failing else None,
            disconnect_reason=None if connected else health.reason,
            service_name=name,
            agent_id=agent,
            service_config=_config(service),
        ),
        **learned,
    )


def _handled(service: "Service", request: str) -> str | None:
    """An annotation's value once it has been acted on, and until then the one before."""
    supervisor = service.supervisor
    asked: str | None = getattr(service.desired, request)
    done: str | None = getattr(supervisor, request)
    # A borrower's supervisor goes by values of its own.
    if asked is None or done == getattr(supervisor.desired, request):
        return asked
    return (None if service.owner else done) or getattr(service.stored, request, None)


def _conditions(service: "Service", message: str) -> list[Condition]:
    health, target = service.health, service.supervisor.desired.target
    found = [(kind, holds, health.reason, message) for kind, holds in CONDITIONS[health.state].items()]
    if isinstance(target, Blocked) and not target.accepted:
        found.append(("Accepted", False, target.reason, service.explain(target.message)))
    elif health.reason in CANNOT_WORK and health.state is State.UNREACHABLE:
        found.append(("Accepted", False, health.reason, message))
    else:
        found.append(("Accepted", True, "Accepted", f"The config is usable.{_idle_rules(service)}"))
    if service.drifted:
        more = f" and {len(service.drifted) - 10} more" if len(service.drifted) > 10 else ""
        fix = f"Review them with `mcpfleet pin {service.name} -n {service.namespace}`."
        withheld = ", ".join(excerpt(name, _LONGEST_NAME) for name in service.drifted[:10])
        text = f"New or changed since they were pinned, and withheld: {withheld}{more}. {fix}"
        found.append(("ToolsDrifted", True, "ToolsDrifted", service.supervisor.redactor.line(text)))
    elif service.desired.spec.tools.pins is not None and service.known:
        found.append(("ToolsDrifted", False, "Pinned", "Every tool matches its pin."))
    return [
        Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=text,
            observed_generation=service.desired.generation,
            last_transition_time=datetime.fromtimestamp(int(health.entered), UTC)
            if kind != "ToolsDrifted"
            else datetime.now(UTC).replace(microsecond=0),
        )
        for kind, holds, reason, text in found
    ]


def _idle_rules(service: "Service") -> str:
    """A misspelt `deny` leaves its tool served. It is no fault, since the tool may come later."""
    spec = service.desired.spec
    # A borrower must not learn of the tools that its owner filters out.
    if spec.service_ref or not (unmatched := service.supervisor.cataloguer.unmatched(spec.tools)):
        return ""
    rules = ", ".join(excerpt(rule, _LONGEST_NAME) for rule in unmatched[:10])
    return f" These match no tool: {rules}. Use the server's own names, with no service in front."


def _config(service: "Service") -> dict[str, Any]:
    """Names but no values, and no URL or arguments: credentials hide in those."""
    spec = service.desired.spec
    if spec.service_ref:
        return {"serviceRef": spec.service_ref.manifest()}
    shown = {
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
        | {"interval": format_duration(service.supervisor.interval)},
        "reconnect": spec.reconnect.model_dump(mode="json"),
    }


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(round(seconds, 3), UTC) if seconds else None
