"""Tasks and MCP Apps with real servers: directly over HTTP and stdio, and through a bridge."""

import asyncio
import json
from pathlib import Path

import aiohttp
import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.fleet.desired import Desired
from tests.bridge.pod import Pod
from tests.fleet.rig import APPS, reaches, until
from tests.gateway.callers import Caller
from tests.gateway.in_process import replicas
from tests.support.servers import everything_stdio
from tests.support.tools import EVERYTHING, EXT_APPS, node, npm_packages

HERE = Path(__file__).parent


@pytest.fixture
async def gateway():
    async with replicas() as start:
        yield await start()


async def bridged(gateway, pod):
    gateway.fleet.apply(Desired("team", "pod", McpServiceSpec(), pod.target))
    await reaches(gateway.fleet.get(("team", "pod")))


async def test_the_typescript_client_runs_the_reference_servers_task(gateway, start_everything, tmp_path):
    stdio, names = everything_stdio(), [f"{it}_simulate-research-query" for it in ("http", "stdio", "pod")]
    with Pod(tmp_path / "pod", [stdio["command"], *stdio["args"]]) as pod:
        await gateway.healthy({"url": start_everything("http").url}, "http")
        await gateway.healthy(stdio, "stdio")
        await bridged(gateway, pod)
        plain = await gateway.connect("modern")

        async def listed():
            return set(names) <= set(await plain.tools())

        await until(listed)
        arguments = (
            HERE / "task_client.mjs",
            npm_packages(EVERYTHING),
            f"{gateway.url}/agents/team/mcp",
            *names,
        )
        client = await asyncio.create_subprocess_exec(node(), *arguments, stdout=asyncio.subprocess.PIPE)
        (printed, _), *replies = await asyncio.gather(
            client.communicate(), *(plain.try_call(name, topic="bees") for name in names)
        )

    reports = ["# Research Report: python", "# Research Report: python (snake)"]
    assert json.loads(printed) == [[report, "completed", True] for report in reports] * 3
    assert all(it["result"]["content"][0]["text"].startswith("# Research Report: bees") for it in replies)


async def test_a_link_is_readable_after_every_replica_has_restarted(spare_cluster, start_operator):
    namespace, script = (
        spare_cluster.namespace(),
        [str(HERE / "app_server.mjs"), str(npm_packages(*EXT_APPS))],
    )
    for name in "ab":
        namespace.apply(name, {"command": str(node()), "args": [*script, name]})

    async with aiohttp.ClientSession() as http:

        async def connect(operator):
            caller = Caller(http, operator, f"/agents/{namespace.name}/mcp", namespace.caller(), "modern", {})

            async def listed():
                return {"a_plain", "b_plain"} <= set(await caller.tools())

            await until(listed)
            return caller

        caller = await connect(first := start_operator())
        links = [(await caller.try_call(f"{name}_plain"))["result"]["content"][0]["uri"] for name in "ab"]
        first.stop()
        caller = await connect(start_operator())
        read = [(await caller.result("resources/read", {"uri": uri}))["contents"][0]["text"] for uri in links]
    assert (links, read) == (["note://42", "note://42#mcpfleet-service=b"], ["a", "b"])


async def test_two_servers_built_on_ext_apps(gateway, tmp_path):
    command = [str(node()), str(HERE / "app_server.mjs"), str(npm_packages(*EXT_APPS))]
    with Pod(tmp_path / "pod", [*command, "pod"]) as pod:
        await gateway.healthy({"command": command[0], "args": [*command[1:], "stdio"]}, "stdio")
        await bridged(gateway, pod)
        for name, era in (("stdio", "modern"), ("pod", "legacy")):
            host = await gateway.connect(era, name, capabilities=APPS)

            async def tools(host=host):
                found = {it["name"]: it for it in (await host.result("tools/list"))["tools"]}
                return len(found) == 6 and found

            page = (await until(tools))[f"{name}_show"]["_meta"]["ui"]["resourceUri"]
            await host.try_call(f"{name}_show")
            assert (await host.result("resources/read", {"uri": page}))["contents"][0][
                "text"
            ] == f"<p>{name}</p>"
            assert (await host.try_call("tick"))["result"]["content"][0]["text"] == name
        shown = await (await gateway.connect("legacy")).tools()
    assert shown == ["pod_plain", "pod_show", "stdio_plain", "stdio_show"]
