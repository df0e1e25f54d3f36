"""Personal credentials: a call goes on only with its caller's own login, and otherwise gets a link."""

import secrets
from collections.abc import Awaitable
from contextlib import suppress

from msgspec import Raw

from mcpfleet.api.login import LoginState, login_command
from mcpfleet.api.names import GROUP
from mcpfleet.fleet.backends.personal import LoginNeeded
from mcpfleet.fleet.personal import LOGIN_TOOL, PersonalService
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.login_links import LoginLinks
from mcpfleet.gateway.pipeline import refusals, route
from mcpfleet.gateway.pipeline.call import Call, Outcome, Result, Stage
from mcpfleet.gateway.pipeline.deadline import Overdue
from mcpfleet.protocol.errors import INTERNAL_ERROR, URL_ELICITATION_REQUIRED, JsonRpcError
from mcpfleet.protocol.messages import Fields, Params, encode, value
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure

INPUT_KEY = f"{GROUP}/login"
CONSENT_WAIT = 120
"""The most seconds that a call waits for a person who has agreed to open the link."""


class RequireLogin(Stage):
    """It comes first, since what a name means depends on the catalogue that the caller's own token reads."""

    def __init__(self, links: LoginLinks) -> None:
        self._links = links

    def applies(self, service: Service) -> bool:
        return service.settings.personal_logins

    def enter(self, call: Call) -> Awaitable[Outcome | None] | None:
        service, context = call.service, call.context
        if not isinstance(service, PersonalService):
            return None  # It is suspended or blocked, which its backend reports.
        action = _take_answer(context) if "inputResponses" in context.params else None
        call.asked_to_log_in = action is not None
        if service.has_own_catalogue and not call.route.unresolved:
            return None
        return self._log_in(call, service, action)

    async def _log_in(self, call: Call, service: PersonalService, action: str | None) -> Outcome | None:
        context, logins = call.context, service.backend.logins
        person = context.caller.username
        if not logins.credentials(person):
            await logins.reread(person)  # They may have logged in at another replica a moment ago.
        if action == "accept":
            with suppress(TimeoutError):
                await within(logins.wait_for(person), min(CONSENT_WAIT, call.route.timeout))
        _require_login(logins.state(person))
        own = context.directory.get(service.name)
        if not isinstance(own, PersonalService) or own.backend.logins is not logins:
            raise Failure("Reconfigured", "The service was changed meanwhile. Call again.")
        try:
            await within(own.backend.read_catalogue(), call.route.timeout)
        except TimeoutError:
            raise Overdue(f"It did not list your tools within {call.route.timeout:g} s.") from None
        _require_login(logins.state(person))  # It may have ended while the catalogue was read.
        if context.method == "tools/call" and _is_the_login_tool(call, own):
            text = f"You are logged in to {own.name}. List the tools again to see those that it offers you."
            return Result({"content": Raw(encode([{"type": "text", "text": text}]))})
        found = route.resolve(context)
        if found.unresolved:
            raise found.unresolved
        if found.service is not own:
            raise Failure("Reconfigured", "The service was changed meanwhile. Call again.")
        call.reroute(found)
        return None

    def ask(self, call: Call, needed: LoginNeeded, may_have_run: bool) -> Params:
        """Gives the link by URL elicitation or in a result. For other errors it raises `JsonRpcError`."""
        context, service = call.context, call.service
        url = self._links.link(service, context.caller.username, needed.scopes)
        command = login_command(service.namespace, service.name, needed.scopes)
        ran = "It may have run: check its effect before you repeat it." if may_have_run else "It was not run."
        message = (
            f"The call to the service {service.name} failed ({needed.reason}). {needed.message} {ran} "
            f"Ask the user to open {url} or to run {command}, and then call again."
        )
        # A client repeats the call by itself after an elicitation.
        if _opens_links(context) and not (may_have_run or call.asked_to_log_in):
            request = {"mode": "url", "url": url, "message": f"Log in to {service.name}, or run {command}."}
            if context.modern:
                wanted = {INPUT_KEY: {"method": "elicitation/create", "params": request}}
                return {"resultType": "input_required", "inputRequests": wanted}
            elicitations = [request | {"elicitationId": secrets.token_hex(12)}]
            raise JsonRpcError(URL_ELICITATION_REQUIRED, message, {"elicitations": elicitations})
        facts = {"reason": needed.reason, "state": service.health.state, "retryAfter": None}
        error = JsonRpcError(INTERNAL_ERROR, message, facts | {"mayHaveRun": may_have_run, "url": url})
        return refusals.as_result(call, error)


def _require_login(state: LoginState) -> None:
    if state is not LoginState.LOGGED_IN:
        raise LoginNeeded(state)


def _is_the_login_tool(call: Call, own: PersonalService) -> bool:
    asked = call.route.name
    if call.route.unresolved:
        return asked in (LOGIN_TOOL, f"{own.name}_{LOGIN_TOOL}") and LOGIN_TOOL not in own.tools
    return asked == LOGIN_TOOL and LOGIN_TOOL not in call.service.tools


def _opens_links(context: RequestContext) -> bool:
    declared = context.capabilities.get("elicitation")
    return isinstance(declared, dict) and "url" in declared and context.method != "completion/complete"


def _take_answer(context: RequestContext) -> str | None:
    """What the person answered to our elicitation. It is taken out, since the server never asked."""
    answers = value(context.params, "inputResponses", dict[str, Fields]) or {}
    if (answer := answers.pop(INPUT_KEY, None)) is None:
        return None
    del context.params["inputResponses"]
    if answers:
        context.params["inputResponses"] = Raw(encode(answers))
    return value(answer, "action", str) or "cancel"
