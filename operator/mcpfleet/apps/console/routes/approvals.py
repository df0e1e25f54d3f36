"""Routes that list and decide the calls that wait for approval."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from mcpfleet.api.info import Json
from mcpfleet.apps.console.feed import BOARD
from mcpfleet.apps.console.messages import in_words
from mcpfleet.apps.console.routes.base import AGENT, CLIENT, agent_of, answer, body_of
from mcpfleet.apps.console.views import has_approvers
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.client import FleetClient

routes = web.RouteTableDef()

_AGENTS_AT_ONCE = 8
_ANSWER_SECONDS = 10


class _Decision(msgspec.Struct):
    uid: str
    """That of the approval that was shown, since a later one for the same call has the same name."""
    reason: str = ""


@routes.get("/api/approvals")
async def list_approvals(request: web.Request) -> web.Response:
    """The user's approvals, oldest first, and by namespace why some could not be read."""
    client, board = request.app[CLIENT], request.app[BOARD]
    namespaces = await _with_approvers(client, board.rows.values())
    if board.status["forbidden"]:  # An approver need not have the right to list services.
        namespaces.add(client.namespace)
    approvals: list[Json] = []
    faults: dict[str, str] = {}
    turn = asyncio.Semaphore(_AGENTS_AT_ONCE)

    async def read(namespace: str) -> None:
        path = f"/agents/{namespace}/approvals"
        try:
            async with turn:
                found = await client.gateway.rest(namespace, "GET", path, _ANSWER_SECONDS)
            approvals.extend(each | {"namespace": namespace} for each in found)
        except errors.McpFleetError as error:
            # Whoever may not call an agent's services has no approvals there.
            if type(error) is not errors.ForbiddenError:
                faults[namespace] = in_words(error)

    await asyncio.gather(*map(read, namespaces))
    approvals.sort(key=lambda each: (each["created_at"], each["uid"]))
    return answer({"approvals": approvals, "faults": faults})


@routes.post(AGENT + "/approvals/{name:[-a-z0-9]+}/{action:approve|deny}")
async def decide(request: web.Request) -> web.Response:
    client, namespace = agent_of(request)
    query = urlencode(msgspec.structs.asdict(await body_of(request, _Decision)))
    path = "/agents/{}/approvals/{name}/{action}".format(namespace, **request.match_info)
    try:
        return answer(await client.gateway.rest(namespace, "POST", f"{path}?{query}"))
    except errors.RpcError as error:  # The gateway's 409: someone else has decided.
        raise errors.ConflictError(str(error)) from None


async def _with_approvers(client: FleetClient, rows: Collection[Json]) -> set[str]:
    """The namespaces that can have approvals. Only these are asked, since each takes a token of its own."""
    classes = {row["className"]: row["namespace"] for row in rows if row["className"]}
    if classes:
        with suppress(errors.McpFleetError):
            for each in await client.list_classes(min(classes.values())):
                if not has_approvers(each["spec"]["template"]):
                    classes.pop(each["metadata"]["name"], None)
    return {row["namespace"] for row in rows if row["hasApprovers"] or row["className"] in classes}
