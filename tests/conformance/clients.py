"""The official clients, which make a list of requests and return the answers as JSON."""

import asyncio
import json
from pathlib import Path
from typing import NamedTuple

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.extension import advertise
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from pydantic import TypeAdapter

from tests.support.tools import TYPESCRIPT_SDKS, node, npm_packages

CLIENTS = ("typescript1", "typescript2", "python")
"""The first speaks only the legacy era. The others prefer the modern one."""
ANSWERS = {
    "elicitation/create": {"action": "decline"},
    "sampling/createMessage": {
        "role": "assistant",
        "model": "m",
        "content": {"type": "text", "text": "Paris"},
    },
    "roots/list": {"roots": [{"uri": "file:///work"}]},
}


class Visit(NamedTuple):
    client: str
    server: dict
    """A `url` with an optional `token`, or a `command` with `args`."""
    requests: list
    """Pairs of a method and its params."""
    able: dict | None = None
    """`ANSWERS`, for a client that takes input requests."""
    extensions: dict | None = None


async def answers_to(visits):
    """For each visit, the result or `{"error": ...}` of each request."""
    script = Path(__file__).with_suffix(".mjs")
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(node(), script, npm_packages(*TYPESCRIPT_SDKS), **pipes)
    for_node = [visit._asdict() for visit in visits if visit.client != "python"]
    output, _ = await process.communicate(json.dumps(for_node).encode())
    assert process.returncode == 0
    from_node = iter(json.loads(output))
    return [await _with_python(visit) if visit.client == "python" else next(from_node) for visit in visits]


async def _with_python(visit):
    def answer(method, kind):
        async def callback(*_):
            return kind.model_validate(visit.able[method])

        return callback if visit.able else None

    server = visit.server
    headers = {"Authorization": f"Bearer {server['token']}"} if "token" in server else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(
            streamable_http_client(server["url"], http_client=http)
            if "url" in server
            else StdioServerParameters(**server),
            extensions=[advertise(*each) for each in (visit.extensions or {}).items()],
            elicitation_callback=answer("elicitation/create", types.ElicitResult),
            sampling_callback=answer("sampling/createMessage", types.CreateMessageResult),
            list_roots_callback=answer("roots/list", types.ListRootsResult),
        ) as client,
    ):
        return [await _request(client, method, params) for method, params in visit.requests]


async def _request(client, method, params):
    send = {
        "tools/list": client.list_tools,
        "tools/call": client.call_tool,
        "prompts/list": client.list_prompts,
        "prompts/get": client.get_prompt,
        "resources/list": client.list_resources,
        "resources/templates/list": client.list_resource_templates,
        "resources/read": client.read_resource,
        "completion/complete": client.complete,
    }[method]
    if "ref" in params:
        reference = TypeAdapter(types.PromptReference | types.ResourceTemplateReference)
        params = params | {"ref": reference.validate_python(params["ref"])}
    try:
        return (await send(**params)).model_dump(mode="json", by_alias=True, exclude_unset=True)
    except MCPError as error:
        return {"error": {"code": error.code, "message": error.message}}
