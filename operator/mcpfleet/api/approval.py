"""An McpApproval: a call that waits for a person's decision. Only the operator writes it."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from mcpfleet.api.access import Subject
from mcpfleet.api.base import DnsLabel, Model


class ApprovalPhase(StrEnum):
    PENDING = "Pending"
    APPROVED = "Approved"
    DENIED = "Denied"


class McpApprovalSpec(Model):
    service: DnsLabel
    """The McpService in this namespace whose rule asks for approval."""
    caller: str
    """Who made the call."""
    method: str
    """The MCP method, such as tools/call."""
    tool: str
    """The name of the tool or prompt, or the URI of the resource."""
    approvers: list[Subject]
    """One of these must decide."""
    sealed_arguments: str = Field(repr=False)
    """The arguments, encrypted. `mcpfleet approvals` shows them to the caller and the approvers."""
    expires_at: datetime
    """When it is removed, decided or not."""


class McpApprovalStatus(Model):
    phase: ApprovalPhase = ApprovalPhase.PENDING
    """Whether it has been decided, and how."""
    decided_by: str | None = None
    """The approver who decided."""
    reason: str | None = None
    """What the approver said."""
    signature: str | None = None
    """Proves that the operator wrote this decision."""
