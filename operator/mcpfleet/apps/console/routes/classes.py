"""Routes that list the McpServiceClasses, and add a service of one."""

import msgspec
from aiohttp import web

from mcpfleet.apps.console import views
from mcpfleet.apps.console.routes.base import CLIENT, answer, body_of
from mcpfleet.apps.console.routes.services import added

routes = web.RouteTableDef()


class _FromClass(msgspec.Struct, rename="camel"):
    agent: str
    name: str
    values: dict[str, str] = {}
    secret_keys: dict[str, dict[str, str]] = {}
    """By variable, the `name` and `key` of a Secret that exists."""


@routes.get("/api/classes")
async def list_classes(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    classes = await client.list_classes(request.query.get("agent") or client.namespace)
    return answer([*map(views.service_class, classes)])


@routes.post("/api/classes/{name}/services")
async def add(request: web.Request) -> web.Response:
    client, new = request.app[CLIENT], await body_of(request, _FromClass)
    where = new.agent.strip(), request.match_info["name"], new.name.strip()
    return await added(client, client.add_from_class(*where, new.values, new.secret_keys))
