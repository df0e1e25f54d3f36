"""The chart on a one-node cluster. These tests run only under .ci/e2e, which makes the sandbox."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.e2e.agents import PROGRAMS, install, overview
from tests.e2e.node import NodePlane, start_node
from tests.e2e.sandbox import MARK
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
def node(registry, tmp_path_factory):
    """The cluster with our image loaded. Tests that ask only for this run before the chart is installed."""
    with Cluster(tmp_path_factory.mktemp("node"), NodePlane, crd=False) as cluster:
        programs = start_node(cluster, ROOT / "build/image.tar")
        yield cluster
        for program in programs:
            program.kill()


@pytest.fixture(scope="session")
def cluster(node):
    install(node)
    return node


def pytest_collection_modifyitems(items):
    if MARK in os.environ:
        items.sort(key=lambda item: "cluster" in item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "node" in item.funcargs:
        report.sections.append(("the cluster", overview(item.funcargs["node"])))
    return report
