"""Repairs the JSON that servers really write. Only the offending token changes, never its neighbours."""

import codecs
import re
from collections.abc import Iterator

MAX_REPAIRS = 500_000
"""The most strings, lone surrogates or control characters in a message that needs repair."""

_CHUNK = 1 << 16
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%s(?!%s)|%s(?<!%s%s)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_CONTROL_CHARACTERS = bytes(range(0x20))
# UTF-8 never uses these two bytes, so they can stand in for the escapes that hide where a string ends.
_BACKSLASH, _QUOTE = b"\xff", b"\xfe"


def as_utf8(data: bytes, errors: str) -> bytes:
    """`data` as valid UTF-8 with no byte order mark. `errors` is "strict" or "replace", as for a codec."""
    if data.isascii():
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return b"".join(_transcoded(data, "utf-16", errors))
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        for _ in codecs.iterdecode(_chunks(data), "utf-8"):
            pass
    except UnicodeDecodeError:
        return b"".join(_transcoded(data, "utf-8", errors))
    return data


def _transcoded(data: bytes, encoding: str, errors: str) -> Iterator[bytes]:
    return (text.encode() for text in codecs.iterdecode(_chunks(data), encoding, errors))


def _chunks(data: bytes) -> Iterator[bytes]:
    """Decoded whole, a message with one emoji in it would take four times its size."""
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


def repaired(data: bytes) -> bytes:
    """Valid UTF-8 `data`, with three common faults repaired. Raises `ValueError` past `MAX_REPAIRS`.

    A lone surrogate, which JavaScript writes when it cuts an emoji, becomes U+FFFD. Python's NaN and
    Infinity become null. A control character inside a string is escaped.
    """
    data = data.replace(b"\\\\", _BACKSLASH).replace(b'\\"', _QUOTE)
    data = _LONE_SURROGATE.sub(rb"\\ufffd", data, MAX_REPAIRS)
    if data.count(b'"') > 2 * MAX_REPAIRS:
        raise ValueError(f"JSON is malformed, and has over {MAX_REPAIRS} strings")
    parts = data.split(b'"')
    parts[::2] = _without_constants(b'"'.join(parts[::2])).split(b'"')
    if len(parts) > 1:
        parts[1::2] = _escaped(b'"'.join(parts[1::2])).split(b'"')
    return b'"'.join(parts).replace(_QUOTE, b'\\"').replace(_BACKSLASH, b"\\\\")


def _without_constants(outside_strings: bytes) -> bytes:
    for constant in (b"NaN", b"-Infinity", b"Infinity"):
        outside_strings = outside_strings.replace(constant, b"null")
    return outside_strings


def _escaped(strings: bytes) -> bytes:
    count = len(strings) - len(strings.translate(None, _CONTROL_CHARACTERS))
    if count > MAX_REPAIRS:
        raise ValueError(f"JSON has over {MAX_REPAIRS} unescaped control characters")
    for code in _CONTROL_CHARACTERS if count else ():
        strings = strings.replace(bytes([code]), b"\\u%04x" % code)
    return strings
