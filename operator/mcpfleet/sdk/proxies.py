"""Handles on one service and on one tool."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from mcpfleet.api.info import Json, ServiceInfo
from mcpfleet.api.names import State, to_label
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import WAIT_SECONDS
from mcpfleet.sdk._sync import blocking, on_sdk_loop
from mcpfleet.sdk._views.agent import Located, Shared
from mcpfleet.sdk._views.store import View
from mcpfleet.sdk.results import CheckResult, ToolInfo, ToolResult

Arguments = Mapping[str, Any] | None
DeclaredTools = Sequence[str | Mapping[str, Any]]


@on_sdk_loop
class ToolProxy:
    def __init__(self, shared: Shared, tool: ToolInfo) -> None:
        self._shared = shared
        self._tool = tool
        self._key = tool.namespace, tool.service, tool.tool_name
        self.tool_name = tool.name
        self.service_name = tool.service_name

    def __repr__(self) -> str:
        return f"ToolProxy({self.tool_name!r})"

    def tool_info(self) -> Json:
        """The definition as it was found, with `service_name` and `original_name`."""
        return self._tool.to_dict()

    def tool_schema(self) -> Json:
        return self._tool.input_schema

    def set_redirect(self, enabled: bool = True) -> Self:
        """Makes LangChain hand this tool's result straight to the user: its `return_direct`."""
        (self._shared.redirected.add if enabled else self._shared.redirected.discard)(self._key)
        return self

    @property
    def redirected(self) -> bool:
        return self._key in self._shared.redirected

    async def tool_info_async(self) -> Json:
        return self.tool_info()

    async def tool_schema_async(self) -> Json:
        return self.tool_schema()

    async def set_redirect_async(self, enabled: bool = True) -> Self:
        return self.set_redirect(enabled)

    async def call_tool_async(
        self, arguments: Arguments = None, *, timeout: float | None = None
    ) -> ToolResult:
        return await self._shared.client.call_listed(self._tool, arguments, timeout)

    call_tool = blocking(call_tool_async)


@on_sdk_loop
class ServiceProxy:
    """Changes return True, as MCPStore's do. A failure raises."""

    def __init__(self, view: View, located: Located) -> None:
        self._view = view
        self._shared = view.shared
        self._located = located
        self._address = located.agent, located.name
        self.name = self.service_name = located.shown

    def __repr__(self) -> str:
        return f"ServiceProxy({self.name!r})"

    async def service_info_async(self) -> ServiceInfo:
        return await self._view.service(self._located)

    async def service_status_async(self) -> Json:
        info = await self.service_info_async()
        return {
            "service_name": info.name,
            "client_id": info.client_id,
            "status": info.status,
            "healthy": info.ready,
            "reason": info.reason,
            "error": info.state_metadata.error_message,
            "last_check": info.state_metadata.last_health_check,
            "response_time": info.state_metadata.response_time,
        }

    async def wait_service_async(
        self, status: str | Sequence[str] = (), timeout: float = WAIT_SECONDS
    ) -> bool:
        """Until its tools can be called, or until it is in `status`. Raises WaitTimeoutError."""
        try:
            states = [State(state) for state in ([status] if isinstance(status, str) else status)]
        except (ValueError, TypeError):
            raise errors.InvalidError(f"status is one of {', '.join(State)}, not {status!r}.") from None
        await self._shared.client.wait(*self._address, timeout, states)
        return True

    async def list_tools_async(self) -> list[ToolInfo]:
        return await self._view.tools(self._located)

    async def find_tool_async(self, tool_name: str) -> ToolProxy:
        return ToolProxy(self._shared, await self._view.find_tool(tool_name, self._located))

    async def call_tool_async(
        self, tool_name: str, args: Arguments = None, *, timeout: float | None = None
    ) -> ToolResult:
        agent, name = self._address
        if self.name != name and tool_name.startswith((f"{self.name}_", f"{to_label(self.name)}_")):
            # A store name, which the gateway does not know.
            return await (await self.find_tool_async(tool_name)).call_tool_async(args, timeout=timeout)
        return await self._shared.client.call_tool(agent, tool_name, args, name, timeout)

    async def test_service_async(self) -> CheckResult:
        """Tries a new connection now, step by step."""
        return await self._shared.client.check(*self._address)

    async def update_service_async(self, config: Mapping[str, Any]) -> bool:
        """Replaces its config."""
        from mcpfleet.sdk._views.servers import update

        await update(self._shared.client, *self._address, config, merge=False)
        return True

    async def patch_service_async(self, updates: Mapping[str, Any]) -> bool:
        """Merges `updates` into its config. None removes a key."""
        from mcpfleet.sdk._views.servers import update

        await update(self._shared.client, *self._address, updates, merge=True)
        return True

    async def refresh_content_async(self, tools: DeclaredTools | None = None) -> bool:
        """Reads the catalogue again, or serves `tools` in its place. An empty list ends that."""
        if tools is not None:
            if isinstance(tools, str | Mapping):
                raise errors.InvalidError("tools is a list of names or of definitions.")
            declared = [{"name": tool} if isinstance(tool, str) else dict(tool) for tool in tools]
            await self._shared.client.declare_tools(*self._address, declared or None)
        else:
            await self._shared.client.refresh(*self._address)
        return True

    async def restart_service_async(self) -> bool:
        await self._shared.client.restart(*self._address)
        return True

    async def connect_service_async(self) -> bool:
        """Resumes it."""
        await self._shared.client.resume(*self._address)
        return True

    async def disconnect_service_async(self) -> bool:
        """Suspends it. Calls in flight finish."""
        await self._shared.client.suspend(*self._address)
        return True

    async def remove_service_async(self) -> bool:
        """Deletes it, with the Secrets that it owns."""
        await self._shared.client.remove(*self._address)
        return True

    service_info = blocking(service_info_async)
    service_status = blocking(service_status_async)
    wait_service = blocking(wait_service_async)
    list_tools = blocking(list_tools_async)
    find_tool = blocking(find_tool_async)
    call_tool = blocking(call_tool_async)
    test_service = blocking(test_service_async)
    update_service = update_config = blocking(update_service_async)
    patch_service = patch_config = blocking(patch_service_async)
    refresh_content = blocking(refresh_content_async)
    restart_service = blocking(restart_service_async)
    connect_service = blocking(connect_service_async)
    disconnect_service = blocking(disconnect_service_async)
    remove_service = delete_service = blocking(remove_service_async)
    update_config_async = update_service_async
    patch_config_async = patch_service_async
    delete_service_async = remove_service_async
