"""Building blocks that give a pydantic model its Kubernetes schema."""

from datetime import timedelta
from typing import Annotated, Any

import durationpy
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from mcpfleet.api.names import DNS_LABEL


class Model(BaseModel):
    """Its fields are camelCase in a manifest, and the string under a field is its description."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    def manifest(self) -> dict[str, Any]:
        """The fields that were set, as the API server holds them."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def rule(cel: str, message: str, field: str | None = None) -> dict[str, Any]:
    return {"rule": cel, "message": message} | ({"fieldPath": f".{field}"} if field else {})


def rules(*entries: dict[str, Any]) -> dict[str, Any]:
    return {"x-kubernetes-validations": list(entries)}


def exactly_one(*fields: str) -> dict[str, Any]:
    present = ", ".join(f"has(self.{field})" for field in fields)
    return rule(f"[{present}].exists_one(x, x)", f"set exactly one of {', '.join(fields)}")


def format_duration(seconds: float) -> str:
    text: str = durationpy.to_str(timedelta(seconds=seconds))
    return text


def _seconds(value: Any) -> Any:
    return durationpy.from_str(value).total_seconds() if isinstance(value, str) else value


_DURATION_RULE = rule(
    r"self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$')"
    " && duration(self) >= duration('100ms') && duration(self) <= duration('24h')",
    "must be a duration from 100ms to 24h, with its unit, such as 30s or 1m30s",
)

Duration = Annotated[
    float,
    Field(gt=0),
    BeforeValidator(_seconds),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": "string", "maxLength": 20} | rules(_DURATION_RULE)),
]
"""Seconds in Python, a Go duration in the resource."""

FreeForm = Annotated[
    dict[str, Any], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]
DnsLabel = Annotated[str, Field(pattern=f"^{DNS_LABEL}$", max_length=63)]
ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]
DataKey = Annotated[str, Field(pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)]
