"""Keeps Secrets' values out of status, events and logs.

This is stricter than the masking of results: it hides every value from a Secret, and parts of one, because a
mangled message for people costs little.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from yarl import URL

from mcpfleet.api.credentials import Credential, is_credential_name
from mcpfleet.fleet.desired import Desired
from mcpfleet.fleet.masking.masker import MASK, masker_for
from mcpfleet.fleet.masking.spellings import encodings
from mcpfleet.runtime import crash_output
from mcpfleet.upstream.targets import HttpTarget

SHORTEST = 4
"""Hiding "1" or "on" would wreck a message, and show the value by its gaps."""
_SHORTEST_PART = 8
_MAX_PARTS = 200
_LONGEST_ENCODED = 4096
_MESSAGE_LENGTH = 960  # An Event adds the change of state, and holds 1,000 characters.
_STYLES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x20\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")


def _spellings(secret: str) -> Iterator[str]:
    """A server may echo a secret escaped, encoded, or only the part that it parsed out."""
    whole = secret.strip()
    yield from encodings(whole) if len(whole) <= _LONGEST_ENCODED else [whole]
    if len(whole) >= _SHORTEST_PART:
        yield b64encode(whole.encode(errors="replace")).decode().rstrip("=")
    parts = re.split(r"[\s\"',;]+", whole, maxsplit=_MAX_PARTS)
    with suppress(ValueError):
        if (url := URL(whole)).absolute:
            yield url.password or ""
            parts += [url.host or "", *url.parts, *url.query.values()]
    yield from (part for part in parts[:_MAX_PARTS] if len(part) >= _SHORTEST_PART)


class Redactor:
    """Hides what one service's server may echo."""

    def __init__(self, secrets: Iterable[str], credentials: Iterable[Credential] = ()) -> None:
        credentials = frozenset(credentials)
        self._secrets = {*secrets, *(credential.value for credential in credentials)}
        self.masker = masker_for(credentials)
        """For what goes to callers. None if the service has no credential."""

    def line(self, text: str, length: int = 1024) -> str:
        """One short line that is safe for a status, a log or a terminal."""
        text = self._redacted(_CONTROLS.sub(" ", self._redacted(text))).strip()
        return text if len(text) <= length else f"{text[: length // 3]} ... {text[-(length * 2 // 3 - 5) :]}"

    def message(self, text: str) -> str:
        """As `line`, except that the output of a crashed server keeps its lines and its cause."""
        if crash_output.HEADING not in text:
            return self.line(text)
        ours, _, output = text.partition(crash_output.HEADING)
        lines = [
            " " * min(len(line) - len(line.lstrip(" ")), 8) + self.line(line, 400)
            for line in _STYLES.sub("", self._redacted(output)).split("\n")[-100:]
        ]
        shown = crash_output.appended(self.line(ours, 300), lines, _MESSAGE_LENGTH)
        # The mask has been applied to each part. A value that spans parts shows only in the whole.
        flat = _CONTROLS.sub(" ", shown)
        return shown if self._redacted(flat) == flat else self.line(shown)

    def text(self, text: str) -> str:
        """A log as it was written, but for the secrets. Whoever prints it must escape it."""
        masked = self._redacted(text)
        unstyled = _STYLES.sub("", masked)  # A change of colour may stand within a value.
        return masked if unstyled == masked or (again := self._redacted(unstyled)) == unstyled else again

    def _redacted(self, text: str) -> str:
        for spelling in self._longest_first:
            text = text.replace(spelling, MASK)
        return text

    @cached_property
    def _longest_first(self) -> list[str]:
        spellings = {text for secret in self._secrets for text in _spellings(secret) if len(text) >= SHORTEST}
        return sorted(spellings, key=len, reverse=True)


class KnownSecrets:
    """One service's present secrets, and those from before their last change."""

    def __init__(self) -> None:
        self._former: tuple[tuple[str, ...], tuple[Credential, ...]] = (), ()
        self._cached: tuple[Desired, tuple[str, ...], Redactor] | None = None

    def rotate(self, before: Desired, after: Desired) -> None:
        former = _secrets_of(before), before.credentials
        if any(former) and former != (_secrets_of(after), after.credentials):
            self._former = former  # The server may still echo them.

    def redactor(self, desired: Desired) -> Redactor:
        oauth = desired.target.credentials if isinstance(desired.target, HttpTarget) else None
        tokens, cached = oauth.secrets() if oauth else (), self._cached
        if not cached or cached[0] is not desired or cached[1] != tokens:
            secrets, credentials = self._former
            credentials += (*desired.credentials, *(Credential("token", token) for token in tokens))
            cached = self._cached = desired, tokens, Redactor((*_secrets_of(desired), *secrets), credentials)
        return cached[2]


def _secrets_of(desired: Desired) -> tuple[str, ...]:
    """The values from Secrets, and the credentials in headers, such as the token of a bridge."""
    headers = desired.target.headers if isinstance(desired.target, HttpTarget) else {}
    return (*desired.secrets, *(text for name, text in headers.items() if is_credential_name(name)))
