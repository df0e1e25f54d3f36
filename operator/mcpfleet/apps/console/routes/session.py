"""Routes about the cluster and its agents."""

from aiohttp import web

from mcpfleet.apps.console.routes.base import CLIENT, answer
from mcpfleet.apps.console.snippets import snippets

routes = web.RouteTableDef()


@routes.get("/api/session")
async def session(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    if await client.gateway_only(client.namespace):
        return answer({"cluster": client.url, "agent": client.namespace, "kubeconfig": False})
    login = client.cluster.kube.login
    return answer({"cluster": login.context or login.server, "agent": client.namespace, "kubeconfig": True})


@routes.get("/api/snippets")
async def connection_snippets(request: web.Request) -> web.Response:
    return answer(await snippets(request.app[CLIENT], request.query.get("agent", "")))
