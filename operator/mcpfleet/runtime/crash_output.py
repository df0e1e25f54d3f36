"""Shortens what a server wrote before it crashed, and keeps the lines that say why."""

import re
from collections.abc import Sequence

HEADING = " Its last output:"
"""In a message, this stands between our explanation and the server's lines."""
_GAP = "..."
_MOST_LINES = 12
_MOST_CAUSES = 3
_CAUSE = re.compile(
    r"\s*(Uncaught |Caused by: |\[cause\]: )?[\w.$]*(Error|Exception)( \[\w+\])?:"
    r"|(panic|fatal error|FATAL ERROR|error):|Exception in thread|thread .* panicked"
)
_FRAME = re.compile(r"\s+at ")


def appended(ours: str, lines: Sequence[str], length: int = 8000) -> str:
    """Our explanation and then the server's lines, together within `length` characters."""
    output = _shortened(lines, length - len(ours) - len(HEADING) - 1)
    if "\n" in output:
        return f"{ours}{HEADING}\n{output}"
    return f"{ours}{HEADING} {output.strip()}" if output else ours


def _shortened(lines: Sequence[str], length: int) -> str:
    """Whole lines, in their order and within `length` characters, with "..." where some are left out.

    Python names the cause last. Node, Java and Go name it above the stack, where a plain tail would lose it.
    """
    newest_first = [at for at in reversed(range(len(lines))) if lines[at].strip() not in ("", _GAP)]
    causes = [at for at in newest_first if _CAUSE.match(lines[at][:200])][:_MOST_CAUSES]
    others = newest_first
    if causes:  # What follows a cause is about it. The stack's frames say least, and its first says most.
        after = [at for at in reversed(newest_first) if at > causes[0]]
        others = [*after[:3], *(at for at in newest_first if not _FRAME.match(lines[at])), *after]
    kept: set[int] = set()
    for at in dict.fromkeys([*causes[:1], *newest_first[:1], *causes, *others]):
        cost = len(lines[at]) + len(_GAP) + 2
        if len(kept) < _MOST_LINES and cost <= length:
            kept.add(at)
            length -= cost
    shown: list[str] = []
    for at in range(min(kept, default=0), max(kept, default=-1) + 1):
        if at in kept:
            shown.append(lines[at])
        elif lines[at].strip() and shown[-1] != _GAP:
            shown.append(_GAP)
    return "\n".join(shown)
