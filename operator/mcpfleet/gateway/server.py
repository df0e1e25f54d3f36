"""The operator's gateway: the core, with sign-in, CORS, the REST views and other replicas around it."""

import re
import ssl
from collections.abc import Awaitable, Sequence
from contextlib import nullcontext

from mcpfleet.api import names
from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.core import MCP_PATH, GatewayCore, bearer_token
from mcpfleet.gateway.http.bodies import REQUEST_BYTES, RequestCharge
from mcpfleet.gateway.http.cors import Cors
from mcpfleet.gateway.http.response_writer import ResponseWriter
from mcpfleet.gateway.peers import drain_reports, forwarding, handover
from mcpfleet.gateway.peers.http_forwarder import HttpForwarder
from mcpfleet.gateway.ports import (
    Access,
    ApprovalStore,
    Audit,
    BrowserSignIn,
    Caller,
    ClassLister,
    Refused,
    Replicas,
    SignIn,
    Tracer,
)
from mcpfleet.gateway.rest import activity, login_pages, routes, views
from mcpfleet.gateway.rest.approvals import ApprovalViews
from mcpfleet.gateway.rest.can_i import CanIView
from mcpfleet.gateway.rest.classes import ClassView
from mcpfleet.gateway.rest.logins import LoginViews
from mcpfleet.gateway.rest.search import SearchView
from mcpfleet.gateway.rest.whoami import WhoAmIView
from mcpfleet.gateway.seal import Seal
from mcpfleet.net.http_connection import ServerLimits
from mcpfleet.net.http_request import Request, Response
from mcpfleet.runtime.budget import LARGE, OverBudget

_SERVICE_ACCOUNT = re.compile(f"system:serviceaccount:({names.DNS_LABEL}):")


class Gateway(GatewayCore):
    def __init__(
        self,
        fleet: Fleet,
        access: Access,
        replicas: Replicas,
        origins: Sequence[str] = (),
        audit: Audit | None = None,
        tracer: Tracer | None = None,
        approvals: ApprovalStore | None = None,
        search_model: str = "",
        sign_in: SignIn | None = None,
        limits: ServerLimits | None = None,
        browser: BrowserSignIn | None = None,
        classes: ClassLister | None = None,
    ) -> None:
        seal = Seal(replicas.key)
        self._forwarder = HttpForwarder(replicas, seal)
        super().__init__(
            fleet, access, replicas, self._forwarder, audit, tracer, approvals, search_model, limits
        )
        self._sign_in = sign_in
        self._browser = browser
        self._cors = Cors(origins)
        self._handover = handover.SessionHandover(replicas, seal, self._session_states)
        self._drain_reports = drain_reports.DrainReports(fleet, replicas, seal, self._peers.quotas)
        links, approving = self._login_links, self._approvals
        self._login_pages = login_pages.LoginPages(fleet, links, self._identify)
        self._activity = activity.ActivityViews(fleet, access, replicas, self._recorder)
        self.rest_routes = [
            *views.routes(fleet, access),
            *SearchView(fleet, access, self._searcher).routes,
            *LoginViews(fleet, access, links).routes,
            *self._activity.routes,
            *WhoAmIView(fleet, access).routes,
            *(ClassView(access, classes).routes if classes else ()),
            *CanIView(fleet, access, self._evaluator).routes,
            *(ApprovalViews(fleet, access, approving, self._recorder).routes if approving else ()),
        ]

    async def listen(self, host: str, port: int, ssl_context: ssl.SSLContext | None = None) -> None:
        # Once glibc has freed a block this large, it reuses smaller ones and stops mapping each anew.
        # Page faults were half the cost of a 10 MB result.
        bytes(31 << 20)
        await super().listen(host, port, ssl_context)

    async def adopt_sessions(self) -> None:
        """Takes over what the other replicas know of legacy sessions."""
        await self._handover.fetch()

    async def _finish_requests(self, grace: float) -> None:
        async with self._drain_reports.sending() if grace > 0 else nullcontext():
            await super()._finish_requests(grace)

    def route(self, request: Request, caller: Caller) -> Awaitable[Response]:
        if caller.endpoints:
            _check_audience(request, caller)
        if match := MCP_PATH.fullmatch(request.path):
            return self.serve(request, caller, *match.groups())
        return self._serve_rest(request, caller)

    def _without_token(self, request: Request) -> Awaitable[Response] | Response | None:
        if self._sign_in and self._sign_in.serves(request.path):
            return self._sign_in.serve(request)
        origin = request.headers.get("Origin")
        if origin is not None and (preflight := self._cors.check(request, origin)):
            return preflight
        if request.path == forwarding.PATH:
            return self._serve(self._forwarder.admit(request))
        if request.path == handover.PATH:
            return self._handover.answer(request)
        if request.path == activity.PEER_PATH:
            return self._activity.answer_peer(request)
        if request.path == drain_reports.PATH:
            return self._drain_reports.receive(request)
        if request.path == "/" and request.method == "GET":
            return routes.sign_of_life()
        if request.path.startswith(login_pages.PREFIX):
            return self._login_pages.handle(request)
        return None

    def _challenge(self, request: Request) -> str:
        if self._sign_in:
            return self._sign_in.challenge(request.path, "Authorization" in request.headers)
        return super()._challenge(request)

    async def _identify(self, request: Request) -> Caller | Response | None:
        if "Authorization" in request.headers:
            caller = await self._access.authenticate(bearer_token(request))
            _check_audience(request, caller)
            return caller
        return await self._browser.identify(request) if self._browser else None

    async def _serve_rest(self, request: Request, caller: Caller) -> Response:
        """A view may span namespaces, so the caller's own is charged."""
        account, writer = _SERVICE_ACCOUNT.match(caller.username), ResponseWriter(request)
        writer.budget = budget = self._fleet.runtime.budget(
            account[1] if account else f"user {caller.username}"
        )
        request.admit(budget)
        charge = RequestCharge(budget)
        try:
            charge.add(REQUEST_BYTES)
            response = await routes.handle(self.rest_routes, routes.RestRequest(request, caller, charge))
        finally:
            charge.release()
        if len(response.body) <= LARGE:
            return response
        try:
            return await writer.finish([response.body], response.status, response.headers)
        except OverBudget as failure:
            raise Refused(429, failure.message, 1) from None


def _check_audience(request: Request, caller: Caller) -> None:
    """The status is 401, so that the client asks its issuer for a token for this endpoint."""
    if caller.endpoints and request.path.removesuffix("/") not in caller.endpoints:
        raise Refused(401, f"The token is not accepted: its audience is the endpoint {caller.endpoints[0]}.")
