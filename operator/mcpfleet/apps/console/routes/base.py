"""What all routes share: the client, the service in the path, and JSON in and out."""

import json
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from mcpfleet.api.names import to_label
from mcpfleet.apps.console.messages import explain
from mcpfleet.configs.syntax import MAX_BYTES
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk.errors import InvalidError

T = TypeVar("T")
CLIENT = web.AppKey("client", FleetClient)
AGENT = "/api/agents/{agent}"
SERVICE = AGENT + "/services/{name}"


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        return answer({"message": f"The console takes at most {MAX_BYTES // 2**20} MiB at once."}, 413)
    except web.HTTPException:
        raise
    except Exception as error:
        status, body = explain(error)
        return answer(body, status)


def agent_of(request: web.Request) -> tuple[FleetClient, str]:
    """The client, and the namespace of the agent in the path."""
    client = request.app[CLIENT]
    return client, client.namespace_of(request.match_info["agent"])


def target(request: web.Request) -> tuple[FleetClient, str, str]:
    """The client, and the namespace and name of the service in the path."""
    return *agent_of(request), to_label(request.match_info["name"])


async def body_of(request: web.Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidError(str(error)) from None


def typed_json(text: str, shape: type[T], wanted: str) -> T:
    """Reads JSON that a user typed. It travels as text, because a browser would round large integers."""

    def refuse_constant(word: str) -> None:
        raise InvalidError(f"JSON has no {word}.")

    try:
        return msgspec.convert(json.loads(text, parse_constant=refuse_constant), shape)
    except json.JSONDecodeError as error:
        raise InvalidError(f"This is not valid JSON, at line {error.lineno}, column {error.colno}.") from None
    except (msgspec.ValidationError, RecursionError):
        raise InvalidError(f"Type {wanted}.") from None


def answer(data: Any, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), status=status, content_type="application/json")
