"""Which service a request is for, and what is sent to it."""

import asyncio
from typing import Any

from mcpfleet.fleet.directory import Unresolved
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import MAX_NAME_LENGTH, RequestContext, invalid
from mcpfleet.gateway.pipeline.deadline import Overdue
from mcpfleet.protocol.errors import INVALID_PARAMS, RESOURCE_NOT_FOUND, JsonRpcError
from mcpfleet.protocol.headers import encode_value
from mcpfleet.protocol.messages import Params, value
from mcpfleet.protocol.param_headers import check_mirrored
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import PROMPTS, TOOLS, Entry, ListKind

# The params that reach the server. One that reads keys in any case would take "Name" for the tool to run.
PARAMS = {
    "tools/call": ("arguments", "inputResponses"),
    "prompts/get": ("arguments", "inputResponses"),
    "resources/read": ("uri", "inputResponses"),
    "completion/complete": ("ref", "argument", "context"),
}


class Unroutable(JsonRpcError):
    """The request names nothing that its caller can use, or several things."""

    def __init__(self, unresolved: Unresolved, context: RequestContext) -> None:
        code, data = INVALID_PARAMS, {"reason": unresolved.reason, "candidates": unresolved.candidates}
        if context.method.startswith("resources/") and unresolved.reason == "NotFound":
            code, data["uri"] = RESOURCE_NOT_FOUND, value(context.params, "uri")
        super().__init__(code, str(unresolved), data)
        self.reason = unresolved.reason


class Route:
    __slots__ = ("key", "kind", "name", "routed_to", "service", "timeout", "unresolved")

    def __init__(
        self, service: Service, kind: ListKind | None, name: str, unresolved: Unroutable | None = None
    ) -> None:
        self.service = service
        self.kind = kind
        """None when the name is not looked up in the catalogue."""
        self.name = name
        """As the service's own endpoint lists it."""
        self.routed_to = entry = service.listing.of(kind)[name] if kind else None
        self.key = entry.key if entry else name
        """The server's own name, or a URI. This is what is authorized, so the call goes to nothing else."""
        self.unresolved = unresolved
        """Set when the name is unknown, but this service is down and may turn out to have it."""
        self.timeout: float = service.settings.timeouts.call
        if kind is TOOLS and service.served.timeouts and name in service.tools:
            self.timeout = service.served.timeouts.get(service.tools[name].key, self.timeout)

    def address(self, context: RequestContext, params: Params) -> dict[str, str]:
        """Puts the server's own name into `params`, and gives the routing headers.

        It runs after any wait for a connection, which may have changed the catalogue.
        """
        if self.kind is None:
            if context.method in ("tools/call", "prompts/get"):
                params["name"] = self.name
            elif self.key and "uri" in params:
                params["uri"] = self.key
            elif self.key and "ref" in params:
                params["ref"] = {"type": "ref/resource", "uri": self.key}
            return {"Mcp-Name": encode_value(self.name)} if context.name else {}
        entry = self.service.listing.of(self.kind).get(self.name)
        if entry is None or entry is not self.routed_to:
            entry = self._still_authorized(entry, context)
        if context.method == "completion/complete":
            params["ref"] = {"type": "ref/prompt", "name": entry.key}
            return {}
        params["name"] = entry.key
        return entry.headers(_mirrored_arguments(entry, context) if entry.header_params else None)

    def _still_authorized(self, entry: Entry | None, context: RequestContext) -> Entry:
        """The entry in a new catalogue, unless the call was judged by something that has changed."""
        if entry is None or entry.key != self.key:
            reason = "ToolDrifted" if self.kind is TOOLS and self.key in self.service.drifted else "NotFound"
            gone = Unresolved(reason, f"{self.name!r} is no longer served. Nothing was run.")
            raise Unroutable(gone, context)
        hint_changed = self.routed_to and entry.read_only != self.routed_to.read_only
        if hint_changed and (self.service.rules or context.directory.read_only):
            raise Failure("Reconfigured", "The tool's readOnlyHint changed meanwhile. Call again.")
        return entry


def resolve(context: RequestContext) -> Route:
    """Raises `JsonRpcError`."""
    try:
        return _look_up(context)
    except Unresolved as unresolved:
        error = Unroutable(unresolved, context)
        if not unresolved.down:
            raise error from None
        return Route(unresolved.down, None, context.name[:128], error)


async def resolve_once_connected(context: RequestContext, likely: Route) -> Route:
    """Makes one attempt to connect to the service that is down, and looks the name up again."""
    try:
        async with asyncio.timeout(likely.timeout):
            await likely.service.backend.connect()
    except (Failure, TimeoutError) as error:
        if likely.service.known and likely.unresolved:
            raise likely.unresolved from None
        raise (
            error if isinstance(error, Failure) else Overdue(f"No connection in {likely.timeout:g} s.")
        ) from None
    route = resolve(context)
    if route.unresolved:
        raise route.unresolved
    return route


def _look_up(context: RequestContext) -> Route:
    directory, method = context.directory, context.method
    if method == "resources/read":
        return _to_resource(context, context.name)
    kind, name = TOOLS if method == "tools/call" else PROMPTS, context.name
    if method == "completion/complete":
        ref = context.decoded("ref", dict) or {}
        key = "name" if ref.get("type") == "ref/prompt" else "uri"
        name = ref.get(key, "")
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
            raise invalid("completion/complete needs params.ref, with a prompt's name or a resource's uri.")
        if key == "uri":
            return _to_resource(context, name)
    try:
        service, own = directory.resolve(kind, name)
    except Unresolved:
        if kind is not TOOLS or not (found := directory.resolve_for_app(name)):
            raise
        service, own = found
    if directory.read_only and own not in service.listing.read_only.of(kind):
        raise Unresolved(
            "NotReadOnly", f"{name!r} is not read-only, and this endpoint's URL has readOnly=true."
        )
    return Route(service, kind, own)


def _to_resource(context: RequestContext, uri: str) -> Route:
    service, own = context.directory.resolve_uri(uri)
    return Route(service, None, own)


def _mirrored_arguments(entry: Entry, context: RequestContext) -> dict[str, Any]:
    arguments = value(context.params, "arguments", dict) or {}
    if entry.header_params and context.modern and not context.selection.search:
        check_mirrored(entry.header_params, arguments, context.headers)
    return arguments
