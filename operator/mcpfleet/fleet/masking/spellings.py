"""The bytes that a credential can be in a JSON message, however a server has encoded it."""

import html
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from mcpfleet.api.credentials import Credential

_SHORTEST_ALONE = 6
_SHORTEST_IN_BASE64 = 8
_SHORTEST_WITHIN_A_WORD = 16
_WORD_OR_NUMBER = re.compile(
    r"(?!(?i:.+(secret|passw|token)|(secret|token).{3}))([A-Z]?[a-z]{1,13}|[A-Z]{1,13})|\d{1,9}"
)
_AFTER_A_NAME = ("=", ": ", '="', '":"', '": "', "': '")


class Placement(Enum):
    ANYWHERE = auto()
    """Too long to be there by chance."""
    WHOLE_WORD = auto()
    """Counts only where no letter or digit touches it."""
    BASE64 = auto()
    """The characters of a base64 text that depend only on the credential."""
    BASIC = auto()
    """Like BASE64, but so short that it counts only in `Basic ...`."""


class Spelling(NamedTuple):
    text: bytes
    form: Placement
    before: int = 0
    """How many bytes at its start are context, which is not masked."""
    after: int = 0


def _escaping(signs: str, digits: str = "x") -> Callable[[str], str]:
    table = {ord(sign): f"\\u{ord(sign):04{digits}}" for sign in signs}
    return lambda text: in_json(text).translate(table)


def in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _in_ascii_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _as_dotnet_does(text: str) -> str:
    unsafe = "\"&'+<>`"
    spelled = (f"\\u{ord(sign):04x}" if sign in unsafe else _in_ascii_json(sign) for sign in text)
    return "".join(
        re.sub("[a-f]", lambda digit: digit[0].upper(), it) if len(it) > 2 else it for it in spelled
    )


_JSON_ENCODERS: tuple[Callable[[str], str], ...] = (
    in_json,
    _in_ascii_json,
    lambda text: _in_ascii_json(text).replace("/", r"\/"),  # PHP
    _escaping("<>&"),  # Go
    _escaping("<>&='"),  # Gson
    _as_dotnet_does,
)


def encodings(value: str) -> set[str]:
    """How a server may write a value into a text: as it is, in JSON, in a URL, in HTML, or as Python does."""
    if re.fullmatch(r"[\w.-]*", value, re.ASCII):
        return {value}
    raw = value.encode(errors="replace")
    in_urls = {quote(raw), quote(raw, safe=""), quote(raw, safe="!*'()"), quote_plus(raw)}
    in_urls |= {re.sub("%..", lambda code: code[0].lower(), text) for text in in_urls}
    in_html = html.escape(value)
    in_pages = {in_html, in_html.replace("&#x27;", "&#39;"), html.escape(value, quote=False)}
    return {value, repr(value)[1:-1], *in_urls, *in_pages, *_json_escapes(value)}


def _json_escapes(value: str) -> Iterator[str]:
    """The value in JSON, and in JSON that is itself a string in JSON, such as a logged request's body."""
    for encode in _JSON_ENCODERS:
        yield (once := encode(value))
        yield from (again(once) for again in (encode, in_json, _in_ascii_json))


def with_decoded(credential: Credential) -> Iterator[Credential]:
    """The credential, and what a server gets when it takes it out of a URL, JSON or a Basic header."""
    name, value = credential
    yield credential
    yield Credential(name, unquote(value))
    with suppress(ValueError):
        yield Credential(name, json.loads(f'"{value}"'))
    with suppress(ValueError):
        user, colon, password = b64decode(value, validate=True).decode().partition(":")
        if colon and (user + password).isprintable():
            yield Credential("password", password or user)


def spellings(credential: Credential, every_encoding: bool) -> Iterator[Spelling]:
    name, value = credential
    raw = value.encode(errors="replace")
    is_ordinary = len(value) < _SHORTEST_ALONE or _WORD_OR_NUMBER.fullmatch(value) is not None
    form = Placement.ANYWHERE if len(value) >= _SHORTEST_WITHIN_A_WORD else Placement.WHOLE_WORD
    # A password such as "postgres" is masked only where the text around it says that it is one.
    contexts = [("", "")]
    if is_ordinary:
        names = {name, "password", "Password"} - {""}
        contexts = [(":", "@"), ("Bearer ", ""), *((it + sign, "") for it in names for sign in _AFTER_A_NAME)]
    for before, after in contexts:
        for text in encodings(value) if every_encoding else [value]:
            yield from _in_a_message(before, text, after, form, every_encoding)
    if not every_encoding:
        return
    is_short = is_ordinary or len(raw) < _SHORTEST_IN_BASE64
    for core in _base64_cores(b":" + raw if is_short else raw):
        for text in {core, core.replace("+", "-").replace("/", "_"), quote(core, safe="")}:
            yield from _in_a_message("", text, "", Placement.BASIC if is_short else Placement.BASE64, True)


def _in_a_message(
    before: str, text: str, after: str, form: Placement, every_encoder: bool
) -> Iterator[Spelling]:
    is_plain = not every_encoder or re.fullmatch(r"[\w.:@ -]*", before + text + after, re.ASCII)
    for encode in (in_json,) if is_plain else _JSON_ENCODERS:
        start, middle, end = (encode(part).encode(errors="replace") for part in (before, text, after))
        yield Spelling(start + middle + end, form, len(start), len(end))
        if '":' in before:  # The name may also be a key of the message itself.
            yield Spelling(
                before.encode(errors="replace") + middle, form, len(before.encode(errors="replace"))
            )


def _base64_cores(raw: bytes) -> Iterator[str]:
    """Base64 spells the same bytes in three ways, depending on how many bytes come before them."""
    for offset in range(3):
        first, last = -(-offset * 4 // 3), (offset + len(raw)) * 4 // 3
        if last - first >= 4:
            yield b64encode(bytes(offset) + raw).decode()[first:last]
