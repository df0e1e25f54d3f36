"""The names that `mcpfleet` exports."""

from mcpfleet.api.info import ServiceInfo, ServiceStateMetadata
from mcpfleet.api.names import State, TransportType
from mcpfleet.sdk.context import Context
from mcpfleet.sdk.errors import (
    AmbiguousError,
    ChatError,
    ConflictError,
    ForbiddenError,
    InterruptedCallError,
    InvalidError,
    McpFleetError,
    NotFoundError,
    RpcError,
    UnauthenticatedError,
    UnavailableError,
    WaitTimeoutError,
)
from mcpfleet.sdk.proxies import ServiceProxy, ToolProxy
from mcpfleet.sdk.results import CheckResult, ToolInfo, ToolResult
from mcpfleet.sdk.store import MCPStore

ServiceConnectionState = State

__all__ = [
    "AmbiguousError",
    "ChatError",
    "CheckResult",
    "ConflictError",
    "Context",
    "ForbiddenError",
    "InterruptedCallError",
    "InvalidError",
    "MCPStore",
    "McpFleetError",
    "NotFoundError",
    "RpcError",
    "ServiceConnectionState",
    "ServiceInfo",
    "ServiceProxy",
    "ServiceStateMetadata",
    "ToolInfo",
    "ToolProxy",
    "ToolResult",
    "TransportType",
    "UnauthenticatedError",
    "UnavailableError",
    "WaitTimeoutError",
]
