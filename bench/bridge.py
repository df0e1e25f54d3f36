"""What the bridge in a stdio server's Pod costs, beside npm's mcp-proxy on the same server."""

import compileall
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

import mcpfleet
from bench.gateways import CORES, Gateways
from bench.load import Target, drive, echo
from bench.measure import Report, cpu_seconds, pin, rss_mb
from bench.upstream import LEGACY, MODERN, STDIO
from tests.bridge.pod import PLAIN, TOKEN, Pod

SECONDS, ROUNDS, IDLE_SECONDS = 2, 3, 30
STARTS, MOST_MB = 7, 35
WORK = {"small call": (0, 32), "1 MB result": (10**6, 2)}


def own_mb(pid):
    """Without the pages that Pods of one image share."""
    return psutil.Process(pid).memory_full_info().uss / 1e6


def time_start(folder):
    """The seconds from starting the process until its port is open, and the CPU seconds that it has used."""
    pod = Pod(folder, PLAIN)
    pod.start_shim()
    with ExitStack() as stack:
        stack.push(pod)
        began = time.perf_counter()
        pod.start(wait=False)
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((pod.host, pod.port)) == 0:
                    return time.perf_counter() - began, cpu_seconds(pod.pid)
            pod.child.require_running()
            time.sleep(0.005)


def measure_start(report, folder):
    seconds, cpu = zip(*(time_start(folder / f"start-{number}") for number in range(STARTS)), strict=True)
    report.add("Bridge, start", "until it listens, median", median(seconds), "s", at_most=0.5)
    report.add("Bridge, start", "until it listens, slowest", max(seconds), "s")
    report.add("Bridge, start", "CPU", median(cpu), "s")


def measure(report, pod, peer):
    ours = Target([pod.url], [pod.pid], token=TOKEN)
    shim = psutil.Process(pod.shim.process.pid)
    helpers = [shim, *(each for each in shim.children(recursive=True) if each.name() in ("bash", "tee"))]
    report.add("Bridge, idle", "resident memory", rss_mb(pod.pid), "MB")
    report.add("Bridge, idle", "private memory", own_mb(pod.pid), "MB", at_most=MOST_MB)
    report.add("Bridge, idle", "the shim's private memory", sum(own_mb(each.pid) for each in helpers), "MB")
    report.add("Bridge, idle", "mcp-proxy's resident memory", rss_mb(peer.pids[0]), "MB")
    before = cpu_seconds(pod.pid)
    time.sleep(IDLE_SECONDS)
    report.add("Bridge, idle", "CPU", (cpu_seconds(pod.pid) - before) / IDLE_SECONDS * 100, "% of a core")

    for work, (size, callers) in WORK.items():
        cases = [(ours, MODERN), (peer, MODERN), (peer, LEGACY)]
        rounds = [
            [drive(t, echo(size), callers, SECONDS, era).cpu_us for t, era in cases] for _ in range(ROUNDS)
        ]
        cost, *peers = map(median, zip(*rounds, strict=True))
        report.add(f"Bridge, {work}", "CPU", cost, "µs")
        report.add(f"Bridge, {work}", "times less CPU than mcp-proxy", min(peers) / cost, "x")
        report.add(f"Bridge, {work}", "private memory afterwards", own_mb(pod.pid), "MB", at_most=MOST_MB)
    report.add("Bridge, 1 caller", "median round trip", drive(ours, echo(), 1, SECONDS).latency_ms(50), "ms")
    report.add("Bridge, after the load", "resident memory", rss_mb(pod.pid), "MB")


def main():
    report = Report("bridge")
    compileall.compile_dir(Path(mcpfleet.__file__).parent, quiet=1)  # The image is compiled too.
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        measure_start(report, folder)
        stack.enter_context(Pod(folder / "neighbour", PLAIN))  # It shares the libraries' pages, as on a node.
        pod = stack.enter_context(Pod(folder, STDIO))
        pin(pod.pid, {CORES[-1]})
        measure(report, pod, stack.enter_context(Gateways(None, None, folder)).mcp_proxy())
    report.finish()


if __name__ == "__main__":
    main()
