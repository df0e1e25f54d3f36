"""The status writer's budgets, with their times cut short."""

import asyncio
import itertools
import time
from contextlib import asynccontextmanager
from dataclasses import replace

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller import status
from mcpfleet.controller.events import Events
from mcpfleet.controller.summary import Summary
from mcpfleet.fleet.desired import Blocked, Desired
from mcpfleet.fleet.registry import Fleet
from mcpfleet.kube.client import Kube
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.kube.leases import Installation
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.observability.metrics import EVENTS, STATUS_WRITES
from mcpfleet.upstream.http_dialer import HttpDialer
from tests.controller.fixtures import running
from tests.controller.looking import events
from tests.fleet.odd_server import OddServer
from tests.fleet.rig import QUICK, checks_pass, desired, reaches
from tests.support.waiting import eventually_async


def total(counter, outcome):
    return counter.labels(outcome)._value.get()


@asynccontextmanager
async def writing(namespace, **policy):
    """Gives `say(reason)`, which changes the one service's status, the writer and the fleet."""
    key = namespace.name, "one"
    body = namespace.apply("one", {"command": "true"})
    async with Kube(str(namespace.kubeconfig())) as kube:
        fleet = Fleet(HttpDialer(AddressPolicy(local=True)))
        election = LeaderElector(kube, Installation(namespace.name, "test"), "own@url")
        writer = status.StatusWriter(kube, fleet, election, Events(kube), status.WritePolicy(**policy))
        writer.observe(key, body)
        fleet.on_change(lambda _: writer.consider(key))
        blocked = Desired(*key, McpServiceSpec(), Blocked("", ""), body["metadata"]["uid"])
        async with running(election, writer):
            await eventually_async(lambda: election.leading)
            yield (
                lambda reason: fleet.apply(replace(blocked, target=Blocked(reason, "As told."))),
                writer,
                fleet,
            )
        await fleet.close(grace=5)


async def test_a_flapping_service_gets_a_burst_and_its_last_state_lands(spare_namespace):
    before, began = total(STATUS_WRITES, "ok"), asyncio.get_running_loop().time()
    async with writing(spare_namespace, damping_seconds=1.5) as (say, *_):
        for number in itertools.count():
            say(f"Flap{number}")
            await asyncio.sleep(0.01)
            if number > 50 and total(STATUS_WRITES, "ok") - before >= 10:
                break
        say("Last")
        await eventually_async(lambda: spare_namespace.status("one")["reason"] == "Last")
    seconds = asyncio.get_running_loop().time() - began
    assert total(STATUS_WRITES, "ok") - before <= 10 + seconds / 1.5


async def test_a_failure_is_written_at_once_and_only_the_recovery_is_damped(spare_namespace):
    def written(state):
        return eventually_async(lambda: spare_namespace.status("one").get("state") == state)

    server = await OddServer().start()
    async with writing(spare_namespace, burst=1, damping_seconds=3600) as (_, _, fleet):
        wanted = desired(server.spec | QUICK, "one", spare_namespace.name)
        fleet.apply(wanted)
        await written("healthy")  # That was the whole burst.
        await server.stop()
        await written("unreachable")
        await server.start()
        service = await reaches(fleet.get(wanted.key))
        await checks_pass(service)
        assert spare_namespace.status("one")["state"] == "unreachable"
    await server.stop()


async def test_a_heartbeat_rewrites_a_steady_status(spare_namespace):
    before = total(STATUS_WRITES, "ok")
    async with writing(spare_namespace, heartbeat_seconds=(0.1, 0.2)) as (say, *_):
        say("Steady")
        await eventually_async(lambda: total(STATUS_WRITES, "ok") - before >= 3)
    assert spare_namespace.status("one")["reason"] == "Steady"


async def test_another_replicas_write_counts_as_the_heartbeat(spare_namespace):
    key = spare_namespace.name, "one"
    async with writing(spare_namespace) as (_, writer, _):
        writer._records[key].heartbeat_at = 0  # As on a standby that has run for hours.
        written = spare_namespace.cluster.request(
            "PATCH",
            f"{spare_namespace.services_path}/one/status",
            {"status": {"stateMetadata": {"consecutiveSuccesses": 9}}},
            headers={"Content-Type": "application/merge-patch+json"},
        )
        writer.observe(key, written)
        assert writer._records[key].heartbeat_at > time.monotonic() + 200


async def test_a_crowd_of_events_silences_no_warning_and_no_neighbour(kube, namespace, new_namespace):
    quiet, announcer, dropped = new_namespace(), Events(kube), total(EVENTS, "dropped")
    for _ in range(500):
        announcer.announce((namespace.name, "noisy"), "uid", Summary.of({}), {"state": "healthy"})
    announcer.announce((namespace.name, "failing"), "uid", Summary.of({}), {"state": "unreachable"})
    announcer.announce((quiet.name, "neighbour"), "uid", Summary.of({}), {"state": "healthy"})
    async with running(announcer):
        await eventually_async(lambda: events(quiet, "neighbour"))
    assert len(events(namespace, "failing")) == 1
    assert 25 <= len(events(namespace, "noisy")) == 500 - (total(EVENTS, "dropped") - dropped) < 30
