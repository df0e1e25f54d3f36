"""What a process behind a bridge is offered."""

import json
from contextlib import asynccontextmanager

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.workloads.workload import Workload
from tests.bridge.pod import Pod, replica
from tests.bridge.test_relay import caller_of
from tests.fleet.rig import odd_stdio, said
from tests.gateway.callers import Caller
from tests.gateway.conftest import DESK
from tests.gateway.test_questions import ELICIT


def bridge_spec(**spec):
    return json.loads(Workload("", "", "", McpServiceSpec.model_validate(spec)).bridge_spec)


@asynccontextmanager
async def callers_of(pod, *capabilities, **spec):
    async with caller_of(pod, **spec) as one:
        yield [Caller(one.http, one.operator, one.path, "t", "modern", can) for can in capabilities]


async def test_the_spec_and_the_callers_capabilities_reach_the_process(tmp_path):
    server = odd_stdio("flat-elicitation", "any-version")
    spec = {"protocolVersion": "2025-06-18", "clientCapabilities": ["elicitation"]}
    with Pod(tmp_path, [server["command"], *server["args"]], bridge_spec(**spec)) as pod:
        async with replica(pod, **spec) as service:
            assert service.status().protocol_version == "2025-06-18"
            assert json.loads(await said(service, "hello"))["capabilities"] == {"elicitation": {}}
        declared = {"tools": {"declared": [{"name": "hello"}]}, "session": "PerCaller"}
        async with callers_of(pod, {}, {"roots": {}}, **spec, **declared) as callers:
            for caller in callers:
                hello = await caller.call("s_hello")
                assert (hello["protocolVersion"], hello["capabilities"]) == (
                    "2025-06-18",
                    caller.capabilities,
                )


async def test_the_error_of_a_shared_process_names_the_field(tmp_path):
    with Pod(tmp_path, [*DESK, "stdio", "legacy"]) as pod:
        async with callers_of(pod, {}) as (headless,):
            reply = await headless.reply("tools/call", ELICIT | {"name": "s_ask"})
            assert "spec.clientCapabilities" in str(reply)


def test_a_spec_without_the_fields_keeps_its_pod():
    assert bridge_spec().keys() == {"timeouts", "health"}
