"""Notes on what an imported server needs before it can work in a cluster."""

import re
from collections.abc import Iterator, Mapping

from mcpfleet.configs.entry import ClientEntry, fold
from mcpfleet.configs.placeholders import CLIENT_VARIABLE, SAMPLE_TEXT, sample_credentials
from mcpfleet.configs.server import SecretValue

_APPROVAL_KEYS = ("autoapprove", "alwaysallow", "trust", "disabledautoapprovetools", "requireapproval")
_ADVICE = {
    "envfile": "put that file in a Secret, and name it in envFrom",
    "url": "httpUrl wins over it",
    "oauth": "set auth.login or auth.clientCredentials",
    "requiresoauth": "set auth.login or auth.clientCredentials",
}
_LAPTOP_ONLY = re.compile(
    r"(?i:\blocalhost\b|\b127\.0\.0\.1\b|\[::1\]|\bhost\.docker\.internal\b)"
    rf"|(?<![\w/.])(?:/Users/|/home/|/opt/homebrew/|~/|[A-Za-z]:(?:\\|/(?!/)))|{CLIENT_VARIABLE}"
    r"|\$\{?(?:env:)?(?:HOME|PWD|PATH|USERPROFILE|(?:LOCAL)?APPDATA)\b\}?"
)
_LOCAL_FILE = re.compile(
    r"(?:--?[\w-]+=)?(\.\.?(?:[/\\].*)?|\.\w+[/\\].*|/path/to/.*"
    r"|[\w./\\ -]+\.(?:[mc]?[jt]s|py|rb|php|sh|jar|dll|exe|csproj|jsonc?|ya?ml|toml|db|sqlite3?))"
)
_RELATIVE_PROGRAM = re.compile(r"[\w.-]+[/\\].+")


def dropped(key: str) -> str:
    """The note for a key that the manifest leaves out. A nested key is given by its dotted path."""
    last = fold(key.rpartition(".")[2])
    if last in _APPROVAL_KEYS or last.endswith("approvalmode"):
        return f"dropped {key}: approval prompts belong to a desktop client"
    advice = _ADVICE.get(last if "oauth" in last else fold(key), "an McpService has no such setting")
    return f"dropped {key}: {advice}"


def laptop_notes(entry: ClientEntry) -> Iterator[str]:
    """Names each value that means something only on the machine where the file was written."""
    for place, text in _texts(entry).items():
        if found := _LAPTOP_ONLY.search(text):
            yield f"{place} has {found[0]}, which means something only on your own machine"
        elif not entry.image and not place.startswith(("url", "headers")) and _is_local_file(place, text):
            yield f"{place} is a path that exists only on your own machine: put its files in an image"
        if SAMPLE_TEXT.search(text) and not sample_credentials(text):
            yield f"{place} seems to hold sample text: put your own value there"


def missing_notes(values: Mapping[str, SecretValue]) -> Iterator[str]:
    for key, entry in values.items():
        if entry.value is None and entry.description:
            yield f"{key} needs a value ({entry.origin}): {entry.description}"


def _is_local_file(place: str, text: str) -> bool:
    return bool(_LOCAL_FILE.fullmatch(text) or (place == "command" and _RELATIVE_PROGRAM.fullmatch(text)))


def _texts(entry: ClientEntry) -> dict[str, str]:
    places = {"url": entry.url, "command": entry.command, "the working directory": entry.working_dir}
    places |= {f"args[{index}]": arg for index, arg in enumerate(entry.args)}
    places |= {f"headers.{name}": value for name, value in entry.headers.items()}
    places |= {f"env.{name}": value for name, value in entry.env.items() if isinstance(value, str)}
    return {place: text for place, text in places.items() if text}
