"""McpService manifests on the API server."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcpfleet.api import names
from mcpfleet.api.info import Json, pins_of
from mcpfleet.kube.client import FIELD_MANAGER, Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import EVENT, MCP_SERVICE, NAMESPACE, SECRET, Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client import credentials as secrets
from mcpfleet.sdk._client.cluster import Cluster

_WRITE_ATTEMPTS = 10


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

    async def delete(self, namespace: str, name: str) -> None:
        with self._cluster.api() as kube:
            service = await kube.get(MCP_SERVICE, namespace, name)
            await kube.delete(MCP_SERVICE, namespace, name)
            await secrets.discard_unused(kube, service, {})

    async def events(self, namespace: str, name: str) -> builtins.list[Object]:
        with self._cluster.api() as kube:
            about = f"involvedObject.kind={names.KIND},involvedObject.name={names.to_label(name)}"
            return await kube.list(EVENT, namespace, fields=about)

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
                    if error.transient:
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
        terms = _Terms(create_only, generation, dry_run)
        with self._cluster.api() as kube:
            try:
                return await _save(kube, metadata, spec, credentials, terms)
            except KubeError as error:
                if error.code != 404 or error.status.get("details", {}).get("kind") != NAMESPACE.plural:
                    raise
            await _create_namespace(kube, metadata, dry_run)
            if dry_run:  # Nothing can be tried in a namespace that is not there, and the checks are the same.
                metadata = metadata | {"namespace": "default"}
                terms = _Terms(False, None, dry_run)
            return await _save(kube, metadata, spec, credentials, terms)


@dataclass(frozen=True)
class _Terms:
    create_only: bool
    generation: int | None
    dry_run: bool

    def check(self, name: str, old: Object | None) -> None:
        if old and self.create_only:
            raise errors.ConflictError(f"There is already a service named {name!r}.")
        if self.generation is not None and self.generation != (old and old["metadata"]["generation"]):
            raise errors.ConflictError(
                f"Someone else has {'changed' if old else 'deleted'} {name!r} meanwhile."
            )


async def _snapshot(kube: Kube, namespace: str) -> tuple[list[Object], str]:
    pages = [page async for page in kube.pages(MCP_SERVICE, namespace)]
    return [item for page in pages for item in page["items"]], pages[-1]["metadata"]["resourceVersion"]


async def _create_namespace(kube: Kube, service: Json, dry_run: bool) -> None:
    name = service["namespace"]
    annotations = {key: value for key, value in service["annotations"].items() if key == names.ORIGINAL_AGENT}
    try:
        await kube.create(
            NAMESPACE, "", {"metadata": {"name": name, "annotations": annotations}}, dry_run=dry_run
        )
    except KubeError as error:
        if error.code == 403:
            raise errors.ForbiddenError(
                f"The namespace {name} does not exist, and you may not create namespaces."
                f" Ask for: kubectl create namespace {name}"
            ) from None
        if error.code != 409:
            raise


async def _save(
    kube: Kube, metadata: Json, spec: Json, credentials: Mapping[str, str], terms: _Terms
) -> Object:
    for _ in range(_WRITE_ATTEMPTS):
        old = await kube.find(MCP_SERVICE, metadata["namespace"], metadata["name"])
        terms.check(metadata["name"], old)
        wanted = with_pins_of(old, spec) if old and terms.generation is None else spec
        try:
            return await _replace(kube, metadata, wanted, credentials, old, terms.dry_run)
        except KubeError as error:
            if error.code != 409:  # Often just the operator writing status.
                raise
    raise errors.ConflictError(f"{metadata['name']!r} keeps changing. Try again.")


def with_pins_of(service: Object, spec: Json) -> Json:
    """`spec`, with the service's pins unless it has its own."""
    pins = pins_of(service["spec"])
    return spec if pins is None else spec | {"tools": {"pins": pins} | (spec.get("tools") or {})}


async def _replace(
    kube: Kube, metadata: Json, spec: Json, credentials: Mapping[str, str], old: Object | None, dry_run: bool
) -> Object:
    namespace, name = metadata["namespace"], metadata["name"]
    kept = await secrets.unchanged(kube, old, credentials) if old else {}
    changed = {variable: value for variable, value in credentials.items() if variable not in kept}
    stored = await secrets.store(kube, namespace, name, changed, dry_run) if changed else {}
    new_secret = next((ref["name"] for ref in stored.values() if not dry_run), None)
    spec = secrets.pointed_at(spec, kept | stored)
    body = (old or MCP_SERVICE.typed({"metadata": metadata})) | {"spec": spec}
    query = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
    path = MCP_SERVICE.path(namespace, name if old else "")
    try:
        saved = await kube.request("PUT" if old else "POST", path, body, query=query)
    except KubeError as error:
        # With no answer the write may have landed, and the service would need its Secret.
        if new_secret and not error.transient:
            with suppress(KubeError):
                await kube.delete(SECRET, namespace, new_secret)
        raise
    if new_secret:
        await secrets.adopt(kube, saved, new_secret)
    if old and not dry_run:
        await secrets.discard_unused(kube, old, spec)
    return saved
