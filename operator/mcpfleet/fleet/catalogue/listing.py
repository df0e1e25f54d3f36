"""One service's part of each list, as callers get it."""

import logging
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec

from mcpfleet.api.names import GROUP
from mcpfleet.fleet.catalogue import uris
from mcpfleet.fleet.catalogue.naming import listed_names
from mcpfleet.fleet.masking.masker import Masker
from mcpfleet.protocol import apps
from mcpfleet.protocol.messages import Fields, Params, encode, exact_object, value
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


class ListForm(NamedTuple):
    """How a list differs from the server's own for one caller."""

    prefixed: bool = False
    any_output: bool = True
    """False leaves out an `outputSchema` that is not of an object."""
    qualified: frozenset[str] = frozenset()
    """The URIs and templates that are qualified."""
    offers_tasks: bool = False
    """True tells a legacy caller that each tool may run as a task, which the tasks extension implies."""


_UNCHANGED = ListForm()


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
        self._encoded: dict[tuple[ListKind, ListForm], bytes] = {}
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
        return self._one(TOOLS, self.masked(self.of(TOOLS)[own]), listed, own, ListForm(prefixed=True))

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

    @cached_property
    def app_tools(self) -> Mapping[str, apps.AppTool]:
        """The tools whose `_meta` says something of an app."""
        likely = ((name, it) for name, it in self.of(TOOLS).items() if b'"ui' in it.json)
        tools = ((name, apps.app_tool(entry.definition)) for name, entry in likely)
        return {name: tool for name, tool in tools if tool != apps.PLAIN_TOOL}

    @cached_property
    def pages(self) -> frozenset[str]:
        """The `ui://` URIs that its tools name. A server need not list them."""
        return frozenset(page for tool in self.app_tools.values() for page in tool.pages)

    @cached_property
    def names_for_apps(self) -> Mapping[str, str]:
        """Maps each name by which the service's own apps may call a tool to the tool's name here."""
        names: dict[str, str] = {}
        for name, entry in self.of(TOOLS).items() if self.app_tools else ():
            if (tool := self.app_tools.get(name, apps.PLAIN_TOOL)).for_app:
                names |= {entry.key: name} | ({tool.alias: name} if tool.alias else {})
        return names

    @cached_property
    def tool_keys(self) -> frozenset[str]:
        """The server's own names."""
        return frozenset(entry.key for entry in self.of(TOOLS).values())

    @cached_property
    def task_support(self) -> Mapping[str, str]:
        """`execution.taskSupport`, of each tool that can run as a task."""
        likely = ((name, it) for name, it in self.of(TOOLS).items() if b'"taskSupport"' in it.json)
        modes = ((name, it.definition.get("execution", {}).get("taskSupport")) for name, it in likely)
        return {name: mode for name, mode in modes if mode in ("optional", "required")}

    def for_models(self) -> "Listing":
        """Without the tools that only apps may call."""
        if not self._only_for_apps:
            return self
        return self.narrowed(
            apps.EXTENSION, lambda kind, entry: kind is not TOOLS or entry.key not in self._only_for_apps
        )

    @cached_property
    def _only_for_apps(self) -> frozenset[str]:
        tools = self.of(TOOLS)
        return frozenset(tools[name].key for name, tool in self.app_tools.items() if not tool.for_model)

    def names(self, kind: ListKind) -> Mapping[str, str]:
        """Maps each name at the agent's endpoint to the service's own name."""
        if kind not in self._names:
            self._names[kind] = listed_names(self.service, self.of(kind))
        return self._names[kind]

    def encoded(
        self,
        kind: ListKind,
        prefixed: bool,
        modern: bool,
        qualified: frozenset[str] = frozenset(),
        tasks: bool = False,
    ) -> bytes:
        """The entries as JSON, joined by commas. `tasks` is whether the server has the tasks extension."""
        legacy_tools = kind is TOOLS and not modern
        key = (
            kind,
            ListForm(
                prefixed and kind in (TOOLS, PROMPTS), not legacy_tools, qualified, tasks and legacy_tools
            ),
        )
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

    def _encode(self, kind: ListKind, form: ListForm) -> bytes:
        entries = self.of(kind)
        names = self.names(kind) if form.prefixed else {name: name for name in entries}
        try:
            if self._masker:
                self._masker.check(entry.json for entry in entries.values())
            return b",".join(
                self._one(kind, self.masked(entries[own]), listed, own, form) for listed, own in names.items()
            )
        except Failure:
            fields = {"service": self.service, "list": kind.field}
            log.warning("Left out a list that holds a credential too many times", extra=fields)
            return b""

    def _one(self, kind: ListKind, json: bytes, listed: str, own: str, form: ListForm) -> bytes:
        if form == _UNCHANGED:
            return json
        fields = _decode(json)
        definition: Params = dict(fields)
        if form.prefixed:
            origin = {SERVICE_KEY: self.service, NAME_KEY: own}
            definition |= {"name": listed, "_meta": (value(fields, "_meta", Fields) or {}) | origin}
        if form.offers_tasks:
            definition.setdefault("execution", {"taskSupport": "optional"})
        if form.qualified:
            self._qualify(kind, fields, definition, form.qualified)
        if not form.any_output and not is_object_schema(value(fields, "outputSchema")):
            definition.pop("outputSchema", None)
        return encode(definition)

    def _qualify(self, kind: ListKind, fields: Fields, definition: Params, contested: frozenset[str]) -> None:
        meta = exact_object(fields, "_meta")
        if kind is TOOLS:
            places = [(holder, key, holder[key]) for holder, key in apps.page_members(meta)]
        else:
            places = [(definition, kind.key, value(fields, kind.key, str))]
        for holder, key, uri in places:
            if uri in contested:
                holder[key] = uris.qualified(uri, self.service)
                origin = {NAME_KEY: definition["_meta"][NAME_KEY]} if kind is TOOLS else {}
                definition["_meta"] = meta | origin | {SERVICE_KEY: self.service, uris.QUALIFIED_KEY: True}
