"""An McpLogin: one person's tokens for one service. Only the operator writes it."""

from pydantic import Field

from mcpfleet.api.base import DnsLabel, Model


class McpLoginSpec(Model):
    service: DnsLabel
    """The McpService in this namespace that has auth.login.perCaller."""
    caller: str
    """Who logged in."""
    sealed_tokens: str = Field(repr=False)
    """The tokens, encrypted with the operator's key for this caller, service and URL."""
