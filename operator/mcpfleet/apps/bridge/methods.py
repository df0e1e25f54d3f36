"""The MCP methods that a bridge answers differently, since its only caller is the operator.

The operator judges the catalogue and the health, so here both come straight from the process.
"""

import re
import secrets
from contextlib import suppress
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from mcpfleet.fleet.backends.base import TIMEOUT_HEADER
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.mcp.catalogue_methods import Answer
from mcpfleet.gateway.pipeline.call import Call
from mcpfleet.gateway.pipeline.route import Route
from mcpfleet.protocol import messages, revisions
from mcpfleet.protocol.errors import INTERNAL_ERROR, JsonRpcError
from mcpfleet.protocol.messages import Params
from mcpfleet.protocol.versions import MODERN_VERSIONS
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection

_PROBE_SECONDS = 300
_COOKIE = "mcpfleet-run"
"""Names the process that a connection of the operator has met, so that a quick restart hides no crash."""
_COOKIE_VALUE = re.compile(rf"\b{_COOKIE}=(\w+)")
_RESTARTED = Failure("ProcessExited", "The server was restarted. See the logs of its Pod.")


class LiveCatalogues:
    """The bridge's `CatalogueMethods`."""

    def __init__(self) -> None:
        self._runs: WeakKeyDictionary[Service, str] = WeakKeyDictionary()
        self._ends: LRUCache[str, Failure] = LRUCache(64)

    def process_ended(self, service: Service) -> None:
        if run := self._runs.pop(service, None):
            self._ends[run] = Failure(service.health.reason, service.health.message)

    async def discover(self, context: RequestContext) -> Answer:
        service, cookie = _service(context), _COOKIE_VALUE.search(context.http.headers.get("Cookie", ""))
        met = cookie and cookie[1]
        if met and met != self._runs.get(service):
            raise _not_ready(self._ends.get(met, _RESTARTED))
        connection = await _connection(service)
        run = self._runs.setdefault(service, secrets.token_hex(8))
        try:
            if not connection.excused():  # Which counts the calls of every replica.
                await connection.probe(_PROBE_SECONDS)
        except Failure as failure:
            raise _not_ready(failure) from None
        except BaseException:
            service.backend.check_soon()
            raise
        if not met:
            context.writer.headers["Set-Cookie"] = f"{_COOKIE}={run}"
        server_info = connection.server_info
        # Always listChanged: the operator's stream is how it learns of the process's end.
        capabilities = server_info.capabilities | {"tools": {"listChanged": True}}
        meta = {
            messages.SERVER_INFO_KEY: server_info.implementation,
            messages.BRIDGED_VERSION_KEY: server_info.version,
        }
        result: Params = {"supportedVersions": MODERN_VERSIONS, "capabilities": capabilities}
        instructions = {"instructions": server_info.instructions} if server_info.instructions else {}
        return result | revisions.CACHEABLE | instructions | {"_meta": meta}

    async def list(self, context: RequestContext) -> Answer:
        service = _service(context)
        connection = await _connection(service)
        params: Params = {"cursor": context.params["cursor"]} if "cursor" in context.params else {}
        try:
            return revisions.CACHEABLE | await connection.transport.request(context.method, params)
        except Failure as failure:
            raise _not_ready(failure) from None


def resolve(context: RequestContext) -> Route:
    """The operator has looked the name up already, and says how long the call may take."""
    route = Route(_service(context), None, context.name)
    with suppress(KeyError, ValueError):
        route.timeout = float(context.headers[TIMEOUT_HEADER]) + 1  # The operator's own deadline comes first.
    return route


def _service(context: RequestContext) -> Service:
    return next(iter(context.directory))


async def _connection(service: Service) -> Connection:
    try:
        return await service.backend.connect()
    except Failure as failure:
        raise _not_ready(failure) from None


def explain(call: Call, failure: Failure, may_have_run: bool) -> Params:
    raise _not_ready(failure, 502 if may_have_run else 503)


def _not_ready(failure: Failure, status: int = 503) -> JsonRpcError:
    """From 503 the operator knows that the request was not taken. Only it can redact, so nothing is cut."""
    return JsonRpcError(INTERNAL_ERROR, failure.message, {"reason": failure.reason}, status)
