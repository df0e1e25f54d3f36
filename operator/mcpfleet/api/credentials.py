"""The one definition of a credential, which import, the console and masking share.

A setting holds a credential when its name says so, when it has a credential's place in a URL, a header or a
connection string, or when it looks like a generated key.
"""

import re
from collections.abc import Container, Iterator, Sequence
from enum import Enum, auto
from itertools import count, pairwise
from typing import NamedTuple

Span = tuple[int, int]

GENERATED_PREFIX = "MCPFLEET_SECRET_"
"""Starts the name of a variable that we add. A process gets every variable, and none reads such a name."""


class Credential(NamedTuple):
    name: str
    """The variable, header or flag that holds it, or "" if only its look gave it away."""
    value: str


class _Naming(Enum):
    """What a setting's name says about its value."""

    CREDENTIAL = auto()  # API_KEY: any value is one.
    CREDENTIAL_OR_MODE = auto()  # AUTH, KEY: a value is one unless it is a known word such as "none".
    KEY = auto()  # MAPS_KEY: a value is one unless it could be a field's name.
    MAYBE = auto()  # SESSION: a value is one unless it is plain words or a number.
    NOTHING = auto()  # EXTRA: a value is one if it looks generated.
    ORDINARY = auto()  # PROJECT_ID, TOKEN_FILE: a value that only looks generated is none.


_CREDENTIAL_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase|pwd|credential|cookie)s?|(api|access|secret|private)keys?"
    r"|.*auth|authorization|authentication|bearer|creds?|jwt|(db|pg|smtp)?pass|pat|pin|pw"
)
_AMBIGUOUS_WORD = re.compile(r".*keys?|.*pass|dsn|salt|session|sig|signature")
_BEFORE_A_SECRET_KEY = re.compile(
    "access|account|admin|api|app|application|auth|client|encryption|licen[cs]e|master|private|secret|service"
    "|shared|signing|subscription"
)
_BEFORE_AN_ORDINARY_KEY = re.compile(
    "cache|foreign|group|hash|idempotency|issue|object|partition|primary|project|public|range|routing|row"
    "|shard|sort|space"
)
_ORDINARY_LAST_WORD = re.compile(
    "account|arn|branch|bucket|commit|database|db|digest|dir|directory|domain|email|enabled|file|folder|format"
    "|(pg)?(database|host|user)|ids?|image|level|limit|method|mode|model|name|namespace|org|path|port|prefix"
    "|project|ref|region|repo|revision|root|schema|scopes?|sha|table|tag|tenant|timeout|ttl|type|username"
    "|uuid|version|workspace"
)
_ADDRESS_WORD = re.compile("endpoint|uri|url")
_SWITCH_WORD = re.compile("max|min|no|use|enable|disable|skip")
_AUTH_WORD = re.compile("o?auth|authentication")
_MODE_VALUE = re.compile(
    "(?i)none|no|yes|off|on|auto|disabled|enabled|optional|required|anonymous"
    "|oauth2?|oidc|sso|basic|bearer|jwt|api[-_]?key|id|name"
)
_PLAIN_VALUE = re.compile(r"(?:(?:[A-Z]?[a-z]{1,14}+|[A-Z]{1,14}+|\d{1,10}+)(?:[-_.,:/ ]|\Z)){1,4}")
_FIELD_NAME = re.compile(
    r"(?i:(?!.*(secret|token|key)))[a-z]{1,14}+(?:[_.][a-z]{1,14}+|[A-Z][a-z]{1,14}+){0,2}"
)
_SCHEME = re.compile(r"(?i)(bearer|basic|token|apikey|api-key|bot) +")

_URL_PASSWORD = re.compile(r"://[^\s:/]*+:(?!\d+(?:[/?#]|$))([^\s]{1,512})@[^\s@]")
_URL_USER = re.compile(r"(?i)\bhttps?://([^\s:/@]++):?@")
_URL_HOST = re.compile(r"://(?:[^\s/@]*+@)?([^\s/?#]*+)")
_AFTER_SCHEME = re.compile(r"\b(?:Bearer|Basic) ++(?![a-z]{1,14}+(?![^\s\"']))([^\s\"']{8,})")
_NAME_AND_SEPARATOR = re.compile(
    r"""(?<![\w.-])(?:(--[\w-]++) ++(?!-)|([\w.-]++)\\?["']?[ \t]*+[=:](?!//)[ \t]*+)"""
)
_VALUE = re.compile(r"""\\?"((?:[^"\\]|\\[^"])*+)|'([^']*+)|([^\s&;]*+)""")
_IDENTIFIER = re.compile(r"""\\?["']?([\w./-]++)(?![=:])""")
_REST_OF_LINE = re.compile(r"([^\r\n]*+)")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]{0,50}-----)?")
_CERTIFICATE = re.compile(r"-----BEGIN (?:CERTIFICATE|[A-Z ]{0,30}PUBLIC KEY)-----[^-]*+")
_WORD = re.compile(r"(?<![\w@#+.-])[\w+.-]{12,}+=*")
_BASE64 = re.compile(r"[A-Za-z0-9+][A-Za-z0-9+/]{31,}+={0,2}")
_FILE_PATH = re.compile(
    r"(--[\w-]++=)?(([~.]*+/|[A-Za-z]:[\\/])[^:=+]*+|[^:=+]*\.(csv|db|jsonl?|[mc]?js|md|pdf|pem|py|txt|ya?ml))"
)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_KNOWN_TOKEN = re.compile(
    r"(sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|xapp|hf|ntn|tvly|pplx|sbp|figd|lin_api)[-_](?=[\w.-]{0,64}[\dA-Z])"
    r"|A[KS]IA[0-9A-Z]{12}|AIza|eyJ"
)
_READABLE = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])|(?<!\d)(?:19|20)\d\d(?:\d{4})?(?!\d)")
_UNPRONOUNCEABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{5}|^[b-df-hj-np-tv-xz]+$|^[a-f]+$")


def is_credential_name(name: str) -> bool:
    """Whether a variable, header or flag of this name may well hold a credential."""
    return _naming(name) not in (_Naming.NOTHING, _Naming.ORDINARY)


def find_credentials(text: str, name: str = "") -> list[Span]:
    """Where `text`, the value of a variable, header or flag called `name`, holds credentials."""
    merged: list[Span] = []
    for start, end in sorted(span for _, span in _found(text, name)):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def credentials_in(text: str, name: str = "", from_secret: bool = False) -> set[Credential]:
    """Each credential in `text`, also one within another, such as the password in a secret URL.

    A random look is enough only for a value that comes `from_secret`. Elsewhere it may be a document's id,
    which masking would make useless.
    """
    found = {Credential(label, text[start:end]) for label, (start, end) in _found(text, name)}
    if not from_secret:
        return {it for it in found if it.name or _KNOWN_TOKEN.match(it.value)}
    is_one_word = not found and not re.search(r"\s|://", text) and not _FILE_PATH.fullmatch(text)
    if is_one_word and _naming(name) is _Naming.NOTHING:
        is_address = re.fullmatch(r"[\w.@-]+\.[a-z]{2,}(:\d+)?", text)
        if _UUID.search(text) or (_looks_generated(text, shortest=6) and not is_address):
            found.add(Credential("", text))
    return found


def generated_name(wanted: str, taken: Container[str], has_process: bool) -> str:
    """A name for a variable that carries a credential into an argument, a URL or a header.

    A service with no process has no environment to disturb, so its variables need no prefix.
    """
    base = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")[:200].upper() or "VALUE"
    base = GENERATED_PREFIX + base if has_process else base
    names = (base if number == 1 else f"{base}_{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def with_flags(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each argument, after the flag whose value it is, or after "" if there is none."""
    for before, arg in pairwise(["", *args]):
        yield before if re.fullmatch(r"--?[\w-]+", before) and not arg.startswith("--") else "", arg


def _naming(name: str) -> _Naming:
    name = name.removeprefix(GENERATED_PREFIX)[:256]
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if not words or _ADDRESS_WORD.fullmatch(words[-1]):
        return _Naming.NOTHING
    before, last = ["", *words][-2:]
    if (before, last) == ("secret", "id"):  # Vault's name for a password.
        return _Naming.MAYBE
    if _SWITCH_WORD.fullmatch(words[0]) or _ORDINARY_LAST_WORD.fullmatch(last):
        return _Naming.ORDINARY
    if words == ["key"] or _AUTH_WORD.fullmatch(last):
        return _Naming.CREDENTIAL_OR_MODE
    if last in ("key", "keys"):
        if _BEFORE_AN_ORDINARY_KEY.fullmatch(before):
            return _Naming.ORDINARY
        return _Naming.CREDENTIAL if not before or _BEFORE_A_SECRET_KEY.fullmatch(before) else _Naming.KEY
    if _CREDENTIAL_WORD.fullmatch(last):
        return _Naming.CREDENTIAL
    mentions_one = any(_CREDENTIAL_WORD.fullmatch(word) or _AMBIGUOUS_WORD.fullmatch(word) for word in words)
    return _Naming.MAYBE if mentions_one else _Naming.NOTHING


def _found(text: str, name: str) -> Iterator[tuple[str, Span]]:
    naming = _naming(name)
    is_whole = _is_credential(text, naming)
    if is_whole:
        yield name, _without_scheme(text, 0, len(text))
    for label, form in (("password", _URL_PASSWORD), ("token", _URL_USER), ("token", _AFTER_SCHEME)):
        yield from ((label, match.span(1)) for match in form.finditer(text))
    # A host may look random or be called "auth", and it is no secret.
    rest = _URL_HOST.sub(lambda url: url[0].removesuffix(url[1]) + "/" * len(url[1]), text)
    yield from (("private key", match.span()) for match in _PRIVATE_KEY.finditer(text))
    for form in (_PRIVATE_KEY, _CERTIFICATE):  # Their lines look random, and none is a credential by itself.
        rest = form.sub(lambda block: " " * len(block[0]), rest)
    unclaimed, end = [], 0
    for label, span, is_credential in _named_values(rest):
        if is_credential:
            yield label, span
        if is_credential or not _KNOWN_TOKEN.match(rest, span[0]):
            unclaimed += [rest[end : span[0]], " " * (span[1] - span[0])]
            end = span[1]
    if not is_whole and not _FILE_PATH.fullmatch(rest):  # Temporary folders have random names.
        yield from (("", span) for span in _generated("".join(unclaimed) + rest[end:], naming))


def _is_credential(value: str, naming: _Naming) -> bool:
    if naming in (_Naming.NOTHING, _Naming.ORDINARY) or value.lower() in ("", "true", "false"):
        return False
    if _FILE_PATH.fullmatch(value) and re.search(r".[/\\.]", value) and not _looks_generated(value, 12):
        return False  # GOOGLE_APPLICATION_CREDENTIALS names a file.
    if naming is _Naming.CREDENTIAL_OR_MODE:
        return not _MODE_VALUE.fullmatch(value)
    if naming is _Naming.KEY:
        return not _FIELD_NAME.fullmatch(value)
    return naming is _Naming.CREDENTIAL or not _PLAIN_VALUE.fullmatch(value)


def _named_values(text: str) -> Iterator[tuple[str, Span, bool]]:
    """The values in `--token=x`, `?key=x`, `Password=x;`, `{"apiKey": "x"}` and `Authorization: x`.

    It gives those that are credentials by their name, and those that are ordinary by their name.
    """
    end = 0
    for pair in _NAME_AND_SEPARATOR.finditer(text):
        name = pair[1] or pair[2]
        if pair.start() < end or (naming := _naming(name)) is _Naming.NOTHING:
            continue
        if naming is _Naming.ORDINARY:
            if identifier := _IDENTIFIER.match(text, pair.end()):
                end = identifier.end()
                yield name, identifier.span(1), False
            continue
        # A whole argument such as `--password=a b` or `Name: a b` has nothing after its value.
        is_whole_line = pair.start() == 0 and (name.startswith("-") or pair[0].rstrip().endswith(":"))
        value = (_REST_OF_LINE if is_whole_line else _VALUE).match(text, pair.end())
        assert value and value.lastindex
        start, stop = value.span(value.lastindex)
        if _is_credential(text[start:stop], naming):
            end = stop
            yield name, _without_scheme(text, start, stop), True


def _without_scheme(text: str, start: int, end: int) -> Span:
    scheme = _SCHEME.match(text, start, end)
    return (scheme.end() if scheme else start, end)


def _generated(text: str, naming: _Naming) -> Iterator[Span]:
    """The words that look like keys. A UUID is an identifier, except in a URL, where it may give access."""
    by_look = naming is not _Naming.ORDINARY
    if by_look and _BASE64.fullmatch(text) and _looks_generated(re.sub("[+/]", "", text), 32):
        yield 0, len(text)
        return
    is_url = "://" in text
    for word in _WORD.finditer(text):
        if _KNOWN_TOKEN.match(word[0]) or (
            by_look and (_looks_generated(word[0], 16) or (is_url and _UUID.search(word[0])))
        ):
            yield word.span()


def _looks_generated(text: str, shortest: int) -> bool:
    """A key changes between digits, small letters and capitals often, and little of it reads as words."""
    for run in re.findall(rf"[A-Za-z0-9]{{{shortest},}}", text):
        parts = len(re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]", run))
        readable = sum(len(word) for word in _READABLE.findall(run) if not _UNPRONOUNCEABLE.search(word))
        if (parts >= max(4, len(run) / 3.5) or len(run) >= 32) and readable < 0.6 * len(run):
            return True
    return False
