"""The state machine and backoff, on a clock that the test moves."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpfleet.api.names import State
from mcpfleet.health.machine import CONDITIONS, TRANSITIONS, diagram
from mcpfleet.health.tracker import Health
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.token_bucket import TokenBucket
from tests.health.seeded import seeded

ROOT = Path(__file__).parents[2]
DOWN = Failure("ConnectionRefused", "Start it.")
EVENTS = {
    "connected": lambda health: health.connected(2),
    "call": lambda health: health.passed(),
    "miss": lambda health: health.check_failed(DOWN, 5, 2) and health.lost(DOWN, 5, 300),
    "refused": lambda health: health.attempt_failed(DOWN, 1, 3, 300),
    "throttled": lambda health: health.postponed(DOWN, 9),
    "waiting": lambda health: health.blocked(DOWN, stalled=False),
    "stalled": lambda health: health.blocked(DOWN, stalled=True),
    "idle": Health.idle,
    "reset": Health.reset,
    "suspend": Health.suspend,
    "drained": Health.drained,
}


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.mark.parametrize(
    ("events", "state"),
    [
        ("", "initializing"),
        ("throttled", "initializing"),
        ("connected idle throttled", "reconnecting"),
        ("connected miss", "warning"),
        ("connected miss call miss", "warning"),
        ("connected miss miss", "reconnecting"),
        ("refused refused", "reconnecting"),
        ("refused refused refused", "unreachable"),
        ("refused refused refused connected", "healthy"),
        ("refused refused refused reset refused", "reconnecting"),
        ("connected waiting", "initializing"),
        ("stalled", "unreachable"),
        ("connected suspend call", "disconnecting"),
        ("connected suspend drained refused suspend", "disconnected"),
        ("suspend drained stalled", "unreachable"),
    ],
)
def test_stories(events, state):
    health = Health(Clock())
    for event in events.split():
        EVENTS[event](health)
    assert health.state == state


@seeded
@given(st.lists(st.tuples(st.sampled_from(list(EVENTS)), st.floats(0.1, 60)), max_size=50))
def test_what_holds_after_any_events(events):
    health = Health(clock := Clock(), chance=lambda: 0.5)
    for event, seconds in events:
        clock.now += seconds
        before, entered = health.state, health.entered
        EVENTS[event](health)
        assert health.entered == (entered if health.state is before else clock.now)
        assert not (health.consecutive_failures and health.consecutive_successes)
        assert health.reason.isalpha() and health.reason[0].isupper() and health.message
        if health.state is State.HEALTHY:
            assert not (health.failing or health.consecutive_failures or health.next_retry)
        if health.state in (State.WARNING, State.RECONNECTING, State.UNREACHABLE):
            assert health.failing
        if before is State.DISCONNECTED and event not in ("reset", "waiting", "stalled"):
            assert (health.state, health.reason) == (before, "Suspended")
        if health.next_retry and health.state is State.RECONNECTING:
            assert health.next_retry - clock.now <= 30


def test_waits_double_up_to_30_s_and_to_max_delay_once_unreachable():
    health = Health(Clock(), chance=lambda: 0)
    waits = [health.attempt_failed(DOWN, 1, 8, 300) for _ in range(11)]
    assert waits == [1, 2, 4, 8, 16, 30, 30, 128, 256, 300, 300]
    assert health.reconnects == 10


def test_a_crash_loop_backs_off_and_a_long_life_starts_over():
    health, waits = Health(clock := Clock(), chance=lambda: 0), []
    for life in (1, 1, 1, 1, 60):
        health.connected(1)
        clock.now += life
        waits.append(health.lost(DOWN, 0, 300))
    assert waits == [1, 2, 4, 8, 1]


def test_latency_is_smoothed_over_probes_and_not_over_calls():
    health = Health(Clock())
    health.connected(10)
    health.passed(20)
    health.passed()
    assert (health.response_time_ms, health.last_response_time_ms) == (13, 20)


@seeded
@given(st.integers(0, 10**6), st.floats(0.1, 86_400), st.floats(0, 1))
def test_backoff_grows_within_its_bounds(failures, longest, chance):
    wait = backoff(failures, longest, lambda: chance)
    assert 0.75 * min(1, longest) <= wait <= longest
    assert wait <= backoff(failures + 1, longest, lambda: chance) <= 2 * wait


@seeded
@given(st.lists(st.floats(0, 2), max_size=60), st.floats(0.1, 10), st.integers(1, 5))
def test_a_bucket_admits_no_more_than_its_burst_and_rate(gaps, rate, burst):
    bucket, now, admitted = TokenBucket(rate, burst), 0, 0
    for gap in gaps:
        now += gap
        if not bucket.wait(now):
            bucket.take()
            admitted += 1
        assert 1 <= admitted <= burst + now * rate + 1e-6


def test_every_state_can_be_reached_and_kstatus_reads_it_rightly():
    assert {to for row in TRANSITIONS.values() for to in row.values()} == set(State) == set(CONDITIONS)
    for conditions in CONDITIONS.values():
        unfinished = conditions.keys() & {"Reconciling", "Stalled"}
        assert len(unfinished) == (conditions.get("Ready") is False)


def test_the_diagram_in_the_docs_is_current():
    page = (ROOT / "docs/reference/states.md").read_text()
    assert f"```mermaid\n{diagram()}\n```" in page, f"Put this in docs/reference/states.md:\n{diagram()}"


def test_every_reason_of_a_connection_is_in_the_docs():
    packages = [ROOT / "operator/mcpfleet" / name for name in ("protocol", "net", "upstream")]
    source = "".join(path.read_text() for package in packages for path in package.rglob("*.py"))
    reasons = set(re.findall(r'(?:Failure|NotTaken|Throttled|WrongEndpoint)\(\s*"(\w+)"', source))
    page = (ROOT / "docs/reference/states.md").read_text()
    assert len(reasons) > 20 and [reason for reason in reasons if f"`{reason}`" not in page] == []
