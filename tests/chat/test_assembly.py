import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.sdk._chat.history import Turn, size, trim
from mcpfleet.sdk._chat.reply import ModelReply
from tests.chat.pieces import assert_paired, piece

quick = settings(max_examples=100, derandomize=True, deadline=None)


def assemble(deltas):
    reply = ModelReply()
    for delta in deltas:
        reply.add({"delta": delta})
    return reply.calls()


@quick
@given(st.lists(st.dictionaries(st.text(), st.text(), max_size=2), min_size=1, max_size=4), st.randoms())
def test_calls_survive_any_splitting_and_interleaving(arguments, random):
    queues = []
    for index, value in enumerate(arguments):
        text = json.dumps(value, ensure_ascii=False)
        cuts = [0, *sorted(random.choices(range(len(text)), k=3)), len(text)]
        parts = [piece(index, arguments=text[cuts[i] : cuts[i + 1]]) for i in range(4)]
        queues.append([piece(index, f"id{index}", f"tool{index}"), *parts])
    deltas = []
    while queues := [queue for queue in queues if queue]:
        deltas.append(random.choice(queues).pop(0))

    assert [(call.id, call.name, call.arguments) for call in assemble(deltas)] == [
        (f"id{index}", f"tool{index}", value) for index, value in enumerate(arguments)
    ]


@pytest.mark.parametrize(
    "deltas",
    [
        pytest.param([piece(0, "1", "ab", '{"x":1}'), piece(0, "2", "cd", "{}")], id="one index for all"),
        pytest.param(
            [piece(None, "1", "ab", '{"x"'), piece(arguments=":1}"), piece(None, "2", "cd")], id="no index"
        ),
        pytest.param([piece(0, None, "ab", '{"x":1}'), piece(1, None, "cd", " ")], id="no ids"),
        pytest.param([piece(1, "1", "ab", '{"x":1}'), piece(5, "1", "cd", "")], id="one id for all"),
        pytest.param(
            [piece(0, "1", "ab", '{"x"'), piece(0, "", "ab", ":1}"), piece(1, "2", "cd")], id="name repeated"
        ),
        pytest.param(
            [piece(0, "1", "a"), piece(0, None, "b", {"x": 1}), piece(1, "2", "cd"), piece(2)],
            id="name split",
        ),
    ],
)
def test_the_habits_of_real_servers_give_the_same_calls(deltas):
    calls = assemble(deltas)

    assert [(call.name, call.arguments) for call in calls] == [("ab", {"x": 1}), ("cd", {})]
    assert len({call.id for call in calls} - {""}) == 2


@quick
@given(st.lists(st.lists(st.integers(1, 3), max_size=4), min_size=1, max_size=5), st.integers(0, 3000))
def test_trimming_keeps_the_question_and_never_splits_a_call_from_its_result(shape, limit):
    def round_of(count):
        ids = [f"id{index}" for index in range(count)]
        request = {"role": "assistant", "tool_calls": [{"id": each} for each in ids]}
        return [request, *({"role": "tool", "tool_call_id": each} for each in ids)]

    turns = [Turn({"role": "user", "content": n}, list(map(round_of, each))) for n, each in enumerate(shape)]
    everything = [message for turn in turns for message in turn.messages]
    least = Turn(turns[-1].question, turns[-1].rounds[-1:]).messages

    trim(turns, limit)

    kept = [message for turn in turns for message in turn.messages]
    assert_paired(kept)
    assert turns[-1].question == least[0]
    assert size(kept) <= limit or kept == least
    assert size(everything) > limit or kept == everything
