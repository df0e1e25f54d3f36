"""Listing, finding and calling an agent's tools."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeVar
from urllib.parse import urlencode

from mcpfleet.api.info import Json
from mcpfleet.api.names import to_label
from mcpfleet.protocol.errors import HEADER_MISMATCH
from mcpfleet.protocol.param_headers import HeaderParams, header_params, mirror
from mcpfleet.runtime.backoff import backoff
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.gateway import GatewayClient
from mcpfleet.sdk.results import ToolInfo, ToolResult

T = TypeVar("T")

_LONGEST_SERVICE_NAME = 253
_MAX_ROUNDS = 64


class ToolClient:
    """`service` is a resource's name. The gateway knows no other, so typed prefixes are mapped here."""

    def __init__(self, gateway: GatewayClient) -> None:
        self._gateway = gateway
        self._services: dict[str, frozenset[str]] = {}
        self._mirrored: dict[tuple[str, str | None, str], HeaderParams] = {}

    async def listed(
        self, namespace: str, service: str | None, view: str = "tools", **query: str
    ) -> list[ToolInfo]:
        query |= {"service": service} if service else {}
        path = f"/agents/{namespace}/{view}?{urlencode(query, errors='replace')}"
        return [
            ToolInfo(definition["name"], group["service_name"], namespace, definition)
            for group in await self._gateway.rest(namespace, "GET", path)
            for definition in group["tools"]
        ]

    async def find(self, namespace: str, name: str, service: str | None) -> ToolInfo:
        self._services.pop(namespace, None)
        if service:
            with suppress(errors.NotFoundError):  # Its own name comes first, as in a call.
                return await self._named(namespace, f"{service}__{name}", service)
        return await self._named(namespace, await self._real_name(namespace, name), service)

    async def call(
        self, namespace: str, name: str, arguments: Json, service: str | None, timeout: float | None
    ) -> ToolResult:
        real = name if service else await self._real_name(namespace, name)
        try:
            return await self.call_exactly(namespace, real, arguments, service, timeout)
        except errors.NotFoundError:
            self._services.pop(namespace, None)
            again = (
                (await self.find(namespace, name, service)).tool_name
                if service
                else await self._real_name(namespace, name)
            )
            if again == real:
                raise
        return await self.call_exactly(namespace, again, arguments, service, timeout)

    async def call_exactly(
        self, namespace: str, name: str, arguments: Json, service: str | None, timeout: float | None
    ) -> ToolResult:
        send = partial(self._complete, namespace, {"name": name, "arguments": arguments}, service, timeout)
        return await self.with_mirrored(namespace, name, arguments, service, send)

    async def with_mirrored(
        self,
        namespace: str,
        name: str,
        arguments: Json,
        service: str | None,
        send: Callable[[dict[str, str]], Awaitable[T]],
    ) -> T:
        """Calls `send` with the Mcp-Param headers. Few tools have any, so it learns them from a refusal."""
        key = namespace, service, name
        headers = mirror(self._mirrored.get(key, {}), arguments)
        try:
            return await send(headers)
        except errors.RpcError as error:
            if error.code != HEADER_MISMATCH:
                raise
            self._mirrored[key] = header_params((await self.find(namespace, name, service)).input_schema)
            if (wanted := mirror(self._mirrored[key], arguments)) == headers:
                raise
        return await send(wanted)

    async def _complete(
        self, namespace: str, call: Json, service: str | None, timeout: float | None, headers: dict[str, str]
    ) -> ToolResult:
        """Repeats the call while the server answers `input_required` with only its state."""
        state: Json = {}
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                for round_ in range(1, _MAX_ROUNDS + 1):
                    result = await self._gateway.rpc(namespace, "tools/call", call | state, service, headers)
                    if result.get("resultType") != "input_required":
                        return ToolResult(result)
                    state = {key: result[key] for key in result.keys() & {"requestState"}}
                    await asyncio.sleep(backoff(round_, 20) / 10)
                raise errors.RpcError(f"The server had not finished the call after {_MAX_ROUNDS} rounds.")
        message = f"No answer came within {timeout:g}s. The call was cancelled, and may have run."
        raise errors.WaitTimeoutError(message)

    async def _named(self, namespace: str, name: str, service: str | None = None) -> ToolInfo:
        return (await self.listed(namespace, service, name=name))[0]

    async def _real_name(self, namespace: str, name: str) -> str:
        """The gateway's name for a tool. Unmapped, `my_service_echo` could match another's bare name."""
        interpretations = _interpretations(name)
        if all(real == name for real in interpretations.values()):
            return name
        if self._services.get(namespace, frozenset()).isdisjoint(interpretations):
            names = await self._gateway.rest(namespace, "GET", f"/agents/{namespace}/callable")
            self._services[namespace] = frozenset(names)
        possible = [real for service, real in interpretations.items() if service in self._services[namespace]]
        if len(possible) < 2:
            return possible[0] if possible else name
        found = []
        for real in possible:
            with suppress(errors.NotFoundError):
                found.append((await self._named(namespace, real)).name)
        if len(found) > 1 and name not in found:
            raise errors.ambiguous(name, found)
        return found[0] if found else possible[-1]


@lru_cache(maxsize=4096)
def _interpretations(name: str) -> dict[str, str]:
    """Each service that `name` may start with, and the gateway's name for the tool in that case."""
    interpretations = {}
    for end, character in enumerate(name[: _LONGEST_SERVICE_NAME + 1]):
        if character == "_" and end:
            typed, own = name[:end], name[end + 1 :].removeprefix("_")
            service = to_label(typed)
            interpretations[service] = name if service == typed else f"{service}__{own}"
    return interpretations
