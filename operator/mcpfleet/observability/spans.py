"""One span for each relayed request, by OpenTelemetry's semantic conventions for MCP."""

from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from mcpfleet import __version__

MAX_NAME_LENGTH = 1024

_NAME_ATTRIBUTES = {
    "tools/call": "gen_ai.tool.name",
    "prompts/get": "gen_ai.prompt.name",
    "resources/read": "mcp.resource.uri",
    "resources/subscribe": "mcp.resource.uri",
    "resources/unsubscribe": "mcp.resource.uri",
}


def _exporter(name: str) -> SpanExporter:
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    fix = "install mcpfleet[grpc], or use http/protobuf" if "grpc" in name else "check OTEL_TRACES_EXPORTER"
    raise ValueError(f"the trace exporter {name!r} is not installed: {fix}")


class McpSpan:
    def __init__(self, span: trace.Span, parent: Context) -> None:
        self._span = span
        self.trace_id = trace.format_trace_id(span.get_span_context().trace_id)
        self.context: dict[str, str] = {}
        propagate.inject(self.context, trace.set_span_in_context(span, parent))

    def end(self, outcome: str, error_code: int | None) -> None:
        span = self._span
        span.set_attribute("mcpfleet.outcome", outcome)
        if error_code is not None:
            span.set_attribute("rpc.response.status_code", str(error_code))
        if outcome not in ("ok", "input_required"):
            # The status has no description, since a server's error text may quote arguments or credentials.
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", outcome if error_code is None else str(error_code))
        span.end()


class McpTracer:
    def __init__(self, exporters: Sequence[str]) -> None:
        ours = Resource.create({"service.name": "mcpfleet", "service.version": __version__})
        # The provider is not made global, since the MCP libraries would then trace every probe.
        self._provider = TracerProvider(
            resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        for name in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
        self._tracer = self._provider.get_tracer("mcpfleet", __version__)

    def start(
        self, method: str, name: str, namespace: str, service: str, parent: Mapping[str, str]
    ) -> McpSpan:
        attributes = {
            "mcp.method.name": method,
            "network.transport": "tcp",
            "network.protocol.name": "http",
            "mcpfleet.namespace": namespace,
            "mcpfleet.service": service,
        }
        if method in _NAME_ATTRIBUTES:
            attributes[_NAME_ATTRIBUTES[method]] = name[:MAX_NAME_LENGTH]
        if method == "tools/call":
            attributes["gen_ai.operation.name"] = "execute_tool"
        # A span's name leaves out resource URIs, since there are too many of them.
        title = f"{method} {name[:MAX_NAME_LENGTH]}" if method in ("tools/call", "prompts/get") else method
        context = propagate.extract(parent, Context())
        return McpSpan(self._tracer.start_span(title, context, trace.SpanKind.SERVER, attributes), context)

    def close(self) -> None:
        self._provider.shutdown()
