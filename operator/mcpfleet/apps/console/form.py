"""The service form, and how a spec is shown in it."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from mcpfleet.api.credentials import GENERATED_PREFIX
from mcpfleet.api.expand import escape, referenced
from mcpfleet.api.info import Json

# Each field is named by its path in the spec, which is also how the API server names a fault.
TEXTS = (
    *("displayName", "description", "url", "transport", "command", "workingDir", "image", "session"),
    *("serviceRef.namespace", "serviceRef.name", "timeouts.call", "health.interval"),
)
LISTS = ("args", "tools.allow", "tools.deny")
LITERALS = (
    *("keepAlive", "limits.callsPerSecond", "limits.callsInFlight"),
    *("limits.perCaller.callsPerSecond", "limits.perCaller.callsInFlight"),
)
FIELDS = (*TEXTS, *LISTS, *LITERALS)
SECRET_HEADER = re.compile(r"(?P<scheme>[^$]*)\$\((?P<variable>[^)]+)\)")
_DOLLARS = re.compile(r"\$++(?!\()")


class Row(msgspec.Struct):
    """A header or a variable."""

    name: str
    value: str = ""
    secret: bool | None = None
    """Whether a typed value goes into a Secret. With None, it does if it looks like a credential."""
    source: Json | None = None
    """The `valueFrom` that holds its value now. With no new `value`, it stays there."""
    template: str | None = None
    """How the spec spells a header that has a `source`, such as `Bearer $(TOKEN)`."""
    fingerprint: str | None = None
    """Changes with the value in the Secret, so that a colleague's rotation is noticed."""


class Form(msgspec.Struct):
    fields: dict[str, str] = {}
    headers: list[Row] = []
    env: list[Row] = []
    verbatim: bool = False
    """Whether the URL and arguments stay in the resource even where they look like credentials."""


def to_form(spec: Json, fingerprints: Mapping[str, str] = {}) -> Form:
    """`fingerprints` are by variable. A header and the variable that only it reads become one row."""
    fields = {}
    for path in FIELDS:
        if (value := value_at(spec, path)) is None:
            continue
        if path in LISTS:
            fields[path] = _to_lines([*map(shown, value)] if path == "args" else value)
        else:
            fields[path] = json.dumps(value) if path in LITERALS else shown(value) if path == "url" else value
    env = {
        entry["name"]: variable_row(entry, fingerprints.get(entry["name"])) for entry in spec.get("env", [])
    }
    uses, headers = references_in(spec), []
    for name, text in spec.get("headers", {}).items():
        match = SECRET_HEADER.fullmatch(text)
        row = env.get(match["variable"]) if match else None
        if row and row.secret and uses[row.name] == 1 and only_for_references(spec, row.name):
            headers.append(msgspec.structs.replace(env.pop(row.name), name=name, template=text))
        else:
            headers.append(Row(name, shown(text)))
    return Form(fields, headers, list(env.values()))


def variable_row(entry: Json, fingerprint: str | None = None) -> Row:
    source = entry.get("valueFrom")
    secret = "secretKeyRef" in (source or {}) or None
    return Row(entry["name"], shown(entry.get("value", "")), secret, source, fingerprint=fingerprint)


def references_in(spec: Json) -> Counter[str]:
    """How often each variable is referred to."""
    texts = [spec.get("url", ""), *spec.get("headers", {}).values(), *spec.get("args", [])]
    texts += [entry.get("value", "") for entry in spec.get("env", [])]
    return Counter(name for text in texts for name in referenced(text))


def only_for_references(spec: Json, variable: str) -> bool:
    """Whether no process reads the variable from its environment."""
    return "url" in spec or variable.startswith(GENERATED_PREFIX)


def shown(stored: str) -> str:
    """In the form, `$(NAME)` and its escape `$$(NAME)` are as in the spec. Any other `$` is itself."""
    return _DOLLARS.sub(lambda run: run[0].replace("$$", "$"), stored)


def spelled(typed: str) -> str:
    """The reverse of `shown`."""
    return _DOLLARS.sub(lambda run: escape(run[0]), typed)


def from_lines(text: str) -> list[str]:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=list[str])
    return [line for line in text.split("\n") if line]


def _to_lines(items: list[str]) -> str:
    """A list that would not survive as lines, such as one with an empty item, is shown as JSON."""
    text = "\n".join(items)
    survives = items and "\r" not in text and from_lines(text) == items
    return text if survives else json.dumps(items, ensure_ascii=False)


def value_at(holder: Json, path: str) -> Any:
    key, _, rest = path.partition(".")
    return value_at(holder.get(key) or {}, rest) if rest else holder.get(key)
