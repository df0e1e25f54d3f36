"""What the operator reports."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from mcpfleet.api.base import FreeForm, Model
from mcpfleet.api.names import State, TransportType

MAX_TOOLS_IN_STATUS = 100


class Condition(Model):
    type: str
    """Ready, Accepted, Reconciling, Stalled, Degraded, Suspended or ToolsDrifted."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """The cause, in CamelCase."""
    message: str = ""
    """The cause and its fix, for people."""
    observed_generation: int
    """The generation that it describes."""
    last_transition_time: datetime
    """When status last changed."""


class Server(Model):
    name: str = ""
    """The name that the server gives."""
    version: str = ""
    """The version that the server gives."""


class StateMetadata(Model):
    consecutive_failures: int = 0
    """Checks and attempts that failed in a row."""
    consecutive_successes: int = 0
    """Checks that passed in a row. A successful call counts as one."""
    reconnect_attempts: int = 0
    """Failed attempts since the last connection."""
    last_ping_time: datetime | None = None
    """When the last probe or handshake ended."""
    last_success_time: datetime | None = None
    """When a check last passed."""
    last_failure_time: datetime | None = None
    """When a check or attempt last failed."""
    last_health_check: datetime | None = None
    """When any check last ended."""
    next_retry_time: datetime | None = None
    """When the next attempt is due."""
    state_entered_time: datetime | None = None
    """When the state last changed."""
    response_time_ms: float | None = None
    """Smoothed duration of probes, in milliseconds."""
    last_response_time_ms: float | None = None
    """Duration of the last probe, in milliseconds."""
    error_message: str | None = None
    """The present failure and its fix."""
    disconnect_reason: str | None = None
    """Why there is no connection, in CamelCase."""
    service_name: str | None = None
    """The service's name as it was typed."""
    agent_id: str | None = None
    """The agent's id as it was typed."""
    service_config: FreeForm | None = None
    """The settings in effect, without header or env values."""


class McpServiceStatus(Model):
    observed_generation: int = -1
    """The generation that this status describes; -1 until the operator has seen the resource."""
    state: State | None = None
    """Where the connection stands."""
    reason: str | None = None
    """Why it is in that state, in CamelCase."""
    conditions: list[Condition] = Field(
        [], json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """The state in the form that kubectl wait, Helm and Flux read."""
    class_version: int | None = None
    """The version of its McpServiceClass that it runs: that class's metadata.generation."""
    transport: TransportType | None = None
    """The transport, as detected."""
    protocol_version: str | None = None
    """The MCP revision agreed with the server."""
    server: Server | None = None
    """What the server says it is."""
    client_id: str | None = None
    """agent:service."""
    endpoint: str | None = None
    """Where this agent's tools are served."""
    lease: str | None = None
    """The writer's Lease, as namespace/name. This status is current only while that Lease is renewed."""
    tool_count: int | None = None
    """How many tools are served."""
    tools: list[str] | None = Field(None, max_length=MAX_TOOLS_IN_STATUS)
    """The names of the first 100."""
    restarted_at: str | None = None
    """The value of the mcpfleet.dev/restartedAt annotation that was handled."""
    refreshed_at: str | None = None
    """The value of the mcpfleet.dev/refreshedAt annotation that was handled."""
    state_metadata: StateMetadata | None = None
    """Counters and times, as of the last write. The REST view has them live."""
