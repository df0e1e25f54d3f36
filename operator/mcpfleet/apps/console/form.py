"""The service form. Only what the user changed in it changes in the spec."""

import copy
import json
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from mcpfleet.api.expand import expand, referenced
from mcpfleet.api.info import Json
from mcpfleet.configs.syntax import ClientConfigError
from mcpfleet.configs.variables import Variables, form_variables
from mcpfleet.sdk.errors import InvalidError

# Each field is named by its path in the spec, which is also how the API server names a fault.
_TEXTS = (
    *("displayName", "description", "url", "transport", "command", "workingDir", "image", "session"),
    *("serviceRef.namespace", "serviceRef.name", "timeouts.call", "health.interval"),
)
_LINES = ("args", "tools.allow", "tools.deny")
_LITERALS = (
    *("keepAlive", "limits.callsPerSecond", "limits.callsInFlight"),
    *("limits.perCaller.callsPerSecond", "limits.perCaller.callsInFlight"),
)
_EXPANDED = ("url", "args")


class Row(msgspec.Struct):
    """A header or a variable."""

    name: str
    value: str = ""
    secret: bool = False
    """Keep it in a Secret even if it does not look like a credential."""
    source: Json | None = None
    """Where its value is now. With no new `value`, it stays there."""


class Form(msgspec.Struct):
    fields: dict[str, str] = {}
    headers: list[Row] = []
    env: list[Row] = []


def to_form(spec: Json) -> Form:
    """Texts are shown as their server gets them, but for references: $$ is $."""
    fields = {}
    for path in (*_TEXTS, *_LINES, *_LITERALS):
        if (value := _get(spec, path)) is not None:
            text = _to_lines(value) if path in _LINES else json.dumps(value) if path in _LITERALS else value
            fields[path] = expand(text, {}) if path in _EXPANDED else text
    headers = [Row(name, expand(value, {})) for name, value in spec.get("headers", {}).items()]
    return Form(fields, headers, [_variable_row(entry) for entry in spec.get("env", [])])


def apply_form(stored: Json, form: Form) -> tuple[Json, dict[str, str]]:
    """The new spec, and the values that must go into its Secret."""
    before, spec = to_form(stored), copy.deepcopy(stored)
    headers, env = _named(form.headers, "headers"), _named(form.env, "env")
    if "url" in stored:  # With no process, a variable is there only for what refers to it.
        orphans = _references(before) - _references(form)
        env = [row for row in env if row.name not in orphans]
    variables = form_variables({row.name for row in env}, has_process=not form.fields.get("url"))

    for path in (*_TEXTS, *_LINES, *_LITERALS):
        if (text := form.fields.get(path, "")) != before.fields.get(path, ""):
            _set(spec, path, _value(path, text, variables))
    if headers != before.headers:
        kept = {row.name: stored["headers"][row.name] for row in headers if row in before.headers}
        values = {
            row.name: kept[row.name] if row.name in kept else _header(row, variables) for row in headers
        }
        _set(spec, "headers", values or None)
    for row in env:
        if row in before.env:
            variables.keep(stored["env"][before.env.index(row)])
        else:
            variables.define(row.name, row.value or row.source or "", secret=row.secret or _was_secret(row))
    _set(spec, "env", variables.env or None)
    return spec, {name: credential.value or "" for name, credential in variables.credentials.items()}


def holds_credential(spec: Json) -> bool:
    """Whether a value in it would go into a Secret, were it typed into the form."""
    with suppress(InvalidError, ClientConfigError):
        return bool(apply_form({}, to_form(spec))[1])
    return False


def _variable_row(entry: Json) -> Row:
    return Row(entry["name"], expand(entry.get("value", ""), {}), source=entry.get("valueFrom"))


def _was_secret(row: Row) -> bool:
    return "secretKeyRef" in (row.source or {})


def _named(rows: list[Row], path: str) -> list[Row]:
    filled = [msgspec.structs.replace(row, name=row.name.strip()) for row in rows if row.name or row.value]
    for name, count in Counter(row.name for row in filled).items():
        if not name or count > 1:
            raise _invalid(path, f"{name} is there twice" if name else "a value has no name")
    return filled


def _references(form: Form) -> set[str]:
    texts = [form.fields.get("url", ""), *(row.value for row in form.headers + form.env)]
    return {name for text in texts for name in referenced(text)}


def _header(row: Row, variables: Variables) -> str:
    return variables.rewrite(row.value.strip(), row.name, row.name, secret=row.secret)


def _value(path: str, text: str, variables: Variables) -> Any:
    if not (text := text.strip()):
        return None
    if path in _LITERALS:
        try:
            return msgspec.json.decode(text, type=bool | int | float)
        except msgspec.DecodeError:
            raise _invalid(path, "must be a number") from None
    if path in _LINES:
        lines = _from_lines(text)
        return variables.rewrite_args(lines) if path == "args" else lines
    return variables.rewrite(text, path) if path == "url" else text


def _to_lines(items: list[str]) -> str:
    """A list that would not survive as lines, such as one with an empty item, is shown as JSON."""
    text = "\n".join(items)
    survives = items and "\r" not in text and _from_lines(text) == items
    return text if survives else json.dumps(items, ensure_ascii=False)


def _from_lines(text: str) -> list[str]:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=list[str])
    return [line.strip() for line in text.split("\n") if line.strip()]


def _invalid(path: str, fault: str) -> InvalidError:
    return InvalidError(f"{path}: {fault}", {f"spec.{path}": fault})


def _get(holder: Json, path: str) -> Any:
    key, _, rest = path.partition(".")
    return _get(holder.get(key) or {}, rest) if rest else holder.get(key)


def _set(holder: Json, path: str, value: Any) -> None:
    """None removes the field, and any group that this leaves empty."""
    key, _, rest = path.partition(".")
    if rest:
        _set(group := holder.get(key) or {}, rest, value)
        value = group or None
    if value is None:
        holder.pop(key, None)
    else:
        holder[key] = value
