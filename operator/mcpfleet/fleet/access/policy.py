"""All the access rules on one service: its class's or its owner's, and its own."""

from collections.abc import Collection, Mapping, Sequence

from mcpfleet.fleet.access.rules import Identity, Rule, RuleSet, invalid_rule
from mcpfleet.fleet.catalogue.filters import ToolNames, too_many_globs
from mcpfleet.fleet.catalogue.listing import Listing
from mcpfleet.fleet.desired import Desired
from mcpfleet.upstream.entries import PROMPTS, TOOLS, Entry, ListKind


class AccessPolicy:
    """A use must pass each rule set."""

    def __init__(
        self,
        listing: Listing,
        all_tools: Collection[str],
        services: Sequence[tuple[Desired, Mapping[str, Entry]]],
    ) -> None:
        """`services` pairs each with the tools that it serves.

        Globs are read against `all_tools` of the server, so that a borrower's filters cannot change their
        meaning.
        """
        self.listing = listing
        served = listing.of(TOOLS).values()
        own, prompts = {*all_tools, *(entry.key for entry in served)}, listing.of(PROMPTS)
        read_only = {entry.key for entry in served if entry.read_only}
        self.rule_sets = []
        for desired, tools in services:
            if (rules := desired.spec.access) is None:
                continue
            globs = [glob for rule in rules for glob in (*(rule.tools or ()), *(rule.prompts or ()))]
            if invalid_rule(rules) or too_many_globs(globs, {*own, *prompts}):
                rules = []
            renames = {it.rename: it.name for it in desired.spec.tools.overrides if it.rename}
            renames |= {name: entry.key for name, entry in tools.items() if name != entry.key}
            names = ToolNames(desired.name, own, renames), ToolNames(desired.name, prompts, {})
            self.rule_sets.append(RuleSet(desired.key, rules, *names, read_only))

    def covering(self, identity: Identity | None, kind: ListKind, key: str) -> list[list[Rule]]:
        """From each rule set, the rules that could allow this caller to use the server's `key`."""
        return [[rule for rule in each.of(identity) if rule.covers(kind, key)] for each in self.rule_sets]

    def allows_outright(self, identity: Identity | None, kind: ListKind, key: str) -> bool:
        """For subscriptions, which can neither meet a condition nor wait for approval."""
        return all(
            any(not rule.spec.when for rule in rules) and not any(rule.spec.approvers for rule in rules)
            for rules in self.covering(identity, kind, key)
        )

    def listing_for(self, identity: Identity | None) -> Listing:
        """What some rule could allow. Callers to whom the same rules apply share one."""
        sets = tuple(tuple(each.of(identity)) for each in self.rule_sets)
        return self.listing.narrowed(
            sets, lambda kind, entry: all(any(rule.covers(kind, entry.key) for rule in it) for it in sets)
        )
