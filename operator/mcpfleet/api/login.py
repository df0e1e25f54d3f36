"""The states of a login, and the command that makes one. Every command imports this, so it stays light."""

import shlex
from collections.abc import Iterable
from enum import StrEnum


class LoginState(StrEnum):
    LOGGED_IN = "LoggedIn"
    REQUIRED = "LoginRequired"
    EXPIRED = "LoginExpired"


def login_command(namespace: str, service: str, scopes: Iterable[str] = ()) -> str:
    """The command in backquotes, as messages show it."""
    options = "".join(f" --scope {shlex.quote(scope)}" for scope in dict.fromkeys(scopes))
    return f"`mcpfleet login {service} -n {namespace}{options}`"
