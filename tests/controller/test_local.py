"""What `--local` runs."""

import pytest

from bench.upstream import STDIO
from mcpfleet.api.names import SUSPENDED
from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.dev.child import free_port
from mcpfleet.controller.inputs import Inputs
from mcpfleet.controller.local import local_process
from mcpfleet.controller.resource import UnusableSpec
from tests.support.cluster import QUICK_PROBES
from tests.support.waiting import descendants, eventually


def test_a_command_that_serves_a_port_is_kept_running_until_it_is_suspended(operator, namespace):
    def servers():
        return descendants(operator.pid, str(port))

    port = free_port()
    spec = {"command": STDIO[0], "args": [STDIO[1], str(port)], "port": port} | QUICK_PROBES
    namespace.apply("served", spec)
    assert namespace.wait("served")["transport"] == "streamable-http"
    (first,) = servers()
    first.kill()
    eventually(lambda: [it for it in servers() if it.pid != first.pid])
    namespace.wait("served")

    namespace.apply("served", spec, {SUSPENDED: "true"})
    namespace.wait("served", "disconnected")
    eventually(lambda: not servers())


def test_an_image_needs_an_engine_and_its_values_stay_off_the_command_line(tmp_path, monkeypatch):
    spec = McpServiceSpec.model_validate({"image": "server:1", "env": [{"name": "KEY", "value": "s3cret"}]})
    inputs = Inputs(spec, {})
    inputs.read_variables()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnusableSpec, match="docker or podman"):
        local_process(spec, inputs)

    (tmp_path / "podman").touch(0o755)
    process = local_process(spec, inputs)
    assert process.args[-2:] == ("--env=KEY", "server:1")
    assert process.env["KEY"] == "s3cret"
