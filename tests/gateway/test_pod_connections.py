"""A server with several Pods. tests/workloads has it with bridges."""

from dataclasses import replace

from tests.fleet.odd_server import text
from tests.fleet.rig import NO_PROBES, until
from tests.gateway.task_server import TaskServer
from tests.gateway.test_tasks import begin, reached


async def test_calls_are_spread_but_a_task_is_made_where_it_is_polled(start):
    behind_the_service, other = servers = [await TaskServer("modern").start() for _ in range(2)]
    replica = await start(peered=True)
    desired = (await replica.healthy(behind_the_service.spec | NO_PROBES)).desired
    replica.fleet.apply(replace(desired, target=replace(desired.target, pods=(other.url,))))
    caller = await replica.connect("legacy")

    async def spread():
        await caller.result("tools/call", {"name": "svc_echo", "arguments": {"text": "hi"}})
        return other.saw("tools/call")

    await until(spread)
    task = await begin(caller)
    behind_the_service.finish(result=text("done"))
    await reached(caller, task, "completed")
    assert not other.tasks
    for server in servers:
        await server.stop()
