"""What the operator's gateway and a bridge share: an HTTP server that authenticates callers and serves MCP.

A bridge loads all that this module imports. The operator's other features belong in `server.py`.
"""

import asyncio
import logging
import math
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Set
from http import HTTPStatus
from time import monotonic

from mcpfleet.api import names
from mcpfleet.fleet.access.evaluator import Evaluator
from mcpfleet.fleet.directory import Directory
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway import selection
from mcpfleet.gateway.approvals.approvals import Approvals
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.http.bodies import RequestCharge
from mcpfleet.gateway.http.response_writer import JSON_HEADERS, Pieces, in_pieces
from mcpfleet.gateway.login_links import LoginLinks
from mcpfleet.gateway.mcp.catalogue_methods import Answer, CachedCatalogues, CatalogueMethods
from mcpfleet.gateway.mcp.endpoint import Endpoint
from mcpfleet.gateway.mcp.search_methods import SearchMethods
from mcpfleet.gateway.mcp.streams import Streams
from mcpfleet.gateway.peers.forwarding import Forwarder
from mcpfleet.gateway.peers.peers import Peers
from mcpfleet.gateway.pipeline.dispatch import Dispatcher
from mcpfleet.gateway.pipeline.links import Links
from mcpfleet.gateway.pipeline.pipeline import Pipeline, PipelineParts
from mcpfleet.gateway.pipeline.record import Recorder
from mcpfleet.gateway.pipeline.suspended import SuspendedCalls
from mcpfleet.gateway.pipeline.tickets import Tickets
from mcpfleet.gateway.ports import (
    Access,
    ApprovalStore,
    Audit,
    Caller,
    Refused,
    Replicas,
    Tracer,
    forbidden,
)
from mcpfleet.gateway.seal import Seal
from mcpfleet.gateway.search.lazy import LazySearcher
from mcpfleet.gateway.sessions import SessionStates
from mcpfleet.gateway.tasks.creation import TaskCreator
from mcpfleet.gateway.tasks.methods import TaskMethods
from mcpfleet.gateway.tasks.notifications import TaskNotifications
from mcpfleet.gateway.tasks.registry import TaskRegistry
from mcpfleet.net.http_connection import ServerLimits
from mcpfleet.net.http_request import Request, Response
from mcpfleet.net.http_server import HttpServer
from mcpfleet.protocol import revisions
from mcpfleet.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, JsonRpcError
from mcpfleet.protocol.messages import Params, encode
from mcpfleet.runtime.budget import OverBudget

log = logging.getLogger(__name__)

_LABEL = "[a-z0-9-]{1,63}"
MCP_PATH = re.compile(f"/agents/({_LABEL})(?:/services/({_LABEL})|(/search))?/mcp/?")
_ANY_PATH = re.compile(f"/agents/({_LABEL})(?:/services/({_LABEL}))?")
_FORWARDING_MARGIN = 1 << 20


class GatewayCore(ABC):
    def __init__(
        self,
        fleet: Fleet,
        access: Access,
        replicas: Replicas,
        forwarder: Forwarder,
        audit: Audit | None = None,
        tracer: Tracer | None = None,
        approvals: ApprovalStore | None = None,
        search_model: str = "",
        limits: ServerLimits | None = None,
        catalogues: CatalogueMethods | None = None,
        make_pipeline: Callable[[PipelineParts], Pipeline] = Pipeline,
    ) -> None:
        """A bridge gives its own `catalogues` and `make_pipeline`."""
        self._fleet = fleet
        self._access = access
        self._recorder = Recorder(audit, tracer)
        seal = Seal(replicas.key)
        self._session_states = session_states = SessionStates()
        resource_links = Links(replicas)
        self.streams = Streams(fleet, resource_links)
        self.suspended = SuspendedCalls()
        self._peers = peers = Peers(fleet, replicas, forwarder)
        self._tasks = TaskRegistry(fleet)
        self._task_notifications = TaskNotifications(peers.forwarder, self.streams.deliver)
        task_creator = TaskCreator(self._tasks, self._task_notifications, seal, replicas.own)
        dispatcher = Dispatcher(
            Tickets(seal, replicas.own), self.suspended, session_states, resource_links, task_creator.exchange
        )
        self._evaluator, self._searcher = Evaluator(), LazySearcher(search_model)
        self._approvals = approving = Approvals(approvals, seal) if approvals else None
        self._login_links = links = LoginLinks(fleet, seal)
        parts = PipelineParts(
            peers,
            dispatcher,
            self._recorder,
            self.suspended,
            self._evaluator,
            approving,
            links,
            self._recheck,
        )
        pipeline, catalogues = make_pipeline(parts), catalogues or CachedCatalogues()
        self._endpoint = Endpoint(
            pipeline,
            dispatcher,
            catalogues,
            SearchMethods(pipeline, self._searcher),
            self.streams,
            session_states,
            peers,
            seal,
            TaskMethods(task_creator, parts, seal),
            self._recheck,
        )
        self._server = HttpServer(self._handle, limits)

    async def listen(self, host: str, port: int, ssl_context: ssl.SSLContext | None = None) -> None:
        await self._server.open(host, port, ssl_context)

    def start_draining(self) -> None:
        """From now on each response closes its connection, so that callers move to other replicas."""
        self._server.draining = True

    async def close(self, grace: float) -> None:
        """Calls in flight get `grace` seconds to finish."""
        self.start_draining()
        end = monotonic() + grace
        self.streams.close()
        while len(self.suspended) and monotonic() < end - grace / 2:  # Their answers must still get in.
            await asyncio.sleep(0.05)
        await self._finish_requests(end - monotonic())
        self.suspended.close()
        await self._tasks.close()
        await self._task_notifications.close()
        await self._peers.forwarder.close()
        await asyncio.gather(self._evaluator.close(), self._searcher.close())

    async def _finish_requests(self, grace: float) -> None:
        await self._server.close(grace)

    @abstractmethod
    def route(self, request: Request, caller: Caller) -> Awaitable[Response]:
        """Answers an authenticated request."""

    def _without_token(self, request: Request) -> Awaitable[Response] | Response | None:
        """Answers a request that needs no token. None for every other."""
        return None

    def _challenge(self, request: Request) -> str:
        """The WWW-Authenticate header of a 401."""
        return f'Bearer realm="{names.AUDIENCE}"'

    def serve(
        self, request: Request, caller: Caller, namespace: str, name: str | None, search: str | None = None
    ) -> Awaitable[Response]:
        """One MCP request, to an agent or to one of its services."""
        query = request.query_string
        selected = selection.parse(query, bool(search)) if query or search else selection.EVERYTHING
        return self._serve(RequestContext(request, caller, namespace, name, selected))

    async def _handle(self, request: Request) -> Response:
        caller = None
        try:
            if (answer := self._without_token(request)) is not None:
                return answer if isinstance(answer, Response) else await answer
            caller = await self._access.authenticate(bearer_token(request))
            request.admit()
            return await self.route(request, caller)
        except Refused as refused:
            return self._refuse(request, caller, refused)
        except Exception as error:
            # The exception's text is left out, since it could quote a request or a reply.
            log.error(
                "A request failed",
                exc_info=(type(error), type(error).__new__(type(error)), error.__traceback__),
            )
            if request.started:
                request.abort()
            return self._refuse(request, caller, Refused(500, "The gateway failed. Its log has more."))

    async def _serve(self, context: RequestContext) -> Response:
        request, writer = context.http, context.writer
        writer.budget = budget = self._fleet.runtime.budget(context.namespace)
        context.charge = charge = RequestCharge(budget)
        try:
            context.directory = await self._directory(context)
            request.admit(budget)
            if request.method not in ("POST", "GET", "DELETE"):
                raise Refused(405, "An MCP endpoint takes POST, GET and DELETE.")
            body = charge.take_small_body(request)
            if body is None:
                body = await charge.read_body(request, _FORWARDING_MARGIN if context.hops else 0)
            context.body = body
            if context.hops:
                self._peers.forwarder.unpack(context, body)
            del body
            request.on_silence = writer.keep_alive
            try:
                return await self._answer(context)
            except OverBudget as failure:
                if not context.recorded:
                    raise Refused(429, failure.message, 1) from None
                # A status of 429 would invite the caller to repeat a call that has run.
                facts = {"reason": failure.reason, "mayHaveRun": True}
                reply, status = self._error(context, JsonRpcError(INTERNAL_ERROR, failure.message, facts))
            return await writer.finish(reply, status)
        except Refused as refused:
            response = self._refuse(request, context.caller, refused, context)
            return await writer.finish([response.body]) if request.started else response
        finally:
            writer.close()
            if context.parked:
                context.parked.add_done_callback(lambda _: charge.release())
            else:
                charge.release()

    async def _answer(self, context: RequestContext) -> Response:
        """Raises `Refused` or `OverBudget`."""
        try:
            reply, status = _reply(context, await self._endpoint.answer(context)), 200
        except JsonRpcError as error:
            reply, status = self._error(context, error)
        if isinstance(reply, Response):
            return reply
        return context.writer.whole(reply, status) or await context.writer.finish(reply, status)

    def _error(self, context: RequestContext, error: JsonRpcError) -> tuple[Pieces, int]:
        if not context.recorded and not context.hops:
            self._recorder.refused(context.caller, context.namespace, context.only, str(error.code))
        body, status = revisions.error_for(error, context.modern)
        return [encode({"jsonrpc": "2.0", "id": context.message.id, "error": body})], status

    async def _directory(self, context: RequestContext) -> Directory:
        fleet, namespace, only = self._fleet, context.namespace, context.only
        granted = await self._access.permitted(context.caller, "call", namespace, fleet.names(namespace))
        if granted is not None and not (only in granted if only else granted):
            raise forbidden(context.caller, "call", namespace)
        _, services, read_only = context.selection
        if services is not None:
            granted = _selected(context, services, {only} if only else granted or fleet.names(namespace))
        if not only:
            return fleet.directory(namespace, granted, context.caller, read_only)
        if not fleet.get((namespace, only)):
            raise Refused(404, f"There is no service in {namespace} named {only}.")
        return fleet.single(namespace, only, context.caller, read_only)

    async def _recheck(self, context: RequestContext) -> Directory:
        await self._access.authenticate(bearer_token(context.http))
        return await self._directory(context)

    def _refuse(
        self,
        request: Request,
        caller: Caller | None,
        refused: Refused,
        context: RequestContext | None = None,
    ) -> Response:
        status = refused.status
        reason = HTTPStatus(status).phrase.title().replace(" ", "")
        where = _ANY_PATH.match(request.path)
        namespace, name = (
            (context.namespace, context.only) if context else where.groups() if where else (None, None)
        )
        self._recorder.refused(caller, namespace, name, reason)
        body: Params = {"success": False, "data": None, "message": refused.message}
        if context or MCP_PATH.fullmatch(request.path):
            code = INTERNAL_ERROR if status >= 500 else INVALID_REQUEST
            error = {"code": code, "message": refused.message, "data": {"reason": reason}}
            body = {"jsonrpc": "2.0", "id": context.message.id if context else None, "error": error}
        headers = {"WWW-Authenticate": self._challenge(request)} if status == 401 else {}
        if status == 405 and context:
            headers["Allow"] = "POST, GET, DELETE"
        if refused.retry_after is not None:
            headers["Retry-After"] = str(math.ceil(refused.retry_after))
        return Response(encode(body), status, headers | JSON_HEADERS)


def _selected(context: RequestContext, services: frozenset[str], usable: Set[str]) -> frozenset[str]:
    if unknown := services - usable:
        cause = f"There is no service {min(unknown)} for you at this endpoint in {context.namespace}."
        raise Refused(400, f"The URL's parameter services is wrong. {cause}")
    return services


def _reply(context: RequestContext, answer: Answer) -> Pieces | Response:
    if isinstance(answer, Response):
        return answer
    if isinstance(answer, dict):
        result = (
            revisions.for_modern(answer, context.method) if context.modern else revisions.for_legacy(answer)
        )
        answer = in_pieces(result, context.result_bytes)
    return [b'{"jsonrpc":"2.0","id":%b,"result":' % encode(context.message.id), *answer, b"}"]


def bearer_token(request: Request) -> str:
    # The API server's Service proxy keeps Authorization for itself.
    given = request.headers.get("Mcpfleet-Authorization") or request.headers.get("Authorization", "")
    scheme, _, token = given.partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Refused(401, f"Send a ServiceAccount token with audience {names.AUDIENCE}, as a Bearer token.")
    return token.strip()
