"""Routes that list and use a service's tools, prompts and resources."""

import asyncio
import json
from contextlib import suppress

import msgspec
from aiohttp import web

from mcpfleet.api.info import Json, pins_of
from mcpfleet.api.names import short_hash
from mcpfleet.apps.console import views
from mcpfleet.apps.console.routes.base import AGENT, SERVICE, agent_of, answer, body_of, target, typed_json
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.pins import approved_definitions

routes = web.RouteTableDef()

_LISTS = {
    "tools": {"tools": "tools/list"},
    "prompts": {"prompts": "prompts/list"},
    "resources": {"resources": "resources/list", "resourceTemplates": "resources/templates/list"},
}
_MOST_FOUND = 20
_EXAMPLE = {"name": "search", "description": "What it does", "inputSchema": {"type": "object"}}


class _Use(msgspec.Struct):
    name: str
    """A tool's or prompt's name, or a resource's URI."""
    arguments: str = "{}"


class _Declaration(msgspec.Struct):
    version: str
    tools: str | None
    """JSON text. None goes back to the server's own list."""


@routes.get(SERVICE + "/catalogue/{kind:tools|prompts|resources}")
async def catalogue(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    methods = _LISTS[request.match_info["kind"]].items()
    lists = (client.gateway.list_all(namespace, method, key, name) for key, method in methods)
    return answer([item for items in await asyncio.gather(*lists) for item in items])


@routes.get(f"{AGENT}/search")
async def search_tools(request: web.Request) -> web.Response:
    client, namespace = agent_of(request)
    found = await client.search_tools(namespace, request.query.get("query", ""), _MOST_FOUND)
    return answer([*map(views.found_tool, found)])


@routes.post(f"{SERVICE}/call")
async def call_tool(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    use = await body_of(request, _Use)
    return answer(views.result(await client.call_tool(namespace, use.name, _arguments(use), service=name)))


@routes.post(f"{SERVICE}/prompt")
async def get_prompt(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    use = await body_of(request, _Use)
    params = {"name": use.name, "arguments": _arguments(use)}
    return answer(views.prompt(_complete(await client.gateway.rpc(namespace, "prompts/get", params, name))))


@routes.post(f"{SERVICE}/resource")
async def read_resource(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    params = {"uri": (await body_of(request, _Use)).name}
    return answer(
        views.contents(_complete(await client.gateway.rpc(namespace, "resources/read", params, name)))
    )


@routes.get(f"{SERVICE}/declared")
async def draft_declaration(request: web.Request) -> web.Response:
    """The text to start from. On a pinned service, it has the approved definitions."""
    client, namespace, name = target(request)
    service = await client.stored(namespace, name)
    tools = _declared(service)
    if tools is None:
        offered = []
        with suppress(errors.UnavailableError, errors.ForbiddenError):  # That is what declaring is for.
            offered = await client.offered_tools(namespace, name)
        approved = approved_definitions(service, offered) if pins_of(service["spec"]) else {}
        tools = [approved.get(tool["name"]) or tool["definition"] for tool in offered] or [_EXAMPLE]
    return answer({"version": _version(service), "text": json.dumps(tools, indent=2, ensure_ascii=False)})


@routes.put(f"{SERVICE}/declared")
async def declare_tools(request: web.Request) -> web.Response:
    client, namespace, name = target(request)
    declaration = await body_of(request, _Declaration)
    if (version := _version(await client.stored(namespace, name))) != declaration.version:
        message = (
            "Someone else changed the declared tools meanwhile. Press the button again to replace theirs."
        )
        return answer({"message": message, "version": version}, 409)
    text = declaration.tools
    tools = None if text is None else typed_json(text, list[Json], "a JSON list with an object for each tool")
    await client.declare_tools(namespace, name, tools)
    return answer(None)


def _arguments(use: _Use) -> Json:
    return typed_json(use.arguments, Json, 'the arguments as a JSON object, such as {"name": "value"}')


def _complete(result: Json) -> Json:
    if result.get("resultType") == "input_required":
        raise errors.RpcError("The server asked a question, which the console cannot answer.")
    return result


def _declared(service: Object) -> list[Json] | None:
    declared: list[Json] | None = (service["spec"].get("tools") or {}).get("declared")
    return declared


def _version(service: Object) -> str:
    """Changes with the declared tools, and with nothing else."""
    return short_hash(json.dumps(_declared(service), sort_keys=True))
