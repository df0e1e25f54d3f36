"""What a service can and cannot change of its class, and the order of a rollout."""

import random

import pytest

from mcpfleet.api.class_merge import keeps_host, merged
from mcpfleet.api.expand import expand, referring_only_to
from mcpfleet.api.service_class import McpServiceClassSpec
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.classes.rollout import ClassRollout, ClassVersion
from mcpfleet.controller.inputs import Inputs


def of_class(template, own, variables=({"name": "A"}, {"name": "B"})):
    service_class = McpServiceClassSpec.model_validate({"template": template, "variables": variables})
    return service_class, merged(service_class, McpServiceSpec.model_validate({"className": "c"} | own))


def inputs_of(spec):
    inputs = Inputs(spec, {})
    inputs.read_variables()
    return inputs


def env(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


def test_only_listed_fields_are_taken_from_the_service():
    own = {"command": "other", "args": ["x"], "envFrom": [{"secretRef": {"name": "s"}}], "podTemplate": {}}
    own |= {"tools": {"declared": [{"name": "t"}]}, "egress": [], "session": "Stateless"}
    spec = of_class({"command": "server"}, own)[1]
    assert spec.model_dump() == McpServiceSpec(command="server", class_name="c").model_dump()


def test_the_template_reads_the_services_variables_and_not_the_other_way_round():
    variables = [{"name": "A"}, {"name": "B"}, {"name": "C", "default": "$(A)"}]
    template = {"command": "server"} | env(KEY="private", BOTH="$(A) $(C)")
    spec = of_class(template, env(A="$(KEY)$(HOME)", B="$(A)!"), variables)[1]
    assert inputs_of(spec).variables == {
        "A": "$(KEY)$(HOME)",
        "B": "$(KEY)$(HOME)!",
        "C": "$(A)",
        "KEY": "private",
        "BOTH": "$(KEY)$(HOME) $(A)",
    }


def test_no_text_expands_another_variable():
    rng = random.Random(1)
    for _ in range(3000):
        text = "".join(rng.choices(["$", "(", ")", "$(", "A", "KEY"], k=rng.randrange(10)))
        safe = referring_only_to(text, {"A"})
        assert expand(safe, {"A": "a", "KEY": "private"}) == expand(text, {"A": "a"})


@pytest.mark.parametrize(
    ("url", "kept", "moved"),
    [
        ("https://$(A).example.com/mcp", "acme", "other.test/"),
        ("https://$(A).example.com/mcp", "a.b", "other.test#"),
        ("$(BASE)/mcp", "acme", "other.test?"),
        ("https://example.com$(A)", "/v1/mcp", ".other.test"),
        ("https://example.com$(A)", "", "@other.test"),
        ("https://example.com:$(A)/mcp", "8443", "1@other.test"),
        ("https://user:$(A)@example.com/mcp", "word", "1@other.test/"),
        ("$(A)://example.com/mcp", "https", "https://other.test/?"),
    ],
)
def test_a_variable_cannot_move_the_url_to_another_host(url, kept, moved):
    for value in (kept, moved):
        service_class, spec = of_class({"url": url} | env(BASE="https://$(A).example.com"), env(A=value))
        assert keeps_host(service_class, inputs_of(spec).url()) == (value == kept)


def test_limits_only_go_down():
    template = {"command": "a", "limits": {"callsPerSecond": 5, "perCaller": {"callsInFlight": 2}}}
    higher = {"callsPerSecond": 9, "callsInFlight": 9000, "sessions": 99, "perCaller": {"callsInFlight": 3}}
    lower = {"callsPerSecond": 1, "callsInFlight": 4, "sessions": 2, "perCaller": {"callsInFlight": 1}}
    for own, expected in (({}, (5, None, 16, 2)), (higher, (5, 512, 16, 2)), (lower, (1, 4, 2, 1))):
        it = of_class(template, {"limits": own})[1].limits
        assert (
            it.calls_per_second,
            it.calls_in_flight,
            it.sessions,
            it.per_caller.calls_in_flight,
        ) == expected
        assert ("sessions" in it.model_fields_set) == bool(own)


def test_a_rollout_moves_one_batch_at_a_time_through_any_changes():
    rng, services = random.Random(2), {f"uid-{n}" for n in range(20)}
    rollout, latest = ClassRollout("class", ClassVersion(1, {})), 1
    for step in range(60):
        before = {uid: rollout.version_for(uid).generation for uid in services}
        if step < 40 and rng.random() < 0.3:
            latest += 1
            rollout = rollout.towards(ClassVersion(latest, {"n": latest}), services)
        rollout = ClassRollout.decoded(rollout.stepped(services, 3, step).encoded())
        moved = [uid for uid in services if rollout.version_for(uid).generation != before[uid]]
        assert len(moved) == min(3, sum(generation != latest for generation in before.values()))
        assert all(rollout.version_for(uid).generation == latest for uid in (*moved, "new"))
    assert latest > 5 and not (rollout.waiting or rollout.earlier)
