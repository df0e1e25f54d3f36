"""The object that `for_agent` and `for_store` return. Each call also has a form that ends in `_async`."""

import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, Self

from mcpfleet.api.info import Json, ServiceInfo
from mcpfleet.api.search_tools import DEFAULT_RESULTS
from mcpfleet.sdk import errors
from mcpfleet.sdk._sync import P, T, blocking, on_sdk_loop
from mcpfleet.sdk._views.store import View
from mcpfleet.sdk.adapters import LangChainAdapter, OpenAIAdapter
from mcpfleet.sdk.proxies import Arguments, ServiceProxy, ToolProxy
from mcpfleet.sdk.results import ToolInfo, ToolResult


def _by_name(
    method: Callable[Concatenate[ServiceProxy, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Context", str, P], Coroutine[Any, Any, T]]:
    """A service's method as a method of a context, which takes the service's `name` first."""

    async def call(self: "Context", name: str, *args: P.args, **kwargs: P.kwargs) -> T:
        return await method(ServiceProxy(self._view, await self._view.locate(name)), *args, **kwargs)

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    return call  # type: ignore[return-value]  # `name` may also be given as a keyword.


@on_sdk_loop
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

    async def add_service_async(
        self, config: Mapping[str, Any] | Sequence[Any] | os.PathLike[str] | str
    ) -> Self:
        """Adds or replaces the servers of a config in any client's format: its data, its text or its path."""
        from mcpfleet.sdk._views.servers import (
            add,  # The reader is slow to import, and most programs only call.
        )

        await add(self._view.shared, self.agent_id, config)
        return self

    async def list_services_async(self) -> list[ServiceInfo]:
        return await self._view.services()

    async def list_agents_async(self) -> list[str]:
        """The ids of the agents that have a service in this view."""
        return sorted({info.agent_id for info in await self._view.services()})

    async def show_config_async(self) -> Json:
        """This view as an mcp.json."""
        return {"mcpServers": {info.name: info.config for info in await self._view.services()}}

    async def find_service_async(self, name: str) -> ServiceProxy:
        service = ServiceProxy(self._view, await self._view.locate(name))
        with suppress(errors.ForbiddenError):  # Calling its tools needs no right to read it.
            await service.service_info_async()
        return service

    async def list_tools_async(self) -> list[ToolInfo]:
        return await self._view.tools(None)

    async def search_tools_async(self, query: str, limit: int = DEFAULT_RESULTS) -> list[ToolInfo]:
        """The tools that fit `query`, best first. The store searches its own services, not every agent's."""
        return await self._view.shared.client.search_tools(self.agent_id, query, limit)

    async def find_tool_async(self, tool_name: str, service_name: str | None = None) -> ToolProxy:
        """By its listed name, by `service__tool`, or by a bare name that one service alone has."""
        located = await self._view.locate(service_name) if service_name else None
        look_up = partial(self._view.find_tool, tool_name, located)
        return ToolProxy(self._view.shared, await self._view.shared.once_started(self.agent_id, look_up))

    async def call_tool_async(
        self, tool_name: str, args: Arguments = None, *, timeout: float | None = None
    ) -> ToolResult:
        """A tool that fails, or whose service is down, gives a result with `is_error`."""
        call = partial(self._view.call, tool_name, args, timeout)
        return await self._view.shared.once_started(self.agent_id, call)

    async def chat_async(self, question: str, **options: Any) -> str:
        """Lets a model answer with this agent's tools."""
        from mcpfleet.sdk._chat.conversation import Chat

        return await Chat(self._view.shared.client, self.agent_id, **options).ask(question)

    get_service_info_async = _by_name(ServiceProxy.service_info_async)
    get_service_status_async = _by_name(ServiceProxy.service_status_async)
    wait_service_async = _by_name(ServiceProxy.wait_service_async)
    test_service_async = _by_name(ServiceProxy.test_service_async)
    update_service_async = _by_name(ServiceProxy.update_service_async)
    patch_service_async = _by_name(ServiceProxy.patch_service_async)
    refresh_service_async = _by_name(ServiceProxy.refresh_content_async)
    restart_service_async = _by_name(ServiceProxy.restart_service_async)
    connect_service_async = _by_name(ServiceProxy.connect_service_async)
    disconnect_service_async = _by_name(ServiceProxy.disconnect_service_async)
    remove_service_async = _by_name(ServiceProxy.remove_service_async)

    add_service = blocking(add_service_async)
    list_services = blocking(list_services_async)
    list_agents = blocking(list_agents_async)
    show_config = blocking(show_config_async)
    find_service = blocking(find_service_async)
    list_tools = blocking(list_tools_async)
    search_tools = blocking(search_tools_async)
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
