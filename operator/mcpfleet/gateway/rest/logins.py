"""The REST views of a caller's own logins to servers."""

from contextlib import suppress
from typing import Any

from yarl import URL

from mcpfleet.api.info import Json
from mcpfleet.fleet.directory import Unresolved
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.login_links import LoginLinks, logins_of
from mcpfleet.gateway.ports import Access, Caller, Refused, forbidden
from mcpfleet.gateway.rest.routes import AGENT, SERVICE, RestRequest, RestRoute, counted
from mcpfleet.net.addresses import is_loopback_url
from mcpfleet.protocol.challenges import MAX_SCOPES, SCOPE


class LoginViews:
    def __init__(self, fleet: Fleet, access: Access, links: LoginLinks) -> None:
        self._fleet = fleet
        self._access = access
        self._links = links
        self.routes: list[RestRoute] = [
            ("GET", f"{AGENT}/logins", self._list),
            ("POST", f"{SERVICE}/login", self._begin),
            ("POST", f"{SERVICE}/login/complete", self._complete),
            ("POST", f"{SERVICE}/logout", self._log_out),
        ]

    async def _list(self, request: RestRequest, namespace: str) -> tuple[Any, str]:
        caller, shown = request.caller, []
        granted = await self._access.permitted(caller, "call", namespace, self._fleet.names(namespace))
        if granted is not None and not granted:
            raise forbidden(caller, "call", namespace)
        for service in self._fleet.directory(namespace, granted):
            with suppress(Refused):
                await logins_of(service).await_first_list()
                shown.append(self._shown(service, caller))
        return shown, counted(shown, "login")

    async def _begin(self, request: RestRequest, namespace: str, name: str) -> tuple[Any, str]:
        service, query = await self._service(request, namespace, name), request.http.query
        redirect_uri, scopes = query.get("redirect_uri", ""), query.get("scope", "").split()
        # Anywhere else, a person who is sent the consent page would hand their code to its sender.
        if not _is_plain_loopback(redirect_uri):
            raise Refused(
                400, "redirect_uri must be on your own machine, such as http://127.0.0.1:8000/callback."
            )
        if len(scopes) > MAX_SCOPES or not all(map(SCOPE.fullmatch, scopes)):
            raise Refused(400, f"scope holds up to {MAX_SCOPES} OAuth scopes, with spaces between them.")
        url, ticket = await self._links.begin(service, request.caller.username, redirect_uri, scopes)
        begun = {"authorization_url": url, "ticket": ticket}
        return self._shown(service, request.caller) | begun, "Open authorization_url."

    async def _complete(self, request: RestRequest, namespace: str, name: str) -> tuple[Any, str]:
        service, query = await self._service(request, namespace, name), request.http.query
        ticket = self._links.open_ticket(service, query.get("ticket", ""))
        if not ticket or ticket.person != request.caller.username:
            raise Refused(403, "You did not begin this login, or it has expired. Begin again.")
        await self._links.finish(service, ticket, query)
        return self._shown(service, request.caller), f"You are logged in to {name}."

    async def _log_out(self, request: RestRequest, namespace: str, name: str) -> tuple[Any, str]:
        service = await self._service(request, namespace, name)
        removed = await self._links.log_out(service, request.caller.username)
        return self._shown(service, request.caller) | {"removed": removed}, f"You are logged out of {name}."

    async def _service(self, request: RestRequest, namespace: str, name: str) -> Service:
        granted = await self._access.permitted(
            request.caller, "call", namespace, self._fleet.names(namespace)
        )
        if granted is not None and name not in granted:
            raise forbidden(request.caller, "call", namespace)
        if service := self._fleet.get((namespace, name)):
            return service
        raise Unresolved("NotFound", f"There is no service in {namespace} named {name}.")

    def _shown(self, service: Service, caller: Caller) -> Json:
        logins = logins_of(service)
        return {
            "service": service.name,
            "caller": caller.username,
            "state": logins.state(caller.username),
            "server": service.backend.redactor.line(logins.origin),
            "url": self._links.link(service, caller.username),
        }


def _is_plain_loopback(text: str) -> bool:
    """Only one spelling is taken, since an issuer or a browser could read another host into an odd one."""
    with suppress(ValueError):
        url = URL(text)
        plain = text == f"http://{url.host_port_subcomponent}{url.path}" and "\\" not in text
        return len(text) <= 200 and plain and is_loopback_url(url)
    return False
