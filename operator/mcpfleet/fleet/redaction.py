"""Keeps Secrets' values out of text that comes from a server."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote, quote_plus

from yarl import URL

from mcpfleet.fleet.desired import Desired
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget

MASK = "[redacted]"
SHORTEST = 4
"""Masking "1" or "on" would wreck a message, and show the value by its gaps."""
_SHORTEST_PART = 8
_MAX_PARTS = 200
_MAX_WORK = 400_000_000
"""Bytes searched, over all spellings."""
_MAX_ITEMS = 100_000
_AS_GO_DOES = {ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&"}
_CREDENTIAL_HEADER = re.compile("auth|token|key|secret|cookie|passw|session", re.IGNORECASE)
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x20\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")


def _secrets_of(desired: Desired) -> tuple[str, ...]:
    """The values from Secrets, and credentials that were typed straight into a header."""
    headers = desired.target.headers if isinstance(desired.target, HttpTarget) else {}
    return (*desired.secrets, *(text for name, text in headers.items() if _CREDENTIAL_HEADER.search(name)))


def _spellings(secret: str) -> Iterator[str]:
    """A server may echo a secret escaped, encoded, or only the part that it parsed out."""
    whole = secret.strip()
    raw = whole.encode(errors="replace")
    in_json = json.dumps(whole, ensure_ascii=False)[1:-1]
    yield from (whole, in_json, json.dumps(whole)[1:-1], repr(whole)[1:-1], html.escape(whole))
    yield from (
        in_json.replace("/", r"\/"),
        in_json.translate(_AS_GO_DOES),
        quote(raw, safe=""),
        quote_plus(raw),
    )
    if len(whole) >= _SHORTEST_PART:
        yield base64.b64encode(raw).decode().rstrip("=")
    parts = re.split(r"[\s\"',;]+", whole, maxsplit=_MAX_PARTS)
    with suppress(ValueError):
        if (url := URL(whole)).absolute:
            yield url.password or ""
            parts += [url.host or "", *url.parts, *url.query.values()]
    yield from (part for part in parts[:_MAX_PARTS] if len(part) >= _SHORTEST_PART)


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {text for secret in set(secrets) for text in _spellings(secret) if len(text) >= SHORTEST}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def line(self, text: str, length: int = 1024) -> str:
        """One short line that is safe for a status, a log or a terminal."""
        text = self.text(_CONTROLS.sub(" ", self.text(text))).strip()
        return text if len(text) <= length else f"{text[: length // 3]} ... {text[-(length * 2 // 3 - 5) :]}"

    def data(self, node: Any) -> Any:
        """Decoded JSON, with every string redacted."""
        if isinstance(node, dict):
            return {self.text(key): self.data(item) for key, item in node.items()}
        if isinstance(node, list):
            return [self.data(item) for item in node]
        return self.text(node) if isinstance(node, str) else node

    def json(self, encoded: bytes) -> bytes:
        """The same bytes when they hold no secret. Raises `Failure` rather than stall other calls."""
        if len(self._marks) * len(encoded) > _MAX_WORK:
            raise _too_much()
        if not any(mark in encoded for mark in self._marks):
            return encoded
        items = sum(map(encoded.count, b",:[{"))
        if items > _MAX_ITEMS or len(self._spellings) * (len(encoded) + 100 * items) > _MAX_WORK:
            raise _too_much()
        try:
            return json.dumps(self.data(json.loads(encoded.decode(errors="replace")))).encode()
        except (RecursionError, ValueError):
            raise _too_much() from None

    @cached_property
    def _marks(self) -> set[bytes]:
        """The longest part of each spelling that no JSON encoder escapes."""
        return {max(re.findall("[0-9A-Za-z_.-]*", text), key=len).encode() for text in self._spellings}


def _too_much() -> Failure:
    return Failure("ResultTooLarge", "The reply is too large or too deep to clear of secrets. Ask for less.")


class KnownSecrets:
    """All that one service's server may echo."""

    def __init__(self) -> None:
        self._former: tuple[str, ...] = ()
        self._cached: tuple[tuple[str, ...], Redactor] | None = None

    def rotate(self, before: Desired, after: Desired) -> None:
        if _secrets_of(before) not in ((), _secrets_of(after)):
            self._former = _secrets_of(before)  # Calls in flight may still echo them.

    def redactor(self, desired: Desired) -> Redactor:
        credentials = desired.target.credentials if isinstance(desired.target, HttpTarget) else None
        secrets = (*_secrets_of(desired), *self._former, *(credentials.secrets() if credentials else ()))
        if not self._cached or self._cached[0] != secrets:
            self._cached = secrets, Redactor(secrets)
        return self._cached[1]
