"""What RBAC lets a subject do."""

import asyncio
from functools import partial
from typing import Literal, NamedTuple

from mcpfleet.api.names import GROUP, PLURAL
from mcpfleet.auth.callers.reviews import ReviewPolicy, Reviews
from mcpfleet.gateway.ports import Right
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.refreshing_cache import CacheEntry, RefreshingCache

MAX_DECISIONS = 50_000
_FEW_NAMES = 8
_DENIAL_SECONDS = 2  # Short, so that a new grant works almost at once.
_OVER_BUDGET_DENIAL_SECONDS = 60
_ATTRIBUTES = {
    "call": {"verb": "create", "subresource": "call"},
    "borrow": {"verb": "create", "subresource": "borrow"},
    "get": {"verb": "get"},
    "list": {"verb": "list"},
    "update": {"verb": "update"},
}

Names = frozenset[str]


class AccessRequest(NamedTuple):
    user: str
    groups: tuple[str, ...]
    right: Right | Literal["borrow"]
    namespace: str


class Grants:
    def __init__(self, kube: Kube, policy: ReviewPolicy) -> None:
        self._kube = kube
        self._ttl, self._clock = policy.ttl, policy.clock
        self._reviews = Reviews(kube, kinds.ACCESS_REVIEW, policy)
        self._decisions: RefreshingCache[bool] = RefreshingCache(MAX_DECISIONS, self._clock)
        self._subsets: RefreshingCache[tuple[Names, Names | None]] = RefreshingCache(
            MAX_DECISIONS, self._clock
        )
        self._mentions: RefreshingCache[Names | None] = RefreshingCache(1000, self._clock)

    async def among(self, request: AccessRequest, names: Names) -> Names | None:
        """The names that are granted, or None when the right holds in the whole namespace."""
        held = self._subsets.fresh(request)
        if held and (held.value[0] is names or held.value[1] is None):
            return held.value[1]

        whole = await self.decide(request, "")
        decisions: dict[str, CacheEntry[bool]] = {}
        if not whole.value:
            candidates = sorted(await self._candidates(request.namespace, names))
            for start in range(0, len(candidates), _FEW_NAMES):
                some = candidates[start : start + _FEW_NAMES]
                answers = await asyncio.gather(*(self.decide(request, name) for name in some))
                decisions.update(zip(some, answers, strict=True))
        granted = None if whole.value else frozenset(name for name, it in decisions.items() if it.value)
        due = min(answer.refresh_at for answer in (whole, *decisions.values()))
        self._subsets.put(request, (names, granted), due - self._clock())
        return granted

    async def decide(self, request: AccessRequest, name: str) -> CacheEntry[bool]:
        return await self._decisions.get((request, name), partial(self._review, request, name))

    async def _review(self, request: AccessRequest, name: str) -> tuple[bool, float]:
        subject = request.user or request.groups[0]
        denial = (
            _OVER_BUDGET_DENIAL_SECONDS if self._reviews.over_budget(subject) else self._denial_seconds(name)
        )
        resource = {"group": GROUP, "resource": PLURAL, "namespace": request.namespace, "name": name}
        spec = {
            "user": request.user,
            "groups": request.groups,
            "resourceAttributes": resource | _ATTRIBUTES[request.right],
        }
        status = await self._reviews.ask(subject, spec)
        if not status.get("allowed") and self._decisions.last((request, name)):
            await self._require_ready()
            status = await self._reviews.ask(subject, spec)
        return (True, self._ttl) if status.get("allowed") else (False, denial)

    async def _require_ready(self) -> None:
        """Raises while the API server is starting, when it denies callers whose roles it has not read yet."""
        try:
            await self._kube.promptly(self._kube.text("/readyz/informer-sync"))
        except KubeError as error:
            if error.transient:
                raise

    def _denial_seconds(self, name: str) -> float:
        return self._ttl if name else min(self._ttl, _DENIAL_SECONDS)

    async def _candidates(self, namespace: str, names: Names) -> Names:
        """RBAC grants a single service only by naming it in a role, so the others need no review."""
        if len(names) <= _FEW_NAMES:
            return names
        try:
            scopes = [await self._mentions.get(it, partial(self._mentioned, it)) for it in ("", namespace)]
        except KubeError:
            return names
        everywhere, here = (scope.value for scope in scopes)
        return names if everywhere is None or here is None else names & (everywhere | here)

    async def _mentioned(self, namespace: str) -> tuple[Names | None, float]:
        """The names that roles mention, or None when we may not read roles."""
        try:
            roles = await self._kube.promptly(
                self._kube.list(kinds.ROLE if namespace else kinds.CLUSTER_ROLE, namespace)
            )
        except KubeError as error:
            if error.transient:
                raise
            return None, _OVER_BUDGET_DENIAL_SECONDS
        rules = (rule for role in roles for rule in role.get("rules") or ())
        ours = (rule for rule in rules if {GROUP, "*"} & set(rule.get("apiGroups", ())))
        names = frozenset(name for rule in ours for name in rule.get("resourceNames", ()))
        return names, self._denial_seconds("") if namespace else self._ttl
