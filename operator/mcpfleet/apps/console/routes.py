"""The page's requests. Each is one action of the SDK."""

import asyncio
import re
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from mcpfleet.api.info import Json
from mcpfleet.api.names import STORE_AGENT, to_label
from mcpfleet.apps.console import views
from mcpfleet.apps.console.form import Form, apply_form, to_form
from mcpfleet.apps.console.snippets import snippets
from mcpfleet.configs.manifests import to_yaml
from mcpfleet.configs.reader import ClientConfigError, read_config
from mcpfleet.configs.server import ImportedServer
from mcpfleet.configs.syntax import MAX_BYTES
from mcpfleet.kube.kinds import Object
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient

T = TypeVar("T")
CLIENT = web.AppKey("client", FleetClient)
routes = web.RouteTableDef()

_SERVICE = "/api/agents/{agent}/services/{name}"
_STATUSES = {
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.InvalidError: 422,
}
_CATALOGUE = {
    "tools": {"tools": "tools/list"},
    "prompts": {"prompts": "prompts/list"},
    "resources": {"resources": "resources/list", "resourceTemplates": "resources/templates/list"},
}
# What the API server puts before a fault. The field beside it shows the value already.
_ECHOED_VALUE = re.compile(r'^Invalid value: (?:"(?:[^"\\]|\\.)*+": |[-\d.]+: )?(?:\S+ in body )?')


class _NewService(Form, kw_only=True):
    agent: str
    name: str


class _Edit(Form, kw_only=True):
    version: str


class _Declaration(msgspec.Struct):
    version: str
    tools: str | None
    """JSON text. None goes back to the server's own list."""


class _Approval(msgspec.Struct):
    version: str
    pins: dict[str, str]


class _Call(msgspec.Struct):
    tool: str
    arguments: str
    """JSON text, because a browser would round large integers."""


class _Paste(msgspec.Struct):
    agent: str
    text: str
    create: bool = False
    values: list[tuple[str, str, str]] = []
    """For placeholders: server, variable and value. This process's own environment is never used."""


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (errors.McpFleetError, ClientConfigError) as error:
        status = 422 if isinstance(error, ClientConfigError) else _STATUSES.get(type(error), 502)
        fields = {path: _ECHOED_VALUE.sub("", text) for path, text in getattr(error, "fields", {}).items()}
        return _answer({"message": str(error), "fields": fields}, status)
    except web.HTTPRequestEntityTooLarge:
        return _answer({"message": f"The console takes at most {MAX_BYTES // 2**20} MiB at once."}, 413)


@routes.get("/api/session")
async def session(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    login = client.cluster.kube.login
    return _answer({"cluster": login.context or login.server, "agent": client.namespace})


@routes.get("/api/snippets")
async def connection_snippets(request: web.Request) -> web.Response:
    return _answer(await snippets(request.app[CLIENT], request.query.get("agent", "")))


@routes.post("/api/services")
async def create(request: web.Request) -> web.Response:
    client, new = request.app[CLIENT], await _body(request, _NewService)
    spec, credentials = apply_form({}, new)
    try:
        saved = await client.save(new.agent.strip(), new.name.strip(), spec, credentials, create_only=True)
    except errors.ConflictError as error:
        raise errors.InvalidError(str(error), {"metadata.name": str(error)}) from None
    return _answer(views.row(client.info(saved)))


@routes.post("/api/import")
async def import_config(request: web.Request) -> web.Response:
    client, paste = request.app[CLIENT], await _body(request, _Paste)
    namespace, config = client.namespace_of(paste.agent.strip()), read_config(paste.text)
    servers = [await _import_one(client, paste, server) for server in config.servers]
    servers += [{"name": name, "error": cause} for name, cause in config.errors.items()]
    return _answer({"namespace": namespace, "servers": servers})


async def _import_one(client: FleetClient, paste: _Paste, server: ImportedServer) -> Json:
    agent = paste.agent.strip()
    given = {key: value for name, key, value in paste.values if name == server.name}
    credentials = server.secret_values | {key: given[key] for key in server.missing if given.get(key)}
    outcome: Json = {
        "name": server.name,
        "manifest": to_yaml([server.manifest(client.store_namespace if agent == STORE_AGENT else agent)]),
        "notes": server.notes,
        "stored": list(server.secret_values),
        "missing": {key: server.credentials[key].origin for key in server.missing},
    }
    try:
        await client.save(
            agent, server.name, server.spec, credentials, create_only=True, dry_run=not paste.create
        )
    except errors.McpFleetError as error:
        return outcome | {"error": str(error)}
    return outcome | {"created": paste.create}


@routes.get(_SERVICE)
async def show(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    resource = await client.manifests.one(client.namespace_of(agent), name)
    return _answer(views.detail(client.info(resource), resource))


@routes.get(f"{_SERVICE}/form")
async def show_form(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    resource = await client.stored(agent, name)
    return _answer(views.detail(client.info(resource), resource) | {"form": to_form(resource["spec"])})


@routes.put(_SERVICE)
async def edit(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    change = await _body(request, _Edit)
    resource = await _unchanged_since(request, change.version)
    spec, credentials = apply_form(resource["spec"], change)
    saved = await client.save(agent, name, spec, credentials, generation=resource["metadata"]["generation"])
    return _answer(views.row(client.info(saved)))


@routes.put(f"{_SERVICE}/declared")
async def declare_tools(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    declaration = await _body(request, _Declaration)
    await _unchanged_since(request, declaration.version)
    tools = None if declaration.tools is None else _decode(declaration.tools, list[Json])
    await client.declare_tools(agent, name, tools)
    return _answer(None)


@routes.get(f"{_SERVICE}/offered")
async def offered_tools(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    return _answer(await client.offered_tools(agent, name))


@routes.put(f"{_SERVICE}/pins")
async def pin_tools(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    approval = await _body(request, _Approval)
    await _unchanged_since(request, approval.version)
    await client.pin(agent, name, approval.pins)
    return _answer(None)


@routes.post(_SERVICE + "/{action:check|resume|suspend|restart|refresh|remove}")
async def act(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    return _answer(await getattr(client, request.match_info["action"])(agent, name))


@routes.post(f"{_SERVICE}/call")
async def call(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    asked = await _body(request, _Call)
    arguments = _decode(asked.arguments, Json)
    return _answer(views.result(await client.call_tool(agent, asked.tool, arguments, service=name)))


@routes.get(_SERVICE + "/catalogue/{kind:tools|prompts|resources}")
async def catalogue(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    methods = _CATALOGUE[request.match_info["kind"]].items()
    lists = (client.gateway.list_all(agent, method, key, name) for key, method in methods)
    return _answer([item for items in await asyncio.gather(*lists) for item in items])


@routes.get(f"{_SERVICE}/events")
async def events(request: web.Request) -> web.Response:
    client, agent, name = _target(request)
    found = map(views.event, await client.resources.events(agent, name))
    return _answer(sorted(found, key=lambda event: event["time"], reverse=True))


def _target(request: web.Request) -> tuple[FleetClient, str, str]:
    client = request.app[CLIENT]
    return client, client.namespace_of(request.match_info["agent"]), to_label(request.match_info["name"])


async def _unchanged_since(request: web.Request, version: str) -> Object:
    client, agent, name = _target(request)
    resource = await client.stored(agent, name)
    if views.version(resource) != version:
        raise errors.ConflictError("Someone else changed this service after you opened it.")
    return resource


async def _body(request: web.Request, shape: type[T]) -> T:
    return _decode(await request.read(), shape)


def _decode(text: bytes | str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise errors.InvalidError(str(error)) from None


def _answer(data: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), status=status, content_type="application/json")
