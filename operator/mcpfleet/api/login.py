"""An McpLogin: one person's tokens for one service. Only the operator writes it."""

import shlex
from collections.abc import Iterable
from enum import StrEnum

from pydantic import Field

from mcpfleet.api.base import DnsLabel, Model


class LoginState(StrEnum):
    LOGGED_IN = "LoggedIn"
    REQUIRED = "LoginRequired"
    EXPIRED = "LoginExpired"


def login_command(namespace: str, service: str, scopes: Iterable[str] = ()) -> str:
    """The command in backquotes, as messages show it."""
    options = "".join(f" --scope {shlex.quote(scope)}" for scope in dict.fromkeys(scopes))
    return f"`mcpfleet login {service} -n {namespace}{options}`"


class McpLoginSpec(Model):
    service: DnsLabel
    """The McpService in this namespace that has auth.login.perCaller."""
    caller: str
    """Who logged in."""
    sealed_tokens: str = Field(repr=False)
    """The tokens, encrypted with the operator's key for this caller, service and URL."""
