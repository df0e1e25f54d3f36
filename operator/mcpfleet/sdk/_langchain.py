"""A tool as LangChain sees it. Needs the `langchain` extra."""

from typing import Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import Field

from mcpfleet.sdk.errors import InvalidError, NotFoundError, RpcError
from mcpfleet.sdk.proxies import ToolProxy
from mcpfleet.sdk.results import ToolInfo, ToolResult

_FOR_THE_MODEL = (InvalidError, NotFoundError, RpcError)


class FleetTool(BaseTool):
    """Not a StructuredTool, which would take an argument named `config` for its own."""

    proxy: ToolProxy = Field(exclude=True)

    def _run(self, /, **arguments: Any) -> tuple[str, Any]:
        try:
            return _answer(self.proxy.call_tool(arguments))
        except _FOR_THE_MODEL as error:
            raise ToolException(str(error)) from error

    async def _arun(self, /, **arguments: Any) -> tuple[str, Any]:
        try:
            return _answer(await self.proxy.call_tool_async(arguments))
        except _FOR_THE_MODEL as error:
            raise ToolException(str(error)) from error


def _answer(result: ToolResult) -> tuple[str, Any]:
    if result.is_error:
        raise ToolException(result.text_output)
    return result.text_output, result.raw


def langchain_tool(tool: ToolInfo, proxy: ToolProxy) -> BaseTool:
    return FleetTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.to_openai()["function"]["parameters"],
        return_direct=proxy.redirected,
        response_format="content_and_artifact",
        handle_tool_error=True,  # The model reads the error, and can try something else.
        proxy=proxy,
    )
