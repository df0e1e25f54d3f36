"""McpService manifests on the API server."""

import builtins
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from mcpfleet.api.info import Json
from mcpfleet.kube.kinds import EVENT, MCP_SERVICE, NAMESPACE, Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.credentials import Secrets, secrets_read_by
from mcpfleet.sdk._client.saving import WRITE_ATTEMPTS, SaveRequest, save
from mcpfleet.sdk._client.watch import ServiceWatch


class Resources:
    """The namespace None stands for all of them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def list(self, namespace: str | None) -> builtins.list[Object]:
        with self._cluster.api() as kube:
            return await kube.list(MCP_SERVICE, namespace or "")

    async def get(self, namespace: str, name: str) -> Object:
        with self._cluster.api() as kube:
            return await kube.get(MCP_SERVICE, namespace, name)

    async def patch(self, namespace: str, name: str, merge_patch: Json) -> Object:
        with self._cluster.api() as kube:
            return await kube.patch(MCP_SERVICE, namespace, name, merge_patch)

    async def update(self, namespace: str, name: str, patch_for: Callable[[Object], Json]) -> Object:
        """Applies the merge patch that `patch_for` makes from the very version that it changes."""
        for _ in range(WRITE_ATTEMPTS):
            service = await self.get(namespace, name)
            patch = patch_for(service)
            metadata = patch.get("metadata", {}) | {"resourceVersion": service["metadata"]["resourceVersion"]}
            with suppress(errors.ConflictError):
                return await self.patch(namespace, name, patch | {"metadata": metadata})
        raise errors.ConflictError(f"{name!r} keeps changing. Try again.")

    async def delete(self, namespace: str, name: str) -> None:
        """Deletes the service and the Secrets that it owns, except those that other services refer to."""
        with self._cluster.api() as kube:
            service, secrets = await kube.get(MCP_SERVICE, namespace, name), Secrets(kube, namespace)
            # A dry run, so that a user who may not delete the service does not give its Secrets away.
            await kube.request("DELETE", MCP_SERVICE.path(namespace, name), {"dryRun": ["All"]})
            unused = await secrets.release(service, secrets_read_by(service["spec"]))
            await kube.delete(MCP_SERVICE, namespace, name)
            await secrets.delete(unused)

    async def events(self, service: Object) -> builtins.list[Object]:
        """The events of this very object, and not of an earlier one with its name. The newest comes first."""
        with self._cluster.api() as kube:
            about = f"involvedObject.uid={service['metadata']['uid']}"
            events = await kube.list(EVENT, service["metadata"]["namespace"], fields=about)
        # Their times are in whole seconds, so the order of writing is more exact.
        return sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"]), reverse=True)

    async def namespaces(self) -> builtins.list[str]:
        with self._cluster.api() as kube:
            return [item["metadata"]["name"] for item in await kube.list(NAMESPACE, metadata_only=True)]

    async def watch(self, namespace: str | None) -> AsyncIterator[tuple[str, Any]]:
        """The events of a `ServiceWatch`, with its refusals as the SDK's errors."""
        with self._cluster.api() as kube:
            async with aclosing(ServiceWatch(kube, namespace or "").events()) as events:
                async for event in events:
                    yield event

    async def save(
        self,
        metadata: Json,
        spec: Json,
        credentials: Mapping[str, str],
        *,
        create_only: bool,
        generation: int | None,
        dry_run: bool,
    ) -> Object:
        """Creates the service, and its namespace if need be, or replaces its spec."""
        with self._cluster.api() as kube:
            return await save(
                kube, SaveRequest(metadata, spec, credentials, create_only, generation, dry_run)
            )
