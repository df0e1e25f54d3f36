"""`spec.egress`: where a server's Pod may connect to, in the terms of a NetworkPolicy."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from mcpfleet.api.base import Model, rule, rules

Cidr = Annotated[str, Field(max_length=64, json_schema_extra={"format": "cidr"})]
Port = Annotated[int, Field(ge=1, le=65535)]


class IpBlock(Model):
    cidr: Cidr
    """A range of addresses, such as 140.82.112.0/20."""
    except_: list[Cidr] = Field([], alias="except", max_length=64)
    """Ranges within it that stay closed."""


class LabelRequirement(Model):
    key: str
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it is compared."""
    values: list[str] = Field([])
    """The values for In and NotIn."""


class LabelSelector(Model):
    match_labels: dict[str, str] = Field({})
    """Labels that must all be present."""
    match_expressions: list[LabelRequirement] = Field([])
    """Requirements that must all be met."""


class EgressPeer(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "has(self.ipBlock) != (has(self.namespaceSelector) || has(self.podSelector))",
                "set either ipBlock, or namespaceSelector and/or podSelector; a host name cannot be listed",
            )
        )
    )

    ip_block: IpBlock | None = None
    """Addresses outside the cluster."""
    namespace_selector: LabelSelector | None = None
    """Namespaces. Default: the service's own."""
    pod_selector: LabelSelector | None = None
    """Pods in those namespaces. Default: all."""


class EgressPort(Model):
    port: Port
    """The port's number."""
    end_port: Port | None = None
    """Makes it a range, up to and including this port."""
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    """The protocol."""


class EgressRule(Model):
    # To Kubernetes an empty rule or an empty list allows everything, which is seldom what was meant.
    model_config = ConfigDict(
        json_schema_extra=rules(rule("has(self.to) || has(self.ports)", "set to, ports or both"))
    )

    to: list[EgressPeer] | None = Field(None, min_length=1, max_length=64)
    """The destinations. Default: all."""
    ports: list[EgressPort] | None = Field(None, min_length=1, max_length=64)
    """Their ports. Default: all."""
