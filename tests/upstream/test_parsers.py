"""Our parsers, fuzzed, and held against slow but obvious ones."""

import json
import re
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_types import Prompt, Resource, ResourceTemplate, Tool

from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import JsonRpcError, excerpt
from mcpfleet.protocol.event_stream import EventStream
from mcpfleet.protocol.lines import Lines, Overlong
from mcpfleet.upstream.entries import KINDS, Unusable
from mcpfleet.upstream.server_info import ServerInfo
from tests.health.seeded import seeded

NEWLINES = [b"\n", b"\r", b"\r\n"]
SSE = [
    *NEWLINES,
    b"\n\n",
    b"data",
    b"data:",
    b"data: ",
    b"event:",
    b"id:",
    b"retry:",
    b":",
    b" ",
    b"7",
    b"\0",
]
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=4)


def made_of(pieces, size=40):
    return st.lists(st.sampled_from(pieces), max_size=size).map(b"".join)


def json_with(*words):
    word = st.sampled_from(words)
    return st.recursive(
        SCALARS | word,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner, max_size=5),
        max_leaves=8,
    )


CUTS = st.lists(st.integers(0, 200), max_size=20)


def fed(parser, data, cuts):
    return [
        item for start, end in pairwise([0, *sorted(cuts), None]) for item in parser.feed(data[start:end])
    ]


@seeded
@given(made_of([*NEWLINES, b"a", b"bcdef", b"\x0b", b"\x85", "天".encode()]), CUTS, st.integers(1, 30))
def test_lines_do_not_depend_on_the_cuts_and_long_ones_are_marked(data, cuts, limit):
    expected = [None if len(line) > limit else line for line in re.split(b"\r\n|\r|\n", data)[:-1]]
    assert [
        None if isinstance(line, Overlong) else line for line in fed(Lines(limit), data, cuts)
    ] == expected


@seeded
@given(st.lists(st.integers(0, 5000), max_size=30))
def test_a_long_line_keeps_both_its_ends(cuts):
    [line] = fed(Lines(1000), b"start" + b"x" * 4990 + b"end\n", cuts)
    assert line.startswith(b"start") and line.endswith(b"end") and len(line) <= 512


def by_the_standard(stream):
    events, kind, data, last_id = [], b"", [], b""
    for line in re.split(b"\r\n|\r|\n", stream.removeprefix("\ufeff".encode()))[:-1]:
        name, _, text = line.partition(b":")
        text = text.removeprefix(b" ")
        if not line:
            events += [(kind or b"message", b"\n".join(data))] if data else []
            kind, data = b"", []
        elif name == b"data":
            data.append(text)
        elif name == b"event":
            kind = text
        elif name == b"id" and b"\0" not in text:
            last_id = text
    return events, last_id


@settings(seeded, max_examples=500)
@given(made_of([*SSE, "\ufeff".encode()]), CUTS)
def test_events_are_those_of_the_standard(data, cuts):
    parser = EventStream()
    assert (fed(parser, data, cuts), parser.last_id) == by_the_standard(data)


@seeded
@given(made_of([*SSE, b"x" * 30]), CUTS)
def test_after_any_events_past_the_limit_the_next_one_is_whole(data, cuts):
    events = fed(EventStream(limit=50), data + b"\n\n\ndata: next\n\n", cuts)
    assert events[-1] == (b"message", b"next")
    assert all(len(text) <= 50 or isinstance(text, Overlong) for _, text in events)


JSON_BITS = [
    *(
        bit.encode()
        for bit in [
            "{",
            "}",
            "[",
            "]",
            ",",
            ":",
            '"',
            '"id":',
            '"result":',
            '"error":',
            '"method":',
            '"params":',
            "null",
            "NaN",
            "1",
            "1e999",
            "-",
        ]
    ),
    *(rb'"\ud800"', b'"\xff"', b"\0", b"\xef\xbb\xbf", b"\xff\xfe", b'{"id":1,"result":'),
]


@settings(seeded, max_examples=500)
@given(
    made_of(JSON_BITS, 12)
    | json_with("id", "result", "error", "method", "params", "code").map(messages.encode)
)
def test_any_bytes_are_messages_or_malformed(data):
    with suppress(messages.Malformed):
        decoded = messages.decode(data)
        for message in decoded if isinstance(decoded, list) else [decoded]:
            assert type(JsonRpcError.parse(message.error).code) is int
            fields = messages.as_fields(message.result)
            assert all(isinstance(messages.value(fields, name, dict), dict | None) for name in fields)


@seeded
@given(st.dictionaries(st.text(max_size=3), json_with("a", "b"), max_size=4), st.sampled_from([0, 600_000]))
def test_a_result_is_relayed_unchanged_at_any_size(result, padding):
    message = messages.decode(json.dumps({"id": 1, "result": result}).encode() + b" " * padding)
    assert message.is_reply and json.loads(messages.encode(message.result)) == result


MODELS = list(zip(KINDS, (Tool, Prompt, Resource, ResourceTemplate), strict=True))
ENTRY_WORDS = (
    *("name", "title", "description", "inputSchema", "outputSchema", "annotations", "icons", "arguments"),
    *("type", "object", "string", "properties", "required", "x-mcp-header", "src", "size", "mimeType"),
    *("_meta", "execution", "taskSupport", "readOnlyHint", "audience", "priority", "lastModified"),
)


@pytest.mark.parametrize(("kind", "model"), MODELS)
@seeded
@given(st.dictionaries(st.sampled_from(ENTRY_WORDS), json_with(*ENTRY_WORDS), max_size=4))
def test_an_entry_is_unusable_or_pleases_a_strict_client(kind, model, fields):
    with suppress(Unusable):
        entry = kind.entry(messages.encode(fields | {kind.key: "a://b"}))
        model.model_validate_json(entry.json)
        assert kind.entry(entry.json).json == entry.json


@pytest.mark.parametrize(
    "fields",
    [
        {"icons": [{"src": "a", "sizes": "48x48"}]},
        {"icons": [{"src": "a", "theme": "blue"}]},
        {"annotations": {"priority": 5}},
        {"annotations": {"lastModified": 1}},
        {"execution": {"taskSupport": True}},
        {"arguments": [{"name": "a", "title": 1}]},
    ],
)
def test_a_wrong_detail_costs_only_its_field(fields):
    for kind, model in MODELS:
        model.model_validate_json(kind.entry(messages.encode(fields | {kind.key: "a://b"})).json)


@seeded
@given(json_with("tools", "listChanged", "name", "version"), json_with("tools", "listChanged", "name"))
def test_any_greeting_can_be_shown(info, capabilities):
    result = messages.decode(messages.encode({"id": 1, "result": {"capabilities": capabilities}})).result
    server_info = ServerInfo.of("1", info, result)
    assert all(isinstance(text, str) for text in server_info.implementation.values())
    assert all(isinstance(flags, dict) for flags in server_info.capabilities.values())


@seeded
@given(st.lists(st.text("ab天", min_size=1, max_size=9), max_size=12), st.integers(1, 40))
def test_an_excerpt_holds_no_half_word(words, length):
    kept = excerpt(" ".join(words).encode(), length).removesuffix("...").split()
    assert kept == words[: len(kept)]
