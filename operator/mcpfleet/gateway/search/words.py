"""The words of a query or a tool's definition, as stems."""

import re
from collections.abc import Iterator
from typing import Any

import Stemmer

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_IDEOGRAPHS}]+)|[^\W_{_IDEOGRAPHS}]+")
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STOP_WORDS = frozenset(
    """a about an and any are as at be but by can could do does for from has have how i if in into is it
    its me my no not of on or our please s so some such that the their them then there these they this to us
    was we what when where which who will with would you your""".split()  # noqa: SIM905
)
_stem = Stemmer.Stemmer("english").stemWords


def spaced(name: str) -> str:
    """`readFile` and `read_file` as two words."""
    return re.sub(r"[_.\-]+", " ", _CASE_CHANGE.sub(" ", name))


def terms(text: str) -> list[str]:
    """Chinese, Japanese and Korean text has no spaces to go by, so it gives pairs of characters."""
    words: list[str] = []
    for match in _WORD.finditer(text):
        if run := match[1]:
            words += (run[at : at + 2] for at in range(max(len(run) - 1, 1)))
        else:
            parts = _CASE_CHANGE.split(match[0])
            words += map(str.lower, parts + [match[0]] * (len(parts) > 1))  # GitHub is also github.
    stems: list[str] = _stem([word for word in words if word not in _STOP_WORDS])
    return stems


def parameter_texts(schema: Any) -> Iterator[str]:
    """The names, descriptions and choices of a tool's parameters."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    for name, each in properties.items() if isinstance(properties, dict) else ():
        yield name
        if isinstance(each, dict):
            choices = each["enum"] if isinstance(each.get("enum"), list) else ()
            yield from (text for text in (each.get("description"), *choices) if isinstance(text, str))
