"""Waking a server that is scaled to zero, without the kubelet's time, and what 1,000 such services cost."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from bench.measure import Report, cpu_seconds, rss_mb
from tests.support.cluster import Cluster
from tests.support.operators import Operator
from tests.support.waiting import eventually
from tests.workloads.calls import call, listed
from tests.workloads.manual_node import ManualNode

ROUNDS, IDLE_SECONDS = 6, 20
SPEC = {"command": "server", "scaleToZeroAfter": "500ms"}


def wake(node, pool, operator, token):
    """Seconds from the call to the Deployment's change, and from the Pod being ready to the answer."""

    def answered_at():
        call(operator, node.namespace, token, "s_echo", text="awake")
        return time.perf_counter()

    time.sleep(1)
    called_at, answer = time.perf_counter(), pool.submit(answered_at)
    deployment = node.deployment(1, interval=0.005)
    changed_at = time.perf_counter()
    pod, bridge = node.add_pod(deployment), node.start_bridge(deployment)
    ready_at = time.perf_counter()
    node.set_status(pod)
    times = changed_at - called_at, answer.result() - ready_at
    node.deployment(0)
    node.end(pod, bridge)
    return times


def measure_wake_ups(report, node):
    operators = [each.wait() for each in (node.operator(), node.operator())]
    token = node.namespace.caller()
    node.namespace.apply("s", SPEC)
    running = node.run(node.deployment(1))
    node.deployment(0)
    node.end(*running)
    with ThreadPoolExecutor() as pool:
        rounds = [wake(node, pool, operators[number % 2], token) for number in range(ROUNDS)]
    measures = {"the call to the Deployment's change": 0.2, "the Pod being ready to the answer": 0.3}
    for (measure, target), times in zip(measures.items(), zip(*rounds, strict=True), strict=True):
        report.add(f"Waking, from {measure}", "median", median(times), "s", at_most=target)
        report.add(f"Waking, from {measure}", "slowest", max(times), "s")
    node.namespace.clear()


def measure_idle(report, node, size):
    """One bridge cannot stand in for every service's Pod, so these start once as local processes."""
    namespace, work = node.namespace, f"{size:,} scaled to zero"
    script = Path(__file__).parents[1] / "tests/bridge/plain_server.py"
    spec = SPEC | {"command": sys.executable, "args": ["-S", str(script)]}
    operator = node.push(Operator(node.home.kubeconfig(), node.folder)).start()

    def stopped():
        services = node.cluster.request("GET", namespace.services_path)["items"]
        return all(each.get("status", {}).get("reason") == "ScaledToZero" for each in services)

    for number in range(size):
        namespace.apply(f"s{number}", spec)
        if number % 20 == 0:
            eventually(lambda: len(psutil.Process(operator.pid).children()) < 20)
    eventually(stopped, timeout=1800, interval=5)
    operator.stop()
    began = time.perf_counter()
    operator.start()
    report.add(work, "restart, until ready", time.perf_counter() - began, "s")
    before = cpu_seconds(operator.pid)
    time.sleep(IDLE_SECONDS)
    report.add(work, "idle CPU", (cpu_seconds(operator.pid) - before) / IDLE_SECONDS * 100, "% of a core")
    report.add(work, "memory", rss_mb(operator.pid), "MB")
    report.add(work, "servers running", len(psutil.Process(operator.pid).children()), at_most=0)
    report.add(work, "status writes", operator.metric("mcpfleet_status_writes_total") or 0, at_most=0)
    report.add(work, "tools listed", len(listed(operator, namespace, namespace.caller())), at_least=4 * size)


def main(size=1000):
    report = Report("wake")
    with TemporaryDirectory() as name, Cluster(Path(name, "cluster")) as cluster:
        with ManualNode(cluster.namespace(), Path(name)) as node:
            measure_wake_ups(report, node)
        with ManualNode(cluster.namespace(), Path(name)) as node:
            measure_idle(report, node, size)
    report.finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
