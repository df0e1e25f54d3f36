"""A fleet under a cap on memory and CPU time. Each line of stdin is a trial, and gets a line of findings."""

import asyncio
import json
import resource
import sys
import time

import psutil
import uvloop

from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.runtime.failure import Failure
from tests.fleet.rig import Rig, call, until

HEADROOM = 384 << 20
CPU_SECONDS = 120


async def watch_the_loop(stalls):
    """In CPU time, so that a busy machine does not count."""
    while True:
        before = time.thread_time()
        await asyncio.sleep(0.005)
        stalls.append(time.thread_time() - before)


async def outcome(service, arguments, budget):
    try:
        await call(service, budget=budget, **arguments)
    except Failure as failure:
        return failure.reason
    except (JsonRpcError, TimeoutError) as error:
        return type(error).__name__
    return "ok"


async def trial(spec, calls):
    rig, stalls = Rig(), [0]
    watching = asyncio.create_task(watch_the_loop(stalls))
    service = rig.apply(spec)
    await until(lambda: service.settled, timeout=120)
    budget = rig.fleet.runtime.budget(service.namespace)
    cpu, clock = time.thread_time(), time.monotonic()
    outcomes = await asyncio.gather(*(outcome(service, arguments, budget) for arguments in calls))
    share = (time.thread_time() - cpu) / (time.monotonic() - clock)
    status = service.status()
    await rig.fleet.close()
    watching.cancel()
    found = {"outcomes": outcomes, "reason": status.reason, "tools": status.tool_count}
    return found | {"stall": max(stalls), "share": share}


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + HEADROOM,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    for line in sys.stdin:
        print(json.dumps(uvloop.run(trial(**json.loads(line)))), flush=True)
