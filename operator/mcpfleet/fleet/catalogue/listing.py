"""One service's part of each list, as callers get it."""

import logging
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property

import msgspec

from mcpfleet.api.names import GROUP
from mcpfleet.fleet.catalogue.naming import listed_names
from mcpfleet.fleet.masking.masker import Masker
from mcpfleet.protocol.messages import Fields, Params, encode, value
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import KINDS, PROMPTS, TEMPLATES, TOOLS, Entry, ListKind, is_object_schema

log = logging.getLogger(__name__)

HEAD_LENGTH = 32
SERVICE_KEY = f"{GROUP}/service"
NAME_KEY = f"{GROUP}/name"
KEEP_LISTS_BELOW = 94 << 20
"""An encoded list is kept only while its namespace holds less than this, which leaves room for calls."""
_NARROWED_KEPT = 32

_decode = msgspec.json.Decoder(Fields).decode


class Listing:
    """The encoded lists that it keeps count against `budget` until it is closed."""

    def __init__(
        self,
        service: str,
        entries: Mapping[ListKind, Mapping[str, Entry]],
        budget: Budget | None,
        masker: Masker | None = None,
        hidden: bool = False,
    ) -> None:
        self.service = service
        self._entries = entries
        self._budget = budget
        self._masker = masker
        self.hidden = hidden
        """A suspended service is left out of lists, but no other service may answer to its tools' names."""
        self._names: dict[ListKind, dict[str, str]] = {}
        self._encoded: dict[tuple[ListKind, bool, bool], bytes] = {}
        self._narrowed: dict[Hashable, Listing] = {}

    def narrowed(self, key: Hashable, keep: Callable[[ListKind, Entry], bool]) -> "Listing":
        """The entries that `keep` passes. The last few such listings are kept, each under its `key`."""
        if (listing := self._narrowed.pop(key, None)) is None:
            if len(self._narrowed) >= _NARROWED_KEPT:
                self._narrowed.pop(next(iter(self._narrowed))).close()
            entries = {
                kind: {name: entry for name, entry in group.items() if keep(kind, entry)}
                for kind, group in self._entries.items()
            }
            listing = Listing(self.service, entries, self._budget, self._masker, self.hidden)
        self._narrowed[key] = listing
        return listing

    @property
    def read_only(self) -> "Listing":
        return self.narrowed("readOnly", lambda kind, entry: kind is not TOOLS or entry.read_only)

    def definition(self, listed: str) -> bytes:
        """One tool, as the agent's endpoint lists it."""
        own = self.names(TOOLS)[listed]
        return self._one(self.masked(self.of(TOOLS)[own]), listed, own, prefixed=True, any_output=True)

    @property
    def closed(self) -> bool:
        """Whether a newer listing has taken its place."""
        return self._budget is None

    def close(self) -> None:
        while self._narrowed:
            self._narrowed.popitem()[1].close()
        if self._budget:
            for encoded in self._encoded.values():
                self._budget.uncache(encoded)
        self._budget = None
        self._encoded.clear()

    def of(self, kind: ListKind) -> Mapping[str, Entry]:
        return self._entries.get(kind, {})

    @cached_property
    def fingerprints(self) -> Mapping[ListKind, int]:
        """A hash of each list that is not empty, for noticing a change."""
        shown = () if self.hidden else filter(self.of, KINDS)
        return {kind: hash(tuple(entry.json for entry in self.of(kind).values())) for kind in shown}

    @cached_property
    def templates(self) -> Mapping[str, list[str]]:
        """The URI templates by their fixed start, so that a look-up need not try each one."""
        by_head: dict[str, list[str]] = {}
        for text in self.of(TEMPLATES):
            by_head.setdefault(text[:HEAD_LENGTH].partition("{")[0], []).append(text)
        return by_head

    def names(self, kind: ListKind) -> Mapping[str, str]:
        """Maps each name at the agent's endpoint to the service's own name."""
        if kind not in self._names:
            self._names[kind] = listed_names(self.service, self.of(kind))
        return self._names[kind]

    def encoded(self, kind: ListKind, prefixed: bool, modern: bool) -> bytes:
        """The entries as JSON, joined by commas."""
        key = kind, prefixed and kind in (TOOLS, PROMPTS), modern or kind is not TOOLS
        if (encoded := self._encoded.get(key)) is None:
            encoded = b"" if self.hidden else self._encode(*key)
            if self._budget and self._budget.cache(encoded, KEEP_LISTS_BELOW):
                self._encoded[key] = encoded
        return encoded

    def masked(self, entry: Entry) -> bytes:
        """An entry's definition without credentials. Its name stays, since callers need it."""
        if not self._masker or not self._masker.may_hold(entry.json):
            return entry.json
        fields = _decode(entry.json)
        masked = self._masker.fields(fields, keep="name")
        return entry.json if masked is fields else encode(masked)

    def _encode(self, kind: ListKind, prefixed: bool, any_output: bool) -> bytes:
        entries = self.of(kind)
        names = self.names(kind) if prefixed else {name: name for name in entries}
        try:
            if self._masker:
                self._masker.check(entry.json for entry in entries.values())
            return b",".join(
                self._one(self.masked(entries[own]), listed, own, prefixed, any_output)
                for listed, own in names.items()
            )
        except Failure:
            fields = {"service": self.service, "list": kind.field}
            log.warning("Left out a list that holds a credential too many times", extra=fields)
            return b""

    def _one(self, json: bytes, listed: str, own: str, prefixed: bool, any_output: bool) -> bytes:
        if not prefixed and any_output:
            return json
        fields = _decode(json)
        definition: Params = dict(fields)
        if prefixed:
            origin = {SERVICE_KEY: self.service, NAME_KEY: own}
            definition |= {"name": listed, "_meta": (value(fields, "_meta", Fields) or {}) | origin}
        if not any_output and not is_object_schema(value(fields, "outputSchema")):
            definition.pop("outputSchema", None)
        return encode(definition)
