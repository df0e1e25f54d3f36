"""Two replicas of the operator, a real API server and real bridges. The test plays the kubelet."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from mcpfleet.controller.workloads.workload import BRIDGE_PORT
from tests.controller.test_scale_to_zero import Server
from tests.e2e.programs.caller import META
from tests.support.waiting import eventually
from tests.workloads.calls import call, listed, post
from tests.workloads.manual_node import READY, ManualNode

EDITION = {"name": "EDITION", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "edition"}}}
SPEC = {"command": "server", "env": [EDITION]}
BRIDGE_STARTED = {"name": "bridge", "started": True, "state": {"running": {}}}


@pytest.fixture(scope="module")
def replicas(_spare_cluster, tmp_path_factory):
    _spare_cluster.plane.start()
    with ManualNode(_spare_cluster.namespace(), tmp_path_factory.mktemp("node")) as node:
        node.operators = [each.wait() for each in (node.operator(), node.operator())]
        node.token = node.namespace.caller()
        yield node


@pytest.fixture
def node(replicas, request):
    """The same replicas, for a service with a name of the test's own."""
    name = request.node.name.split("_")[2]
    with ManualNode(replicas.namespace, replicas.folder, name) as node, ThreadPoolExecutor(16) as node.pool:
        node.host, node.home, node.operators, node.token = (
            getattr(replicas, it) for it in ("host", "home", "operators", "token")
        )
        node.callers = [partial(call, each, node.namespace, node.token) for each in node.operators]
        node.namespace.secret("keys", edition="one")
        node.wait = partial(node.namespace.wait, name)
        yield node
        node.namespace.clear()
    for operator in node.operators:
        print(operator.log)


def burst(node, tool, **arguments):
    return [node.pool.submit(caller, f"{node.name}_{tool}", **arguments) for caller in node.callers * 4]


def test_a_burst_on_both_replicas_starts_one_pod_and_a_failed_start_shows(node):
    namespace = node.namespace
    namespace.apply("burst", SPEC | {"scaleToZeroAfter": "500ms"})
    running = node.run(first := node.deployment(1))
    status = node.wait(reason="ScaledToZero")
    assert {it["type"]: it["status"] for it in status["conditions"]} == {"Ready": "True", "Accepted": "True"}
    assert (status["toolCount"], status["server"]["name"]) == (4, "plain")
    stopped = node.deployment(0)
    for operator in node.operators:
        assert "burst_echo" in listed(operator, namespace, node.token)

    # The first Pod is still there and ready, as it is until the kubelet has ended it. It must get no call.
    calls = burst(node, "whoami", variable="RUN")
    second = node.deployment(1, newer_than=first)
    node.wait(reason="ScalingUp")
    node.end(*running)
    running = node.run(second, {"RUN": "second"})
    assert [each.result()["value"] for each in calls] == ["second"] * 8
    assert node.deployment(0)["metadata"]["generation"] == stopped["metadata"]["generation"] + 2
    node.end(*running)

    failing = node.pool.submit(post, node.operators[1], namespace, node.token, "burst_echo")
    pulling = {"name": "server", "image": "x", "state": {"waiting": {"reason": "InvalidImageName"}}}
    node.set_status(node.add_pod(node.deployment(1)), {"containerStatuses": [pulling]})
    error = failing.result()["result"]["_meta"]["mcpfleet.dev/error"]
    assert (error["reason"], error["mayHaveRun"]) == ("ImagePullFailed", False)
    node.wait("unreachable", "ImagePullFailed")
    metadata = namespace.get("burst")["metadata"]
    assert metadata["generation"] == 1 and not metadata.keys() & {"annotations", "finalizers"}


def test_a_busy_replica_keeps_it_up_and_a_dead_one_does_not(node):
    def holders():
        return node.cluster.request("GET", lease)["spec"]["holderIdentity"].split()

    uid = node.namespace.apply("busy", SPEC | {"scaleToZeroAfter": "500ms"})["metadata"]["uid"]
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{node.home}/leases/mcpfleet-activation-{uid}"
    deployment = node.deployment(1)
    pod, bridge = node.add_pod(deployment), node.start_bridge(deployment)
    slow = node.pool.submit(node.callers[1], "busy_sleep", seconds=5)
    node.set_status(pod)
    eventually(lambda: "sleeping" in bridge.server_log)
    [busy] = eventually(lambda: len(found := holders()) == 1 and found)
    assert busy.endswith(f":{node.operators[1].port}")
    patch = {"spec": {"holderIdentity": f"{busy} dead@http://127.0.0.1:1"}}
    node.cluster.request("PATCH", lease, patch, headers={"Content-Type": "application/merge-patch+json"})
    assert node.deployment(1)["spec"]["template"] == deployment["spec"]["template"]
    node.deployment(0)
    assert slow.done() and slow.result() == "awake"


def test_a_rotation_fails_no_call(node):
    node.namespace.apply("rotation", SPEC)
    pod, bridge = node.run(first := node.deployment(1), {"EDITION": "one"})
    node.wait()
    slow = node.pool.submit(node.callers[0], "rotation_sleep", seconds=2)
    eventually(lambda: "sleeping" in bridge.server_log)
    node.namespace.secret("keys", edition="two")
    second = node.deployment(1, newer_than=first)
    for operator in node.operators:
        view = partial(operator.metric, "mcpfleet_service_state", name="rotation", state="initializing")
        eventually(view)
    calls = burst(node, "whoami", variable="EDITION")
    node.end(pod, bridge)
    assert slow.result() == "awake"
    # The Pod is ready while its Service still leads to one that has gone, where packets are dropped.
    with (
        socket.create_server((node.host, BRIDGE_PORT), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        node.set_status(node.add_pod(second))
        node.wait("reconnecting", "ConnectionFailed")
    node.start_bridge(second, {"EDITION": "two"})
    assert [each.result()["value"] for each in calls] == ["two"] * 8


def test_a_typo_leaves_the_old_pod_serving_and_masked(node):
    namespace, secret = node.namespace, "ghp_" + "a1B2" * 9
    namespace.secret("keys", edition=secret)
    spec = SPEC | {"session": "Stateless", "replicas": 3}
    namespace.apply("typo", spec)
    first = node.deployment(3)
    assert first["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    node.run(first, {"EDITION": secret})
    node.wait()
    service = partial(node.cluster.request, "GET", f"/api/v1/namespaces/{namespace}/services/mcp-typo")
    eventually(lambda: not service()["spec"].get("publishNotReadyAddresses"))

    latest = first
    for number in range(2):  # The operator would otherwise remember only one earlier value.
        namespace.secret("keys", edition=f"{secret}{number}"[::-1])
        latest = node.deployment(3, newer_than=latest)
    namespace.apply("typo", spec | {"command": "sever"})
    pod = node.add_pod(node.deployment(3, newer_than=latest))
    node.wait("initializing", "RollingUpdate")
    node.set_status(pod, {"phase": "Running", "containerStatuses": [BRIDGE_STARTED]})
    status = node.wait("warning", "ServerNotReady")
    holding = {it["type"] for it in status["conditions"] if it["status"] == "True"}
    assert {"Ready", "Stalled"} <= holding and "does not work" in status["stateMetadata"]["errorMessage"]
    for answer in burst(node, "whoami", variable="EDITION"):
        assert answer.result()["value"] and secret not in json.dumps(answer.result())

    namespace.secret("keys", edition=secret)
    namespace.apply("typo", spec)
    node.wait()


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one loopback address")
def test_a_spread_of_calls_reaches_each_pod_that_lists_the_same_and_answers_return_to_it(node, tmp_path):
    def answered():
        capabilities = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
        send = partial(
            post, node.operators[0], node.namespace, node.token, "spread_pid", _meta=META | capabilities
        )
        asked = send()["result"]
        answers = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
        return int(
            send(inputResponses=answers, requestState=asked["requestState"])["result"]["content"][0]["text"]
        )

    node.namespace.apply("spread", {"command": "server", "session": "Stateless", "replicas": 3})
    deployment, servers, bridges = node.deployment(3), [], []
    for number, description in enumerate(["ask legacy", "ask legacy", "changed"]):
        (folder := tmp_path / str(number)).mkdir()
        servers.append(server := Server(folder))
        server.describe(description)
        host = f"{node.host.rpartition('.')[0]}.{251 + number}" if number else node.host
        bridges.append(
            node.start_bridge(deployment, host=host, command=[sys.executable, *server.spec["args"]])
        )
        node.set_status(node.add_pod(deployment), READY | {"podIP": host})
    node.wait()
    same = {server.starts[-1] for server in servers[:2]}
    eventually(lambda: {answered() for _ in range(6)} == same)
    assert not (servers[2].folder / "called").exists()
    bridges[1].stop()  # Its Pod still counts as ready.
    assert {answered() for _ in range(4)} == {servers[0].starts[-1]}
