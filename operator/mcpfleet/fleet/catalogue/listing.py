"""One service's share of each list, encoded once."""

import logging
from collections.abc import Mapping
from functools import cached_property

from mcpfleet.api.names import GROUP
from mcpfleet.fleet.catalogue.naming import listed_names
from mcpfleet.fleet.redaction import Redactor
from mcpfleet.protocol.messages import encode
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.entries import KINDS, PROMPTS, TEMPLATES, TOOLS, Entry, Kind, is_object_schema

log = logging.getLogger(__name__)

HEAD_LENGTH = 32
SERVICE_KEY = f"{GROUP}/service"
NAME_KEY = f"{GROUP}/name"


class Listing:
    def __init__(
        self,
        service: str,
        entries: Mapping[Kind, Mapping[str, Entry]],
        redactor: Redactor | None,
        hidden: bool = False,
    ) -> None:
        self._service = service
        self._entries = entries
        self._redactor = redactor
        self.hidden = hidden
        """A suspended service is left out of lists, but its names stay its own."""
        self._names: dict[Kind, dict[str, str]] = {}
        self._encoded: dict[tuple[Kind, bool, bool], bytes] = {}

    def of(self, kind: Kind) -> Mapping[str, Entry]:
        return self._entries.get(kind, {})

    @cached_property
    def fingerprints(self) -> Mapping[Kind, int]:
        """Differs when a list does. A list that is empty has none."""
        shown = () if self.hidden else filter(self.of, KINDS)
        return {kind: hash(tuple(entry.json for entry in self.of(kind).values())) for kind in shown}

    @cached_property
    def templates(self) -> Mapping[str, list[str]]:
        """By how a URI must start to match them, which rules out nearly all at no cost."""
        by_head: dict[str, list[str]] = {}
        for text in self.of(TEMPLATES):
            by_head.setdefault(text[:HEAD_LENGTH].partition("{")[0], []).append(text)
        return by_head

    def names(self, kind: Kind) -> Mapping[str, str]:
        """The name at the agent's endpoint, to the service's own."""
        if kind not in self._names:
            self._names[kind] = listed_names(self._service, self.of(kind))
        return self._names[kind]

    def encoded(self, kind: Kind, prefixed: bool, modern: bool) -> bytes:
        """The entries as JSON, joined by commas."""
        key = kind, prefixed and kind in (TOOLS, PROMPTS), modern or kind is not TOOLS
        if key not in self._encoded:
            names = self.names(kind) if key[1] else {name: name for name in self.of(kind)}
            parts = (self._one(self.of(kind)[own], listed, own, *key[1:]) for listed, own in names.items())
            self._encoded[key] = b"" if self.hidden else self._cleared(kind, b",".join(parts))
        return self._encoded[key]

    def _cleared(self, kind: Kind, entries: bytes) -> bytes:
        try:
            return self._redactor.json(b"[%b]" % entries)[1:-1] if self._redactor else entries
        except Failure:
            fields = {"service": self._service, "list": kind.field}
            log.warning("Left out a borrowed list that is too large to clear of secrets", extra=fields)
            return b""

    def _one(self, entry: Entry, listed: str, own: str, prefixed: bool, any_output: bool) -> bytes:
        if not prefixed and any_output:
            return entry.json
        definition = entry.definition
        if prefixed:
            origin = {SERVICE_KEY: self._service, NAME_KEY: own}
            definition |= {"name": listed, "_meta": definition.get("_meta", {}) | origin}
        if not any_output and not is_object_schema(definition.get("outputSchema")):
            definition.pop("outputSchema", None)
        return encode(definition)
