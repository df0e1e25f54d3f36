"""McpService manifests on the API server."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any

from mcpfleet.api.info import Json
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import EVENT, MCP_SERVICE, NAMESPACE, Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.credentials import Secrets, secrets_read_by
from mcpfleet.sdk._client.saving import WRITE_ATTEMPTS, SaveRequest, save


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
        """SYNC with every manifest, at first and after each gap; then ADDED, MODIFIED and DELETED with one.

        LOST, with a message, says that the API server is away. Trouble before the first SYNC is raised.
        """
        with self._cluster.api() as kube:
            manifests, since = await _snapshot(kube, namespace or "")
            yield "SYNC", manifests
            while True:
                try:
                    if not since:
                        manifests, since = await _snapshot(kube, namespace or "")
                        yield "SYNC", manifests
                    async for event, manifest in kube.watch(
                        MCP_SERVICE, namespace or "", since=since, seconds=30
                    ):
                        since = manifest["metadata"]["resourceVersion"]
                        if event != "BOOKMARK":
                            yield event, manifest
                except KubeError as error:
                    since = ""
                    if error.transient and error.code != 401:
                        yield "LOST", error.message
                        await asyncio.sleep(1)
                    elif error.code != 410:
                        raise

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


async def _snapshot(kube: Kube, namespace: str) -> tuple[list[Object], str]:
    pages = [page async for page in kube.pages(MCP_SERVICE, namespace)]
    return [item for page in pages for item in page["items"]], pages[-1]["metadata"]["resourceVersion"]
