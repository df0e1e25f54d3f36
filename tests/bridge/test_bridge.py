"""The bridge and the shim, called as the operator calls them."""

import asyncio
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from mcpfleet.upstream.targets import PROCESS_HEADER
from tests.bridge.pod import PLAIN, TOKEN, Pod, replica
from tests.e2e.programs.caller import request_for
from tests.support.operators import http
from tests.support.waiting import eventually, eventually_async


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    spec = {"health": {"timeout": "2s"}}
    with Pod(tmp_path_factory.mktemp("pod"), PLAIN, spec, {"odd.name": "two\nlines"}) as pod:
        yield pod


def post(pod, tool, token=TOKEN, key=None, **arguments):
    body, headers = request_for(tool, arguments, token)
    return http.post(pod.url, content=body, headers=headers | ({PROCESS_HEADER: key} if key else {}))


def call(pod, tool, **options):
    response = post(pod, tool, **options)
    assert response.is_success and not response.json()["result"].get("isError"), response.text
    return json.loads(response.json()["result"]["content"][0]["text"])


def test_only_the_token_gets_in(pod):
    assert post(pod, "whoami", token="another").status_code == 401
    assert http.post(pod.url).status_code == 401
    assert call(pod, "whoami", variable="odd.name")["value"] == "two\nlines"
    assert pod.probe("/ready")


def test_a_large_message_passes_both_ways(pod):
    text = "é\n" * 1_000_000
    assert call(pod, "echo", text=text) == text


async def test_replicas_share_one_process_and_see_the_real_server(pod):
    async with replica(pod) as one, replica(pod) as other:
        for status in (one.status(), other.status()):
            assert (status.state, status.transport, status.tool_count) == ("healthy", "stdio", 4)
            assert (status.server.name, status.protocol_version) == ("plain", "2025-06-18")
        assert len(list(pod.home.glob("process-*"))) == 1


async def test_a_keys_process_lasts_until_the_last_replica_lets_go(pod):
    assert post(pod, "whoami", key="k").status_code == 404
    async with replica(pod, "k"):
        async with replica(pod, "k"):
            pid = call(pod, "whoami", key="k")["pid"]
        assert call(pod, "whoami", key="k")["pid"] == pid != call(pod, "whoami")["pid"]
    await eventually_async(lambda: not psutil.pid_exists(pid))


async def test_a_keys_process_is_not_quietly_replaced(pod):
    async with replica(pod, session="PerCaller") as service:
        session = await service.backend.sessions.open("caller", "ann", {}, None)
        key = session.connection.target.headers[PROCESS_HEADER]
        os.kill(call(pod, "whoami", key=key)["pid"], signal.SIGKILL)
        await eventually_async(lambda: post(pod, "whoami", key=key).status_code == 404)
        assert service.health.ready


def turn_ready(service):
    service.fleet.apply(replace(service.desired, target=replace(service.desired.target, ready_at=1.0)))


async def test_a_pod_turning_ready_costs_no_caller_its_process(pod):
    async with replica(pod, session="PerCaller") as service:
        session = await service.backend.sessions.open("caller", "ann", {}, None)
        turn_ready(service)
        assert service.backend.sessions.get("caller") is session


async def test_a_pod_turning_ready_cuts_the_backoff_short(tmp_path, monkeypatch):
    monkeypatch.setattr("mcpfleet.health.tracker.backoff", lambda *_: 3600)
    pod = Pod(tmp_path, PLAIN)
    async with replica(pod) as service:
        assert service.health.reason == "ConnectionRefused"
        with pod:
            turn_ready(service)
            await eventually_async(lambda: service.health.ready)


async def test_a_crash_shows_without_waiting_for_a_probe_and_the_server_returns(pod):
    async with replica(pod, health={"interval": "1h"}) as service:
        seen = []
        service.fleet.on_change(lambda _: seen.append((service.health.state, service.health.message)))
        pid = call(pod, "whoami")["pid"]
        failed = await asyncio.to_thread(post, pod, "crash")
        assert failed.status_code == 502 and "crashed as asked" in failed.text  # 503 would mean not run.
        await eventually_async(lambda: seen and service.health.ready)
        assert seen[0][0] == "reconnecting" and "crashed as asked" in seen[0][1]
        assert call(pod, "whoami")["pid"] != pid
    assert "crashed as asked" in pod.server_log


async def test_a_frozen_server_is_replaced(pod):
    async with replica(pod, health={"interval": "200ms", "timeout": "1s"}) as service:
        pid = call(pod, "whoami")["pid"]
        os.kill(pid, signal.SIGSTOP)
        await eventually_async(lambda: not psutil.pid_exists(pid))
        await eventually_async(lambda: service.health.ready)


async def test_one_replicas_long_call_excuses_the_others_probes(pod):
    async with replica(pod, health={"interval": "200ms", "timeout": "2s", "failureThreshold": 1}) as service:
        assert await asyncio.to_thread(call, pod, "sleep", seconds=3) == "awake"
        assert service.health.last_failure is None


async def test_a_borrower_sees_its_own_process_crash(pod):
    async with replica(pod) as owner, replica(pod, "b") as borrower:
        await asyncio.to_thread(post, pod, "crash", key="b")
        await eventually_async(lambda: borrower.health.last_failure and borrower.health.ready)
        assert owner.health.last_failure is None


def test_the_server_returns_with_its_container(pod):
    pid = call(pod, "whoami")["pid"]
    pod.shim.kill()
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    pod.start_shim()
    eventually(lambda: call(pod, "whoami")["pid"] != pid)


def test_sigterm_lets_calls_finish_and_leaves_nothing(pod):
    pid, naps = call(pod, "whoami")["pid"], pod.server_log.count("sleeping")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(call, pod, "sleep", seconds=2)
        eventually(lambda: pod.server_log.count("sleeping") > naps)
        pod.shim.process.terminate()  # The kubelet signals both containers at once.
        assert pod.stop() == 0
        assert slow.result() == "awake"
    assert pod.shim.process.wait(30) == 0
    assert not psutil.pid_exists(pid) and not list(pod.home.glob("process-*"))


async def test_a_server_that_cannot_start_says_why_and_no_part_of_a_secret(tmp_path):
    secret = "Z" * 150
    script = f'for i in $(seq 12); do echo "bad key {secret}" >&2; done; echo giving up >&2; exit 3'
    with Pod(tmp_path, ["sh", "-c", script]) as pod:
        async with replica(pod, secrets=(secret,)) as service:
            status = service.status()
        assert not pod.probe("/ready")
    message = status.state_metadata.error_message
    assert status.reason == "ProcessExited" and "status 3" in message and message.endswith("giving up")
    assert "ZZ" not in message
