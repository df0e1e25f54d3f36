"""Our rules for the modern era's headers give the same verdicts as those of the official SDK."""

from itertools import product
from random import Random

from mcp.shared import inbound
from multidict import CIMultiDict

from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.headers import NAME_PARAMS, ROUTING_HEADERS, check_routing, decode_value, encode_value
from mcpfleet.protocol.param_headers import check_mirrored, header_params, mirror
from mcpfleet.protocol.versions import LATEST_LEGACY, LATEST_MODERN

TEXTS = ["", "a", " a", "a b", "é", "a\n", "\t", "\x7f", "=?", "=?base64?=", "true", "True", "None"]
TEXTS += [f"=?base64?{text}?=" for text in ("", "YQ==", "YR==", "YQ", "Y Q==", "/w==", "é", "NDI=")]
TEXTS += ["42", "42.0", "042", "42.5", "4.2e1", "-42", "0", "-0", "0.0", "1", "+42"]


def verdict(check, *args):
    try:
        return check(*args)
    except JsonRpcError as error:
        return error.code, error.data


def test_values_are_encoded_and_decoded_alike():
    for text in TEXTS:
        assert encode_value(text) == inbound.encode_header_value(text)
        assert decode_value(text) == inbound.decode_header_value(text)


def test_routing_headers_are_judged_alike():
    assert dict(inbound.NAME_BEARING_METHODS) == NAME_PARAMS
    versions, methods = [LATEST_MODERN, LATEST_LEGACY], ["tools/call", "resources/read", "tools/list"]
    sent = product([None, *versions], [None, *methods], [None, "a", "b", "=?base64?YQ==?="])
    for version, method, values in product(versions, methods, sent):
        meta = {messages.VERSION_KEY: version, messages.CAPABILITIES_KEY: {}}
        body = {"method": method, "params": {"_meta": meta, "name": "a", "uri": "a"}}
        headers = {name.lower(): text for name, text in zip(ROUTING_HEADERS, values, strict=True) if text}
        theirs = inbound.classify_inbound_request(body, headers=headers)
        refused = isinstance(theirs, inbound.InboundLadderRejection)
        ours = verdict(check_routing, version, method, "a", *((text,) if text else () for text in values))
        assert ours == ((theirs.code, theirs.data) if refused else None)


def random_schema(random, depth):
    schema = {"type": random.choice(["string", "string", "integer", "boolean", "number", ["string"]])}
    if depth < 3 and random.random() < 0.3:
        schema["x-mcp-header"] = random.choice([*"AaBCDEFG", "", "a b", "a\n", 1])
    for _ in range(random.randrange(3) if depth else 0):
        keyword = random.choice([*["properties"] * 6, "$defs", "items", "not", "anyOf", "default"])
        inner = random_schema(random, depth - 1)
        named = schema.get(keyword, {}) | {random.choice("xyz"): inner} if keyword != "anyOf" else None
        schema[keyword] = {"properties": named, "$defs": named, "anyOf": [inner]}.get(keyword, inner)
    return schema


def test_the_same_schemas_are_refused_and_the_same_arguments_are_marked():
    random, marked, refused = Random(1), 0, 0
    for schema in (random_schema(random, 3) for _ in range(2000)):
        try:
            ours = header_params(schema)
        except ValueError:
            assert inbound.find_invalid_x_mcp_header(schema)
            refused += 1
        else:
            assert not inbound.find_invalid_x_mcp_header(schema)
            assert ours == {at: f"Mcp-Param-{name}" for at, name in inbound.x_mcp_header_map(schema).items()}
            marked += bool(ours)
    assert min(marked, refused) > 50


def test_arguments_are_mirrored_and_judged_alike():
    others = [None, True, False, [], {}]
    for kind, values in {"string": TEXTS, "integer": [42, 42.0, -42, 0, 1, 42.5, "42"]}.items():
        schema = {"properties": {"a": {"properties": {"b": {"type": kind, "x-mcp-header": "B"}}}}}
        params = header_params(schema)
        for arguments in [{}, {"a": 1}, *({"a": {"b": value}} for value in values + others)]:
            assert mirror(params, arguments) == inbound.mcp_param_headers({("a", "b"): "B"}, arguments)
            for sent in [[], ["a", "a"], *([text] for text in TEXTS)]:
                headers = CIMultiDict([("mcp-param-b", text) for text in sent])
                theirs = inbound.validate_mcp_param_headers(schema, arguments, headers)
                assert verdict(check_mirrored, params, arguments, headers) == (theirs and (theirs.code, None))
