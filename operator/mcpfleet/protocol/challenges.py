"""The WWW-Authenticate header, in which a server says what token it wants (RFC 6750)."""

import re

_PARAMETER = re.compile(r'(?:^|[\s,])([\w-]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,]*+))')
SCOPE = re.compile(r"[!#-\[\]-~]{1,200}")
MAX_SCOPES = 16


def challenge_parameter(challenge: str, name: str) -> str | None:
    found = (match for match in _PARAMETER.finditer(challenge) if match[1].lower() == name)
    return next((match[2] or match[3] for match in found), None)


def missing_scopes(challenge: str) -> list[str] | None:
    """The scopes that an `insufficient_scope` error names, if any. None for any other challenge."""
    if challenge_parameter(challenge, "error") != "insufficient_scope":
        return None
    named = (challenge_parameter(challenge, "scope") or "").split()
    return [scope for scope in named if SCOPE.fullmatch(scope)][:MAX_SCOPES]
