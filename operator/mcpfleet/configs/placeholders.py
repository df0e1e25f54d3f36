"""The parts of a config's text that stand for a value which the file does not hold."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcpfleet.api.credentials import find_credentials, is_credential_name
from mcpfleet.configs.server import SecretValue

_CLIENT_NAMES = r"(?:CLAUDE|CURSOR|CODEX)_(?:PLUGIN_ROOT|PLUGIN_DATA|PROJECT_DIR)|PLUGIN_ROOT"
CLIENT_VARIABLE = (
    rf"\$\{{(?:(?:env:)?(?:{_CLIENT_NAMES})(?::-[^}}]{{0,99}})?|workspace(?:Folder|Root|Path)[^}}]{{0,99}}"
    r"|(?:config|command):[^}]{1,99}|userHome|pathSeparator|/|cwd|extensionPath|__dirname)\}"
    rf"|\$(?:{_CLIENT_NAMES})\b|\{{\{{LIBRECHAT_\w+\}}\}}"
)
"""A variable that the client itself defines, such as a folder of its own. No Secret can supply it."""

_PLACEHOLDER = re.compile(
    rf"(?!{CLIENT_VARIABLE})(?:"
    r"\$\{(?:input:|user_config\.)(?P<input>[^{}]{1,200})\}"
    r"|\$\{\{ *(?:secrets|inputs|env)\.(?P<template>\w+) *\}\}"
    r"|(?<!\$)\{\{(?P<mustache>[A-Z][A-Z0-9_]+)\}\}"
    r"|\$\{(?:env[:.])?(?P<braced>[\w.-]+)(?:(?::-|(?<=[A-Z0-9]):(?![?+=]))(?P<default>[^}]{0,4096}))?\}"
    r"|\{(?:env:(?P<opencode>\w+)|file:(?P<file>[^}]{1,4096}))\}"
    r"|(?<![\w$])\$(?P<bare>[A-Z_][A-Z0-9_]+)(?![\w$])"
    r"|\$\((?P<reference>[\w.-]+)\))"
)
_NAMED_BY = ("input", "template", "mustache", "braced", "opencode", "bare", "reference")
_SEPARATORS = "=:/\\ \t\"',;&@?"
_SEPARATORS_IN_A_CREDENTIAL = "=: ;"

SAMPLE_TEXT = re.compile(
    r"(?i)<(?:your|insert|enter|replace|paste)[^<>]{0,80}>|<[\w -]{0,60}(?:token|key|secret|password)>"
    r"|(?<![a-z0-9])(?:your(?:[-_][a-z]{1,20}){1,8}|(?:[a-z]{1,20}[-_]){1,8}here|replace[-_]?me)(?![a-z0-9])"
)
"""What a README writes where its reader must fill in a value."""
_SAMPLE_CREDENTIAL = re.compile(
    r"(?i)(?:[a-z]{1,12}[-_]){0,3}(?:<[\w .'-]+>|\[[a-z _-]+\]|x{3,}(?:[-_.]x+)*|\*{3,}|\.{3}|…|todo"
    r"|(?:your|insert|enter|paste|replace)[-_ ][a-z _-]+|your[a-z]*(?:token|key|secret|password)"
    r"|[a-z _-]+[-_ ]here|replace-?me|placeholder)"
)


def is_sample(credential: str) -> bool:
    """Whether it is a README's text, such as <YOUR_TOKEN>, and no real value."""
    return len(credential) < 200 and _SAMPLE_CREDENTIAL.fullmatch(credential) is not None


def sample_credentials(text: str) -> list[tuple[int, int]]:
    """Where a README's text asks for a credential by name, as YOUR_API_KEY_HERE does."""
    return [match.span() for match in SAMPLE_TEXT.finditer(text) if is_credential_name(match[0])]


def variable_of(match: re.Match[str]) -> str:
    name = next((match[group] for group in _NAMED_BY if match[group]), "FILE")
    return re.sub(r"[^A-Za-z0-9]", "_", name).upper() if match["input"] else name


@dataclass(frozen=True)
class Placeholders:
    """Finds placeholders, and gives them their values."""

    environ: Mapping[str, str] | None
    """With None, only `$(NAME)` is a placeholder."""
    inputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The values that a client would prompt for, by id, as VS Code's `inputs` describes them."""

    def find(self, text: str, name: str, defined: set[str]) -> Iterator[re.Match[str]]:
        """The placeholders in the value of the setting `name`. The server itself has `defined` variables."""
        credentials = None
        for match in _PLACEHOLDER.finditer(text):
            if match["reference"]:
                yield match
            elif self.environ is not None:
                if match["bare"]:
                    credentials = find_credentials(text, name) if credentials is None else credentials
                    is_set = match["bare"] in defined or match["bare"] in self.environ
                    if not _is_variable(match, credentials, is_set):
                        continue
                yield match

    def value_of(self, match: re.Match[str]) -> SecretValue:
        if match["file"]:
            return SecretValue(match[0], None)
        name, default = variable_of(match), match["default"]
        declared = self.inputs.get(match["input"] or name, {})
        if match["input"]:
            # An input is no environment variable, so one of the same name must not fill it.
            name, default = f"MCPFLEET_INPUT_{name}", _default_of(declared)
        value, description = (self.environ or {}).get(name), declared.get("description")
        if default is not None:
            return SecretValue(f"${name}, or its default", value or default)
        return SecretValue(f"${name}", value, description if isinstance(description, str) else "")

    def with_defaults(self, text: str) -> str:
        """Writes out the default of each input that is no password and is given no other value."""

        def fill(match: re.Match[str]) -> str:
            declared = self.inputs.get(match["input"] or "", {})
            default = None if declared.get("password") else _default_of(declared)
            return default if default is not None and self.value_of(match).value == default else match[0]

        return _PLACEHOLDER.sub(fill, text) if self.inputs else text


def _default_of(declared: Mapping[str, Any]) -> str | None:
    default = declared.get("default")
    if isinstance(default, bool | int | float):
        return str(default).lower()
    return default if isinstance(default, str) and default else None


def _is_variable(match: re.Match[str], credentials: list[tuple[int, int]], is_set: bool) -> bool:
    """Whether a bare $NAME is a variable, and not part of a password such as Tr0ub4-$DOR-x."""
    text, (start, end) = match.string, match.span()
    for first, last in credentials:
        if first <= start < last:
            neighbours = text[max(first, start - 1) : start] + text[end : min(last, end + 1)]
            return not neighbours or (is_set and not neighbours.strip(_SEPARATORS_IN_A_CREDENTIAL))
    return is_set or not (text[max(0, start - 1) : start] + text[end : end + 1]).strip(_SEPARATORS)
