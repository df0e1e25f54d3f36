"""Turns placeholders and credentials into `$(NAME)` references to a Secret."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import Any

from mcpfleet.api.credentials import find_credentials
from mcpfleet.api.expand import escape
from mcpfleet.configs.server import SecretValue
from mcpfleet.configs.syntax import ClientConfigError

EDITOR_VARIABLE = r"\$\{(?:workspace(?:Folder|Root)[^}]{0,99}|userHome|pathSeparator|/|cwd)\}"
_PLACEHOLDER = re.compile(
    rf"(?!{EDITOR_VARIABLE})\$\{{(?:env[:.]|input:)?(?P<braced>[\w.-]+)(?::-(?P<default>[^}}]{{0,4096}}))?\}}"
    r"|\{(?:env:(?P<opencode>\w+)|file:(?P<file>[^}]{1,4096}))\}"
    # Only $CAPITALS that start a word, so that a password such as pa$sword stays whole.
    r"|(?<![\w$])\$(?P<bare>[A-Z_][A-Z0-9_]+)(?![\w$])"
    r"|\$\((?P<reference>[\w.-]+)\)"
)
_MAX_VARIABLES = 256
_CREDENTIAL = "credential"  # A name under which any value counts as one.
_MASK = "\0"


class Variables:
    """Collects one service's `env` and credentials. A credential's key is its variable's name."""

    def __init__(
        self,
        secret_name: str,
        own_names: Collection[str],
        environ: Mapping[str, str] | None,
        any_reference: bool,
    ) -> None:
        """With no `environ`, ${NAME} is plain text. So is an undefined $(NAME), unless `any_reference`."""
        self._secret_name = secret_name
        self._own_names = own_names
        self._environ = environ
        self._any_reference = any_reference
        self._used_as_credential: set[str] = set()
        self._own: list[dict[str, Any]] = []
        self.credentials: dict[str, SecretValue] = {}

    @property
    def env(self) -> list[dict[str, Any]]:
        # Ours go first, because a value expands from earlier variables only.
        return [
            self._from_secret(name) for name in self.credentials if name not in self._own_names
        ] + self._own

    def define(self, name: str, value: str | Mapping[str, Any], secret: bool = False) -> None:
        """Add one of the server's own variables, after rewriting the texts that may use it."""
        place = f"env.{name}"
        meaning = _CREDENTIAL if secret or name in self._used_as_credential else name
        if not isinstance(value, str):
            self.keep({"name": name, "valueFrom": value.get("valueFrom", value)})
        elif credential := self._as_one_credential(value, place, meaning):
            self.credentials[name] = credential
            self.keep(self._from_secret(name))
        else:
            self.keep({"name": name, "value": self._rewrite(value, place, meaning, visible=())})

    def keep(self, entry: dict[str, Any]) -> None:
        self._own.append(entry)

    def rewrite(self, text: str, place: str, name: str = "", secret: bool = False) -> str:
        """A URL, or the value of the header `name`, with references in it."""
        return self._rewrite(text, place, _CREDENTIAL if secret else name, self._own_names)

    def rewrite_args(self, args: list[str], shell: bool = False) -> list[str]:
        """A `shell` expands $NAME by itself."""
        rewritten = []
        for index, (before, arg) in enumerate(pairwise(["", *args])):
            flag = before if re.fullmatch(r"--?[\w-]+", before) and not arg.startswith("--") else ""
            rewritten.append(self._rewrite(arg, f"args[{index}]", flag, self._own_names, shell))
        return rewritten

    def _rewrite(
        self, text: str, place: str, name: str, visible: Collection[str], shell: bool = False
    ) -> str:
        """A placeholder for a `visible` variable needs no key of its own."""
        edits: dict[tuple[int, int], str] = {}
        masked = list(text)
        for match in self._placeholders(text):
            masked[match.start() : match.end()] = _MASK * len(match[0])
            variable = _variable(match)
            if match["reference"] or variable in visible:
                edits[match.span()] = variable
            elif not (shell and match["bare"]):
                edits[match.span()] = self._add(variable, self._look_up(match))
        literal = "".join(masked)
        for start, end in find_credentials(literal, name):
            self._used_as_credential.update(used for (at, _), used in edits.items() if start <= at < end)
            for piece in re.compile(f"[^{_MASK}]+").finditer(literal, start, end):
                # Punctuation between two placeholders is no credential.
                if piece.span() == (start, end) or re.search(r"\w", piece[0]):
                    edits[piece.span()] = self._add((name or place).upper(), SecretValue(place, piece[0]))
        return _splice(text, edits)

    def _as_one_credential(self, value: str, place: str, meaning: str) -> SecretValue | None:
        if (first := next(self._placeholders(value), None)) is None:
            return SecretValue(place, value) if find_credentials(value, meaning) else None
        return self._look_up(first) if first[0] == value and not first["reference"] else None

    def _placeholders(self, text: str) -> Iterator[re.Match[str]]:
        for match in _PLACEHOLDER.finditer(text):
            if match["reference"] is None:
                if self._environ is not None:
                    yield match
            elif self._any_reference or match["reference"] in self._own_names:
                yield match

    def _look_up(self, match: re.Match[str]) -> SecretValue:
        if match["file"]:
            return SecretValue(match[0], None)
        name = _variable(match)
        value = (self._environ or {}).get(name)
        if match["default"] is not None:
            return SecretValue(f"${name}, or its default", value or match["default"])
        return SecretValue(f"${name}", value)

    def _add(self, wanted: str, credential: SecretValue) -> str:
        base = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")[:200] or "VALUE"
        for number in range(1, _MAX_VARIABLES + 1):
            name = base if number == 1 else f"{base}_{number}"
            if name not in self._own_names and self.credentials.setdefault(name, credential) == credential:
                return name
        raise ClientConfigError(f"it needs more than the {_MAX_VARIABLES} variables that a service may have")

    def _from_secret(self, name: str) -> dict[str, Any]:
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": self._secret_name, "key": name}}}


def _variable(match: re.Match[str]) -> str:
    """${input:api-key} is read from $API_KEY."""
    name = match["braced"] or match["bare"] or match["opencode"] or match["reference"] or "FILE"
    return re.sub(r"\W", "_", name).upper() if match[0].startswith("${input:") else name


def _splice(text: str, references: Mapping[tuple[int, int], str]) -> str:
    pieces, position = [], 0
    for (start, end), name in sorted(references.items()):
        # Escaped together with the "$" that follows it, in case it ends in one.
        pieces.append(f"{escape(text[position:start] + '$')}({name})")
        position = end
    return "".join(pieces) + escape(text[position:])
