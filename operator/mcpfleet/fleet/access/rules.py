"""Access rules, bound to a catalogue. They add up as RBAC's do: a use needs one rule that matches."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from mcpfleet.api.access import AccessRule, Subject
from mcpfleet.fleet.access.conditions import InvalidCondition, Verdict, compiled
from mcpfleet.fleet.catalogue.filters import ToolNames
from mcpfleet.fleet.desired import Blocked, Desired, Key
from mcpfleet.upstream.entries import PROMPTS, TEMPLATES, TOOLS, ListKind

_PARENT_SEGMENT = re.compile(r"(^|[/\\])\.\.([/\\?#]|$)")


class Identity(Protocol):
    @property
    def username(self) -> str: ...

    @property
    def groups(self) -> Sequence[str]: ...


class Subjects:
    def __init__(self, subjects: Iterable[Subject], namespace: str) -> None:
        self.given = list(subjects)
        self._groups = {it.name for it in self.given if it.kind == "Group"}
        self._users = {it.name for it in self.given if it.kind == "User"} | {
            f"system:serviceaccount:{it.namespace or namespace}:{it.name}"
            for it in self.given
            if it.kind == "ServiceAccount"
        }

    def __contains__(self, identity: Identity) -> bool:
        return identity.username in self._users or not self._groups.isdisjoint(identity.groups)


@dataclass(frozen=True, eq=False)
class Rule:
    service: Key
    index: int
    spec: AccessRule
    subjects: Subjects | None
    tools: Collection[str]
    """The server's own names."""
    prompts: Collection[str]
    resources: re.Pattern[str] | None
    """None covers them all."""

    def covers(self, kind: ListKind, key: str) -> bool:
        if kind is TOOLS or kind is PROMPTS:
            return key in (self.tools if kind is TOOLS else self.prompts)
        if self.resources is None:
            return True
        if _PARENT_SEGMENT.search(unquote(key)):  # The server may resolve it to any URI.
            return self.spec.approvers is not None and bool(self.spec.resources)
        if kind is TEMPLATES and any(
            it.startswith(key.partition("{")[0]) for it in self.spec.resources or ()
        ):
            return True
        return self.resources.match(key) is not None


class Decision(NamedTuple):
    """What one service's rules say about a call."""

    allowed_by: Rule | None
    approval_rules: Sequence[Rule]
    """The rules whose approvers may give the approval that the call needs."""


class RuleSet:
    """The rules of one McpService."""

    def __init__(
        self,
        service: Key,
        rules: Sequence[AccessRule],
        tools: ToolNames,
        prompts: ToolNames,
        read_only: Collection[str],
    ) -> None:
        self.service = service
        self.rules = [self._bind(*each, tools, prompts, read_only) for each in enumerate(rules)]

    def of(self, identity: Identity | None) -> list[Rule]:
        if identity is None:
            return []
        return [rule for rule in self.rules if rule.subjects is None or identity in rule.subjects]

    def _bind(
        self, index: int, spec: AccessRule, tools: ToolNames, prompts: ToolNames, read_only: Collection[str]
    ) -> Rule:
        everything = spec.tools is None and spec.prompts is None and spec.resources is None

        def names(known: ToolNames, globs: Sequence[str] | None) -> set[str]:
            # Where a glob could mean more or less, it asks for approval of more, and allows less.
            meant = known.denied_by if spec.approvers else known.allowed_by
            return {name for glob in (["*"] if everything else globs or ()) for name in meant(glob)}

        covered = names(tools, spec.tools)
        uris = "|".join(map(fnmatch.translate, spec.resources or ())) or "(?!)"
        return Rule(
            self.service,
            index,
            spec,
            None if spec.subjects is None else Subjects(spec.subjects, self.service[0]),
            covered.intersection(read_only) if spec.read_only else covered,
            names(prompts, spec.prompts),
            None if everything else re.compile(uris),
        )


def decide(rules: Sequence[Rule], verdicts: Mapping[str, Verdict]) -> Decision:
    """`rules` cover the call. A condition that could not be evaluated allows nothing and waives nothing."""
    allowed_by, approval_rules = None, []
    for rule in rules:
        verdict = True if rule.spec.when is None else verdicts[rule.spec.when]
        if verdict and not allowed_by:
            allowed_by = rule
        if rule.spec.approvers and verdict is not False:
            approval_rules.append(rule)
    return Decision(allowed_by, approval_rules)


def invalid_rule(rules: Sequence[AccessRule]) -> str | None:
    for index, rule in enumerate(rules):
        try:
            if rule.when:
                compiled(rule.when)
        except InvalidCondition as error:
            return f"spec.access[{index}].when is not valid: {error}. Until it is, nothing is allowed."
    return None


def checked(desired: Desired) -> Desired:
    """Blocks a service whose rules cannot be read."""
    for layer in desired.layers:
        if layer.spec.access and (message := invalid_rule(layer.spec.access)):
            message = message if layer is desired else f"In its class, {message}"
            return replace(desired, target=Blocked("InvalidAccess", message, stalled=True))
    return desired
