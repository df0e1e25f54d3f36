"""Finds the gateway's address in the cluster."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from mcpfleet.api.names import CALLER_ROLE, DNS_LABEL, GROUP, mcp_path
from mcpfleet.kube.kinds import CLUSTER_ROLE, MCP_SERVICE, SERVICE
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster

# The chart publishes the address on a ClusterRole, which only administrators may write.
_PUBLISHED_ON = "mcpfleet-discovery"
_PUBLISHED_AS = f"{GROUP}/endpoint"


class NotServedYet(errors.UnavailableError):
    """There are services, but no operator has written to them."""


async def find_gateway(cluster: Cluster, namespace: str) -> str:
    """Its base URL, as the operator states it."""
    with suppress(errors.NotFoundError, errors.ForbiddenError), cluster.api() as kube:
        role = await kube.get(CLUSTER_ROLE, "", _PUBLISHED_ON)
        if url := role["metadata"].get("annotations", {}).get(_PUBLISHED_AS):
            return str(url).rstrip("/")
    try:
        return await _from_status(cluster, namespace)
    except errors.UnauthenticatedError:
        raise
    except errors.ForbiddenError as error:
        raise errors.ForbiddenError(
            f"Cannot find the gateway: {error}\nAsk an administrator of {namespace} for a RoleBinding to the"
            f" ClusterRole {CALLER_ROLE}, or set MCPFLEET_URL."
        ) from None


async def _from_status(cluster: Cluster, namespace: str) -> str:
    with cluster.api() as kube:
        few = await kube.request("GET", MCP_SERVICE.path(namespace), query={"limit": "20"})
    if not few["items"]:
        raise errors.NotFoundError(
            f"There are no services in {namespace}. To reach the gateway without one, set MCPFLEET_URL."
        )
    for service in few["items"]:
        if endpoint := service.get("status", {}).get("endpoint"):
            return str(endpoint).removesuffix(mcp_path(namespace))
    raise NotServedYet(f"No operator has picked up the services in {namespace}. Is mcpfleet running?")


def proxy_path(url: str) -> str | None:
    """The API server's path to `url`, if that names a Service, which only Pods can reach directly."""
    parts = urlsplit(url)
    host = re.fullmatch(
        rf"(?P<name>{DNS_LABEL})\.(?P<namespace>{DNS_LABEL})\.svc(\.cluster\.local\.?)?", parts.hostname or ""
    )
    if not host:
        return None
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return f"{SERVICE.path(host['namespace'])}/{parts.scheme}:{host['name']}:{port}/proxy"
