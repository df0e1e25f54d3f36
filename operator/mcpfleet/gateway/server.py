"""The gateway's HTTP server: who is calling, for which agent, and how the answer goes back."""

import asyncio
import logging
import math
import re
import ssl
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from time import monotonic

from aiohttp import web

from mcpfleet.api import names
from mcpfleet.fleet.directory import Directory
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.http.bodies import Bodies
from mcpfleet.gateway.http.response_writer import Pieces, in_pieces
from mcpfleet.gateway.mcp.catalogue_methods import CachedCatalogues, CatalogueMethods
from mcpfleet.gateway.mcp.endpoint import Endpoint
from mcpfleet.gateway.mcp.streams import Streams
from mcpfleet.gateway.peers import forwarding
from mcpfleet.gateway.peers.peers import Peers
from mcpfleet.gateway.pipeline.dispatch import Dispatcher
from mcpfleet.gateway.pipeline.pipeline import Pipeline
from mcpfleet.gateway.pipeline.record import Recorder
from mcpfleet.gateway.pipeline.suspended import SuspendedCalls
from mcpfleet.gateway.pipeline.tickets import Tickets
from mcpfleet.gateway.ports import Access, Audit, Caller, Refused, Replicas, Tracer, forbidden
from mcpfleet.gateway.rest import views
from mcpfleet.gateway.seal import Seal
from mcpfleet.gateway.sessions import SessionStates
from mcpfleet.net.http_server import HttpServer
from mcpfleet.protocol import revisions
from mcpfleet.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError
from mcpfleet.protocol.messages import Params, encode

log = logging.getLogger(__name__)

_LABEL = "[a-z0-9-]{1,63}"
_MCP_PATH = re.compile(f"/agents/({_LABEL})(?:/services/({_LABEL}))?/mcp/?")
_ANY_PATH = re.compile(f"/agents/({_LABEL})(?:/services/({_LABEL}))?")
_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING_MARGIN = 1 << 20


class Gateway:
    def __init__(
        self,
        fleet: Fleet,
        access: Access,
        replicas: Replicas,
        origins: Sequence[str] = (),
        audit: Audit | None = None,
        tracer: Tracer | None = None,
        catalogues: CatalogueMethods | None = None,
        make_pipeline: Callable[[Peers, Dispatcher, Recorder], Pipeline] = Pipeline,
    ) -> None:
        """A bridge gives the last two."""
        self._fleet = fleet
        self._access = access
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self._recorder = Recorder(audit, tracer)
        self._bodies = Bodies()
        seal, session_states = Seal(replicas.key), SessionStates()
        self.streams = Streams(fleet)
        self.suspended = SuspendedCalls()
        self._peers = peers = Peers(fleet, replicas, seal)
        dispatcher = Dispatcher(Tickets(seal, replicas.own), self.suspended, session_states)
        pipeline, catalogues = (
            make_pipeline(peers, dispatcher, self._recorder),
            catalogues or CachedCatalogues(),
        )
        self._endpoint = Endpoint(
            pipeline, dispatcher, catalogues, self.streams, session_states, peers, seal, self._recheck
        )
        self._server = HttpServer(self._handle)
        self.draining = False
        """Once set, each response closes its connection, so that callers move to other replicas."""

    async def listen(self, host: str, port: int, ssl_context: ssl.SSLContext | None = None) -> None:
        # Once glibc has freed a block this large, it reuses smaller ones and stops mapping each anew.
        # Page faults were half the cost of a 10 MB result.
        bytes(31 << 20)
        await self._server.open(host, port, ssl_context)

    async def close(self, grace: float) -> None:
        """Calls in flight get `grace` seconds to finish."""
        self.draining = True
        end = monotonic() + grace
        self.streams.close()
        while len(self.suspended) and monotonic() < end - grace / 2:  # Their answers must still get in.
            await asyncio.sleep(0.05)
        await self._server.close(end - monotonic())
        self.suspended.close()
        await self._peers.forwarder.close()

    def route(self, request: web.BaseRequest, caller: Caller) -> Awaitable[web.StreamResponse]:
        if match := _MCP_PATH.fullmatch(request.path):
            return self.serve(request, caller, *match.groups())
        return views.handle(request, caller, self._fleet, self._access)

    def serve(
        self, request: web.BaseRequest, caller: Caller, namespace: str, name: str | None
    ) -> Awaitable[web.StreamResponse]:
        """One MCP request, to an agent or to one of its services."""
        return self._serve(RequestContext(request, caller, namespace, name))

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        caller = forwarded = None
        try:
            if (origin := request.headers.get("Origin")) is not None:
                self._check_origin(origin)
            if request.path == forwarding.PATH:
                forwarded = self._peers.forwarder.admit(request)
                self._server.admit(request.protocol)
                response = await self._serve(forwarded)
            elif request.path == "/" and request.method == "GET":
                response = views.sign_of_life()
            else:
                caller = await self._access.authenticate(_token(request))
                self._server.admit(request.protocol)
                response = await self.route(request, caller)
        except Refused as refused:
            response = self._refuse(request, caller, refused)
        except Exception as error:
            # Its text could quote a request or a reply.
            log.error(
                "A request failed",
                exc_info=(type(error), type(error).__new__(type(error)), error.__traceback__),
            )
            response = self._refuse(request, caller, Refused(500, "The gateway failed. Its log has more."))
        if forwarded and not response.prepared:
            # Without its receipt, the other replica would take it that nothing has run here.
            response.headers.update(forwarded.writer.headers)
        if self.draining:
            response.force_close()
        return response

    async def _serve(self, context: RequestContext) -> web.StreamResponse:
        request, writer, held = context.http, context.writer, 0
        try:
            context.directory = await self._directory(context)
            if request.method not in ("POST", "GET", "DELETE"):
                raise Refused(405, "An MCP endpoint takes POST, GET and DELETE.")
            context.body = await self._bodies.read(
                request, context.namespace, _FORWARDING_MARGIN if context.hops else 0
            )
            held = len(context.body)
            if context.hops:
                self._peers.forwarder.unpack(context, context.body)
            try:
                answer, status = await self._endpoint.answer(context), 200
            except RpcError as error:
                pieces, status = self._error(context, error)
            else:
                if not isinstance(answer, (dict, list)):
                    return answer
                pieces = _result(context, answer)
            whole = writer.whole(pieces, status)
            return await writer.finish(pieces, status) if whole is None else whole
        except Refused as refused:
            return self._refuse(request, context.caller, refused, context)
        finally:
            writer.close()
            if context.parked:
                context.parked.add_done_callback(lambda _: self._bodies.release(context.namespace, held))
            else:
                self._bodies.release(context.namespace, held)

    def _error(self, context: RequestContext, error: RpcError) -> tuple[Pieces, int]:
        if not context.recorded and not context.hops:
            self._recorder.refused(context.caller, context.namespace, context.only, str(error.code))
        body, status = revisions.error_for(error, context.modern)
        return [encode({"jsonrpc": "2.0", "id": context.message.id, "error": body})], status

    async def _directory(self, context: RequestContext) -> Directory:
        fleet, namespace, only = self._fleet, context.namespace, context.only
        granted = await self._access.permitted(context.caller, "call", namespace, fleet.names(namespace))
        if granted is not None and not (only in granted if only else granted):
            raise forbidden(context.caller, "call", namespace)
        if not only:
            return fleet.directory(namespace, granted)
        if not fleet.get((namespace, only)):
            raise Refused(404, f"There is no service in {namespace} named {only}.")
        return fleet.single(namespace, only)

    async def _recheck(self, context: RequestContext) -> Directory:
        await self._access.authenticate(_token(context.http))
        return await self._directory(context)

    def _check_origin(self, origin: str) -> None:
        if origin.lower() not in self._origins and not _LOOPBACK_ORIGIN.fullmatch(origin):
            raise Refused(403, "This Origin is not allowed. An administrator lists it with --allow-origin.")

    def _refuse(
        self,
        request: web.BaseRequest,
        caller: Caller | None,
        refused: Refused,
        context: RequestContext | None = None,
    ) -> web.Response:
        status = refused.status
        reason = HTTPStatus(status).phrase.title().replace(" ", "")
        where = _ANY_PATH.match(request.path)
        namespace, name = (
            (context.namespace, context.only) if context else where.groups() if where else (None, None)
        )
        self._recorder.refused(caller, namespace, name, reason)
        body: Params = {"success": False, "data": None, "message": refused.message}
        if context or _MCP_PATH.fullmatch(request.path):
            code = INTERNAL_ERROR if status >= 500 else INVALID_REQUEST
            error = {"code": code, "message": refused.message, "data": {"reason": reason}}
            body = {"jsonrpc": "2.0", "id": context.message.id if context else None, "error": error}
        headers = {"WWW-Authenticate": f'Bearer realm="{names.AUDIENCE}"'} if status == 401 else {}
        if status == 405 and context:
            headers["Allow"] = "POST, GET, DELETE"
        if refused.retry_after is not None:
            headers["Retry-After"] = str(math.ceil(refused.retry_after))
        return web.Response(
            body=encode(body), status=status, headers=headers, content_type="application/json"
        )


def _result(context: RequestContext, answer: Params | Pieces) -> Pieces:
    if isinstance(answer, dict):
        result = (
            revisions.for_modern(answer, context.method) if context.modern else revisions.for_legacy(answer)
        )
        answer = in_pieces(result)
    return [b'{"jsonrpc":"2.0","id":%b,"result":' % encode(context.message.id), *answer, b"}"]


def _token(request: web.BaseRequest) -> str:
    # The API server's Service proxy keeps Authorization for itself.
    given = request.headers.get("Mcpfleet-Authorization") or request.headers.get("Authorization", "")
    scheme, _, token = given.partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Refused(401, f"Send a ServiceAccount token with audience {names.AUDIENCE}, as a Bearer token.")
    return token.strip()
