"""Finds credentials in encoded JSON and replaces them there, without decoding it."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from mcpfleet.api.credentials import Credential
from mcpfleet.api.names import GROUP
from mcpfleet.fleet.masking.spellings import Placement, Spelling, spellings, with_decoded
from mcpfleet.protocol.messages import Fields, encode
from mcpfleet.runtime.failure import Failure

MASK = "[redacted]"
MASKED_KEY = f"{GROUP}/masked"
"""True in the `_meta` of a result, a notification or a list's entry in which something was masked."""

MAX_MATCHES = 50_000
"""In one message. Each costs a few microseconds, during which no other call is served."""
_MAX_SPELLED_BYTES = 256 << 10
"""Past this, a service's further credentials are found only as they are, and not encoded."""
_HEAD = 24
"""The search is for the first bytes of each spelling, which keeps its automaton small."""
_CHUNK = 16 << 10

_ENDS_A_WORD = re.compile(rb"(?:\A|[^A-Za-z0-9]|\\[bfnrt]|\\u[0-9A-Fa-f]{4}|%[0-9A-Fa-f]{2}|\[[0-9;]*m)\Z")
_UNFINISHED_ESCAPE = re.compile(rb"(?:\\|\x01|\\u[0-9A-Fa-f]{0,3})\Z")
_KEY_END = re.compile(rb'"\s*+:')
_PROTOCOL_KEY = re.compile(rb'"(?:type|name|role|method|level|resultType|format)"\s*:\s*"\Z')
_BINARY_KEY = re.compile(rb'"(?:blob|data)"\s*:\s*"\Z')
_BASE64_TEXT = re.compile(rb'(?:[A-Za-z0-9+/=]++|\\[/nr]|\\u002[bB]|\\u003[dD])*+"')
_BASIC_START = re.compile(rb"(?i)basic(?: |%20|\+)((?:[a-z0-9+/]|\\/|\\u002b)*)\Z")
_BASE64_END = re.compile(rb"(?:[A-Za-z0-9](?![A-Za-z0-9+/]))?(?:=|\\u003[dD]|%3[dD]){0,2}")
_BASE64_CHARACTER = re.compile(rb"\\u....|\\?.")

_maskers: WeakValueDictionary[frozenset[Credential], "Masker"] = WeakValueDictionary()


def masker_for(credentials: Collection[Credential]) -> "Masker | None":
    """None if there is nothing to mask. A service and its borrowers share one."""
    key = frozenset(credentials)
    return _maskers.setdefault(key, Masker(key)) if key else None


class Masker:
    """Replaces whole credentials inside string values. Keys and every other byte stay as they are.

    Its methods raise `Failure` for a message that holds too many.
    """

    def __init__(self, credentials: Collection[Credential]) -> None:
        self._credentials = credentials

    def fields(self, fields: Fields, keep: str = "") -> Fields:
        """An object whose members are JSON text, marked if it was masked. The member `keep` is left alone."""
        suspects = {}
        for name, raw in fields.items():
            if self.may_hold(raw) and name != keep:
                suspects[name] = bytes(raw)
        if not suspects:
            return fields
        self.check(suspects.values())
        masked = {name: msgspec.Raw(it) for name, text in suspects.items() if (it := self._masked(text))}
        if not masked:
            return fields
        fields = fields | masked
        return fields | {"_meta": _marked(fields.get("_meta"))}

    def json(self, encoded: bytes) -> bytes:
        self.check([encoded])
        return self._masked(encoded) or encoded

    def text(self, text: str) -> str:
        return msgspec.json.decode(self.json(encode(text)), type=str)

    def check(self, texts: Iterable[bytes]) -> None:
        """Raises `Failure` if masking all of these would keep other callers waiting."""
        work = 0
        for text in texts:
            for _, candidates in self._candidates(text):
                work += len(candidates) + sum(len(spelling.text) for spelling in candidates) // 4096
                if work > MAX_MATCHES:
                    message = f"The reply holds a credential over {MAX_MATCHES:,} times. Ask for less."
                    raise Failure("ResultTooLarge", message)

    def may_hold(self, data: bytes | msgspec.Raw) -> bool:
        """A quick look, which is false for nearly every message."""
        if len(data) <= _CHUNK:
            return bool(self._find_any(data))
        return any(self._find_any(chunk) for _, chunk in _chunks(data))

    def _masked(self, data: bytes) -> bytes | None:
        matches = sorted(self._matches(data), key=lambda match: (match[0], -match[1]))
        strings, view = _Strings(data), memoryview(data)
        pieces: list[bytes | memoryview] = []
        done = 0
        for start, end, spelling in matches:
            if end <= done or not strings.in_a_value(start, end):
                continue
            if edit := _replacement(strings, start, end, spelling):
                start, end, mask = edit
                # Credentials that overlap become one mask.
                pieces += (view[done:start], mask) if start >= done else ()
                done = end
        return b"".join([*pieces, view[done:]]) if pieces else None

    def _matches(self, data: bytes) -> Iterator[tuple[int, int, Spelling]]:
        """Where each spelling's credential starts and ends, its context left out."""
        for start, candidates in self._candidates(data):
            for spelling in candidates:
                if data.startswith(spelling.text, start):
                    yield start + spelling.before, start + len(spelling.text) - spelling.after, spelling

    def _candidates(self, data: bytes) -> Iterator[tuple[int, set[Spelling]]]:
        """Each position where a head is, and the spellings that start with it."""
        for offset, chunk in _chunks(data):
            if self._find_any(chunk):
                found = self._find_all(chunk, overlapping=True)
                yield from ((offset + at, self._by_index[head]) for head, at, _ in found if at < _CHUNK)

    @cached_property
    def _by_index(self) -> list[set[Spelling]]:
        return list(self._by_head.values())

    @cached_property
    def _by_head(self) -> dict[bytes, set[Spelling]]:
        by_head: dict[bytes, set[Spelling]] = {}
        room = _MAX_SPELLED_BYTES
        credentials = {each for given in self._credentials for each in with_decoded(given) if each.value}
        for credential in sorted(credentials, key=lambda each: (len(each.value), each)):
            for spelling in set(spellings(credential, every_encoding=room > 32 * len(credential.value))):
                room -= len(spelling.text)
                by_head.setdefault(spelling.text[:_HEAD], set()).add(spelling)
        return by_head

    @cached_property
    def _find_any(self) -> Any:
        """One pass for all spellings. Only this kind of search uses the processor's vector instructions."""
        from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

        search = BytesAhoCorasick(self._by_head, MatchKind.LeftmostFirst, Implementation.ContiguousNFA)
        return search.find_matches_as_indexes

    @cached_property
    def _find_all(self) -> Any:
        from ahocorasick_rs import BytesAhoCorasick, Implementation

        return BytesAhoCorasick(
            self._by_head, implementation=Implementation.ContiguousNFA
        ).find_matches_as_indexes


class _Strings:
    """Tells which string of a JSON text a position is in. Positions must come in order."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        # In this copy of the same length, every quote starts or ends a string.
        self._plain = data.replace(b"\\\\", b"\x01\x02").replace(b'\\"', b"\x01\x02")
        self.start = self.end = -1
        """The positions of the quotes around the string that was last asked about."""
        self._is_key = False
        self._is_base64: bool | None = None

    def in_a_value(self, start: int, end: int) -> bool:
        """Whether these bytes are whole characters of one string that is not a key."""
        plain = self._plain
        if start > self.end:
            if plain.count(b'"', self.end + 1, start) % 2 == 0:  # It is between two strings.
                self.start = self.end = start - 1
                return False
            self.start, self.end = plain.rfind(b'"', 0, start), plain.find(b'"', start)
            self._is_key, self._is_base64 = _KEY_END.match(plain, self.end) is not None, None
        splits_an_escape = any(_UNFINISHED_ESCAPE.search(plain, max(0, at - 5), at) for at in (start, end))
        return self.start < start and end <= self.end and not self._is_key and not splits_an_escape

    def follows(self, key: re.Pattern[bytes]) -> bool:
        return key.search(self._plain, max(0, self.start - 32), self.start + 1) is not None

    @property
    def is_base64(self) -> bool:
        """Whether the string is binary content, which clients refuse unless it is valid base64."""
        if self._is_base64 is None:
            self._is_base64 = self.follows(_BINARY_KEY) and bool(
                _BASE64_TEXT.match(self.data, self.start + 1)
            )
        return self._is_base64


def _replacement(
    strings: _Strings, start: int, end: int, spelling: Spelling
) -> tuple[int, int, bytes] | None:
    """What to replace for a match in a string value, and with what. None if it is no credential there."""
    data, mask = strings.data, MASK.encode()
    if spelling.form is Placement.WHOLE_WORD:
        first = start - spelling.before
        continues_a_word = data[first : first + 1].isalnum() and not _ENDS_A_WORD.search(
            data[max(0, first - 16) : first]
        )
        starts_a_word = data[end - 1 : end].isalnum() and data[end : end + 1].isalnum()
        is_a_name = (start - 1, end) == (strings.start, strings.end) and strings.follows(_PROTOCOL_KEY)
        is_a_name = is_a_name and re.fullmatch(rb"[A-Za-z_/-]+", data[start:end]) is not None
        return None if continues_a_word or starts_a_word or is_a_name else (start, end, mask)
    if spelling.form is Placement.ANYWHERE:
        return start, end, b"A" * _length(data[start:end]) if strings.is_base64 else mask
    if spelling.form is Placement.BASE64 and strings.is_base64:
        return start, end, b"A" * _length(data[start:end])
    basic = _BASIC_START.search(data, max(strings.start, start - 512), start)
    if not basic and spelling.form is Placement.BASIC:
        return None
    padding = _BASE64_END.match(data, end)
    return basic.start(1) if basic else start, padding.end() if padding else end, mask


def _length(base64: bytes) -> int:
    return len(_BASE64_CHARACTER.findall(base64))


def _chunks(data: bytes | msgspec.Raw) -> Iterator[tuple[int, memoryview]]:
    """Searching a part at a time bounds the list of matches. Parts overlap by the length of a head."""
    view = memoryview(data)
    return ((at, view[at : at + _CHUNK + _HEAD]) for at in range(0, len(view), _CHUNK))


def _marked(meta: msgspec.Raw | None) -> msgspec.Raw:
    """Adds the mark as the last member, so that it wins over one that the server wrote."""
    text = bytes(meta or b"").strip()
    members = text[1:-1].strip() if text.startswith(b"{") else b""
    return msgspec.Raw(b'{%b"%b":true}' % (members + b"," if members else b"", MASKED_KEY.encode()))
