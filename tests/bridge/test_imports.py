"""Every server's Pod pays in memory for what its bridge imports."""

import json

from tests.bridge.pod import PLAIN, TOKEN, Pod, replica
from tests.e2e.programs.caller import request_for
from tests.support.operators import http

TOO_LARGE = {
    *("fastmcp", "mcp", "mcp_types", "aiohttp", "anyio", "httpx2", "authlib", "structlog", "rich"),
    *("kubernetes", "kopf", "numpy", "cel_expr_python", "opentelemetry", "prometheus_client", "yaml"),
    *("mcpfleet.gateway.server", "mcpfleet.gateway.rest", "mcpfleet.auth", "mcpfleet.sdk"),
}


async def test_a_bridge_that_has_served_calls_has_imported_no_large_library(tmp_path):
    schema = {"properties": {"text": {"type": "string", "x-mcp-header": "Text"}}}
    pod = Pod(tmp_path, PLAIN, env={"INPUT_SCHEMA": json.dumps(schema)})
    pod.command[1:1] = ["-v"]  # Python then logs each import.
    with pod:
        async with replica(pod) as service:
            assert service.tools["echo"].header_params
        body, headers = request_for("echo", {"text": "hello"}, TOKEN)
        assert "hello" in http.post(pod.url, content=body, headers=headers).text
    imported = {line.split("'")[1] for line in pod.log.splitlines() if line.startswith("import '")}
    assert {"pydantic", "mcpfleet.gateway.pipeline.pipeline"} <= imported
    assert not imported & TOO_LARGE
