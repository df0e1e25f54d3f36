"""ServiceInfo: the one reading of a resource that the REST view, the SDK, the CLI and the console share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from mcpfleet.api import names
from mcpfleet.api.names import State, TransportType

Json = dict[str, Any]

# The spec's fields that mcp.json spells in its own way. The rest keep their names.
_CONFIG_KEYS = {"workingDir": "working_dir", "keepAlive": "keep_alive", "suspend": "disabled"}
_READY = (State.HEALTHY, State.WARNING)


@dataclass(frozen=True, kw_only=True)
class ServiceStateMetadata:
    """Counters and times of a connection. Durations are in milliseconds."""

    consecutive_failures: int
    consecutive_successes: int
    reconnect_attempts: int
    last_ping_time: datetime | None
    last_success_time: datetime | None
    last_failure_time: datetime | None
    last_health_check: datetime | None
    next_retry_time: datetime | None
    state_entered_time: datetime | None
    response_time: float | None
    last_response_time: float | None
    error_message: str | None
    disconnect_reason: str | None
    service_name: str
    agent_id: str
    service_config: Json = field(repr=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class ServiceInfo:
    """One service: what was declared, and how it is doing."""

    name: str
    client_id: str
    agent_id: str
    namespace: str
    resource_name: str
    display_name: str | None
    created: datetime | None

    url: str | None
    command: str | None
    args: list[str]
    env: Json
    working_dir: str | None
    package_name: str | None
    keep_alive: bool
    config: Json

    status: State
    reason: str | None
    transport_type: TransportType
    protocol_version: str | None
    server: dict[str, str] | None
    endpoint: str | None
    tool_count: int
    conditions: list[Json]
    state_metadata: ServiceStateMetadata
    history: list[Json]
    live: bool
    up_to_date: bool

    @property
    def ready(self) -> bool:
        return self.status in _READY

    @property
    def drifted(self) -> bool:
        """Whether tools are withheld because they differ from their pins."""
        return any(each["type"] == "ToolsDrifted" and each["status"] == "True" for each in self.conditions)

    def to_dict(self) -> Json:
        """As JSON, and as the REST view serves it."""
        fields: Json = msgspec.to_builtins(self)
        return fields | {"transport": fields["transport_type"]}

    def __repr__(self) -> str:
        # The config stays out: someone may have typed a credential straight into the resource.
        return f"ServiceInfo(name={self.name!r}, status='{self.status}', tool_count={self.tool_count})"


def service_info(
    manifest: Mapping[str, Any],
    *,
    store_view: bool = False,
    store_namespace: str = names.STORE_NAMESPACE,
) -> ServiceInfo:
    """The gateway's manifests differ from the API server's by a `live` key, which may hold the history."""
    metadata, spec, status = manifest["metadata"], manifest.get("spec", {}), manifest.get("status", {})
    annotations = metadata.get("annotations", {})
    name = names.service_name(metadata["name"], annotations)
    agent = names.agent_id(metadata["namespace"], annotations, store_namespace)
    config = _config(spec)
    return ServiceInfo(
        name=f"{name}by{agent}" if store_view and metadata["namespace"] != store_namespace else name,
        client_id=f"{agent}:{name}",
        agent_id=agent,
        namespace=metadata["namespace"],
        resource_name=metadata["name"],
        display_name=spec.get("displayName"),
        created=_time(metadata.get("creationTimestamp")),
        url=spec.get("url"),
        command=spec.get("command"),
        args=spec.get("args", []),
        env=config.get("env", {}),
        working_dir=spec.get("workingDir"),
        package_name=package_name(spec.get("command", ""), spec.get("args", [])),
        keep_alive=spec.get("keepAlive", True),
        config=config,
        status=State(status.get("state", State.INITIALIZING)),
        reason=status.get("reason"),
        transport_type=TransportType(status.get("transport") or _expected_transport(spec)),
        protocol_version=status.get("protocolVersion"),
        server=status.get("server"),
        endpoint=status.get("endpoint"),
        tool_count=status.get("toolCount", 0),
        conditions=status.get("conditions", []),
        state_metadata=_state_metadata(status.get("stateMetadata", {}), name, agent),
        history=manifest.get("live", {}).get("history", []),
        live="live" in manifest,
        up_to_date=_up_to_date(metadata, status, manifest.get("live", {}).get("settled", True)),
    )


def pins_of(spec: Json) -> dict[str, str] | None:
    """Server-side apply leaves null in place of an object that it has emptied."""
    pins: dict[str, str] | None = (spec.get("tools") or {}).get("pins")
    return pins


def _up_to_date(metadata: Json, status: Json, settled: bool) -> bool:
    """Whether the status speaks of the latest spec, restart and refresh."""
    asked = metadata.get("annotations", {})

    def handled(annotation: str, echo: str) -> bool:
        return not asked.get(annotation) or asked[annotation] == status.get(echo)

    # Without a connection there is no catalogue to wait for.
    read = status.get("state") not in _READY or (settled and handled(names.REFRESHED_AT, "refreshedAt"))
    current: bool = status.get("observedGeneration", -1) >= metadata.get("generation", 1)
    return current and read and handled(names.RESTARTED_AT, "restartedAt")


def _config(spec: Json) -> Json:
    config = {_CONFIG_KEYS.get(key, key): value for key, value in spec.items() if value is not None}
    if "env" in spec:
        config["env"] = {
            entry["name"]: entry.get("valueFrom", entry.get("value", "")) for entry in spec["env"]
        }
    return config


def _expected_transport(spec: Json) -> str:
    if spec.get("transport", "auto") != "auto":
        return str(spec["transport"])
    runs = "command" in spec or "image" in spec
    return TransportType.STDIO if runs and "port" not in spec else TransportType.STREAMABLE_HTTP


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _state_metadata(stored: Json, name: str, agent: str) -> ServiceStateMetadata:
    return ServiceStateMetadata(
        consecutive_failures=stored.get("consecutiveFailures", 0),
        consecutive_successes=stored.get("consecutiveSuccesses", 0),
        reconnect_attempts=stored.get("reconnectAttempts", 0),
        last_ping_time=_time(stored.get("lastPingTime")),
        last_success_time=_time(stored.get("lastSuccessTime")),
        last_failure_time=_time(stored.get("lastFailureTime")),
        last_health_check=_time(stored.get("lastHealthCheck")),
        next_retry_time=_time(stored.get("nextRetryTime")),
        state_entered_time=_time(stored.get("stateEnteredTime")),
        response_time=stored.get("responseTimeMs"),
        last_response_time=stored.get("lastResponseTimeMs"),
        error_message=stored.get("errorMessage"),
        disconnect_reason=stored.get("disconnectReason"),
        service_name=name,
        agent_id=agent,
        service_config=stored.get("serviceConfig", {}),
    )


# Per runner: the options that name the package, and the other options that take a value.
_RUNNERS = {
    "npx": ("-p --package", "-c --call -w --workspace --registry --cache --prefix --node-options"),
    "uvx": (
        "--from",
        "-w --with --with-editable --with-requirements -p --python -i --index --index-url --default-index"
        " --extra-index-url -f --find-links -c --constraints --env-file --directory --cache-dir --prerelease",
    ),
}


def package_name(command: str, args: Sequence[str]) -> str | None:
    """The package that npx or uvx runs, without its version."""
    program = re.split(r"[/\\]", command)[-1].lower().removesuffix(".cmd").removesuffix(".exe")
    if program not in _RUNNERS:
        return None
    naming, valued = (options.split() for options in _RUNNERS[program])
    words = iter(args)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in naming:
            return _without_version(value if equals else next(words, ""))
        if not word.startswith("-"):
            return _without_version(word)
        if word in valued:
            next(words, None)
    return None


def _without_version(requirement: str) -> str | None:
    match = re.fullmatch(r"((?:@[\w.-]+/)?[\w.-]+)(?:[@=<>~!\[].*)?", requirement)
    return match[1] if match else requirement or None
