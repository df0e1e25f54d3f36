"""Prints tables and documents, with the control characters in servers' and tenants' text escaped."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from mcpfleet.apps.cli.options import F, option

# Control characters but tab and newline, lone surrogates, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
# Variation selectors and fillers, which count as marks and letters but show nothing.
_FILLER = re.compile("[\u034f\u115f\u1160\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
STATE_COLOURS = {
    "healthy": "green",
    "warning": "yellow",
    "initializing": "cyan",
    "reconnecting": "yellow",
    "unreachable": "red",
    "ok": "green",
    "failed": "red",
}


def output_option(*formats: str) -> Callable[[F], F]:
    return option("-o", "--output", type=click.Choice(formats), help="The output format.")


def plain(text: str) -> str:
    """Escapes the characters that could control a terminal, as JSON would escape them."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def one_line(value: object) -> str:
    return plain(" ".join(str(value).split()))


def coloured(text: str, colour: str | None) -> str:
    """click.echo drops the colour again unless it writes to a terminal."""
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text


def state_text(state: object) -> str:
    return coloured(str(state), STATE_COLOURS.get(str(state)))


def reveal(text: str) -> str:
    """Also escapes invisible characters, since a model reads them and a reviewer does not."""
    if text.isascii():
        return plain(text)
    invisible = (c for c in set(text) if unicodedata.category(c)[0] == "C" or _FILLER.match(c))
    return plain(text.translate({ord(c): json.dumps(c)[1:-1] for c in invisible if not c.isascii()}))


def emit(data: Any, output: str) -> None:
    if output == "json":
        click.echo(plain(json.dumps(data, indent=2, ensure_ascii=False)))
        return
    import yaml

    class Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
        def represent_text(self, text: str) -> yaml.Node:
            # Only between double quotes does YAML read the escapes of `plain`. It cannot hold a surrogate.
            style = '"' if _UNSAFE.search(text) else None
            return yaml.ScalarNode(
                "tag:yaml.org,2002:str", text.encode(errors="replace").decode(), style=style
            )

    Dumper.add_representer(str, Dumper.represent_text)
    click.echo(plain(yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True)), nl=False)


def note(message: str) -> None:
    click.echo(plain(message), err=True)


class Table:
    """Columns as kubectl lays them out. Later rows, as from a watch, keep to the widths so far."""

    def __init__(self, *headers: str, show_headers: bool = True) -> None:
        self._headers = headers
        self._pending = [list(headers)] if show_headers else []
        self._widths = [0] * len(headers)

    def print(self, rows: Sequence[Sequence[object]]) -> None:
        cells = self._pending + [
            ["-" if cell in (None, "") else one_line(cell) for cell in row] for row in rows
        ]
        self._pending = []
        for row in cells:
            self._widths = [max(width, _width(cell)) for width, cell in zip(self._widths, row, strict=True)]
        click.echo("".join(self._line(row) for row in cells), nl=False)

    def _line(self, row: Sequence[str]) -> str:
        padded = (
            (state_text(cell) if header in ("STATE", "RESULT") else cell) + " " * (width - _width(cell))
            for header, cell, width in zip(self._headers, row, self._widths, strict=True)
        )
        return "   ".join(padded).rstrip() + "\n"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text
    )


def age(moment: datetime | None) -> str | None:
    """The distance from now, in either direction, in kubectl's manner."""
    if moment is None:
        return None
    seconds = abs((datetime.now(UTC) - moment).total_seconds())
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def milliseconds(ms: float | None) -> str | None:
    return None if ms is None else f"{ms:.1f}ms" if ms < 100 else f"{ms:.0f}ms"
