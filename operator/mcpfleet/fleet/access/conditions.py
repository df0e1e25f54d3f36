"""The `when` expressions of access rules, in CEL. The CEL library is imported on first use."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

Verdict = bool | None
"""None when the expression could not be evaluated."""

_POSITION = re.compile(r"<input>:(\d+):(\d+): (.*)")
_FIELDS_AND_STRINGS = re.compile(r"""\.\s*(\w+)|"([^"]*)"|'([^']*)'""")


class InvalidCondition(ValueError):
    pass


class AmbiguousArguments(ValueError):
    """The server could read the arguments differently from the rules."""


@lru_cache(maxsize=2048)
def compiled(expression: str) -> Any:
    """Raises `InvalidCondition`, whose message has the position."""
    try:
        program = _environment().compile(expression)
    except RuntimeError as error:
        found = _POSITION.search(str(error))
        where = f"line {found[1]}, column {found[2]}: {found[3]}" if found else "it is nested too deeply"
        raise InvalidCondition(where.removesuffix(" (in container '')")) from None
    if (kind := program.return_type().name()) not in ("BOOL", "DYN"):
        raise InvalidCondition(f"it gives {kind.lower()}, and must give true or false")
    return program


def evaluate(expressions: tuple[str, ...], arguments: bytes, variables: dict[str, Any]) -> list[Verdict]:
    """`variables` holds `tool` and `caller`. Raises `AmbiguousArguments`."""
    try:
        data = variables | {"arguments": _decoder(expressions)(arguments.decode()) or {}}
    except AmbiguousArguments:
        raise
    except (ValueError, RecursionError):
        return [None] * len(expressions)
    if b"\\u0000" in arguments:  # The library would cut the string there.
        return [None] * len(expressions)
    return [_verdict(expression, data) for expression in expressions]


def unique_keys(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. Of a repeated key, some parsers take the first value and others the last."""
    members = dict(pairs)
    if len(members) < len(pairs):
        raise AmbiguousArguments("An object in the arguments has the same key twice")
    return members


def _verdict(expression: str, data: dict[str, Any]) -> Verdict:
    try:
        result = compiled(expression).eval(data=data).value()
    except RuntimeError:
        return None
    return result if isinstance(result, bool) else None


@lru_cache(maxsize=2048)
def _decoder(expressions: Iterable[str]) -> Callable[[str], Any]:
    """Refuses `ENV` where an expression reads `env`, since Go and .NET servers take one for the other."""
    named = {"".join(match) for each in expressions for match in _FIELDS_AND_STRINGS.findall(each)}
    folded = {_fold(name): name for name in named}

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = unique_keys(pairs)
        for key in members:
            if key not in named and (meant := folded.get(_fold(key))) is not None:
                raise AmbiguousArguments(f"The argument {key[:100]!r} differs only in case from {meant!r}")
        return members

    return json.JSONDecoder(object_pairs_hook=checked).decode


def _fold(key: str) -> str:
    return key.upper().casefold()


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    members = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    variables = {"arguments": members, "caller": members, "tool": cel.Type.STRING}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])
