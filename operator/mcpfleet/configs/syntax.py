"""From a file's bytes to plain data: JSON with comments and trailing commas, or TOML."""

import json
import re
import tomllib
from typing import Any

MAX_BYTES = 16 * 2**20

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_PASTED_SPACE = "[\u00a0\u200b\u202f\u3000]"  # From web pages and input methods.
_IGNORED = re.compile(rf"{_STRING}|(//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|{_PASTED_SPACE})")
_CODE_FENCE = re.compile(r"\A\s*+```\w*+|```\s*+\Z")
_FIRST_KEY = re.compile(rf"\s*+{_STRING}\s*+:")
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[]}}])")
_TOML_START = re.compile(r"\s*+(#|\[+\s*+\w|[\w.-]++\s*=)")
_YAML_START = re.compile(r"(?:\s*+#.*+)*+\s*+(---|%YAML|-\s|[\w$'][^\n=:{\"]*+:(\s|\Z)|\Z)")
_JSON_HINTS = {"\\": r"write a backslash as \\", "'": "use double quotes", "“": "use straight quotes"}


class ClientConfigError(ValueError):
    """A client's config cannot be read. The message never quotes a value, which may be a credential."""


class Repeated:
    """Stands for a key that has two different values. Only what reads that key fails."""


def to_text(content: str | bytes) -> str:
    """A config's text, with plain line endings, and without the code fence of a web page."""
    if len(content) > MAX_BYTES:
        raise ClientConfigError(f"the config is larger than {MAX_BYTES // 2**20} MiB")
    text = _decode(content) if isinstance(content, bytes) else content
    text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
    text = _CODE_FENCE.sub(lambda fence: re.sub(".", " ", fence[0]), text)
    if not text.strip():
        raise ClientConfigError("the config is empty")
    return text


def is_yaml(text: str) -> bool:
    """Whether its first line that is no comment starts as only YAML does."""
    return _YAML_START.match(text) is not None


def parse(content: str | bytes) -> Any:
    """Reads JSON or TOML."""
    text = to_text(content)
    try:
        return tomllib.loads(text) if _TOML_START.match(text) else _parse_json(text)
    except json.JSONDecodeError as error:
        hint = _JSON_HINTS.get(error.doc[error.pos : error.pos + 1])
        cause = error.msg.removesuffix(" at") + (f"; {hint}" if hint else "")
        raise ClientConfigError(
            f"line {error.lineno}, column {error.colno}: not valid JSON: {cause}"
        ) from None
    except tomllib.TOMLDecodeError as error:
        last_line = f"line {len(text.splitlines())}"
        hint = "; retype its no-break spaces" if re.search(_PASTED_SPACE, text) else ""
        raise ClientConfigError(
            f"not valid TOML: {error}{hint}".replace("end of document", last_line)
        ) from None
    except (RecursionError, ValueError):
        raise ClientConfigError(
            "the config is nested too deeply, or holds a number that is too long"
        ) from None


def _decode(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ClientConfigError(f"line {line}: the text is not UTF-8; save the file as UTF-8") from None


def _parse_json(text: str) -> Any:
    # JSON5 parsers would do, but they read "C:\Users" as "C:Users" without a word.
    text = _IGNORED.sub(_blank, text)
    if _FIRST_KEY.match(text):  # READMEs often show only the part to add.
        text = f"{{{text.rstrip()}}}"
    return json.loads(_TRAILING_COMMA.sub(_blank, text), object_pairs_hook=mark_repeats)


def _blank(match: re.Match[str]) -> str:
    """Spaces keep the lines and columns of later errors true."""
    return re.sub(".", " ", match[0]) if match[1] else match[0]


def mark_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) != value:
            members[key] = Repeated()
    return members
