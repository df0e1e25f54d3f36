"""What a call or a refusal leaves behind: metrics, an audit line and a span."""

import re
from datetime import UTC, datetime
from time import monotonic

from mcpfleet.fleet.stats import OTHER_TOOLS
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.pipeline.routing import Route
from mcpfleet.gateway.ports import Audit, AuditLine, Caller, Span, Tracer

_TRACE_KEYS = ("traceparent", "tracestate", "baggage")
_TRACE_ID = re.compile("[0-9a-f]{2}-([0-9a-f]{32})-")
_NAMED = ("tools/call", "prompts/get")
"""A URI may hold arguments."""


class Records:
    def __init__(self, audit: Audit | None, tracer: Tracer | None) -> None:
        self._audit = audit
        self._tracer = tracer

    def begin(self, context: RequestContext, route: Route, meta: dict[str, object]) -> Span | None:
        """Puts the trace context into `meta`, which goes to the server."""
        if "traceparent" in context.headers and "traceparent" not in meta:
            given = (key for key in _TRACE_KEYS if context.headers.get(key, "\x80").isascii())
            context.meta |= {key: context.headers[key] for key in given}
            meta |= {key: context.meta[key] for key in _TRACE_KEYS if key in context.meta}
        if not self._tracer:
            return None
        parent = {key: text for key in _TRACE_KEYS if isinstance(text := meta.get(key), str)}
        name = route.supervisor.redactor.line(route.name)
        span = self._tracer.start(context.method, name, context.namespace, route.service.name, parent)
        meta |= span.context
        return span

    def end(
        self,
        context: RequestContext,
        route: Route | None,
        began: float,
        span: Span | None,
        outcome: str,
        reason: str | int | None,
    ) -> None:
        """`reason` is ours, or the code of a JSON-RPC error."""
        seconds, method = monotonic() - began, context.method
        if route and method == "tools/call":
            route.service.stats.count(route.name if route.kind else OTHER_TOOLS, outcome, seconds)
        if span:
            span.end(outcome, reason if isinstance(reason, int) else None)
        if not self._audit:
            return
        trace_id = span.trace_id if span else None
        if not span and (parent := context.meta.get("traceparent")):
            trace_id = found[1] if (found := _TRACE_ID.match(str(parent))) else None
        name = None
        if method in _NAMED:
            name = route.service.shown(route.name) if route else context.name[:128]
        caller = context.caller
        self._audit.record(
            AuditLine(
                datetime.now(UTC),
                caller.username,
                caller.pod or None,
                context.namespace,
                route.service.name if route else context.only,
                method,
                name,
                outcome,
                None if reason is None else str(reason),
                round(seconds * 1000, 3),
                trace_id,
            )
        )

    def refused(self, caller: Caller | None, namespace: str | None, service: str | None, reason: str) -> None:
        """A request that was turned away before it was routed."""
        if self._audit:
            name, pod = (caller.username, caller.pod or None) if caller else (None, None)
            now = datetime.now(UTC)
            self._audit.record(
                AuditLine(now, name, pod, namespace, service, None, None, "refused", reason, 0, None)
            )
