"""Which service a request is for, and what is sent to it."""

from typing import Any

from mcp.shared.inbound import encode_header_value, validate_mcp_param_headers

from mcpfleet.fleet.catalogue.directory import Unresolved
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import MAX_NAME_LENGTH, RequestContext, invalid
from mcpfleet.protocol.errors import INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError
from mcpfleet.protocol.messages import Params, value
from mcpfleet.upstream.entries import PROMPTS, TOOLS, Entry, Kind

# Only these go on. A server that reads keys in any case would take "Name" for the tool to run.
PARAMS = {
    "tools/call": ("arguments", "inputResponses"),
    "prompts/get": ("arguments", "inputResponses"),
    "resources/read": ("uri", "inputResponses"),
    "completion/complete": ("ref", "argument", "context"),
}


class Route:
    __slots__ = ("borrowed", "kind", "name", "service", "supervisor")

    def __init__(self, service: Service, kind: Kind | None, name: str) -> None:
        self.service = service
        # A borrower may edit its spec, or lose its loan, while its call is under way.
        self.supervisor, self.borrowed = service.supervisor, service.owner is not None
        self.kind = kind
        """None for what the catalogue has no say in."""
        self.name = name
        """As the service's own endpoint lists it."""

    def address(self, context: RequestContext, params: Params) -> dict[str, str]:
        """Puts the server's own name into `params`, and gives the routing headers.

        It runs after any wait for a connection, which may have changed the catalogue.
        """
        if self.kind is None:
            if context.method in ("tools/call", "prompts/get"):
                params["name"] = self.name
            return {"Mcp-Name": encode_header_value(self.name)} if context.name else {}
        entry = self.service.listing.of(self.kind).get(self.name)
        if entry is None:
            raise Unresolved("NotFound", f"{self.name!r} is no longer served. Nothing was run.")
        if context.method == "completion/complete":
            params["ref"] = {"type": "ref/prompt", "name": entry.key}
            return {}
        params["name"] = entry.key
        return entry.headers(_mirrored_arguments(entry, context) if entry.header_params else None)


def resolve(context: RequestContext) -> Route:
    """Raises `Unresolved`."""
    directory, method = context.directory, context.method
    if method == "resources/read":
        return Route(directory.resolve_uri(context.name), None, context.name)
    kind, name = TOOLS if method == "tools/call" else PROMPTS, context.name
    if method == "completion/complete":
        ref = value(context.params, "ref", dict) or {}
        key = "name" if ref.get("type") == "ref/prompt" else "uri"
        name = ref.get(key, "")
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
            raise invalid("completion/complete needs params.ref, with a prompt's name or a resource's uri.")
        if key == "uri":
            return Route(directory.resolve_uri(name), None, name)
    service, own = directory.resolve(kind, name)
    return Route(service, kind, own)


def refusal(unresolved: Unresolved, context: RequestContext) -> RpcError:
    data: Params = {"reason": unresolved.reason, "candidates": unresolved.candidates}
    if context.method.startswith("resources/") and unresolved.reason == "NotFound":
        return RpcError(RESOURCE_NOT_FOUND, str(unresolved), data | {"uri": value(context.params, "uri")})
    return RpcError(INVALID_PARAMS, str(unresolved), data)


def _mirrored_arguments(entry: Entry, context: RequestContext) -> dict[str, Any]:
    arguments = value(context.params, "arguments", dict) or {}
    schema = entry.definition["inputSchema"]
    if context.modern and (wrong := validate_mcp_param_headers(schema, arguments, context.headers)):
        raise RpcError(wrong.code, wrong.message, status=400)
    return arguments
