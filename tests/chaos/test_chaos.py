"""The chaos run. docs/internals/chaos.md describes it."""

import asyncio
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import aiohttp
import httpx2
import pytest

from tests.chaos import evidence, faults
from tests.chaos.callers import Traffic
from tests.chaos.evidence import Footprint, Outputs
from tests.chaos.truth import DOWN, UP, footprint, untrue
from tests.chaos.world import PATIENCE, World
from tests.support.operators import http

SEED = int(os.environ.get("CHAOS_SEED", 1))
SECONDS = float(os.environ.get("CHAOS_SECONDS", 15))
RATE = float(os.environ.get("CHAOS_RATE", 40))

# A pool takes its sockets in turn, so steady requests keep open some that a burst made.
# Cycles wait for a full collection, which is minutes apart.
SPARE_WHEN_EMPTY = Footprint(tasks=0, descriptors=0, api_sockets=24, processes=0, series=0, megabytes=32)
SPARE_WHEN_IDLE = SPARE_WHEN_EMPTY._replace(descriptors=9)


async def settled(check):
    """Nothing once `check` finds nothing wrong, or else what it still finds in the end."""
    deadline = time.monotonic() + PATIENCE
    while (wrong := await check()) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    return wrong


class Run:
    def __init__(self, world, traffic, outputs):
        self.world, self.traffic, self.outputs = world, traffic, outputs
        self.all_up = dict.fromkeys(world.services, UP)

    def say(self, text):
        print(f"{time.monotonic():.1f} {time.strftime('%X')} {text}", flush=True)

    async def becomes(self, expected):
        return await settled(lambda: asyncio.to_thread(untrue, self.world, expected))

    async def returns_to(self, baseline, allowance):
        async def check():
            self.now = await asyncio.to_thread(footprint, self.world)
            return evidence.grown(baseline, self.now, allowance)

        wrong = await settled(check)
        self.say(f"from {baseline}\n  to {self.now}")
        return wrong

    async def baseline(self):
        """The highest of a few readings, since a probe may be under way."""
        readings = []
        for _ in range(3):
            await asyncio.sleep(0.3)
            readings.append(await asyncio.to_thread(footprint, self.world))
        return Footprint(*map(max, *readings))

    async def every_call_works(self):
        """Each caller reaches each of its servers through each replica, with the latest spec and Secret."""
        left = {
            (caller, service, replica)
            for caller in self.traffic.callers
            for service in caller.services
            for replica in self.world.replicas
        }

        async def attempt(caller, service, replica):
            call = await caller.call(service, replica)
            if call.receipt != service.receipt(call.name):
                return f"{call} did not get {service.receipt(call.name)}"
            left.remove((caller, service, replica))

        async def check():
            return list(filter(None, await asyncio.gather(*(attempt(*each) for each in left))))

        return await settled(check)

    def look_around(self):
        world, scan = self.world, self.outputs.scan
        with suppress(httpx2.TransportError, AssertionError):  # Whatever is down says nothing.
            for replica in list(world.serving):
                scan("the metrics", http.get(f"{replica.metrics_url}/metrics").text)
                for agent in world.agents:
                    scan("a REST view", world.live(replica, agent).text)
            scan("a status", str(world.stored()))

    async def watch(self, stop):
        while not stop.is_set():
            await asyncio.to_thread(self.look_around)
            await asyncio.sleep(1)

    async def strike(self, strike, threads):
        await asyncio.sleep(strike.at)
        await asyncio.get_running_loop().run_in_executor(
            threads, faults.inflict, self.world, strike, self.say
        )

    async def storm(self):
        stop, plan = asyncio.Event(), faults.plan(SEED, SECONDS)
        with ThreadPoolExecutor(len(plan)) as threads:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.traffic.flow(RATE, stop))
                tasks.create_task(self.watch(stop))
                await asyncio.gather(*(self.strike(strike, threads) for strike in plan))
                stop.set()

    async def tells_of_lasting_trouble(self):
        """A status that always said healthy would pass every other check."""
        first, second, *_ = (service for service in self.world.services if service.server)
        suspended = next(service for service in self.world.services if not service.server)
        with (
            faults.kill_server(first),
            faults.rotate_secret_late(second),
            faults.suspend(suspended),
        ):
            down = dict.fromkeys([first, second], DOWN) | {suspended: {"disconnected"}}
            return await self.becomes(self.all_up | down)


@pytest.mark.timeout(SECONDS * 2 + 8 * PATIENCE)
async def test_no_wrong_answer_under_faults(spare_cluster, start_operator, tmp_path):
    print(f"\nCHAOS_SEED={SEED} CHAOS_SECONDS={SECONDS:g} CHAOS_RATE={RATE:g}, with logs in {tmp_path}")
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector) as session:
        with ExitStack() as stack:
            world, outputs = World(spare_cluster, start_operator, tmp_path, stack), Outputs()
            traffic = Traffic(world, session, outputs, SEED)
            findings = await findings_of(Run(world, traffic, outputs))

    report = [
        f"{check} ({len(wrong)}):\n  " + "\n  ".join(wrong[:5]) for check, wrong in findings.items() if wrong
    ]
    if report:
        pytest.fail("\n".join(report), pytrace=False)


async def findings_of(run):
    world, traffic, outputs = run.world, run.traffic, run.outputs
    empty = await run.baseline()
    for service in world.services:
        service.apply()
    assert not await run.becomes(run.all_up)
    for caller in traffic.callers:
        await caller.initialize(world.victim)
    assert not await run.every_call_works()
    idle, calm = await run.baseline(), len(traffic.calls)

    await run.storm()
    endings = Counter(call.ending for call in traffic.calls[calm:])
    run.say(f"The faults are over. {endings.total()} calls: {dict(endings.most_common())}")
    assert world.witness.child.running, "A replica died by itself."

    found = {"Every status becomes true": await run.becomes(run.all_up)}
    found["Lasting trouble shows"] = await run.tells_of_lasting_trouble()
    found["Its end shows"] = await run.becomes(run.all_up)
    found["Every call works again"] = await run.every_call_works()
    found["An idle fleet holds what it did"] = await run.returns_to(idle, SPARE_WHEN_IDLE)
    for service in world.services:
        service.delete()
    found["Deleted services vanish"] = await run.becomes({})
    found["An empty fleet holds what it did"] = await run.returns_to(
        empty._replace(megabytes=idle.megabytes), SPARE_WHEN_EMPTY
    )

    outputs.scan("an event", world.cluster.http.get("/api/v1/events").text)
    for replica in world.replicas:
        outputs.scan("a log", replica.log)
    run.say(f"Characters searched for Secrets: {dict(outputs.characters)}")
    ledgers = {service.id: service.ledger for service in world.services}
    return found | {
        "Calls went through": [] if 0 < endings["ok"] < endings.total() else [str(endings)],
        "No call runs twice": evidence.ran_twice(ledgers),
        "No call that ran is said not to have": evidence.denied(traffic.calls, ledgers),
        "No reply reaches the wrong caller": evidence.misdelivered(traffic.calls, ledgers, traffic.notices),
        "Every call ends by its deadline": evidence.overdue(traffic.calls, ledgers),
        "Every call gets an answer": evidence.unanswered(traffic.calls, ledgers),
        "No Secret is shown": outputs.leaks,
        "Nothing crashes": evidence.crashes(world.victim.log + world.witness.log),
    }
