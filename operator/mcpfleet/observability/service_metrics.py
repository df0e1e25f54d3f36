"""Each service's series, written from its state at scrape time, so that a deleted one leaves nothing.

prometheus-client renders a whole registry in one go, which would stall calls for seconds in a large fleet.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

from mcpfleet.api.names import State, short_hash
from mcpfleet.fleet.registry import Fleet
from mcpfleet.fleet.service import Service
from mcpfleet.fleet.stats import BUCKETS

Samples = Iterator[tuple[str, str, float]]
"""The suffix of the name, further labels, and the value."""

_LINES_PER_PIECE = 500
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})
_STATES = [(state, f',state="{state}"') for state in State]
_BOUNDS = [f',le="{bound}"' for bound in (*BUCKETS, "+Inf")]


def label_name(key: str) -> str:
    """The Prometheus name of a Kubernetes label, spelt as kube-state-metrics does."""
    return "label_" + re.sub("[^a-zA-Z0-9_]", "_", key)


def _label(name: str, value: str) -> str:
    return f',{name}="{value.translate(_ESCAPES)}"'


def _state(service: Service) -> Samples:
    current = service.health.state
    return (("", label, int(state is current)) for state, label in _STATES)


def _info(labels: dict[str, str], service: Service) -> Samples:
    chosen = service.desired.labels
    yield "", "".join(_label(name, chosen[key]) for name, key in labels.items() if key in chosen), 1


def _one(value: Callable[[Service], float | None]) -> Callable[[Service], Samples]:
    return lambda service: iter(() if (found := value(service)) is None else [("", "", found)])


def _response_seconds(service: Service) -> float | None:
    ms = service.health.response_time_ms
    return None if ms is None else ms / 1000


def _calls(service: Service) -> Samples:
    for (tool, outcome), count in service.stats.calls.items():
        shown = service.backend.redactor.line(tool, 128)  # A tool's name may hold a secret.
        yield (
            "",
            _label("tool", tool if shown == tool else f"{shown}#{short_hash(tool)}")
            + _label("outcome", outcome),
            count,
        )


def _durations(service: Service) -> Samples:
    durations = service.stats.durations
    if total := sum(durations.counts):  # An idle service has no histogram.
        for bound, count in zip(_BOUNDS, accumulate(durations.counts), strict=True):
            yield "_bucket", bound, count
        yield "_sum", "", durations.sum
        yield "_count", "", total


def render(fleet: Fleet, info_labels: Sequence[str]) -> Iterator[str]:
    """The text format, in pieces that each take well under a millisecond."""
    families: list[tuple[str, str, str, Callable[[Service], Samples]]] = [
        ("service_state", "gauge", "1 for the state that the service is in.", _state),
        (
            "service_info",
            "gauge",
            "The resource's chosen labels.",
            partial(_info, {label_name(key): key for key in info_labels}),
        ),
        ("service_tools", "gauge", "Tools served.", _one(lambda it: len(it.tools))),
        ("service_tools_drifted", "gauge", "Tools withheld by their pins.", _one(lambda it: len(it.drifted))),
        (
            "service_consecutive_failures",
            "gauge",
            "Checks and attempts that failed in a row.",
            _one(lambda it: it.health.consecutive_failures),
        ),
        ("service_response_seconds", "gauge", "Smoothed duration of probes.", _one(_response_seconds)),
        (
            "service_reconnects_total",
            "counter",
            "Times that the connection was made again.",
            _one(lambda it: it.health.reconnects),
        ),
        ("tool_calls_total", "counter", "Tool calls through this replica.", _calls),
        ("tool_call_duration_seconds", "histogram", "Duration of those calls.", _durations),
    ]
    services = list(fleet.services.values())
    lines: list[str] = []
    for name, kind, summary, samples in families:
        lines.append(f"# HELP mcpfleet_{name} {summary}\n# TYPE mcpfleet_{name} {kind}\n")
        for position, service in enumerate(services, 1):
            own = f'namespace="{service.namespace}",name="{service.name}"'
            lines += [
                f"mcpfleet_{name}{suffix}{{{own}{more}}} {value}\n"
                for suffix, more, value in samples(service)
            ]
            if len(lines) > _LINES_PER_PIECE or position % _LINES_PER_PIECE == 0:
                yield "".join(lines)
                lines.clear()
    yield "".join(lines)
