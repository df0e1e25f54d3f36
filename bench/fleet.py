"""What a fleet costs, on a real API server at the default probe interval.

Every service is an HTTP server with ten tools, ten to a namespace. The API server, etcd, the servers and
this program share the machine with the operator. All rows at all sizes take about 15 minutes.
"""

import asyncio
import statistics
import time

import click
import psutil
import uvloop

from bench.fleet_rig import rig
from bench.measure import Report, cpu_seconds, percentile, rss_mb
from bench.upstream import STDIO
from mcpfleet.api.spec import HealthSettings
from mcpfleet.controller.status import WritePolicy
from mcpfleet.fleet.runtime import SupervisorLimits
from tests.support.servers import sample_server

USUAL, LARGE = 1000, 10_000
INTERVAL = SupervisorLimits().interval
WRITES, EVENTS = "mcpfleet_status_writes_total", "mcpfleet_events_total"
RECONNECTS = "mcpfleet_service_reconnects_total"


class Rows:
    """Each row leaves the fleet healthy for the next."""

    def __init__(self, fleet, report, seconds, per_service):
        self.fleet = fleet
        self.operator = fleet.operator
        self.report = report
        self.seconds = seconds
        self.per_service = per_service
        """By size: costs to compare between sizes."""
        self.per_service[fleet.size] = {}

    def add(self, work, *figure, **target):
        """Targets are stated for 1,000 services."""
        self.report.add(
            f"{self.fleet.size:,} {work}", *figure, **(target if self.fleet.size == USUAL else {})
        )

    def cost(self, name, total):
        self.per_service[self.fleet.size][name] = total / self.fleet.size

    async def apply(self, with_floor):
        fleet, work = self.fleet, "applied at once"
        await fleet.make_namespaces()
        floor = await fleet.floor() if with_floor else None
        self.empty_mb = rss_mb(self.operator.pid)
        began, cpu = time.monotonic(), cpu_seconds(self.operator.pid)
        await fleet.create_all()
        await fleet.until_healthy()
        self.healthy_at = time.monotonic()
        seconds, cpu = self.healthy_at - began, cpu_seconds(self.operator.pid) - cpu
        self.add(work, "Until all are healthy", seconds, "s")
        if floor:
            self.add(work, "API server alone: create, and patch each status", floor, "s")
            self.add(work, "Ratio", seconds / floor, "times", at_most=2)
        self.add(work, "Operator CPU per service", cpu / fleet.size * 1000, "ms")
        self.add(work, "Status writes per service", (await fleet.totals(WRITES))[0] / fleet.size)
        self.cost("Time until healthy", seconds)
        self.cost("CPU until healthy", cpu)

    async def idle(self):
        await asyncio.sleep(INTERVAL)
        (writes,), cpu = await self.fleet.totals(WRITES), cpu_seconds(self.operator.pid)
        await asyncio.sleep(self.seconds)
        share = (cpu_seconds(self.operator.pid) - cpu) / self.seconds
        memory = rss_mb(self.operator.pid)
        writes = (await self.fleet.totals(WRITES))[0] - writes
        self.add("idle", "CPU", share * 100, "% of a core", at_most=6)
        self.add("idle", "Memory", memory, "MB", at_most=250)
        self.add("idle", "Memory per service", (memory - self.empty_mb) / self.fleet.size * 1000, "kB")
        self.add(
            "idle", "Status writes before any heartbeat is due", writes / self.seconds, "per s", at_most=4
        )
        self.cost("Idle CPU", share)
        self.cost("Memory above an empty operator's", memory - self.empty_mb)

    async def heartbeat(self):
        await asyncio.sleep(self.healthy_at + WritePolicy.heartbeat_seconds[0] - time.monotonic())
        (writes,), cpu = await self.fleet.totals(WRITES), cpu_seconds(self.operator.pid)
        await asyncio.sleep(self.seconds)
        share = (cpu_seconds(self.operator.pid) - cpu) / self.seconds
        writes = (await self.fleet.totals(WRITES))[0] - writes
        self.add("idle", "Status writes with heartbeats", writes / self.seconds, "per s", at_most=4)
        self.add("idle", "CPU with heartbeats", share * 100, "% of a core", at_most=6)

    async def scrape(self):
        usual, scrapes = await self._usual_latencies(), []
        async with self.fleet.calling() as latencies:
            end = time.monotonic() + 5
            while (began := time.monotonic()) < end:
                await self.fleet.scrape()
                scrapes.append(time.monotonic() - began)
        self.add("scraped", "One scrape", statistics.median(scrapes) * 1000, "ms")
        self.add("scraped", "Calls' p99 with no scrape", percentile(usual, 99), "ms")
        self.add("scraped", "Calls' p99 under scrapes without pause", percentile(latencies, 99), "ms")
        self.add("scraped", "Slowest of those calls", max(latencies), "ms")

    async def new(self):
        fleet, waits = self.fleet, []
        async with fleet.calling():
            for number in range(20):
                began = time.monotonic()
                await fleet.create(fleet.aside.name, f"new-{number}", fleet.aside_upstream.spec)
                await fleet.until_state(f"new-{number}", healthy=True)
                waits.append(time.monotonic() - began)
                await asyncio.sleep(0.2)
        self.add("and one new, under calls", "Apply to Ready, median of 20", statistics.median(waits), "s")
        self.add("and one new, under calls", "Slowest", max(waits), "s", at_most=0.5)

    async def faults(self):
        fleet, work, health = self.fleet, "and one fault", HealthSettings()
        fleet.aside.apply("process", {"command": STDIO[0], "args": STDIO[1:]})
        fleet.aside.wait("process")
        (child,) = psutil.Process(self.operator.pid).children()
        self.add(
            work, "Killed process, in status", await self._noticed("process", child.kill), "s", at_most=1
        )
        fleet.aside.delete("process")

        # A server of the legacy era holds a stream open, whose end shows its death.
        with sample_server(fleet.folder, era="legacy") as server:
            fleet.aside.apply("server", server.spec)
            fleet.aside.wait("server")
            frozen = await self._noticed("server", server.freeze)
            self.add(work, "Frozen server, in status", frozen, "s", at_most=INTERVAL + health.timeout)
            server.thaw()
            fleet.aside.wait("server")
            await asyncio.sleep(1)
            killed = await self._noticed("server", server.kill)
            self.add(work, "Killed server with a stream, in status", killed, "s", at_most=1)
            fleet.aside.delete("server")

    async def outage(self):
        fleet, work = self.fleet, "fail together, then return"
        usual = await self._usual_latencies(20)
        before = await fleet.totals(WRITES, EVENTS, RECONNECTS)
        async with fleet.calling() as latencies:
            began = time.monotonic()
            fleet.upstream.kill()
            await fleet.until_none(f"status.state=healthy,metadata.namespace!={fleet.aside}")
            noticed = time.monotonic() - began
            await asyncio.sleep(self.seconds - noticed)
            await asyncio.to_thread(fleet.upstream.start)
            returned = time.monotonic()
            await fleet.until_healthy()
            ended = time.monotonic()
        after = await fleet.totals(WRITES, EVENTS, RECONNECTS)
        writes, events, attempts = (now - then for now, then in zip(after, before, strict=True))
        self.add(work, "Until no status says healthy", noticed, "s")
        self.add(work, "From their return until all are healthy", ended - returned, "s")
        self.add(work, "Status writes per service", writes / fleet.size)
        for name, count in (("Status writes", writes), ("Events", events), ("Attempts to connect", attempts)):
            self.add(work, name, count / (ended - began), "per s")
        self.add(work, "Another service's p99 before", percentile(usual, 99), "ms")
        ratio = percentile(latencies, 99) / percentile(usual, 99)
        self.add(work, "Its p99 meanwhile", ratio, "times", at_most=2)

    async def restart(self):
        work, began = "and a restart", time.monotonic()
        self.operator.stop()
        stopped = time.monotonic()
        self.operator.start()
        self.add(work, "SIGTERM to exit", stopped - began, "s")
        self.add(work, "Start to ready, with all connected", time.monotonic() - stopped, "s")
        self.add(work, "CPU until then", cpu_seconds(self.operator.pid), "s")
        await asyncio.sleep(5)
        self.add(work, "Status writes", (await self.fleet.totals(WRITES))[0], at_most=0)

    async def _usual_latencies(self, seconds=5):
        async with self.fleet.calling() as latencies:
            await asyncio.sleep(seconds)
        return latencies

    async def _noticed(self, name, fault):
        began = time.monotonic()
        fault()
        await self.fleet.until_state(name, healthy=False)
        return time.monotonic() - began


EVERY_SIZE = ("apply", "idle", "scrape", "restart")
ROWS = ("apply", "idle", "scrape", "new", "faults", "heartbeat", "outage", "restart")


async def measure(sizes, chosen, seconds):
    report, per_service = Report("fleet"), {}
    for size in sizes:
        names = [name for name in ROWS if name in (chosen or (ROWS if size == USUAL else EVERY_SIZE))]
        async with rig(size) as fleet:
            if size == sizes[0] and "restart" in names:
                fleet.operator.stop()
                began = time.monotonic()
                fleet.operator.start()
                report.add("Operator with one service", "Start to ready", time.monotonic() - began, "s")
                report.add("Operator with one service", "Memory", rss_mb(fleet.operator.pid), "MB")
            rows = Rows(fleet, report, seconds, per_service)
            await rows.apply(with_floor="apply" in names)
            for name in names:
                if name != "apply":
                    await getattr(rows, name)()
    if USUAL in per_service:
        for name, cost in per_service.get(LARGE, {}).items():
            ratio = cost / per_service[USUAL][name]
            report.add("Per service, 10,000 against 1,000", name, ratio, "times", at_most=1.5)
    report.finish()


@click.command(help=__doc__)
@click.option("--size", "sizes", type=int, multiple=True, default=(100, USUAL, LARGE), show_default=True)
@click.option("--row", "rows", type=click.Choice(ROWS), multiple=True, help="Only these. Default: all.")
@click.option("--seconds", default=60, show_default=True, help="The length of an idle spell or outage.")
def main(sizes, rows, seconds):
    uvloop.run(measure(sizes, rows, seconds))


if __name__ == "__main__":
    main()
