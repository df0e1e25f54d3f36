"""Reading services: the API server says what is declared, and the gateway how it is doing right now."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from mcpfleet.api.names import service_name, to_label
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.gateway import GatewayClient
from mcpfleet.sdk._client.resources import Resources
from mcpfleet.sdk._client.tokens import GatewayTokens

_LIVE_SECONDS = 5
_POLL_SECONDS = 10
_NAMESPACES_AT_ONCE = 16


class Manifests:
    """A manifest from `one` or `within` has the key `live`, or else `notLive` with the cause."""

    def __init__(self, resources: Resources, gateway: GatewayClient, tokens: GatewayTokens) -> None:
        self._resources = resources
        self._gateway = gateway
        self._tokens = tokens

    async def stored(self, namespace: str, name: str) -> Object:
        try:
            return await self._resources.get(namespace, to_label(name))
        except errors.NotFoundError:
            raise await self.missing(namespace, name) from None

    async def one(self, namespace: str, name: str) -> Object:
        try:
            stored = await self.stored(namespace, name)
        except (errors.ForbiddenError, errors.UnavailableError):
            if await self._needs_cluster(namespace):
                raise
            served: Object = await self._served(namespace, f"/agents/{namespace}/services/{to_label(name)}")
            return served
        try:
            return _with_status(stored, await self.live(namespace, to_label(name)))
        except errors.McpFleetError as error:
            return _as_stored(stored, error)

    async def within(self, namespace: str) -> list[Object]:
        try:
            stored = await self._resources.list(namespace)
        except (errors.ForbiddenError, errors.UnavailableError):
            if await self._needs_cluster(namespace):
                raise
            return list(await self._served(namespace, f"/agents/{namespace}/services"))
        try:
            live = {item["metadata"]["name"]: item for item in stored and await self.live(namespace)}
        except errors.McpFleetError as error:
            return [_as_stored(item, error) for item in stored]
        return [_with_status(item, live.get(item["metadata"]["name"])) for item in stored]

    async def everywhere(self, likely: Sequence[str]) -> list[Object]:
        """`likely` are the namespaces to try for a user who may not even list namespaces."""
        try:
            return await self._resources.list(None)
        except errors.UnavailableError:
            if await self._needs_cluster(likely[-1]):
                raise
        except errors.ForbiddenError:
            if await self._needs_cluster(likely[-1]):
                if (readable := await self._readable(likely)) is None:
                    raise
                return readable
        return list(await self._served(likely[-1], "/store/services"))

    async def live(self, namespace: str, name: str = "") -> Any:
        """The gateway's view of one service, or of all."""
        await self._gateway.endpoint(namespace, patience=0)
        path = f"/agents/{namespace}/services/{name}".removesuffix("/")
        return await self._gateway.rest(namespace, "GET", f"{path}?as=status", _LIVE_SECONDS)

    async def missing(self, namespace: str, name: str) -> errors.NotFoundError:
        known = []
        with suppress(errors.McpFleetError):
            listed = [item["metadata"] for item in await self._resources.list(namespace)]
            known = [service_name(item["name"], item.get("annotations", {})) for item in listed]
        return errors.not_found(f"service in {namespace}", name, known)

    async def poll(self, namespace: str | None, own: str) -> AsyncIterator[tuple[str, Any]]:
        """SYNC with the gateway's manifests, again and again, or LOST while it is away."""
        path = f"/agents/{namespace}/services" if namespace else "/store/services"
        yield "SYNC", await self._served(namespace or own, path)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                yield "SYNC", await self._served(namespace or own, path)
            except (errors.UnavailableError, errors.InterruptedCallError, errors.WaitTimeoutError) as error:
                yield "LOST", str(error)

    async def _needs_cluster(self, namespace: str) -> bool:
        """Whether the token comes from the API server too, so that the gateway cannot stand in for it."""
        try:
            await self._tokens.prepare(namespace)
        except errors.ForbiddenError:
            if not self._tokens.minted:
                raise
        return self._tokens.minted

    async def _served(self, namespace: str, path: str) -> Any:
        return await self._gateway.rest(namespace, "GET", f"{path}?as=manifest")

    async def _readable(self, likely: Sequence[str]) -> list[Object] | None:
        """None when the user may read no namespace at all."""
        namespaces = sorted(set(likely))
        with suppress(errors.ForbiddenError):
            namespaces = await self._resources.namespaces()
        slots = asyncio.Semaphore(_NAMESPACES_AT_ONCE)

        async def read(namespace: str) -> list[Object] | None:
            async with slots:
                with suppress(errors.ForbiddenError):
                    return await self._resources.list(namespace)
                return None

        listings = [items for items in await asyncio.gather(*map(read, namespaces)) if items is not None]
        return [item for items in listings for item in items] if listings else None


def _with_status(stored: Object, served: Object | None) -> Object:
    if served is None or served["metadata"]["uid"] != stored["metadata"]["uid"]:
        return _as_stored(stored, errors.NotFoundError("The gateway has not seen it yet."))
    return stored | {"status": served["status"], "live": served["live"]}


def _as_stored(stored: Object, cause: errors.McpFleetError) -> Object:
    return stored | {
        "notLive": {"message": str(cause), "forbidden": isinstance(cause, errors.ForbiddenError)}
    }
