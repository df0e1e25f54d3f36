"""`spec.access`: rules that narrow what RBAC grants a caller."""

from typing import Annotated, Literal

from pydantic import Field

from mcpfleet.api.base import DnsLabel, Model

Globs = Annotated[list[Annotated[str, Field(min_length=1, max_length=512)]], Field(max_length=64)]


class Subject(Model):
    kind: Literal["User", "Group", "ServiceAccount"]
    """As in a RoleBinding."""
    name: str = Field(min_length=1, max_length=512)
    """The name of the user, group or ServiceAccount."""
    namespace: DnsLabel | None = None
    """A ServiceAccount's namespace. Default: the service's own."""
    api_group: str | None = None
    """Accepted, so that a RoleBinding's subjects can be copied. It has no effect."""


class AccessRule(Model):
    subjects: list[Subject] | None = Field(None, max_length=64)
    """Whom the rule is for. Default: every caller."""
    tools: Globs | None = None
    """Globs of tool names. A rule with no tools, prompts or resources covers them all."""
    prompts: Globs | None = None
    """Globs of prompt names."""
    resources: Globs | None = None
    """Globs of resource URIs."""
    read_only: bool = False
    """Of the tools, the rule covers only those that declare readOnlyHint."""
    when: str | None = Field(None, min_length=1, max_length=1024)
    """A CEL expression over arguments, tool and caller, which must be true for the rule to match."""
    approvers: list[Subject] | None = Field(None, min_length=1, max_length=64)
    """One of these must approve each call that the rule matches."""
