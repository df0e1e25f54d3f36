"""The chart on a one-node cluster. These tests run only under .ci/e2e, which makes the sandbox."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.chart.helm import CHART, helm, restricted
from tests.e2e.agents import PROGRAMS
from tests.e2e.node import NodePlane, start_node
from tests.e2e.sandbox import MARK, NODE
from tests.support.cluster import Cluster
from tests.support.tools import ROOT
from tests.workloads.images import Registry

collect_ignore_glob = [] if MARK in os.environ else ["test_*.py"]

MUSL = Path("/lib/ld-musl-x86_64.so.1")


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    subprocess.run(["musl-gcc", "-o", folder / "stock", PROGRAMS / "stock.c"], check=True)
    files = {"stock": (folder / "stock").read_bytes(), str(MUSL)[1:]: MUSL.read_bytes()}
    with Registry(folder, 5000, host="0.0.0.0") as registry:
        registry.push("pause", "1", files, Entrypoint=["/stock"])
        registry.push("stock", "1", files, Entrypoint=["/stock"], Cmd=["stdio"], User="app")
        yield registry


@pytest.fixture(scope="session")
def cluster(registry, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("node"), NodePlane, crd=False) as cluster:
        programs = start_node(cluster, ROOT / "build/image.tar")
        restricted(cluster.namespace("mcpfleet"))
        values = {
            "addressPolicy": {"allow": [f"images={NODE}/32"]},  # The operator reads our registry.
            "rbac": {"proxySubjects": [{"kind": "Group", "name": "system:serviceaccounts"}]},
        }
        args = ["install", "mcpfleet", CHART, "-n", "mcpfleet", "--wait", "--timeout=4m"]
        installed = helm(*args, values=values, cluster=cluster, check=False)
        assert installed.returncode == 0, installed.stderr + overview(cluster)
        cluster.wait_for_crd()
        yield cluster
        for program in programs:
            program.kill()


def overview(cluster):
    questions = [
        "get mcp,pods -A -o wide",
        "get events -A --field-selector=type=Warning",
        "logs -n mcpfleet -l app.kubernetes.io/name=mcpfleet --prefix --tail=60",
    ]
    answers = [cluster.kubectl(*question.split(), check=False) for question in questions]
    return "\n".join(answer.stdout + answer.stderr for answer in answers)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "cluster" in item.funcargs:
        report.sections.append(("the cluster", overview(item.funcargs["cluster"])))
    return report
