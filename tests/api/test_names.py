"""Expansion, and the mappings from free-form names to valid ones."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpfleet.api.expand import escape, expand, referenced
from mcpfleet.api.names import DNS_LABEL, ORIGINAL_NAME, service_name, to_label
from mcpfleet.api.spec import Timeouts
from mcpfleet.api.tools import tool_digest
from mcpfleet.fleet.catalogue.naming import listed_names
from tests.health.seeded import seeded

VARIABLES = {"A": "1", "B": "$(A)", "": "empty"}
TEMPLATES = st.lists(st.sampled_from(["$", "(", ")", "$(", "A", "B", "C", " "]), max_size=14).map("".join)
LABELS = st.text("ab-", min_size=1, max_size=63).filter(re.compile(DNS_LABEL).fullmatch)


def as_the_kubelet_does(text):
    done, at = "", 0
    while at < len(text):
        if text.startswith("$$", at):
            done, at = done + "$", at + 2
        elif text.startswith("$(", at) and (end := text.find(")", at)) > 0:
            done, at = done + VARIABLES.get(text[at + 2 : end], text[at : end + 1]), end + 1
        else:
            done, at = done + text[at], at + 1
    return done


@seeded
@given(TEMPLATES)
def test_expansion_follows_the_rule_of_kubernetes(text):
    assert expand(text, VARIABLES) == as_the_kubelet_does(text)


@seeded
@given(TEMPLATES)
def test_escaped_text_expands_to_itself(text):
    assert expand(escape(text), VARIABLES) == text
    assert not referenced(escape(text))


@seeded
@given(st.text(max_size=80), st.text(max_size=80))
def test_any_id_has_a_label_of_its_own_and_comes_back_as_typed(name, other):
    label = to_label(name)
    assert re.fullmatch(DNS_LABEL, label) and to_label(label) == label
    assert service_name(label, {ORIGINAL_NAME: name}) == name
    if other != name:
        assert to_label(other) != label and service_name(label, {ORIGINAL_NAME: other}) == label


@seeded
@given(
    st.lists(LABELS, min_size=2, max_size=2, unique=True),
    st.sets(st.text("ab_-. 天", min_size=1, max_size=70)),
)
def test_aliases_are_valid_distinct_and_stable(services, tools):
    ours, theirs = (listed_names(service, tools) for service in services)
    assert set(ours.values()) == tools and not ours.keys() & theirs.keys()
    for alias, tool in ours.items():
        assert re.fullmatch("[A-Za-z0-9_-]{1,64}", alias)
        assert listed_names(services[0], [tool]) == {alias: tool}


@pytest.mark.parametrize(("text", "seconds"), [("100ms", 0.1), ("1.5s", 1.5), ("1m30s", 90), ("24h", 86_400)])
def test_durations_come_back_as_they_went(text, seconds):
    timeouts = Timeouts(call=text)
    assert timeouts.call == Timeouts.model_validate(timeouts.manifest()).call == seconds


def test_a_digest_covers_the_whole_definition_but_not_its_order():
    tool = {"name": "a", "inputSchema": {"type": "object", "required": ["x"]}}
    assert tool_digest(tool) == tool_digest(
        {"inputSchema": {"required": ["x"], "type": "object"}, "name": "a"}
    )
    assert tool_digest(tool) != tool_digest(tool | {"annotations": {"readOnlyHint": True}})
