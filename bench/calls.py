"""What a call costs through mcpfleet, beside fastmcp's proxy, npm's mcp-proxy and nginx.

Name ROWS to measure only those. Every reply is verified.
"""

import os
from dataclasses import dataclass
from operator import attrgetter, methodcaller
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from bench.gateways import CORES, Gateways
from bench.load import drive, echo, listing
from bench.measure import RESULTS, Report, pin, sampled_rss
from bench.upstream import LEGACY, MODERN, STDIO, start_upstream
from tests.support.cluster import Cluster
from tests.support.released import COMMIT, released_python

CALLERS = 32
OURS, FASTMCP, MCP_PROXY, NGINX = "mcpfleet", "fastmcp proxy", "mcp-proxy (npm)", "nginx"
SMALL_CALL = "Small call, HTTP server"
STDIO_CALL = "Small call, stdio server"
LISTING = "tools/list, 2,000 tools"


@dataclass
class Rows:
    """Each public method measures one row. A peer is called in both eras, and its better one counts."""

    report: Report
    gateways: Gateways
    seconds: float
    rounds: int
    only_ours: bool

    def small(self):
        self._cpu(SMALL_CALL, self._start({"s": self._spec()}, FASTMCP, NGINX), echo(), CALLERS, FASTMCP, 20)

    def released(self):
        work, specs = "Small call, beside the last release", {"s": self._spec()}
        old = self.gateways.mcpfleet(specs, program=[released_python(), "-P", "-m", "mcpfleet"])
        cases = {OURS: (self.gateways.mcpfleet(specs), MODERN), COMMIT: (old, MODERN)}
        costs = _medians(self._alternate(cases, echo(), CALLERS), attrgetter("cpu_us"))
        for case, cost in costs.items():
            self.report.add(work, f"{case} CPU", cost, "µs")
        self.report.add(work, f"ours over {COMMIT}", costs[OURS] / costs[COMMIT], "x", at_most=0.8)

    def features(self):
        additions = {
            "plain": {},
            "masking": {"headers": {"Authorization": f"Bearer ghp_{'a1B2' * 9}"}},
            "condition": {"access": [{"when": 'arguments.text != "forbidden"'}]},
        }
        ours = self.gateways.mcpfleet({name: self._spec() | more for name, more in additions.items()})
        cases = {name: (ours.calling(f"{name}_echo"), MODERN) for name in additions}
        self._over_plain(cases, 1.2)

    def variants(self):
        queries = {"json": "", "sse": "reply=sse", "old": "era=legacy", "old-sse": "era=legacy&reply=sse"}
        ours = self.gateways.mcpfleet({name: self._spec(query) for name, query in queries.items()})
        cases = {
            "plain": (ours.calling("json_echo"), MODERN),
            "SSE replies": (ours.calling("sse_echo"), MODERN),
            "legacy callers": (ours.calling("json_echo"), LEGACY),
            "legacy server": (ours.calling("old_echo"), MODERN),
            "both older, SSE replies": (ours.calling("old-sse_echo"), LEGACY),
        }
        self._over_plain(cases, 1.3)

    def stdio(self):
        targets = self._start({"s": {"command": STDIO[0], "args": STDIO[1:]}}, MCP_PROXY)
        for target, era in _in_each_era(
            targets
        ).values():  # Node's compiler needs some 6,000 calls to settle.
            drive(target, echo(), CALLERS, 3 * self.seconds, era)
        self._cpu(STDIO_CALL, targets, echo(), CALLERS, MCP_PROXY, 2.5)

    def latency(self):
        work = "Added latency, 1 caller"
        targets = self._start({"s": self._spec()}, FASTMCP, NGINX) | {"direct": self.gateways.direct()}
        outcomes = self._alternate(_in_each_era(targets), echo(), 1)
        for percent, at_least in ((50, 3), (99, None)):
            times = _best(outcomes, methodcaller("latency_ms", percent))
            direct = times.pop("direct")
            added = {name: time - direct for name, time in times.items()}
            self._compare(work, f"p{percent}", added, "ms", FASTMCP, at_least)

    def large(self):
        for megabytes in (1, 10):  # New processes for each, since a heap does not shrink back.
            work, load = f"{megabytes} MB result", echo(megabytes * 10**6)
            targets = self._start({"s": self._spec()}, FASTMCP, NGINX)
            for name, target in targets.items():
                drive(target, echo(), 1, 0.2)
                with sampled_rss(target.pids[0]) as samples:
                    drive(target, load, 1, self.seconds)
                growth = (max(samples) - samples[0]) / megabytes
                self.report.add(work, f"{name} peak memory over idle", growth, "x the result")
            self._cpu(work, targets, load, 1, FASTMCP, 4)

    def listing(self):
        targets = self._start({f"s{number}": self._spec("tools=40", number) for number in range(50)}, FASTMCP)
        drive(targets[OURS], echo(), 1, 0)  # What is listed can be called.
        outcomes = self._alternate(_in_each_era(targets), listing(2000), 1)
        self._compare(LISTING, "p50", _best(outcomes, methodcaller("latency_ms", 50)), "ms", FASTMCP, 20)

    def replicas(self):
        work = "Small call, replicas"
        cases = {count: (self.gateways.mcpfleet({"s": self._spec()}, count), MODERN) for count in (1, 2)}
        outcomes = self._alternate(cases, echo(), CALLERS)
        rates, costs = _medians(outcomes, attrgetter("rate")), _medians(outcomes, attrgetter("cpu_us"))
        for count in cases:
            self.report.add(work, f"{count}: calls per second", rates[count])
            self.report.add(work, f"{count}: CPU", costs[count], "µs")
        # With under three cores, the second replica shares one with the callers and the server.
        self.report.add(work, f"calls per second, 2 over 1, on {len(CORES)} cores", rates[2] / rates[1], "x")

    def _over_plain(self, cases, at_most):
        costs = _medians(self._alternate(cases, echo(), CALLERS), attrgetter("cpu_us"))
        for case, cost in costs.items():
            work = f"Small call, {case}"
            self.report.add(work, f"{OURS} CPU", cost, "µs")
            if case != "plain":
                self.report.add(work, "over the plain call", cost / costs["plain"], "x", at_most=at_most)

    def _spec(self, query="", number=0):
        return {"url": f"{self.gateways.upstream.url}/{number}?{query}".removesuffix("?")}

    def _start(self, specs, *peers):
        gateways = self.gateways
        starters = {
            FASTMCP: lambda: gateways.fastmcp(specs),
            MCP_PROXY: gateways.mcp_proxy,
            NGINX: gateways.nginx,
        }
        return {OURS: gateways.mcpfleet(specs)} | {
            peer: starters[peer]() for peer in peers if not self.only_ours
        }

    def _cpu(self, work, targets, load, callers, peer, at_least):
        outcomes = self._alternate(_in_each_era(targets), load, callers)
        self._compare(work, "CPU", _best(outcomes, attrgetter("cpu_us")), "µs", peer, at_least)
        if callers > 1:
            for name, time in _best(outcomes, methodcaller("latency_ms", 99)).items():
                self.report.add(work, f"{name} p99, {callers} callers", time, "ms")

    def _compare(self, work, measure, values, unit, peer, at_least):
        for name, value in values.items():
            self.report.add(work, f"{name} {measure}", value, unit)
        if peer in values:
            ratio = values[peer] / values[OURS]
            self.report.add(work, f"{measure}: {peer} over ours", ratio, "x", at_least=at_least)

    def _alternate(self, cases, load, callers):
        """Takes turns, so that a slow spell of the machine falls on all. The first round only warms up."""
        rounds = [
            {case: drive(target, load, callers, self.seconds, era) for case, (target, era) in cases.items()}
            for _ in range(1 + self.rounds)
        ]
        return {case: [each[case] for each in rounds[1:]] for case in cases}


def _in_each_era(targets):
    return {
        (name, era): (target, era)
        for name, target in targets.items()
        for era in ([MODERN, LEGACY] if name in (FASTMCP, MCP_PROXY) else [MODERN])
    }


def _medians(outcomes, figure):
    return {case: median(map(figure, runs)) for case, runs in outcomes.items()}


def _best(outcomes, figure):
    medians = _medians(outcomes, figure)
    return {name: min(v for (other, _), v in medians.items() if other == name) for name, _ in medians}


ROWS = [name for name in vars(Rows) if not name.startswith("_")]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("rows", nargs=-1, type=click.Choice(ROWS))
@click.option("--seconds", type=click.FloatRange(0.1), default=1.5, help="The length of one turn.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Turns for each. The median is reported.")
@click.option("--only-ours", is_flag=True, help="Start no peers.")
@click.option("--profile", is_flag=True, help="Write py-spy's stacks of ours to build/bench/ROW.stacks.")
def main(rows, seconds, rounds, only_ours, profile):
    report = Report("calls-partial" if rows or only_ours or profile else "calls")
    with TemporaryDirectory() as name, Cluster(Path(name) / "cluster") as cluster:
        pin(os.getpid(), set(CORES[:-2] or CORES[:1]))  # The server inherits it.
        with start_upstream(Path(name)) as upstream:
            for row in rows or ROWS:
                stacks = RESULTS / f"{row}.stacks" if profile else None
                with Gateways(cluster, upstream, Path(name), stacks) as gateways:
                    getattr(Rows(report, gateways, seconds, rounds, only_ours), row)()
    report.finish()


if __name__ == "__main__":
    main()
