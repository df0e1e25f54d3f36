"""An McpServiceClass: a server that the platform team has approved, and that teams use by its name."""

from pydantic import Field

from mcpfleet.api.base import Duration, Model
from mcpfleet.api.spec import McpServiceSpec

OWN_FIELDS = ("displayName", "description", "metadata", "env", "tools", "access", "limits", "suspend")
"""The fields that a service may set besides className. Any field that is added later belongs to the class."""


class ClassVariable(Model):
    name: str = Field(pattern=r"^[ -<>-~]+$", max_length=253)
    """Name of the variable in a service's env."""
    description: str | None = Field(None, max_length=1024)
    """What to put in it."""
    required: bool = False
    """A service that does not set it does not run."""
    default: str | None = Field(None, max_length=4096)
    """Its value for a service that does not set it."""
    secret: bool = True
    """Whether `mcpfleet add` keeps its value in a Secret."""


class RolloutRate(Model):
    batch_size: int = Field(5, ge=1, le=10_000)
    """How many services take a new version at once."""
    interval: Duration = 10
    """The time between two batches."""


class McpServiceClassSpec(Model):
    description: str | None = Field(None, max_length=4096)
    """What the server is for."""
    variables: list[ClassVariable] = Field(
        [],
        max_length=256,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    """The only variables that a service may set in env."""
    template: McpServiceSpec
    """The spec of its services."""
    rollout: RolloutRate = RolloutRate()
    """How fast a change reaches its services."""
