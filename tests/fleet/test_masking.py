"""Masking replaces whole credentials inside string values, and changes no other byte."""

import html
import json
from base64 import b64decode, b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.api.credentials import Credential, credentials_in
from mcpfleet.fleet.masking.masker import MASK, MAX_MATCHES, masker_for
from mcpfleet.protocol.messages import Fields, encode
from mcpfleet.runtime.failure import Failure

KEY = "nQ7Zk2Xw9Lm4Rt8Vb1Nc6"
ODD = 'Zq81/Lm+Xw4"é<&\\ x'
UUID = "1234567a-89ab-4def-8123-456789abcdef"


def masker(**secret):
    return masker_for({it for name, value in secret.items() for it in credentials_in(value, name, True)})


def basic(text):
    return "Basic " + b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("PGUSER", "postgres", []),
        ("FORMAT", "text", []),
        ("ANY", "name", []),
        ("ANY", "us-east-1", []),
        ("ANY", "k8s1a2b3.example.org", []),
        ("PROJECT_ID", UUID, []),
        ("MCPFLEET_SECRET_BOOK", "Main ledger (EU)", []),
        ("CA", f"-----BEGIN CERTIFICATE-----\n{KEY}\n-----END CERTIFICATE-----", []),
        ("DATABASE_URL", "postgres://app:hunter2@db.internal/customers", ["hunter2"]),
        ("CONNECTION", "Password=hunter2;Server=db", ["hunter2"]),
        ("ANY", '{"client_email": "a@example.org", "clientSecret": "hunter2"}', ["hunter2"]),
        ("ANY", "s3cr3t-value", ["s3cr3t-value"]),
        ("ANY", UUID, [UUID]),
        ("Authorization", f"Bearer {KEY}", [KEY]),
    ],
)
def test_what_in_a_secret_is_a_credential(name, value, expected):
    assert sorted({it.value for it in credentials_in(value, name, from_secret=True)}) == expected


def test_a_random_id_that_was_typed_into_the_spec_is_no_credential():
    assert credentials_in(f"https://example.org/{UUID}/{KEY}") == set()


def test_a_service_with_no_credential_has_no_masker():
    assert masker(PGUSER="postgres", FORMAT="text") is None


ENCODERS = {
    "plain": lambda text: json.dumps(text, ensure_ascii=False),
    "ascii": json.dumps,
    "php": lambda text: json.dumps(text).replace("/", "\\/"),
    "go": lambda text: json.dumps(text, ensure_ascii=False).replace("<", "\\u003c").replace("&", "\\u0026"),
}


@pytest.mark.parametrize("encoder", ENCODERS.values(), ids=ENCODERS)
def test_usual_encodings(encoder):
    echoes = [ODD, quote(ODD), quote_plus(ODD), html.escape(ODD), json.dumps(ODD)[1:-1], repr(ODD)[1:-1]]
    echoes.append(b64encode(ODD.encode()).decode())
    for echo in echoes:
        assert masker(TOKEN=ODD).json(encoder(f"a\n{echo}.").encode()) == encoder(f"a\n{MASK}.").encode()


@pytest.mark.parametrize("password", [ODD, 'Xy7"kq\\Lm29-zz', "Grüße-2025-xyz!", "two\nlines-0f-a-key"])
@pytest.mark.parametrize("inner", ENCODERS.values(), ids=ENCODERS)
def test_json_inside_the_json_of_a_text(inner, password):
    def message(value, middle, outer):
        return outer({"text": middle({"body": inner({"v": value})})}).encode()

    masking = masker(PASSWORD=password)
    for middle in (inner, ENCODERS["plain"], ENCODERS["ascii"]):
        for outer in ENCODERS.values():
            assert masking.json(message(password, middle, outer)) == message(MASK, middle, outer)


@pytest.mark.parametrize("password", [KEY, ODD, "postgres", "pw12"])
@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_inside_basic(user, password):
    assert (
        masker(PASSWORD=password).text(f"sent {basic(f'{user}:{password}')}, ok") == f"sent Basic {MASK}, ok"
    )


def test_a_password_that_the_server_took_out_of_a_header_or_a_url():
    assert masker(Authorization=basic("me:hunter2")).text("me, hunter2") == f"me, {MASK}"
    assert masker(URL="redis://me:p%40ss-w0rd@db").text("me, p@ss-w0rd") == f"me, {MASK}"


def test_a_password_that_is_a_word_is_masked_only_as_a_password():
    weak = masker(PGPASSWORD="postgres", DATABASE_URL="postgres://postgres:postgres@db/app")
    data = b'{"postgres":7,"type":"postgres","text":"SELECT * FROM postgres WHERE user=postgres"}'
    assert weak.json(data) is data
    assert weak.text("postgres://postgres:postgres@db") == f"postgres://postgres:{MASK}@db"
    assert weak.text("PGUSER=postgres\nPGPASSWORD=postgres") == f"PGUSER=postgres\nPGPASSWORD={MASK}"
    assert weak.json(b'{"PGPASSWORD": "postgres"}') == b'{"PGPASSWORD": "[redacted]"}'


@pytest.mark.parametrize(
    ("credential", "data"),
    [
        (KEY, f'{{"{KEY}" : 1}}'),
        (KEY, f'"{KEY[:-1]} and {KEY[1:]}"'),
        (KEY, f'"\\{KEY}"'),  # This is a newline, and then all but the first letter.
        ("123456789012", '{"a":123456789012,"b":[123456789012]}'),
        ("hunter2", '"hunter22 ahunter2"'),
        ("resource_link", '{"type":"resource_link"}'),
    ],
)
def test_what_is_left_alone(credential, data):
    assert masker(TOKEN=credential).json(data.encode()) == data.encode()


@pytest.mark.parametrize("start", ["", "a", "ab"])
def test_binary_content_stays_base64(start):
    file = f"{start}TOKEN={KEY}\nREGION=eu".encode()
    masked = json.loads(masker(TOKEN=KEY).json(encode({"blob": b64encode(file).decode()})))
    content = b64decode(masked["blob"], validate=True)
    assert (content[: len(start) + 6], content[-10:], len(content)) == (
        file[: len(start) + 6],
        file[-10:],
        len(file),
    )
    assert KEY[1:8].encode() not in content
    assert MASK in masker(TOKEN=KEY).text(urlsafe_b64encode(file).decode())


def test_a_masked_object_is_marked():
    given = b'{"a":["%b",1.10],"_meta":{"b":1e400},"state":"%b"}' % (KEY.encode(), KEY.encode())
    fields = msgspec.json.decode(given, type=Fields)
    assert encode(masker(TOKEN=KEY).fields(fields, keep="state")) == (
        b'{"a":["[redacted]",1.10],"_meta":{"b":1e400,"mcpfleet.dev/masked":true},"state":"%b"}'
        % KEY.encode()
    )
    assert masker(TOKEN=ODD).fields(fields) is fields


def test_a_credential_is_found_at_every_position_of_a_large_message():
    text = (KEY + " " * 10) * 20_000  # The period shares no factor with the size of a searched part.
    assert masker(TOKEN=KEY).text(text) == text.replace(KEY, MASK)
    with pytest.raises(Failure, match="Ask for less"):
        masker(TOKEN=KEY).text(KEY * (MAX_MATCHES + 1))


PLANTED = "\ue000"
PIECES = ["\\", '"', "\n", "/", ":", "é", " ", "postgres", "text", KEY[:12], KEY[9:], ODD[:9], '":"']
texts = st.lists(st.sampled_from([*PIECES, f" {PLANTED} "]), max_size=6).map("~".join)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


def planted(node, in_keys, in_values):
    if isinstance(node, dict):
        return {key.replace(PLANTED, in_keys): planted(it, in_keys, in_values) for key, it in node.items()}
    if isinstance(node, list):
        return [planted(item, in_keys, in_values) for item in node]
    return node.replace(PLANTED, in_values) if isinstance(node, str) else node


ALL = [KEY, ODD, "hunter2", "123456789012", 'ends-with-"', "\\starts-with"]
EVERYTHING = masker_for([*(Credential("TOKEN", it) for it in ALL), Credential("PGPASSWORD", "postgres")])


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(documents, st.sampled_from(ALL), st.booleans(), st.sampled_from([None, 1]))
def test_masking_changes_nothing_but_whole_credentials(document, credential, ascii_only, indent):
    def written(in_values):
        return json.dumps(
            planted(document, credential, in_values), ensure_ascii=ascii_only, indent=indent
        ).encode()

    assert EVERYTHING.json(written(credential)) == written(MASK)
