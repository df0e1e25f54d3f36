"""Authorization by `spec.access`, which narrows what RBAC has granted."""

from collections.abc import Awaitable

from mcpfleet.fleet.access.conditions import AmbiguousArguments, Verdict
from mcpfleet.fleet.access.evaluator import Evaluator
from mcpfleet.fleet.access.rules import Rule, decide
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.pipeline.call import ApprovalNeed, Call, Stage
from mcpfleet.gateway.pipeline.refusals import Denied
from mcpfleet.gateway.ports import Caller
from mcpfleet.upstream.entries import RESOURCES, TEMPLATES


def variables(caller: Caller, tool: str) -> dict[str, object]:
    """What a condition sees besides the arguments."""
    name = caller.username
    return {"tool": tool, "caller": {"name": name, "username": name, "groups": list(caller.groups)}}


class Authorize(Stage):
    def __init__(self, evaluator: Evaluator, can_approve: bool) -> None:
        self._can_approve = can_approve
        self._evaluator = evaluator

    def applies(self, service: Service) -> bool:
        return bool(service.rules)

    def enter(self, call: Call) -> Awaitable[None] | None:
        context, route, service = call.context, call.route, call.service
        completing = context.method == "completion/complete"
        kind = route.kind or (TEMPLATES if completing else RESOURCES)
        covering = service.policy.covering(context.caller, kind, route.key)
        if not all(covering):
            raise Denied("AccessDenied", "No rule in its spec.access lets you use this.")
        if completing:
            return None
        expressions = tuple([rule.spec.when for rules in covering for rule in rules if rule.spec.when])
        if not expressions:
            self._decide(call, covering, {})
            return None
        arguments = bytes(context.params.get("arguments", b"{}")) if route.kind else b"{}"
        try:
            verdicts = self._evaluator.evaluate(
                context.namespace, expressions, arguments, variables(context.caller, route.key)
            )
        except AmbiguousArguments as error:
            raise ambiguous(error) from None
        if not isinstance(verdicts, list):
            return self._decide_later(call, covering, expressions, verdicts)
        self._decide(call, covering, dict(zip(expressions, verdicts, strict=True)))
        return None

    async def _decide_later(
        self,
        call: Call,
        covering: list[list[Rule]],
        expressions: tuple[str, ...],
        verdicts: Awaitable[list[Verdict]],
    ) -> None:
        try:
            self._decide(call, covering, dict(zip(expressions, await verdicts, strict=True)))
        except AmbiguousArguments as error:
            raise ambiguous(error) from None

    def _decide(self, call: Call, covering: list[list[Rule]], verdicts: dict[str, Verdict]) -> None:
        for rules in covering:
            allowed_by, approval_rules = decide(rules, verdicts)
            if not allowed_by or (approval_rules and not self._can_approve):
                failed = " A condition could not be evaluated, as when an argument is missing."
                message = "No rule in its spec.access allows these arguments."
                raise Denied("AccessDenied", message + (failed if None in verdicts.values() else ""))
            if approval_rules:
                approvers = [subject for rule in approval_rules for subject in rule.spec.approvers or ()]
                # A class and its service may ask the same people, and an approval is used only once.
                if (need := ApprovalNeed(allowed_by.service, approvers)) not in call.approval_needs:
                    call.approval_needs += (need,)


def ambiguous(error: AmbiguousArguments) -> Denied:
    return Denied("AmbiguousArguments", f"{error}, so the access rules cannot judge the call.")
