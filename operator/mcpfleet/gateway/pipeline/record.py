"""What a call or a refusal leaves behind: metrics, a recent call, an audit line and a span."""

import re
from datetime import UTC, datetime
from time import monotonic, time
from typing import Any, NamedTuple

from mcpfleet.fleet.backends.personal import LoginNeeded
from mcpfleet.fleet.stats import OTHER_TOOLS
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.pipeline.call import Call, Forward, Outcome, Refusal, Result, Suspended
from mcpfleet.gateway.pipeline.deadline import Overdue
from mcpfleet.gateway.pipeline.refusals import Denied
from mcpfleet.gateway.pipeline.route import Route, Unroutable
from mcpfleet.gateway.ports import Approval, Audit, AuditLine, Caller, Span, Tracer
from mcpfleet.gateway.recent_calls import CallRecord, RecentCalls
from mcpfleet.protocol.errors import JsonRpcError, Throttled
from mcpfleet.protocol.messages import has_failed

_TRACE_KEYS = ("traceparent", "tracestate", "baggage")
_TRACE_ID = re.compile("[0-9a-f]{2}-([0-9a-f]{32})-")
_NAMED = ("tools/call", "prompts/get")
"""The methods whose name is audited. A resource's URI is not, since it may hold arguments."""


class Trace(NamedTuple):
    meta: dict[str, Any]
    """The trace context that the server gets in `_meta`."""
    span: Span | None


class Recorder:
    def __init__(self, audit: Audit | None, tracer: Tracer | None) -> None:
        self.recent: RecentCalls | None = None
        """Set by the view that shows them. A bridge has no such view, and keeps none."""
        self._audit = audit
        self._tracer = tracer

    def trace(self, call: Call) -> Trace | None:
        """Starts the call's span. A span is exported only if `record` ends it."""
        context = call.context
        if not (self._tracer or "traceparent" in context.meta or "traceparent" in context.headers):
            return None
        parent = _parent_of(context)
        if not self._tracer:
            return Trace(parent, None)
        name = call.service.backend.redactor.line(call.route.name)
        span = self._tracer.start(context.method, name, context.namespace, call.service.name, parent)
        return Trace(parent | dict(span.context), span)

    def record(
        self,
        context: RequestContext,
        route: Route | None,
        began: float,
        trace: Trace | None,
        outcome: Outcome,
        call: Call | None = None,
    ) -> None:
        """A request about a task has a `route` and no `call`. Its polls would crowd out the recent calls."""
        if type(outcome) is Forward:
            return
        ended, method = monotonic(), context.method
        seconds = ended - began
        label, reason = _describe(outcome)
        if route and method == "tools/call":
            route.service.stats.count(route.name if route.kind else OTHER_TOOLS, label, seconds)
        if trace and trace.span:
            trace.span.end(label, reason if isinstance(reason, int) else None)
        if not (self._audit or self.recent):
            return
        name = None
        if method in _NAMED:
            name = route.service.shown(route.name) if route else context.name[:128]
        caller = context.caller
        if self.recent and (call or not route):
            sent = (call and call.sent) or ended
            desired = route.service.desired if route else None
            self.recent.add(
                context.namespace,
                CallRecord(
                    time(),
                    desired.name if desired else None,
                    desired.uid if desired else "",
                    method,
                    name,
                    caller.username,
                    label,
                    None if reason is None else str(reason)[:64],
                    seconds,
                    sent - began if call else 0.0,
                    (call.answered or ended) - sent if call and call.sent else 0.0,
                ),
            )
        if not self._audit:
            return
        self._audit.record(
            AuditLine(
                datetime.now(UTC),
                caller.username,
                caller.pod or None,
                context.namespace,
                route.service.name if route else context.only,
                method,
                name,
                label,
                None if reason is None else str(reason),
                round(seconds * 1000, 3),
                _trace_id(trace or Trace(_parent_of(context), None)) if trace or not route else None,
                call.approver if call else None,
            )
        )

    def decided(self, approver: Caller, approval: Approval) -> None:
        if self._audit:
            spec, outcome = approval.spec, approval.status.phase.lower()
            call = approval.namespace, spec.service, spec.method, spec.tool if spec.method in _NAMED else None
            line = AuditLine(
                datetime.now(UTC), spec.caller, None, *call, outcome, None, 0, None, approver.username
            )
            self._audit.record(line)

    def refused(self, caller: Caller | None, namespace: str | None, service: str | None, reason: str) -> None:
        """A request that was turned away before it was routed."""
        if self._audit:
            name, pod = (caller.username, caller.pod or None) if caller else (None, None)
            now = datetime.now(UTC)
            self._audit.record(
                AuditLine(now, name, pod, namespace, service, None, None, "refused", reason, 0, None)
            )


def _describe(outcome: Outcome) -> tuple[str, str | int | None]:
    """The outcome's label, and our reason or the code of a JSON-RPC error."""
    if type(outcome) is Result:
        return "tool_error" if has_failed(outcome.fields) else "ok", None
    if not isinstance(outcome, Refusal):
        return "input_required" if isinstance(outcome, Suspended) else "cancelled", None
    match outcome.error:
        case Unroutable() | Denied() | LoginNeeded() as error:
            return "refused", error.reason
        case JsonRpcError() as error:
            return "error" if outcome.from_server else "refused", error.code
        case Throttled() as failure:
            return "throttled", failure.reason
        case failure:
            return "timeout" if isinstance(failure, Overdue) else "unavailable", failure.reason


def _parent_of(context: RequestContext) -> dict[str, str]:
    """The caller's trace context: from `_meta`, or else from its headers."""
    parent = {key: text for key in _TRACE_KEYS if isinstance(text := context.meta.get(key), str)}
    if "traceparent" in context.meta or "traceparent" not in context.headers:
        return parent
    return parent | {
        key: text for key in _TRACE_KEYS if (text := context.headers.get(key)) and text.isascii()
    }


def _trace_id(trace: Trace) -> str | None:
    if trace.span:
        return trace.span.trace_id
    return found[1] if (found := _TRACE_ID.match(trace.meta.get("traceparent", ""))) else None
