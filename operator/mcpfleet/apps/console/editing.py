"""From a filled form to a spec. Only what the user changed in the form changes in the spec."""

import copy
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from mcpfleet.api.credentials import find_credentials, generated_name, with_flags
from mcpfleet.api.info import Json
from mcpfleet.api.names import to_label
from mcpfleet.apps.console import form as forms
from mcpfleet.apps.console.form import SECRET_HEADER, Form, Row, shown, spelled, to_form
from mcpfleet.configs.placeholders import Placeholders
from mcpfleet.configs.syntax import ClientConfigError
from mcpfleet.configs.variables import Variables
from mcpfleet.sdk.errors import InvalidError

# Put after a "$", this noncharacter keeps `Variables` from reading what follows as a reference.
_SHIELD = "\uffff"
_ESCAPED = re.compile(r"\${2,}+(?=\()")


def apply_form(stored: Json, form: Form) -> tuple[Json, dict[str, str]]:
    """The new spec, and the values for Secrets by variable."""
    return _Edit(stored, form).apply()


def holds_credential(spec: Json) -> bool:
    """Whether a value in the spec would go into a Secret, were it typed into the form."""
    form, used = to_form(spec), forms.references_in(spec)
    form.headers = [row for row in form.headers if not row.source]
    form.env += [Row(name) for name in used.keys() - {row.name for row in form.env}]
    with suppress(InvalidError, ClientConfigError):
        return bool(apply_form({}, form)[1])
    return False


class _Edit:
    def __init__(self, stored: Json, form: Form) -> None:
        self._stored, self._form, self._before = stored, form, to_form(stored)
        self._entries = {entry["name"]: entry for entry in stored.get("env", [])}
        self._env = _named(form.env, "env")
        # The variables behind secret headers have no row of their own, and keep their places.
        listed = {row.name for row in self._before.env + self._env}
        for index, (name, entry) in enumerate(self._entries.items()):
            if name not in listed:
                self._env.insert(index, forms.variable_row(entry))
        self._defined = {row.name for row in self._env}
        if "envFrom" in stored:  # Its names are not known here, so capitals are taken for one of them.
            typed = [*form.fields.values(), *(row.value for row in form.headers + form.env)]
            self._defined.update(re.findall(r"\$\(([A-Z_][A-Z0-9_]*)\)", "\n".join(typed)))
        self._has_process = not form.fields.get("url")
        self._variables = Variables(
            "", self._defined, Placeholders(None), has_process=self._has_process, has_env_from=False
        )
        self._credentials: dict[str, str] = {}

    def apply(self) -> tuple[Json, dict[str, str]]:
        spec = copy.deepcopy(self._stored)
        for path in forms.FIELDS:
            if (text := self._form.fields.get(path, "")) != self._before.fields.get(path, ""):
                _set(spec, path, self._field(path, text))
        headers = {row.name: self._header(row) for row in _named(self._form.headers, "headers")}
        if headers != spec.get("headers", {}):
            _set(spec, "headers", headers or None)
        for row in self._env:
            self._define(row)
        env = [
            entry | {"value": _unshielded(entry["value"])} if "value" in entry else entry
            for entry in self._variables.env
        ]
        dropped = forms.references_in(self._stored).keys() - forms.references_in(spec | {"env": env}).keys()
        orphans = {name for name in dropped if forms.only_for_references(spec, name)}
        _set(spec, "env", [entry for entry in env if entry["name"] not in orphans] or None)
        found = {name: _unshielded(each.value or "") for name, each in self._variables.credentials.items()}
        return spec, {
            name: value for name, value in (found | self._credentials).items() if name not in orphans
        }

    def _field(self, path: str, text: str) -> Any:
        if not text.strip():
            return None
        if path in forms.LITERALS:
            try:
                return msgspec.json.decode(text, type=bool | int | float)
            except msgspec.DecodeError:
                raise _invalid(path, "must be a number") from None
        if path == "args":
            kept = {shown(arg): arg for arg in self._stored.get("args", [])}
            return [
                kept[arg] if arg in kept else self._text(arg, f"args[{index}]", flag, self._form.verbatim)
                for index, (flag, arg) in enumerate(with_flags(forms.from_lines(text)))
            ]
        if path in forms.LISTS:
            return [line.strip() for line in forms.from_lines(text) if line.strip()]
        if path == "url":
            return self._text(text.strip(), path, "", self._form.verbatim)
        return to_label(text.strip()) if path.startswith("serviceRef.") else text.strip()

    def _text(self, typed: str, place: str, name: str, verbatim: bool) -> str:
        """The spec's spelling of `typed`, with a reference in place of each credential."""
        return (
            spelled(typed)
            if verbatim
            else _unshielded(self._variables.rewrite(_shielded(typed), place, name))
        )

    def _header(self, row: Row) -> str:
        stored: str | None = self._stored.get("headers", {}).get(row.name)
        if stored is not None and not row.source and not row.secret and row.value == shown(stored):
            return stored
        if re.search(r"[\r\n]", value := row.value.strip()):
            raise _invalid("headers", f"the value of {row.name} must be one line")
        held = SECRET_HEADER.fullmatch(row.template or "")
        if held and held["variable"] in self._entries and not (value and row.secret is False):
            return self._secret_header(held["variable"], value, held["scheme"]) if value else held[0]
        reference = SECRET_HEADER.fullmatch(value)
        if row.secret and value and not (reference and reference["variable"] in self._defined):
            taken = self._defined | self._variables.credentials.keys()
            # The gateway masks a value in results when its variable is named like a credential.
            variable = generated_name(f"{row.name}_SECRET", taken, self._has_process)
            self._defined.add(variable)
            self._variables.keep({"name": variable})
            return self._secret_header(variable, value)
        return self._text(value, row.name, row.name, row.secret is False)

    def _secret_header(self, variable: str, value: str, scheme: str | None = None) -> str:
        """Puts the header's `value` into `variable`, except for a leading scheme such as "Bearer "."""
        if scheme is None or not value.startswith(scheme):
            scheme = value[: next((start for start, _ in find_credentials(value, "Authorization")), 0)]
        self._credentials[variable] = value.removeprefix(scheme)
        return f"{scheme}$({variable})"

    def _define(self, row: Row) -> None:
        stored = self._entries.get(row.name, {})
        source = {"name": row.name, "valueFrom": row.source}
        if row.source and not row.value:
            self._variables.keep(source)
        elif row.secret and row.value:
            # The SDK points the variable at a new Secret, unless it rotates the one in `source`.
            self._variables.keep(source if row.source else {"name": row.name})
            self._credentials[row.name] = row.value
        elif stored and "valueFrom" not in stored and row.value == shown(stored.get("value", "")):
            self._variables.keep(stored)
        elif row.secret is False:
            self._variables.keep({"name": row.name, "value": spelled(row.value)})
        elif "className" in self._stored:
            # A class allows no variable but its own, so a credential cannot be split off into a new one.
            is_secret = holds_credential({"env": [{"name": row.name, "value": spelled(row.value)}]})
            self._define(msgspec.structs.replace(row, secret=is_secret))
        else:
            self._variables.define(row.name, _shielded(row.value))


def _shielded(typed: str) -> str:
    return _ESCAPED.sub(lambda run: f"${_SHIELD}" * len(run[0]), typed)


def _unshielded(text: str) -> str:
    return text.replace(f"${_SHIELD}", "$")


def _named(rows: list[Row], path: str) -> list[Row]:
    filled = [msgspec.structs.replace(row, name=row.name.strip()) for row in rows if row.name or row.value]
    for name, count in Counter(row.name for row in filled).items():
        if not name or count > 1:
            raise _invalid(path, f"{name} is there twice" if name else "a value has no name")
    return filled


def _invalid(path: str, fault: str) -> InvalidError:
    return InvalidError(f"{path}: {fault}", {f"spec.{path}": fault})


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
