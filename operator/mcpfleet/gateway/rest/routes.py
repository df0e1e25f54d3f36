"""Routing of REST requests, and the envelope of their answers."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from mcpfleet.api import names
from mcpfleet.api.info import Json
from mcpfleet.fleet.directory import Unresolved
from mcpfleet.gateway.http.bodies import RequestCharge
from mcpfleet.gateway.http.response_writer import JSON_HEADERS
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.gateway.rest import openapi
from mcpfleet.net.http_request import Request, Response

AGENT = rf"/agents/(?P<namespace>{names.DNS_LABEL})"
SERVICE = rf"{AGENT}/services/(?P<name>{names.DNS_LABEL})"


class RestRequest(NamedTuple):
    http: Request
    caller: Caller
    charge: RequestCharge
    """What a large answer is counted against."""


RestRoute = tuple[str, str, Callable[..., Awaitable[tuple[Any, str]]]]
"""A method, a path and a view. From the request and the path's groups, a view gives data and a message."""


async def handle(routes: Sequence[RestRoute], request: RestRequest) -> Response:
    method, path = request.http.method, request.http.path
    if (method, path) == ("GET", "/openapi.json"):
        return _json(openapi.document())
    matches = [(it, match) for it in routes if (match := re.fullmatch(f"{it[1]}/?", path))]
    for (taken, _, view), match in matches:
        if taken == method:
            try:
                data, message = await view(request, **match.groupdict())
            except Unresolved as error:
                data = {"reason": error.reason, "candidates": error.candidates}
                status = 409 if error.reason == "Ambiguous" else 404
                return _json({"success": False, "data": data, "message": str(error)}, status)
            return _json({"success": True, "data": data, "message": message})
    if matches:
        raise Refused(405, f"This route takes {' and '.join(route[0] for route, _ in matches)}.")
    raise Refused(404, "There is no such route. MCP is at /agents/NAMESPACE/mcp; /openapi.json has the rest.")


def sign_of_life() -> Response:
    """The one answer that takes no token."""
    return _json({"success": True, "data": None, "message": "This is an mcpfleet gateway."})


def counted(items: Sequence[Any], noun: str) -> str:
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'}"


def _json(body: Json, status: int = 200) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(msgspec.json.encode(body), status, headers | JSON_HEADERS)
