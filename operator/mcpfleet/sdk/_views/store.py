"""How the store's context, which sees every agent, resolves names."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from mcpfleet.api.info import ServiceInfo
from mcpfleet.api.names import STORE_AGENT, to_label
from mcpfleet.fleet.catalogue.naming import listed_names
from mcpfleet.sdk import errors
from mcpfleet.sdk._views.agent import AgentView, Located, Shared
from mcpfleet.sdk.results import ToolInfo, ToolResult

_REQUESTS_AT_ONCE = 16


class StoreView:
    agent = STORE_AGENT

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self._called: dict[str, ToolInfo] = {}

    async def services(self) -> list[ServiceInfo]:
        return await self.shared.client.list_services(None, store_view=True)

    async def locate(self, name: str) -> Located:
        """By store name, or by client id, which still works when two store names clash."""
        services = await self._known_as([name]) or await self.services()
        found = [info for info in services if name in (info.name, info.client_id)]
        if not found:
            raise errors.not_found("service in the store", name, (info.name for info in services))
        if len(found) > 1:
            raise errors.ambiguous(name, [info.client_id for info in found])
        return _located(found[0])

    async def service(self, located: Located) -> ServiceInfo:
        return replace(await self.shared.client.get_service(located.agent, located.name), name=located.shown)

    async def tools(self, located: Located | None) -> list[ToolInfo]:
        if located is None:
            return await self._tools_of(await self.services())
        tools = await self.shared.client.list_tools(located.agent, located.name)
        return [_renamed(tool, located.shown) for tool in tools]

    async def find_tool(self, name: str, located: Located | None) -> ToolInfo:
        if located:
            tools = await self.tools(located)
            return _only(name, _by_full_name(name, tools) or _by_bare_name(name, tools), tools)
        return await self._find(name, await self._concerned(name))

    async def call(self, name: str, arguments: Mapping[str, Any] | None, timeout: float | None) -> ToolResult:
        """A full name is looked up once. A bare one is looked up each time, as it can turn ambiguous."""
        client = self.shared.client
        if known := self._called.get(name):
            with suppress(errors.NotFoundError):
                return await client.call_listed(known, arguments, timeout)
            self._called.pop(name, None)
        services = await self._concerned(name)
        try:
            tool = await self._find(name, services)
        except errors.NotFoundError:
            match _owners(name, services):
                case [owner] if not owner.ready:  # Its gateway tries to connect, or says why it cannot.
                    own = (
                        name.removeprefix(owner.name).removeprefix(_prefix(owner.name))[1:].removeprefix("_")
                    )
                    return await client.call_tool(
                        owner.namespace, own, arguments, owner.resource_name, timeout
                    )
            raise
        if _by_full_name(name, [tool]):
            self._called[name] = tool
        return await client.call_listed(tool, arguments, timeout)

    async def _concerned(self, tool_name: str) -> list[ServiceInfo]:
        """The services that a tool's name starts with, or else all of them."""
        prefixes = [tool_name[:end] for end, character in enumerate(tool_name) if character == "_" and end]
        return _owners(tool_name, await self._known_as(prefixes)) or await self.services()

    async def _known_as(self, names: Sequence[str]) -> list[ServiceInfo]:
        """Reads each resource that could be shown under one of these names, to save listing the cluster."""
        client = self.shared.client
        keys = {
            (client.namespace_of(agent), to_label(own)) for name in names for agent, own in _sources(name)
        }
        if len(keys) > _REQUESTS_AT_ONCE or not client.tokens.minted:
            return []

        async def read(key: tuple[str, str]) -> ServiceInfo | None:
            with suppress(errors.NotFoundError, errors.ForbiddenError):
                return client.info(await client.resources.get(*key), store_view=True)
            return None

        found = await asyncio.gather(*map(read, sorted(keys)))
        return [info for info in found if info and (info.name in names or info.client_id in names)]

    async def _find(self, name: str, services: Sequence[ServiceInfo]) -> ToolInfo:
        """Applies the gateway's naming rules to store names, so no server gets a call meant for another."""
        owners = _owners(name, services)
        tools = await self._tools_of(owners or services)
        found = _by_full_name(name, tools) or _by_bare_name(name, [] if owners else tools)
        tool = _only(name, found, tools)
        if not _by_full_name(name, found):
            listed = {each.service_name for each in tools}
            for info in services:
                if info.drifted or not (info.ready or info.name in listed):
                    message = f"Not all tools of {info.name} are known, so use the full name: {tool.name}"
                    raise errors.AmbiguousError(message, [tool.name])
        return tool

    async def _tools_of(self, services: Sequence[ServiceInfo]) -> list[ToolInfo]:
        """One request for each namespace. Those where the user may not call are left out."""
        shown = {(info.namespace, info.resource_name): info.name for info in services}
        slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        refusals = []

        async def within(namespace: str) -> list[ToolInfo]:
            try:
                async with slots:
                    only = services[0].resource_name if len(services) == 1 else None
                    return await self.shared.client.list_tools(namespace, only)
            except errors.ForbiddenError as refusal:
                refusals.append(refusal)
                return []

        listings = await asyncio.gather(*map(within, dict.fromkeys(info.namespace for info in services)))
        if refusals and len(refusals) == len(listings):
            raise refusals[0]
        keyed = (((tool.namespace, tool.service), tool) for tools in listings for tool in tools)
        return [_renamed(tool, shown[key]) for key, tool in keyed if key in shown]


View = AgentView | StoreView


def _sources(name: str) -> Iterator[tuple[str, str]]:
    """Every agent and service from which this store name or client id could be made."""
    yield STORE_AGENT, name
    for joint in re.finditer("(?<=.)(by|:)(?=.)", name[:600]):
        before, after = name[: joint.start()], name[joint.end() :]
        yield (after, before) if joint[0] == "by" else (before, after)


def _located(info: ServiceInfo) -> Located:
    return Located(info.name, info.agent_id, info.state_metadata.service_name)


@lru_cache(maxsize=4096)
def _prefix(service: str) -> str:
    return service if re.fullmatch(r"[\w-]+", service, re.ASCII) else to_label(service)


def _renamed(tool: ToolInfo, service: str) -> ToolInfo:
    (name,) = listed_names(_prefix(service), [tool.tool_name])
    return ToolInfo(name, service, tool.namespace, tool.definition)


def _owners(name: str, services: Sequence[ServiceInfo]) -> list[ServiceInfo]:
    return [info for info in services if name.startswith((f"{info.name}_", f"{_prefix(info.name)}_"))]


def _by_full_name(name: str, tools: Sequence[ToolInfo]) -> list[ToolInfo]:
    return [tool for tool in tools if tool.name == name] or [
        tool for tool in tools if name in (f"{tool.service_name}{gap}{tool.tool_name}" for gap in ("__", "_"))
    ]


def _by_bare_name(name: str, tools: Sequence[ToolInfo]) -> list[ToolInfo]:
    return [tool for tool in tools if tool.tool_name == name]


def _only(name: str, found: Sequence[ToolInfo], among: Sequence[ToolInfo]) -> ToolInfo:
    if not found:
        raise errors.not_found("tool in the store", name, (tool.name for tool in among))
    if len(found) > 1:
        raise errors.ambiguous(name, [tool.name for tool in found])
    return found[0]
