"""An operator process through outages, restarts and failover."""

import json
import os
import signal

import psutil

from bench.upstream import STDIO
from mcpfleet.apps.dev.child import free_port
from tests.controller.looking import events, from_secret, listed, version, wait_for_probes
from tests.controller.witness import Witness
from tests.support.operators import http
from tests.support.waiting import eventually, gone

WRITES = "mcpfleet_status_writes_total"


def administrator(namespace):
    account = namespace.account()
    namespace.cluster.bind(account, "cluster-admin")
    return account["name"], namespace.token(account, audience=None)


def test_it_outlives_an_outage_an_expired_watch_and_a_new_token(start_operator, spare_namespace, witness):
    namespace, plane = spare_namespace, spare_namespace.cluster.plane
    first_account, first_token = administrator(start_operator.home)
    kubeconfig = start_operator.home.kubeconfig(first_token)
    operator = start_operator("--access-ttl=0.5", kubeconfig=kubeconfig)
    with Witness() as rotated, Witness() as failing:
        namespace.secret("keys", token="before")
        guarded = {"headers": {"X-Key": "$(KEY)"}, "env": [from_secret("KEY", "keys", "token")]}
        specs = {"steady": witness.spec, "rotated": rotated.spec | guarded, "failing": failing.spec}
        for name, spec in (specs | {"deleted": rotated.spec | guarded}).items():
            namespace.apply(name, spec)
            namespace.wait(name)
        token, written = namespace.caller(), version(namespace, "steady")
        assert len(listed(operator, namespace, token)) == 4

        plane.api_server.kill()
        failing.down = True
        wait_for_probes(witness, 3)
        assert len(listed(operator, namespace, token)) == 4
        assert http.get(f"{operator.metrics_url}/healthz").status_code == 200
        assert operator.ready()

        # What it misses while frozen is gone from the watch's history after one more restart.
        operator.freeze()
        plane.start()
        namespace.delete("deleted")
        namespace.secret("keys", token="after")
        namespace.apply("added", failing.spec | {"suspend": True})
        kubeconfig.write_text(
            kubeconfig.read_text().replace(first_token, administrator(start_operator.home)[1])
        )
        start_operator.home.kubectl("delete", "serviceaccount", first_account)
        plane.api_server.kill()
        plane.start()
        operator.thaw()

        namespace.wait("added", "disconnected")
        eventually(lambda: namespace.status("failing")["state"] in ("reconnecting", "unreachable"))
        eventually(lambda: rotated.last("X-Key") == "after")
        eventually(lambda: listed(operator, namespace, token) == ["added", "failing", "rotated", "steady"])
    assert operator.metric("mcpfleet_service_state", name="deleted") is None
    assert witness.count("initialize") == 1
    assert version(namespace, "steady") == written
    assert operator.stop() == 0
    assert "Traceback" not in operator.log


def test_sigterm_leaves_no_child_and_a_restart_writes_only_what_changed(
    start_operator, spare_namespace, witness
):
    namespace, operator = spare_namespace, start_operator()
    # A server that outlives its stdin, ignores SIGTERM, and has a child that does too.
    stubborn = {"command": "sh", "args": ["-c", 'trap "" TERM; sleep 600 & "$0" "$1"; wait', *STDIO]}
    refused = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    unchanged = {
        "http": (witness.spec, "healthy"),
        "stdio": (stubborn, "healthy"),
        "idle": (witness.spec | {"keepAlive": False}, "healthy"),
        "suspended": (witness.spec | {"suspend": True}, "disconnected"),
        "waiting": (witness.spec | {"env": [from_secret("KEY", "absent", "key")]}, "initializing"),
        "retrying": (refused | {"reconnect": {"unreachableAfter": 1000}}, "reconnecting"),
        "given-up": (refused | {"reconnect": {"unreachableAfter": 1}}, "unreachable"),
    }
    with Witness() as dying:
        for name, (spec, state) in (unchanged | {"dies": (dying.spec, "healthy")}).items():
            namespace.apply(name, spec)
            namespace.wait(name, state)
        children = psutil.Process(operator.pid).children(recursive=True)
        assert len(children) >= 3
        assert operator.stop() == 0
        assert gone(children)
    before = {name: version(namespace, name) for name in unchanged}

    operator.start()
    namespace.wait("dies", "reconnecting")
    wait_for_probes(witness, 2)
    assert {name: version(namespace, name) for name in unchanged} == before
    assert operator.metric(WRITES) == 1
    assert [event["message"].partition(":")[0] for event in events(namespace, "dies")][-1:] == [
        "healthy -> reconnecting"
    ]
    lines = [json.loads(line) for line in operator.log.splitlines()]
    assert {"event": "Now reconnecting", "service": f"{namespace}/dies"}.items() <= next(
        line for line in lines if line.get("service", "").endswith("/dies") and line["level"] == "warning"
    ).items()
    os.kill(operator.pid, signal.SIGINT)
    assert operator.child.process.wait(60) == 0


def test_every_replica_serves_one_writes_and_a_killed_leader_is_replaced(
    start_operator, spare_namespace, witness
):
    namespace = spare_namespace
    with Witness() as hung:
        hung.shutdown()  # It accepts connections, and never answers.
        namespace.apply("hung", hung.spec | {"timeouts": {"connect": "1h"}})
        namespace.apply("shared", witness.spec)
        replicas = [start_operator("--endpoint=http://gateway.example", wait=False) for _ in range(2)]
        token = namespace.caller()
        for replica in replicas:
            assert listed(replica.wait(), namespace, token) == ["hung", "shared"]
            assert replica.metric("mcpfleet_service_state", name="shared", state="healthy") == 1
        namespace.wait("shared")
        standby, leader = sorted(replicas, key=lambda replica: replica.metric("mcpfleet_leader"))
        assert [it.metric("mcpfleet_leader") for it in (standby, leader)] == [0, 1]
        assert standby.metric(WRITES) == 0

        leader.kill()
        namespace.apply("added", witness.spec)
        eventually(lambda: listed(standby, namespace, token) == ["added", "hung", "shared"])
        written = version(namespace, "shared")
        namespace.wait("added")
        assert standby.metric("mcpfleet_leader") == 1
        assert version(namespace, "shared") == written
