"""A view's tools in the shapes that model libraries take."""

from typing import TYPE_CHECKING

from mcpfleet.api.info import Json
from mcpfleet.sdk._sync import blocking, on_sdk_loop
from mcpfleet.sdk._views.store import View
from mcpfleet.sdk.proxies import ToolProxy

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


@on_sdk_loop
class OpenAIAdapter:
    def __init__(self, view: View) -> None:
        self._view = view

    async def list_tools_async(self) -> list[Json]:
        """The `tools` of a chat completion request. `call_tool` takes the names that the model gives back."""
        return [tool.to_openai() for tool in await self._view.tools(None)]

    list_tools = blocking(list_tools_async)


@on_sdk_loop
class LangChainAdapter:
    def __init__(self, view: View) -> None:
        try:
            from mcpfleet.sdk._langchain import langchain_tool
        except ModuleNotFoundError as error:
            raise ImportError("LangChain tools need a package: pip install langchain-core") from error
        self._view = view
        self._convert = langchain_tool

    async def list_tools_async(self) -> "list[BaseTool]":
        shared = self._view.shared
        return [self._convert(tool, ToolProxy(shared, tool)) for tool in await self._view.tools(None)]

    list_tools = blocking(list_tools_async)
