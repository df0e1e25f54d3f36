"""The links with which people log in to a server as themselves, and the state of a login in progress."""

import time
from collections.abc import Mapping, Sequence

from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.ports import Refused
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.upstream.targets import HttpTarget, PersonalLogins

LINK_SECONDS = 3600
CONSENT_SECONDS = 900
_STEPS_PER_SECOND, _STEP_BURST = 0.5, 20


class LoginLink(Sealed):
    person: str
    scopes: list[str]


class LoginTicket(Sealed):
    """Held by the browser or the command that began a login, and never by the issuer."""

    person: str
    pending: bytes


def logins_of(service: Service) -> PersonalLogins:
    target = service.backend.desired.target
    if isinstance(target, HttpTarget) and target.logins:
        return target.logins
    if service.settings.personal_logins or (not isinstance(target, HttpTarget) and not service.health.ready):
        raise Refused(503, f"{service.name} cannot be used now: {service.explain(service.health.message)}")
    raise Refused(
        400, f"{service.name} takes no personal login. That needs auth.login.perCaller in its spec."
    )


class LoginLinks:
    """Its methods raise `Refused`."""

    def __init__(self, fleet: Fleet, seal: Seal) -> None:
        self._fleet = fleet
        self._seal = seal
        self._limiter = KeyedRateLimiter(_STEPS_PER_SECOND, _STEP_BURST)

    def page(self, service: Service) -> str:
        """Each service has its own, so that one's client cannot be used for another's logins."""
        return f"{self._fleet.endpoint}/logins/{service.namespace}/{service.name}"

    def link(self, service: Service, person: str, scopes: Sequence[str] = ()) -> str:
        link = LoginLink(time.time() + LINK_SECONDS, person, list(scopes))
        return f"{self.page(service)}?link={self._seal.close(link, service.desired.uid)}"

    def open_link(self, service: Service, text: str) -> LoginLink | None:
        return self._seal.open(LoginLink, text, service.desired.uid)

    async def begin(
        self, service: Service, person: str, redirect_uri: str, scopes: Sequence[str]
    ) -> tuple[str, str]:
        """Returns the consent page's URL, and the ticket that completes the login."""
        logins = self._admit(service, person)
        try:
            url, pending = await logins.begin(person, redirect_uri, scopes)
        except Failure as failure:
            raise _refused(service, failure) from None
        ticket = LoginTicket(time.time() + CONSENT_SECONDS, person, pending)
        return url, self._seal.close(ticket, logins.binding)

    def open_ticket(self, service: Service, text: str) -> LoginTicket | None:
        return self._seal.open(LoginTicket, text, logins_of(service).binding)

    async def finish(self, service: Service, ticket: LoginTicket, answer: Mapping[str, str]) -> None:
        try:
            await self._admit(service, ticket.person).finish(ticket.person, ticket.pending, answer)
        except Failure as failure:
            raise _refused(service, failure) from None

    async def log_out(self, service: Service, person: str) -> bool:
        try:
            return await self._admit(service, person).log_out(person)
        except Failure as failure:
            raise _refused(service, failure) from None

    def _admit(self, service: Service, person: str) -> PersonalLogins:
        logins = logins_of(service)
        if not self._limiter.admit((person, logins.binding)):
            raise Refused(429, "You have logged in to this service too often. Wait a few seconds.", 2)
        return logins


def _refused(service: Service, failure: Failure) -> Refused:
    is_the_answers_fault = failure.reason in (
        "StateMismatch",
        "IssuerMismatch",
        "LoginRefused",
        "TokenRefused",
    )
    message = f"The login failed ({failure.reason}). {service.explain(failure.message)}"
    return Refused(400 if is_the_answers_fault else 502, message)
