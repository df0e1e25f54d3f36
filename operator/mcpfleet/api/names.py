"""The fixed names of the API, and how free-form ids map onto Kubernetes names."""

import hashlib
import re
from collections.abc import Mapping
from enum import StrEnum

GROUP = "mcpfleet.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "McpService"
PLURAL = "mcpservices"
APPROVAL_KIND = "McpApproval"
CLASS_KIND = "McpServiceClass"
LOGIN_KIND = "McpLogin"
TOKEN_KIND = "McpToken"

RESTARTED_AT = f"{GROUP}/restartedAt"
REFRESHED_AT = f"{GROUP}/refreshedAt"
SUSPENDED = f"{GROUP}/suspended"
APPROVED_TOOLS = f"{GROUP}/approved-tools"
ALLOW_NAMESPACES = f"{GROUP}/allow-namespaces"
ORIGINAL_NAME = f"{GROUP}/name"
ORIGINAL_AGENT = f"{GROUP}/agent"

AUDIENCE = "mcpfleet"
CALLER_ROLE = "mcpfleet-caller"
STORE_NAMESPACE = "mcp-store"
STORE_AGENT = "global_agent_store"

DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


class State(StrEnum):
    INITIALIZING = "initializing"
    HEALTHY = "healthy"
    WARNING = "warning"
    RECONNECTING = "reconnecting"
    UNREACHABLE = "unreachable"
    DISCONNECTING = "disconnecting"
    DISCONNECTED = "disconnected"


class TransportType(StrEnum):
    STREAMABLE_HTTP = "streamable-http"
    SSE = "sse"
    STDIO = "stdio"


def mcp_path(namespace: str, service: str | None = None) -> str:
    """An agent's endpoint, or that of one of its services."""
    return f"/agents/{namespace}/services/{service}/mcp" if service else f"/agents/{namespace}/mcp"


def search_path(namespace: str) -> str:
    return f"/agents/{namespace}/search/mcp"


def reference_to(name: str, uid: str) -> dict[str, str]:
    """An McpService, as an owner reference names it."""
    return {"apiVersion": API_VERSION, "kind": KIND, "name": name, "uid": uid}


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]


def to_label(name: str) -> str:
    """A DNS label as it is; anything else as a slug and a hash."""
    if re.fullmatch(DNS_LABEL, name):
        return name
    slug = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")[:40].rstrip("-")
    return f"{slug or 'x'}-{short_hash(name)}"


def as_typed(label: str, annotations: Mapping[str, str], key: str) -> str:
    """The id that the user typed, unless the annotation claims to be someone else's."""
    original = annotations.get(key, label)
    return original if to_label(original) == label else label


def agent_id(namespace: str, annotations: Mapping[str, str], store_namespace: str = STORE_NAMESPACE) -> str:
    return STORE_AGENT if namespace == store_namespace else as_typed(namespace, annotations, ORIGINAL_AGENT)


def service_name(name: str, annotations: Mapping[str, str]) -> str:
    return as_typed(name, annotations, ORIGINAL_NAME)


def is_suspended(in_spec: bool, annotations: Mapping[str, str]) -> bool:
    return in_spec or annotations.get(SUSPENDED, "").lower() == "true"
