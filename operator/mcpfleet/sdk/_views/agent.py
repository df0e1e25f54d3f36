"""How one agent's context resolves names, and the state that all contexts of a store share."""

import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from mcpfleet.api.info import ServiceInfo
from mcpfleet.api.names import STORE_AGENT, State
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import WAIT_SECONDS, FleetClient
from mcpfleet.sdk.results import ToolInfo, ToolResult

T = TypeVar("T")

_STARTED = [state for state in State if state is not State.INITIALIZING]


class Shared:
    """What the views of one MCPStore have in common."""

    def __init__(self, connect: Callable[[], FleetClient]) -> None:
        self._connect = connect
        self.clients = {os.getpid(): connect()}
        self.redirected: set[tuple[str, str, str]] = set()
        self.added: dict[tuple[str, str], float] = {}
        """When this program added each service that may still be starting, by agent and name."""

    @property
    def client(self) -> FleetClient:
        """A forked child gets its own, and leaves its parent's sockets alone."""
        if os.getpid() not in self.clients:
            self.clients[os.getpid()] = self._connect()
        return self.clients[os.getpid()]

    async def once_started(self, agent: str, look_up: Callable[[], Awaitable[T]]) -> T:
        """Runs `look_up`, and if the name is unknown, again once the services just added have started."""
        added = self.added  # Another look-up may finish waiting for them while this one is under way.
        try:
            return await look_up()
        except (errors.NotFoundError, errors.AmbiguousError):
            starting = {key: began for key, began in added.items() if agent in (key[0], STORE_AGENT)}
            if not starting:
                raise
        for key, began in starting.items():
            if (left := began + WAIT_SECONDS - time.monotonic()) > 0:
                with suppress(errors.McpFleetError):
                    await self.client.wait(*key, left, _STARTED)
        self.added = {key: began for key, began in self.added.items() if starting.get(key) != began}
        return await look_up()


@dataclass(frozen=True)
class Located:
    """A service: its name in a view, and the agent and name that the client knows it by."""

    shown: str
    agent: str
    name: str


class AgentView:
    def __init__(self, shared: Shared, agent: str) -> None:
        shared.client.namespace_of(agent)  # Refuses an empty id.
        self.shared = shared
        self.agent = agent

    async def services(self) -> list[ServiceInfo]:
        return await self.shared.client.list_services(self.agent)

    async def locate(self, name: str) -> Located:
        return Located(name, self.agent, name)

    async def service(self, located: Located) -> ServiceInfo:
        return await self.shared.client.get_service(located.agent, located.name)

    async def tools(self, located: Located | None) -> list[ToolInfo]:
        return await self.shared.client.list_tools(self.agent, located.name if located else None)

    async def find_tool(self, name: str, located: Located | None) -> ToolInfo:
        return await self.shared.client.find_tool(self.agent, name, located.name if located else None)

    async def call(self, name: str, arguments: Mapping[str, Any] | None, timeout: float | None) -> ToolResult:
        return await self.shared.client.call_tool(self.agent, name, arguments, timeout=timeout)
