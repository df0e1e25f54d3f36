"""Turns tracing on when the standard `OTEL_*` variables ask for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpfleet.gateway.ports import Tracer

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def _otlp_setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
        f"OTEL_EXPORTER_OTLP_{name}", ""
    )


def _otlp_exporter() -> str:
    protocol = _otlp_setting("PROTOCOL").strip().lower() or "http/protobuf"
    if protocol not in _OTLP_EXPORTERS:
        raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: use {' or '.join(_OTLP_EXPORTERS)}")
    return _OTLP_EXPORTERS[protocol]


def _exporters() -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    chosen = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_setting("ENDPOINT") else "")
    names = chosen.lower().replace(",", " ").split()
    return [_otlp_exporter() if name == "otlp" else name for name in names if name != "none"]


@contextmanager
def tracing() -> Iterator["Tracer | None"]:
    """A tracer that is flushed on exit, or None. Raises `ValueError` for settings that cannot work."""
    exporters = _exporters()
    if not exporters:
        yield None
        return

    from mcpfleet.observability.spans import McpTracer

    tracer = McpTracer(exporters)
    try:
        yield tracer
    finally:
        tracer.close()
