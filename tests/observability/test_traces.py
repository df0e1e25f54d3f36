import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from mcpfleet.apps.dev.child import free_port
from mcpfleet.observability.traces import tracing
from tests.support.waiting import eventually_async

TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01", "tracestate": "ours=1", "baggage": "user=ada"}

META_SERVER = """
from fastmcp import Context, FastMCP

server = FastMCP("meta")

@server.tool
def show(ctx: Context, fail: bool = False, password: str = "") -> dict:
    assert not fail, password
    return dict(ctx.request_context.meta)

server.run(show_banner=False)
"""


def attributes(holder):
    return {attribute.key: attribute.value.string_value for attribute in holder.attributes}


@pytest.fixture
async def receiver():
    """OtelTap, an OTLP/HTTP receiver that shares no code with the exporter."""
    oteltap = pytest.importorskip("oteltap", reason="OtelTap is built for x86-64 only")
    port = free_port()
    settings = oteltap.OtelTapHttpProtobufReceiverSettings(http_port=port)
    async with oteltap.OtelTapHttpProtobufReceiver(settings) as tap:
        spans = []

        async def collect():
            async for span in tap.stream_traces():
                spans.append(span)

        collecting = asyncio.create_task(collect())
        yield f"http://127.0.0.1:{port}", spans
        collecting.cancel()


@pytest.fixture
def grpc_receiver():
    batches = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            batches.extend(request.resource_spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield (
        {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
        batches,
    )
    server.stop(0)


@pytest.fixture
def environment(monkeypatch):
    def change(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return change


async def test_a_trace_runs_from_the_caller_through_the_gateway_to_the_server(
    start_operator, spare_namespace, receiver
):
    url, spans = receiver
    operator = start_operator(env={"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_BSP_SCHEDULE_DELAY": "50"})
    spare_namespace.apply("meta", {"command": sys.executable, "args": ["-c", META_SERVER]})
    spare_namespace.wait("meta")

    async with operator.client(spare_namespace, spare_namespace.caller()) as client:
        seen = (await client.call_tool("meta_show", meta=PARENT)).data
        await client.call_tool("meta_show", {"fail": True, "password": "hunter2"}, raise_on_error=False)
        odd = (await client.call_tool("meta_show", meta={"traceparent": 5, "baggage": ["x"]})).data
    await eventually_async(lambda: len(spans) >= 3)

    succeeded, failed, _ = spans
    assert (succeeded.name, succeeded.kind) == ("tools/call show", Span.SPAN_KIND_SERVER)
    assert (succeeded.trace_id.hex(), succeeded.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)
    assert seen.items() >= (PARENT | {"traceparent": f"00-{TRACE_ID}-{succeeded.span_id.hex()}-01"}).items()
    assert (
        attributes(succeeded).items()
        >= {
            "mcp.method.name": "tools/call",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "show",
            "mcpfleet.namespace": spare_namespace.name,
            "mcpfleet.service": "meta",
        }.items()
    )
    assert (succeeded.status.code, failed.status.code) == (Status.STATUS_CODE_UNSET, Status.STATUS_CODE_ERROR)
    assert attributes(failed)["error.type"] == "tool_error"
    assert "hunter2" not in str(failed)
    assert odd["traceparent"].startswith(f"00-{spans[2].trace_id.hex()}-")
    await eventually_async(lambda: failed.trace_id.hex() in operator.log)


def test_spans_are_flushed_over_grpc_with_the_configured_resource(grpc_receiver, environment):
    variables, batches = grpc_receiver
    environment(variables | {"OTEL_SERVICE_NAME": "edge", "OTEL_RESOURCE_ATTRIBUTES": "region=north"})

    with tracing() as tracer:
        tracer.start("resources/read", "file:///a", "team", "files", {}).end("error", -32002)
        tracer.start("prompts/get", "p" * 5000, "team", "files", {"traceparent": "junk"}).end("ok", None)
        unsampled = tracer.start(
            "tools/call", "t", "team", "files", {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-00"}
        )
        unsampled.end("ok", None)

    [batch] = batches
    read, prompt = batch.scope_spans[0].spans
    assert attributes(batch.resource).items() >= {"service.name": "edge", "region": "north"}.items()
    assert read.name == "resources/read"
    expected = {"mcp.resource.uri": "file:///a", "error.type": "-32002", "rpc.response.status_code": "-32002"}
    assert attributes(read).items() >= expected.items()
    assert attributes(prompt)["gen_ai.prompt.name"] == "p" * 1024
    assert (unsampled.trace_id, unsampled.context["traceparent"][-3:]) == (TRACE_ID, "-00")


def test_a_request_for_input_is_not_an_error(grpc_receiver, environment):
    variables, batches = grpc_receiver
    environment(variables)

    with tracing() as tracer:
        tracer.start("tools/call", "ask", "team", "files", {}).end("input_required", None)

    [span] = batches[0].scope_spans[0].spans
    assert span.status.code == Status.STATUS_CODE_UNSET and "error.type" not in attributes(span)
    assert attributes(span)["mcpfleet.outcome"] == "input_required"


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_SERVICE_NAME": "only-a-name"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "TRUE"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_nothing_is_imported_unless_traces_are_asked_for(variables):
    program = (
        "import sys; from mcpfleet.observability.traces import tracing\n"
        "with tracing() as tracer: print(tracer, 'opentelemetry' in sys.modules)"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | variables

    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "None False\n"


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_TRACES_EXPORTER": "pigeon"},
        {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"},
    ],
)
def test_a_setting_that_cannot_work_is_named(environment, variables):
    environment(variables)

    with pytest.raises(ValueError, match=r"pigeon"), tracing():
        pass
