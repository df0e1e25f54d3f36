"""The REST view that says whether a caller may call a tool, and which rule decides."""

from typing import Any

from mcpfleet.api.info import Json
from mcpfleet.fleet.access.conditions import AmbiguousArguments, Verdict
from mcpfleet.fleet.access.evaluator import Evaluator
from mcpfleet.fleet.access.rules import Rule, decide
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.pipeline.authorize import variables
from mcpfleet.gateway.ports import Access, Caller, Refused, forbidden
from mcpfleet.gateway.rest.routes import AGENT, RestRequest, RestRoute
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.upstream.entries import TOOLS

_ABOUT_OTHERS_PER_SECOND, _ABOUT_OTHERS_BURST = 2, 20
_SEVERITY = ("no", "depends", "with approval", "yes")


class CanIView:
    def __init__(self, fleet: Fleet, access: Access, evaluator: Evaluator) -> None:
        self._fleet = fleet
        self._access = access
        self._evaluator = evaluator
        self._limiter = KeyedRateLimiter(_ABOUT_OTHERS_PER_SECOND, _ABOUT_OTHERS_BURST)
        self.routes: list[RestRoute] = [("GET", f"{AGENT}/can-i", self._can_i)]

    async def _can_i(self, request: RestRequest, namespace: str) -> tuple[Any, str]:
        query, names = request.http.query, self._fleet.names(namespace)
        if not (tool := query.get("tool")):
            raise Refused(400, "The parameter `tool` names the tool.")
        subject = await self._subject(request, namespace)
        granted = await self._access.permitted(subject, "call", namespace, names)
        prefix = tool.partition("_")[0]
        if granted is not None and (not granted or (prefix in names and prefix not in granted)):
            return _answer("no", [forbidden(subject, "call", namespace).message])
        service, name = self._fleet.directory(namespace, granted, subject).resolve(TOOLS, tool)
        if not service.rules:
            return _answer("yes", [f"RBAC allows it, and {service.name} has no spec.access."])
        key, arguments = service.tools[name].key, query.get("arguments")
        answers = []
        ruled = [layer for layer in service.layers if layer.spec.access is not None]
        for layer, rules in zip(ruled, service.policy.covering(subject, TOOLS, key), strict=True):
            expressions = tuple(rule.spec.when for rule in rules if rule.spec.when)
            verdicts: dict[str, Verdict] | None = {} if not expressions else None
            if expressions and arguments is not None:
                verdicts = await self._verdicts(service, expressions, arguments, variables(subject, key))
            other = "its owner" if service.owner else "its class"
            answers.append(_judge(rules, verdicts, service.name, None if layer is service.desired else other))
        return _answer(min((it for it, _ in answers), key=_SEVERITY.index), [why for _, why in answers])

    async def _subject(self, request: RestRequest, namespace: str) -> Caller:
        """Only those who may write a namespace's rules may ask about others."""
        caller, query = request.caller, request.http.query
        if not (user := query.get("user")):
            return caller
        if await self._access.permitted(caller, "update", namespace, frozenset()) is not None:
            raise forbidden(caller, "update", namespace)
        if not self._limiter.admit(namespace):
            raise Refused(
                429, f"A namespace may ask about others {_ABOUT_OTHERS_PER_SECOND} times a second.", 1
            )
        groups = ["system:authenticated", *query.get("groups", "").splitlines()]
        if user.startswith("system:serviceaccount:"):
            groups += ["system:serviceaccounts", f"system:serviceaccounts:{user.split(':')[2]}"]
        return Caller(user, groups=tuple(groups))

    async def _verdicts(
        self, service: Service, expressions: tuple[str, ...], arguments: str, given: Json
    ) -> dict[str, Verdict]:
        try:
            found = self._evaluator.evaluate(service.namespace, expressions, arguments.encode(), given)
            return dict(zip(expressions, found if isinstance(found, list) else await found, strict=True))
        except AmbiguousArguments as error:
            raise Refused(400, f"{error}.") from None
        except Throttled as failure:
            raise Refused(429, failure.message, failure.retry_after) from None


def _judge(
    rules: list[Rule], verdicts: dict[str, Verdict] | None, service: str, other: str | None
) -> tuple[str, str]:
    """`verdicts` is None when there are conditions, and no arguments to try them on.

    `other` says whose the rules are, if they are not the service's own.
    """

    def named(rule: Rule) -> str:
        return f"A rule of {other}" if other else f"spec.access[{rule.index}] of {service}"

    def condition(rule: Rule) -> str:
        return f"{named(rule)} has a condition" + ("" if other else f" ({rule.spec.when})")

    conditional = [rule for rule in rules if rule.spec.when]
    if verdicts is None:
        verdicts = dict.fromkeys((rule.spec.when or "" for rule in conditional), False)
        if not decide(rules, verdicts).allowed_by or any(rule.spec.approvers for rule in conditional):
            return "depends", "; ".join(map(condition, conditional)) + ". Give the arguments to try them."
    allowed_by, approval_rules = decide(rules, verdicts)
    if not allowed_by:
        outcomes = {False: "is false", None: "cannot be evaluated"}
        tried = [
            f"{condition(rule)}, which {outcomes[verdicts[rule.spec.when or '']]}." for rule in conditional
        ]
        return "no", " ".join(tried) or f"No rule of {other or service} covers this caller and tool."
    if approval_rules:
        approvers = ", ".join(it.name for rule in approval_rules for it in rule.spec.approvers or ())
        return "with approval", f"{named(approval_rules[0])} asks for approval by {approvers}."
    return "yes", f"{named(allowed_by)} allows it."


def _answer(answer: str, reasons: list[str]) -> tuple[Any, str]:
    return {"answer": answer, "reasons": reasons}, " ".join(reasons)
