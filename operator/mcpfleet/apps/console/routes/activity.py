"""Routes that show a service's recent calls and its server's log."""

from aiohttp import web

from mcpfleet.apps.console.routes.base import SERVICE, answer, target

routes = web.RouteTableDef()


@routes.get(f"{SERVICE}/calls")
async def recent_calls(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    only = request.query.get("only")
    return answer(await client.activity.calls(namespace, name, slow=only == "slow", failed=only == "failed"))


@routes.get(f"{SERVICE}/logs")
async def logs(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    return answer(await client.activity.logs(namespace, name, previous="previous" in request.query))
