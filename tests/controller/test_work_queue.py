"""The work queue, and the reconciler's use of it."""

import asyncio
from functools import partial
from types import SimpleNamespace

from mcpfleet.auth.oauth.keyring import Keyring
from mcpfleet.controller.classes.classes import Classes
from mcpfleet.controller.events import Events
from mcpfleet.controller.local import LocalServers
from mcpfleet.controller.reconciler import Reconciler
from mcpfleet.controller.replicas import LeaseReplicas
from mcpfleet.controller.resolver import Resolver
from mcpfleet.controller.scaling.scaler import Scaler
from mcpfleet.controller.sources import LoginSecrets, Sources
from mcpfleet.controller.status import StatusWriter
from mcpfleet.fleet.registry import Fleet
from mcpfleet.kube.leader_election import LeaderElector
from mcpfleet.kube.leases import Installation
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.work_queue import WorkQueue
from mcpfleet.upstream.http_dialer import HttpDialer
from tests.controller.fixtures import running
from tests.support.waiting import eventually_async

A, B, C, SMALL = ("large", "a"), ("large", "b"), ("large", "c"), ("small", "a")


def working(queue, handler):
    return running(SimpleNamespace(run=partial(queue.run, handler)))


class Held(list):
    """A handler that notes each key, and returns only once it is released."""

    def __init__(self):
        self.release = asyncio.Event()

    async def __call__(self, key):
        self.append(key)
        await self.release.wait()


async def test_namespaces_take_turns_and_a_waiting_key_keeps_its_place():
    queue, handled = WorkQueue("test", workers=1), Held()
    handled.release.set()
    for key in (A, B, A, C, SMALL):
        queue.add(key)
    async with working(queue, handled):
        await queue.add_and_wait(C)
    assert handled == [A, SMALL, B, C]


async def test_a_stuck_namespace_holds_only_its_own_workers_and_no_key_runs_twice_at_once():
    queue, handled = WorkQueue("test", workers_per_namespace=2), Held()
    async with working(queue, handled):
        for key in (A, B, C):
            queue.add(key)
        await eventually_async(lambda: len(handled) == 2)
        for key in (A, A, SMALL):
            queue.add(key)
        await eventually_async(lambda: handled == [A, B, SMALL])
        handled.release.set()
        await eventually_async(lambda: sorted(handled[3:]) == [A, C])


async def test_the_earliest_timer_wins_and_forgetting_a_key_cancels_its_handler():
    queue, handled = WorkQueue("test", workers=1), Held()
    async with working(queue, handled):
        for seconds in (3600, 0.01, 3600):
            queue.add(A, after=seconds)
        await eventually_async(lambda: handled == [A])
        queue.add(B)
        queue.forget(A)
        await eventually_async(lambda: handled == [A, B])


async def test_a_failed_apply_is_shown_and_tried_again(kube, namespace, witness, caplog):
    reasons = []

    class FailingTwice(Fleet):
        def apply(self, desired, stored=None):
            super().apply(desired, stored)
            reasons.append(getattr(desired.target, "reason", "usable"))
            if reasons[-1] == "usable" and reasons.count("usable") < 3:
                raise OSError("s3cret")

    policy, queue = AddressPolicy(local=True), WorkQueue("reconcile", longest_backoff=0.01)
    fleet, keyring = FailingTwice(HttpDialer(policy)), Keyring(policy, LoginSecrets(kube), lambda: False)
    election = LeaderElector(kube, installation := Installation(namespace.name, "test"), "own@url")
    replicas = LeaseReplicas(kube, installation, "own@url", b"k" * 32, lambda: False)
    scaler = Scaler(kube, fleet, replicas, lambda: False, queue, Events(kube))
    resolver = Resolver(Sources(kube, [], queue.add), keyring, LocalServers(queue), None, scaler)
    classes = Classes(kube, Installation(namespace.name, "test"), lambda: False, queue)
    reconciler = Reconciler(
        queue, fleet, resolver, StatusWriter(kube, fleet, election, Events(kube)), classes
    )
    key = namespace.name, "one"
    async with working(queue, reconciler.reconcile):
        reconciler.observe(key, namespace.apply("one", witness.spec))
        await eventually_async(lambda: len(reasons) == 5 and fleet.get(key).health.state == "healthy")
    await fleet.close()
    assert reasons == ["usable", "InvalidSpec", "usable", "InvalidSpec", "usable"]
    assert "OSError" in caplog.text and "s3cret" not in caplog.text
