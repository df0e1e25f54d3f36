"""Fixtures for real parts: API servers, operators and MCP servers. Each starts only if a test asks for it."""

import os
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.cluster import Cluster
from tests.support.operators import Operator
from tests.support.servers import everything_server, sample_server

os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
# A test that forgets to name its own must not fall back on the developer's cluster or container engine.
os.environ["KUBECONFIG"] = os.devnull
os.environ["DOCKER_HOST"] = os.environ["CONTAINER_HOST"] = f"unix://{os.devnull}"


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    if reasons:
        terminalreporter.section(f"{reasons.total()} TESTS DID NOT RUN", "!", red=True, bold=True)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:4} {reason}")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The shared API server, with the CRD. The shared `operator` may be watching it."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def new_namespace(cluster):
    """Makes namespaces in `cluster`. Their services are deleted after the test."""
    made = []

    def make(name=None):
        made.append(cluster.namespace(name))
        return made[-1]

    yield make
    for namespace in made:
        namespace.clear()


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture(scope="session")
def operator(cluster, tmp_path_factory):
    """The shared `mcpfleet run --local`, on `cluster`. Leave it running."""
    with Operator(cluster.kubeconfig, tmp_path_factory.mktemp("operator")) as operator:
        yield operator


@pytest.fixture(scope="session")
def _spare_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("spare")) as cluster:
        yield cluster


@pytest.fixture
def spare_cluster(_spare_cluster):
    """A second API server, with no operator and no services. A test may stop it."""
    yield _spare_cluster
    _spare_cluster.plane.start()
    services = _spare_cluster.request("GET", "/apis/mcpfleet.dev/v1alpha1/mcpservices")["items"]
    for name in {service["metadata"]["namespace"] for service in services}:
        _spare_cluster.namespace(name).clear()


@pytest.fixture
def spare_namespace(spare_cluster):
    return spare_cluster.namespace()


@pytest.fixture
def start_operator(spare_cluster, tmp_path):
    """Starts operators on `spare_cluster`. Those of one test are replicas, with their Lease in `.home`."""
    with ExitStack() as stack:

        def start(*args, local=True, env=None, kubeconfig=None, wait=True):
            operator = Operator(kubeconfig or start.home.kubeconfig(), tmp_path, *args, local=local, env=env)
            stack.callback(lambda: print(operator.log))  # pytest shows it if the test failed.
            stack.push(operator)
            return operator.start(wait)

        start.home = spare_cluster.namespace()
        yield start


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A shared sample server of the modern era, on HTTP. Leave it running."""
    with sample_server(tmp_path_factory.mktemp("sample")) as server:
        yield server


@pytest.fixture
def start_sample(tmp_path):
    """`start_sample(transport="http" | "sse", era="modern" | "legacy")`: a server that a test may kill."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(sample_server(tmp_path, *args, **options))


@pytest.fixture
def start_everything(tmp_path):
    """`start_everything("http" | "sse")`: the reference server, @modelcontextprotocol/server-everything."""
    with ExitStack() as stack:
        yield lambda *args: stack.enter_context(everything_server(tmp_path, *args))
