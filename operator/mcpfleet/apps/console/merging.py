"""A three-way merge of the service form, for when someone else saved while it was open."""

from dataclasses import dataclass
from typing import TypeVar

import msgspec

from mcpfleet.apps.console.form import Form, Row

T = TypeVar("T")


@dataclass
class Overlap:
    """A field or row that both changed, each in their own way."""

    part: str
    """One of fields, headers and env."""
    name: str
    theirs: str | Row | None


@dataclass
class Merge:
    """Both forms hold every change that does not overlap. They differ in whose change wins where one does."""

    mine: Form
    theirs: Form
    overlaps: list[Overlap]


def merge(base: Form, mine: Form, theirs: Form) -> Merge:
    result = Merge(Form(verbatim=mine.verbatim), Form(verbatim=mine.verbatim), [])
    texts = [{path: text for path, text in form.fields.items() if text} for form in (base, mine, theirs)]
    result.mine.fields, result.theirs.fields, paths = _merged(*texts)
    result.overlaps += [Overlap("fields", path, theirs.fields.get(path)) for path in paths]
    for part in ("headers", "env"):
        base_rows, my_rows, their_rows = (_by_name(getattr(form, part)) for form in (base, mine, theirs))
        with_mine, with_theirs, keys = _merged(base_rows, my_rows, their_rows)
        for key in with_mine.keys() & their_rows.keys() & set(keys):
            with_mine[key] = _rebased(with_mine[key], their_rows[key])
        setattr(result.mine, part, list(with_mine.values()))
        setattr(result.theirs, part, list(with_theirs.values()))
        result.overlaps += [Overlap(part, key, their_rows.get(key)) for key in keys]
    return result


def _merged(
    base: dict[str, T], mine: dict[str, T], theirs: dict[str, T]
) -> tuple[dict[str, T], dict[str, T], list[str]]:
    # Their order comes first, since a variable expands from earlier ones only.
    order = list(mine if base == theirs else theirs | mine)
    changed = {key: mine.get(key) for key in base | mine if mine.get(key) != base.get(key)}
    overlaps = [key for key, value in changed.items() if theirs.get(key) not in (base.get(key), value)]

    def pick(changes: dict[str, T | None]) -> dict[str, T]:
        return {key: value for key in order if (value := changes.get(key, theirs.get(key))) is not None}

    return (
        pick(changed),
        pick({key: value for key, value in changed.items() if key not in overlaps}),
        overlaps,
    )


def _by_name(rows: list[Row]) -> dict[str, Row]:
    """A repeated name gets a key of its own, so that saving still refuses it."""
    keyed: dict[str, Row] = {}
    for index, row in enumerate(rows):
        keyed[f"{row.name}={index}" if row.name in keyed else row.name] = row
    return keyed


def _rebased(mine: Row, theirs: Row) -> Row:
    """A typed value replaces the value where it is now."""
    if not mine.value:
        return mine
    return msgspec.structs.replace(theirs, value=mine.value, secret=mine.secret or theirs.secret)
