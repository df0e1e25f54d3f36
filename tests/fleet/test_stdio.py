"""Child processes that log, flood, crash, linger and start slowly."""

import asyncio
import json
import logging
import os
import signal

import psutil
import pytest

from mcpfleet.api.spec import Timeouts
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES
from mcpfleet.runtime.budget import Budget
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.http_dialer import HttpDialer
from tests.fleet.rig import (
    NO_PROBES,
    QUICK,
    STEADY,
    call,
    desired,
    failure_of,
    odd_stdio,
    reaches,
    said,
    until,
)
from tests.upstream.connections import Watcher

KEY = "sk-live-0123456789"


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_other_output_is_skipped_and_logged_without_secrets(rig, caplog):
    caplog.set_level(logging.INFO)
    service = await rig.healthy(odd_stdio("chatty", KEY=KEY), secrets=(KEY,))
    for _ in range(20):
        assert await said(service, text="two\nlines") == "two\nlines"
    lines = [record.line for record in caplog.records if hasattr(record, "line")]
    assert lines[:3] == ["INFO  using [redacted]", '{"level": 30, "error": "none"}', "42"]
    assert len(lines) < 30


async def test_stderr_is_drained_and_its_redacted_tail_explains_an_exit(rig):
    service = await rig.healthy(odd_stdio(KEY=KEY) | NO_PROBES, secrets=(KEY,))
    statuses = []
    rig.fleet.on_change(lambda service: statuses.append(service.status()))
    await call(service, "shout")
    assert (await failure_of(call(service, "die"))).reason == "ProcessExited"
    message = statuses[0].state_metadata.error_message
    assert (statuses[0].state, statuses[0].reason) == ("reconnecting", "ProcessExited")
    assert "status 1" in message and message.endswith("fatal: the key [redacted] was refused")
    assert len(message) <= 1024
    await reaches(service)


async def test_a_killed_process_shows_without_a_probe_and_is_started_again(rig):
    service = await rig.healthy(odd_stdio() | NO_PROBES)
    pid = await said(service, "pid")
    messages = []
    rig.fleet.on_change(lambda service: messages.append(service.health.message))
    os.kill(int(pid), signal.SIGKILL)
    await until(lambda: rig.states["svc"] == [*STEADY, "reconnecting", "healthy"])
    assert await said(service, "pid") != pid
    assert "signal 9" in messages[0] and "out of memory" in messages[0]


@pytest.mark.parametrize("quirk", ["id-first", "id-last"])
async def test_a_long_line_works_up_to_the_limit_and_past_it_fails_one_call(rig, quirk):
    service = await rig.healthy(odd_stdio(quirk) | NO_PROBES)
    pid, size = await said(service, "pid"), MAX_MESSAGE_BYTES - 200
    assert len(await said(service, "big", size=size)) == size
    too_long, next_one = await asyncio.gather(
        failure_of(call(service, "big", size=MAX_MESSAGE_BYTES)), said(service, "pid")
    )
    assert (too_long.reason, next_one) == ("ResultTooLarge", pid)
    assert rig.states["svc"] == STEADY


async def test_a_grandchild_gets_term_and_time_and_then_kill(rig, tmp_path):
    service = await rig.healthy(odd_stdio())
    pid, grandchild = await said(service, "pid"), await said(service, "spawn", path=str(tmp_path / "clean"))
    stubborn = await said(await rig.healthy(odd_stdio("stubborn"), "stubborn"), "pid")
    await rig.fleet.close()
    assert not psutil.pid_exists(int(pid)) and not psutil.pid_exists(int(stubborn))
    assert (tmp_path / "clean").exists()
    await until(lambda: gone(grandchild))


async def test_a_slow_start_is_bounded_by_startup_and_not_by_connect(rig, tmp_path):
    spec = odd_stdio(START_WHEN=tmp_path / "go")
    patient = rig.apply(spec | {"timeouts": {"connect": "400ms"}}, "patient")
    status = await rig.failure(spec | {"timeouts": {"startup": "600ms"}})
    assert status.reason == "Timeout" and "spec.timeouts.startup" in status.state_metadata.error_message
    (tmp_path / "go").touch()
    await reaches(patient)
    assert "reconnecting" not in rig.states["patient"]


@pytest.mark.parametrize("quirk", ["ignores-discover", "exits-on-discover"])
async def test_an_old_server_that_trips_on_discover_connects_at_the_first_attempt(quirk):
    connection = Connection(desired(odd_stdio(quirk)).target, Watcher(), discover_timeout=0.2)
    try:
        await connection.open(HttpDialer(AddressPolicy()), Budget(), Timeouts())
        assert connection.server_info.version == "2024-11-05"
    finally:
        await connection.close()


async def test_a_single_threaded_server_stays_healthy_through_a_long_call(rig, tmp_path):
    service = await rig.healthy(odd_stdio() | {"health": {"interval": "100ms", "timeout": "400ms"}})
    sent = (await service.backend.connect()).transport
    busy = asyncio.create_task(said(service, "wait", path=str(tmp_path / "done"), text="at last"))
    enough = sent._last_id + 5
    await until(lambda: sent._last_id >= enough)
    (tmp_path / "done").touch()
    assert await busy == "at last"
    assert rig.states["svc"] == STEADY


async def test_a_child_gets_its_own_env_and_none_of_our_credentials(rig, monkeypatch):
    for name in ("KUBECONFIG", "AWS_SECRET_ACCESS_KEY", "MCPFLEET_TOKEN", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "ours")
    env = json.loads(await said(await rig.healthy(odd_stdio(MINE="1")), "env"))
    assert env["MINE"] == "1" and env["PATH"] == os.environ["PATH"]
    assert "ours" not in env.values()


@pytest.mark.parametrize(
    ("spec", "reason", "advice"),
    [
        ({"command": "no-such-program"}, "CommandNotFound", "spec.command"),
        ({"command": __file__}, "CommandNotFound", "Permission denied"),
        ({"command": "cat", "workingDir": "/no/such/folder"}, "CommandNotFound", "spec.workingDir"),
        ({"command": "cat", "args": ["\0"]}, "CommandNotFound", "NUL"),
        (
            {"command": "sh", "args": ["-c", "printf usage >&2; exit 2"]},
            "ProcessExited",
            "last output: usage",
        ),
        ({"command": "cat"}, "HandshakeFailed", "handshake"),
    ],
)
async def test_a_program_that_cannot_serve_says_why(rig, spec, reason, advice):
    status = await rig.failure(spec)
    assert status.reason == reason and advice in status.state_metadata.error_message


async def test_a_process_that_starts_to_refuse_its_probe_shows_in_status(rig, tmp_path):
    service = await rig.healthy(odd_stdio(REFUSE_WHEN=tmp_path / "now") | QUICK)
    (tmp_path / "now").touch()
    await until(lambda: "warning" in rig.states[service.name])
