"""Turns placeholders and credentials into `$(NAME)` references to a Secret."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from mcpfleet.api.credentials import find_credentials, generated_name, with_flags
from mcpfleet.api.expand import escape
from mcpfleet.configs.placeholders import Placeholders, is_sample, sample_credentials, variable_of
from mcpfleet.configs.server import SecretValue
from mcpfleet.configs.syntax import ClientConfigError

_MAX_VARIABLES = 256
_CREDENTIAL = "credential"  # Under this name, any value counts as a credential.
_BLANK = "\0"


class Variables:
    """Collects one service's `env` and the values for its Secret. A key is named like its variable."""

    def __init__(
        self,
        secret_name: str,
        own_names: Collection[str],
        placeholders: Placeholders,
        *,
        has_process: bool,
        has_env_from: bool,
    ) -> None:
        """An undefined $(NAME) is plain text, unless `envFrom` may define it."""
        self._secret_name = secret_name
        self._own_names = set(own_names)
        self._placeholders = placeholders
        self._has_env_from = has_env_from
        self._has_process = has_process
        self._used_as_credential: set[str] = set()
        self._own: list[dict[str, Any]] = []
        self.credentials: dict[str, SecretValue] = {}

    @property
    def env(self) -> list[dict[str, Any]]:
        # Generated variables go first, because a value expands from earlier variables only.
        generated = [self._from_secret(name) for name in self.credentials if name not in self._own_names]
        return generated + self._own

    def define(self, name: str, value: str | Mapping[str, Any], secret: bool = False) -> None:
        """Adds one of the server's own variables. Call it after rewriting the texts that may use it."""
        place = f"env.{name}"
        meaning = _CREDENTIAL if secret or name in self._used_as_credential else name
        if not isinstance(value, str):
            self.keep({"name": name, "valueFrom": value.get("valueFrom", value)})
        elif whole := self._as_one_value(value, place, meaning):
            self.credentials[name] = whole
            self.keep(self._from_secret(name))
        else:
            self.keep({"name": name, "value": self._rewrite(value, place, meaning, visible=())})

    def keep(self, entry: dict[str, Any]) -> None:
        """Adds an entry of `env` as it is."""
        self._own.append(entry)

    def rewrite(self, text: str, place: str, name: str = "", secret: bool = False) -> str:
        """A URL, or the value of the header `name`, with references in place of its credentials."""
        return self._rewrite(text, place, _CREDENTIAL if secret else name, self._own_names)

    def rewrite_args(self, args: list[str], shell: bool = False) -> list[str]:
        """A bare $NAME stays in the arguments of a `shell`, which expands it by itself."""
        return [
            self._rewrite(arg, f"args[{index}]", flag, self._own_names, shell)
            for index, (flag, arg) in enumerate(with_flags(args))
        ]

    def _rewrite(
        self, text: str, place: str, name: str, visible: Collection[str], shell: bool = False
    ) -> str:
        """A placeholder for a `visible` variable refers to it, and needs no key of its own."""
        edits: dict[tuple[int, int], str] = {}
        blanked = list(text)
        for match in self._find(text, name):
            blanked[match.start() : match.end()] = _BLANK * len(match[0])
            variable = variable_of(match)
            if match["reference"] or (variable in visible and not match["input"]):
                edits[match.span()] = variable
            elif not (shell and match["bare"]):
                edits[match.span()] = self._add(variable, self._placeholders.value_of(match))
        literal = "".join(blanked)
        for start, end in self._credentials_in(literal, name):
            self._used_as_credential.update(used for (at, _), used in edits.items() if start <= at < end)
            for piece in re.compile(f"[^{_BLANK}]+").finditer(literal, start, end):
                # Punctuation between two placeholders is no credential.
                if piece.span() == (start, end) or re.search(r"\w", piece[0]):
                    edits[piece.span()] = self._add(name or place, self._literal(place, piece[0]))
        return _splice(text, edits)

    def _as_one_value(self, value: str, place: str, meaning: str) -> SecretValue | None:
        """The Secret's value, if the whole of a variable can go there."""
        if found := self._find(value, meaning):
            is_whole = found[0][0] == value and not found[0]["reference"]
            return self._placeholders.value_of(found[0]) if is_whole else None
        parts = [value[start:end] for start, end in self._credentials_in(value, meaning)]
        if parts == [value]:
            return self._literal(place, value)
        is_real = parts and all(self._literal(place, part).value is not None for part in parts)
        return SecretValue(place, value) if is_real else None

    def _find(self, text: str, name: str) -> list[re.Match[str]]:
        return [
            match
            for match in self._placeholders.find(text, name, self._own_names)
            if not match["reference"] or self._has_env_from or match["reference"] in self._own_names
        ]

    def _credentials_in(self, text: str, name: str) -> list[tuple[int, int]]:
        found = find_credentials(text, name)
        return found if found or self._placeholders.environ is None else sample_credentials(text)

    def _literal(self, place: str, text: str) -> SecretValue:
        if self._placeholders.environ is not None and is_sample(text):
            return SecretValue(place, None, "the file has only sample text for it")
        return SecretValue(place, text)

    def _add(self, wanted: str, value: SecretValue) -> str:
        if len(self.credentials) > _MAX_VARIABLES:
            raise ClientConfigError(
                f"it needs more than the {_MAX_VARIABLES} variables that a service may have"
            )
        taken = self._own_names | {name for name, other in self.credentials.items() if other != value}
        name = generated_name(wanted, taken, self._has_process)
        self.credentials[name] = value
        return name

    def _from_secret(self, name: str) -> dict[str, Any]:
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": self._secret_name, "key": name}}}


def _splice(text: str, references: Mapping[tuple[int, int], str]) -> str:
    pieces, position = [], 0
    for (start, end), name in sorted(references.items()):
        # The text is escaped together with the "$" that follows it, in case it ends in "$" itself.
        pieces.append(f"{escape(text[position:start] + '$')}({name})")
        position = end
    return "".join(pieces) + escape(text[position:])
