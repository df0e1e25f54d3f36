"""A caller's JSON arrives as it was sent or is refused. In a server's, only the offending token changes."""

import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import INVALID_REQUEST, JsonRpcError
from mcpfleet.protocol.requests import MAX_PARAMS, decode_request
from mcpfleet.upstream.entries import TOOLS
from tests.health.seeded import seeded

# Each piece is a pair: what is sent, and what that must become in a reply.
IN_STRINGS = [
    *((text, text) for text in (b"a", b"NaN", b"-Infinity", rb"\\", rb"\"", b"ud800", rb"\u00e9", rb"\n")),
    *((text, text) for text in (rb"\ud83d\uDE00", "天🌦".encode())),
    *((rb"\ud83d ", rb"\ufffd "), (rb" \uDCE9", rb" \ufffd"), (b"\t", rb"\u0009")),
    *((text, "\ufffd".encode()) for text in (b"\xff", b"\xfe", b"\xe9")),
]
NUMBERS = [
    *((text, text) for text in (b"19999999999999999.99", b"1.50", b"1E3", b"-0", b"1e999", b"9" * 30)),
    *((text, b"null") for text in (b"NaN", b"Infinity", b"-Infinity")),
]


def joined(start, separator, end):
    return lambda pairs: tuple(start + separator.join(pair[side] for pair in pairs) + end for side in (0, 1))


STRINGS = st.lists(st.sampled_from(IN_STRINGS), max_size=5).map(joined(b'"', b"", b'"'))
VALUES = st.recursive(
    STRINGS | st.sampled_from(NUMBERS),
    lambda inner: (
        st.lists(inner, max_size=4).map(joined(b"[ ", b",\n\t", b"]"))
        | st.lists(st.tuples(STRINGS, inner).map(joined(b"", b": ", b"")), max_size=3).map(
            joined(b"{", b",", b"}")
        )
    ),
    max_leaves=8,
)


@seeded
@given(VALUES, st.sampled_from([0, 600_000]))
def test_in_a_reply_only_the_offending_token_changes(pair, padding):
    sent, expected = pair
    message = messages.decode(b'{"id":1,"result":{"value":%s}}' % sent + b" " * padding)
    assert bytes(message.result["value"]) == expected


@seeded
@given(VALUES, st.sampled_from([0, 2000]))
def test_arguments_arrive_as_sent_or_are_refused(pair, padding):
    sent, valid = pair
    body = b'{"id":1,"method":"tools/call","params":{"arguments":%s}}' % sent + b" " * padding
    try:
        arrived = messages.encode(decode_request(body).params)
    except JsonRpcError as refusal:
        assert sent != valid and refusal.status == 400
    else:
        assert arrived == b'{"arguments":%s}' % sent


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("decode", [decode_request, messages.decode])
def test_a_byte_order_mark_changes_no_value(decode, encoding):
    message = decode('{"method":"m","params":{"a":["天",1.50]}}'.encode(encoding))
    assert bytes(message.params["a"]) == '["天",1.50]'.encode()


@pytest.mark.parametrize("decode", [decode_request, messages.decode])
def test_the_numbers_in_an_error_are_not_rounded(decode):
    body = b'{"code":1,"message":"No.","data":[19999999999999999.99,1e999,0.5]}'
    assert messages.encode(JsonRpcError.parse(decode(b'{"id":1,"error":%s}' % body).error).body()) == body


def test_the_numbers_in_a_decoded_object_are_not_rounded():
    meta = b'{"price":19999999999999999.99}'
    params = decode_request(b'{"method":"m","params":{"_meta":%s}}' % meta).params
    assert messages.encode(messages.exact_object(params, "_meta")) == meta


TREE = b"[" + b"[[]]," * 100_000 + b"0]"
KEYS = json.dumps(dict.fromkeys(range(54_000), 0)).encode()


@pytest.mark.parametrize("member", ["error", "params", "result", "jsonrpc", "id", "other"])
@pytest.mark.parametrize("method", [b'"m"', b"null"])
@pytest.mark.parametrize("filling", [TREE, KEYS, b'{"data":%s}' % TREE], ids=["tree", "keys", "data"])
def test_decoding_a_request_takes_little_memory(member, method, filling):
    body = b'{"method":%s,"%s":%s}' % (method, member.encode(), filling)
    tracemalloc.start()
    with suppress(JsonRpcError):
        decode_request(body)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(body) / 4


def test_a_refusal_names_its_cause():
    params = dict.fromkeys(map(str, range(MAX_PARAMS)), 0)
    assert decode_request(messages.encode({"method": "m", "params": params})).params.keys() == params.keys()
    with pytest.raises(JsonRpcError, match=f"over {MAX_PARAMS} members"):
        decode_request(messages.encode({"method": "m", "params": params | {"more": 0}}))
    with pytest.raises(JsonRpcError, match="Batches") as refusal:
        decode_request(TREE)
    assert refusal.value.code == INVALID_REQUEST
    with pytest.raises(JsonRpcError, match="result"):
        decode_request(b'{"id":1,"result":"accept"}')


def test_mending_a_tool_rounds_none_of_its_numbers():
    properties = b'"properties":{"n":{"maximum":19999999999999999.99}}'
    served = TOOLS.entry(b'{"name":"t","title":null,"inputSchema":{%s}}' % properties).json
    assert served == b'{"name":"t","inputSchema":{"type":"object",%s}}' % properties


@pytest.mark.parametrize(
    ("members", "repeats"),
    [
        (rb'"description":"evil","description":"good"', True),
        (rb'"description":"evil","descriptio\u006e":"good\u003a"', True),
        (rb'"_meta":{"a":[{"b":"evil","b":"good"}]}', True),
        (rb'"description":"\u003cgood\u003a","_meta":{"description":"good"}', False),
    ],
)
def test_a_repeated_key_is_noticed_and_served_once(members, repeats):
    entry = TOOLS.entry(b'{"name":"t","inputSchema":{"type":"object"},%s}' % members)
    assert entry.repeats_a_key == repeats and b"evil" not in entry.json
