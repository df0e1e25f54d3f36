"""What `for_agent` and `for_store` give. Each call has a twin that ends in `_async`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from mcpfleet.api.info import Json, ServiceInfo
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import WAIT_SECONDS
from mcpfleet.sdk._sync import blocking, on_loop
from mcpfleet.sdk._views.store import View
from mcpfleet.sdk.adapters import LangChainAdapter, OpenAIAdapter
from mcpfleet.sdk.proxies import Arguments, DeclaredTools, ServiceProxy, ToolProxy
from mcpfleet.sdk.results import CheckResult, ToolInfo, ToolResult


class Context:
    def __init__(self, view: View) -> None:
        self._view = view
        self.agent_id = view.agent

    def __repr__(self) -> str:
        return f"Context({self.agent_id!r})"

    def for_langchain(self) -> LangChainAdapter:
        return LangChainAdapter(self._view)

    for_langgraph = for_langchain

    def for_openai(self) -> OpenAIAdapter:
        return OpenAIAdapter(self._view)

    @on_loop
    async def add_service_async(
        self, config: Mapping[str, Any] | Sequence[Any] | os.PathLike[str] | str
    ) -> Self:
        """Adds or replaces the servers of a config in any client's format: its data, its text or its path."""
        from mcpfleet.sdk._views.servers import (
            add,  # The reader is slow to import, and most programs only call.
        )

        await add(self._view.shared, self.agent_id, config)
        return self

    @on_loop
    async def list_services_async(self) -> list[ServiceInfo]:
        return await self._view.services()

    @on_loop
    async def list_agents_async(self) -> list[str]:
        """The ids of the agents that have a service in this view."""
        return sorted({info.agent_id for info in await self._view.services()})

    @on_loop
    async def show_config_async(self) -> Json:
        """This view as an mcp.json."""
        return {"mcpServers": {info.name: info.config for info in await self._view.services()}}

    @on_loop
    async def find_service_async(self, name: str) -> ServiceProxy:
        service = await self._service(name)
        with suppress(errors.ForbiddenError):  # Calling its tools needs no right to read it.
            await service.service_info_async()
        return service

    @on_loop
    async def list_tools_async(self) -> list[ToolInfo]:
        return await self._view.tools(None)

    @on_loop
    async def find_tool_async(self, tool_name: str, service_name: str | None = None) -> ToolProxy:
        """By its listed name, by `service__tool`, or by a bare name that one service alone has."""
        located = await self._view.locate(service_name) if service_name else None
        look_up = partial(self._view.find_tool, tool_name, located)
        return ToolProxy(self._view.shared, await self._view.shared.once_started(self.agent_id, look_up))

    @on_loop
    async def call_tool_async(
        self, tool_name: str, args: Arguments = None, *, timeout: float | None = None
    ) -> ToolResult:
        """A tool that fails, or whose service is down, gives a result with `is_error`."""
        call = partial(self._view.call, tool_name, args, timeout)
        return await self._view.shared.once_started(self.agent_id, call)

    @on_loop
    async def chat_async(self, question: str, **options: Any) -> str:
        """Lets a model answer with this agent's tools."""
        from mcpfleet.sdk._chat.conversation import Chat

        return await Chat(self._view.shared.client, self.agent_id, **options).ask(question)

    @on_loop
    async def get_service_info_async(self, name: str) -> ServiceInfo:
        return await (await self._service(name)).service_info_async()

    @on_loop
    async def get_service_status_async(self, name: str) -> Json:
        return await (await self._service(name)).service_status_async()

    @on_loop
    async def wait_service_async(
        self, name: str, status: str | Sequence[str] = (), timeout: float = WAIT_SECONDS
    ) -> bool:
        return await (await self._service(name)).wait_service_async(status, timeout)

    @on_loop
    async def test_service_async(self, name: str) -> CheckResult:
        return await (await self._service(name)).test_service_async()

    @on_loop
    async def update_service_async(self, name: str, config: Mapping[str, Any]) -> bool:
        return await (await self._service(name)).update_service_async(config)

    @on_loop
    async def patch_service_async(self, name: str, updates: Mapping[str, Any]) -> bool:
        return await (await self._service(name)).patch_service_async(updates)

    @on_loop
    async def refresh_service_async(self, name: str, tools: DeclaredTools | None = None) -> bool:
        return await (await self._service(name)).refresh_content_async(tools)

    @on_loop
    async def restart_service_async(self, name: str) -> bool:
        return await (await self._service(name)).restart_service_async()

    @on_loop
    async def connect_service_async(self, name: str) -> bool:
        return await (await self._service(name)).connect_service_async()

    @on_loop
    async def disconnect_service_async(self, name: str) -> bool:
        return await (await self._service(name)).disconnect_service_async()

    @on_loop
    async def remove_service_async(self, name: str) -> bool:
        return await (await self._service(name)).remove_service_async()

    async def _service(self, name: str) -> ServiceProxy:
        return ServiceProxy(self._view, await self._view.locate(name))

    add_service = blocking(add_service_async)
    list_services = blocking(list_services_async)
    list_agents = blocking(list_agents_async)
    show_config = blocking(show_config_async)
    find_service = blocking(find_service_async)
    list_tools = blocking(list_tools_async)
    find_tool = blocking(find_tool_async)
    call_tool = use_tool = blocking(call_tool_async)
    chat = blocking(chat_async)
    get_service_info = service_info = blocking(get_service_info_async)
    get_service_status = blocking(get_service_status_async)
    wait_service = blocking(wait_service_async)
    test_service = blocking(test_service_async)
    update_service = blocking(update_service_async)
    patch_service = blocking(patch_service_async)
    refresh_service = blocking(refresh_service_async)
    restart_service = blocking(restart_service_async)
    connect_service = blocking(connect_service_async)
    disconnect_service = blocking(disconnect_service_async)
    remove_service = delete_service = blocking(remove_service_async)
    use_tool_async = call_tool_async
    service_info_async = get_service_info_async
    delete_service_async = remove_service_async
