"""The spec that a service of a class runs with. It starts from the template, and takes only what is safe."""

import re
from collections.abc import Sequence
from typing import TypeVar

from mcpfleet.api.expand import escape, expand, referring_only_to
from mcpfleet.api.references import EnvVar
from mcpfleet.api.service_class import McpServiceClassSpec
from mcpfleet.api.spec import (
    CALLS_IN_FLIGHT,
    CALLS_IN_FLIGHT_PER_CALLER,
    CallerLimits,
    Limits,
    McpServiceSpec,
)

L = TypeVar("L", bound=CallerLimits)
_CHOSEN = "\0"
"""Stands for a value that comes from the service or its namespace."""
_MAX_URL = 2**16


class WrongVariables(Exception):
    """A service's env does not fit its class. The message has the fix."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def merged(service_class: McpServiceClassSpec, own: McpServiceSpec) -> McpServiceSpec:
    """Raises `WrongVariables`.

    `tools`, `access` and `limits.toolTimeouts` are the service's own, since the fleet applies the
    template's first and these on top.
    """
    template = service_class.template
    _check_variables(service_class, own)
    changes: dict[str, object] = {
        "class_name": own.class_name,
        "env": _env(service_class, own),
        "tools": own.tools.model_copy(update={"declared": template.tools.declared}),
        "access": own.access,
        "limits": _limits(template.limits, own.limits),
        "suspend": template.suspend or own.suspend,
    }
    for field in ("display_name", "description", "metadata"):
        changes[field] = getattr(own, field) or getattr(template, field)
    return template.model_copy(update=changes)


def keeps_host(service_class: McpServiceClassSpec, url: str) -> bool:
    """Whether the expanded `url` is on a host that the template means.

    With https://$(SITE).example.com, the value "other.test/" would otherwise take the credentials elsewhere.
    """
    template = service_class.template
    declared = dict.fromkeys((variable.name for variable in service_class.variables), _CHOSEN)
    values = dict(declared)
    for variable in template.env:
        fixed = variable.value_from is None and variable.name not in declared
        values[variable.name] = expand(variable.value or "", values)[:_MAX_URL] if fixed else _CHOSEN
    meant, actual = _host_and_port(expand(template.url or "", values).strip()), _host_and_port(url)
    if _CHOSEN not in meant:
        return actual == meant
    start, end = meant.partition(_CHOSEN)[0], meant.rpartition(_CHOSEN)[2]
    if start and not end and not start.endswith((".", "-", ":")):
        return actual == start  # The variable is a path, as in https://example.com$(PATH).
    return actual.startswith(start) and actual.endswith(end)


def _host_and_port(url: str) -> str:
    authority = re.split(r"[/?#]", url.split("://", 1)[-1], maxsplit=1)[0]
    return authority.rpartition("@")[2].lower()


def _check_variables(service_class: McpServiceClassSpec, own: McpServiceSpec) -> None:
    declared = {variable.name: variable for variable in service_class.variables}
    given = dict.fromkeys(variable.name for variable in own.env)
    if unknown := [name for name in given if name not in declared]:
        offered = f"It has {_listed(list(declared))}." if declared else "It has none."
        message = f"The class {own.class_name} has no variable {_listed(unknown)}. Remove it from env."
        raise WrongVariables("UnknownVariable", f"{message} {offered}")
    if missing := [it for it in declared.values() if it.required and it.name not in given]:
        first = missing[0]
        about = f" ({first.description})" if first.description else ""
        others = f" It also needs {_listed([it.name for it in missing[1:]])}." if missing[1:] else ""
        source = "valueFrom: {secretKeyRef: {name: SECRET, key: KEY}}" if first.secret else "value: VALUE"
        raise WrongVariables(
            "MissingVariable",
            f"The class {own.class_name} needs the variable {first.name}{about}. "
            f"Add this to env: {{name: {first.name}, {source}}}.{others}",
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _env(service_class: McpServiceClassSpec, own: McpServiceSpec) -> list[EnvVar]:
    """The service's variables come first, so that the template's can use them, and they cannot read those."""
    chosen: dict[str, EnvVar] = {}
    for variable in own.env:
        update = {"value": referring_only_to(variable.value, chosen)} if variable.value else {}
        chosen[variable.name] = variable.model_copy(update=update)
    for declared in service_class.variables:
        if declared.default is not None:
            chosen.setdefault(declared.name, EnvVar(name=declared.name, value=escape(declared.default)))
    return [*chosen.values(), *(it for it in service_class.template.env if it.name not in chosen)]


def _limits(template: Limits, own: Limits) -> Limits:
    changes: dict[str, object] = {
        "per_caller": _lower(template.per_caller, own.per_caller, CALLS_IN_FLIGHT_PER_CALLER),
        "tool_timeouts": own.tool_timeouts,
    }
    if "sessions" in own.model_fields_set:
        changes["sessions"] = min(own.sessions, template.sessions)
    return _lower(template, own, CALLS_IN_FLIGHT).model_copy(update=changes)


def _lower(template: L, own: CallerLimits, default_in_flight: int) -> L:
    rates = [rate for rate in (template.calls_per_second, own.calls_per_second) if rate]
    in_flight = template.calls_in_flight
    if own.calls_in_flight:
        in_flight = min(own.calls_in_flight, in_flight or default_in_flight)
    return template.model_copy(
        update={"calls_per_second": min(rates, default=None), "calls_in_flight": in_flight}
    )
