"""The Lease, the key, peers and claims, with their times cut short."""

import asyncio
import time

import pytest

from mcpfleet.controller.replicas import LeaseReplicas, replica_id, shared_key
from mcpfleet.kube.client import Kube
from mcpfleet.kube.kinds import LEASE
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.kube.leases import Installation, holder_of
from tests.controller.cable import Cable
from tests.controller.fixtures import running
from tests.support.waiting import eventually_async


@pytest.fixture
def home(namespace):
    return Installation(namespace.name, "test")


def candidate(kube, home, port, lease_seconds=12):
    return LeaderElector(kube, home, replica_id(f"http://127.0.0.1:{port}"), lease_seconds)


async def test_a_leader_that_is_cut_off_stops_before_another_starts(kube, cluster, namespace, home):
    with Cable(cluster) as cable:
        async with Kube(str(cable.kubeconfig(namespace))) as distant:
            first, second, led_until = candidate(distant, home, 1, 3), candidate(kube, home, 2, 3), []
            second.on_elected.append(lambda: led_until.append((first.leading, first.term().when())))
            async with running(first):
                await eventually_async(lambda: first.leading)
                async with running(second):
                    cable.flowing.clear()
                    await eventually_async(lambda: led_until, interval=0.01)
                    leading, writes_end_at = led_until[0]
                    assert not leading
                    assert writes_end_at < time.monotonic()

                    cable.flowing.set()
                    tunnels = cable.tunnels
                    await eventually_async(lambda: cable.tunnels > tunnels or first._lease == second._lease)
                    assert not first.leading


async def test_one_of_many_leads_and_a_deleted_lease_makes_no_second_leader(kube, home):
    everyone = [candidate(kube, home, port) for port in range(1, 6)]
    async with running(*everyone):
        await eventually_async(lambda: all(it._lease for it in everyone))
        (leader,) = [it for it in everyone if it.leading]
        holder = holder_of(await kube.get(LEASE, home.namespace, home.name))
        await kube.delete(LEASE, home.namespace, home.name)
        assert (
            holder_of(await eventually_async(lambda: kube.find(LEASE, home.namespace, home.name))) == holder
        )
        assert [it for it in everyone if it.leading] == [leader]


@pytest.mark.parametrize("resigns", [True, False], ids=["resigned", "restarted on its address"])
async def test_nobody_waits_for_a_leader_known_to_be_gone(kube, home, resigns):
    first, second = candidate(kube, home, 1, 3600), candidate(kube, home, 2 if resigns else 1, 3600)
    async with running(first):
        await eventually_async(lambda: first.leading)
    if resigns:
        await first.resign()
        assert not first.leading
    async with running(second):
        await eventually_async(lambda: second.leading)


async def test_replicas_that_start_together_share_one_key(kube, home):
    (key,) = set(await asyncio.gather(*(shared_key(kube, home) for _ in range(4))))
    assert len(key) == 32
    assert key != await shared_key(kube, Installation(home.namespace, "other"))


def replica(kube, home, port, **times):
    return LeaseReplicas(kube, home, replica_id(f"http://127.0.0.1:{port}"), b"", lambda: port == 1, **times)


async def test_peers_are_those_that_live(kube, home):
    stays, leaves, dies = (replica(kube, home, port, presence_seconds=1) for port in (1, 2, 3))

    async def sees(*others):
        return set(await stays.peers()) == {it.own for it in others}

    async def buried():
        return len(await kube.list(LEASE, home.namespace)) == 1

    async with running(stays, stays.informer):
        async with running(dies):
            async with running(leaves):
                await eventually_async(lambda: sees(leaves, dies))
            await leaves.leave()
            await eventually_async(lambda: sees(dies))
        await eventually_async(sees)
        await eventually_async(buried)


async def test_a_claim_has_one_holder_until_it_is_released_or_swept(kube, home):
    first, second, sweeper = (replica(kube, home, port) for port in (2, 3, 1))
    answers = await asyncio.gather(*(it.claim("session") for it in (first, second) * 3))
    (holder,) = {holder for holder, _ in answers}
    assert sum(took for _, took in answers) == 1

    await first.release("session", "someone else")
    assert await sweeper.claim("session") == (holder, False)
    await first.release("session", holder)
    assert await sweeper.claim("session") == (sweeper.own, True)

    await first.claim("orphan")
    await sweeper.sweep_claims()
    assert await second.claim("orphan") == (first.own, False)
    await sweeper.sweep_claims(orphan_seconds=0)
    assert await second.claim("orphan") == (second.own, True)
    assert await second.claim("session") == (sweeper.own, False)
