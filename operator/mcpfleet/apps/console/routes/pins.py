"""Routes that review, approve and unpin a service's tools."""

import msgspec
from aiohttp import web

from mcpfleet.api.info import pins_of
from mcpfleet.apps.console.routes.base import SERVICE, answer, body_of, target
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.pins import review

routes = web.RouteTableDef()


class _PinChoices(msgspec.Struct):
    approve: dict[str, str] = {}
    """The digest of each definition that was shown, by tool."""
    withdraw: list[str] = []


@routes.get(f"{SERVICE}/pins")
async def review_tools(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    return answer(review(await client.stored(namespace, name), await client.offered_tools(namespace, name)))


@routes.put(f"{SERVICE}/pins")
async def decide(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    decision = await body_of(request, _PinChoices)
    pins = pins_of((await client.stored(namespace, name))["spec"]) or {}
    wanted = {
        tool: digest for tool, digest in pins.items() if tool not in decision.withdraw
    } | decision.approve
    # Tools that are approved already come along, so that their definitions are kept from now on.
    offered = await client.offered_tools(namespace, name)
    approve = [tool for tool in offered if wanted.get(tool["name"]) == tool["digest"]]
    if changed := sorted(decision.approve.keys() - {tool["name"] for tool in approve}):
        raise errors.ConflictError(f"The server has changed {', '.join(changed)} again. Review it once more.")
    await client.pin(namespace, name, approve, decision.withdraw)
    return answer(None)


@routes.delete(f"{SERVICE}/pins")
async def unpin(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    await client.unpin(namespace, name)
    return answer(None)
