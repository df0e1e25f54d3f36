"""Who owns an address. Nothing here connects to one."""

import itertools

import pytest

from mcpfleet.api.names import ALLOW_NAMESPACES
from mcpfleet.controller.address_index import AddressIndex
from mcpfleet.kube.client import Kube
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.protocol.errors import NotTaken
from tests.controller.fixtures import running
from tests.controller.looking import served
from tests.support.waiting import eventually_async

_ADDRESSES = (f"10.244.7.{number}" for number in itertools.count(1))


def service(namespace, open_to=None, **spec):
    annotations = {ALLOW_NAMESPACES: open_to} if open_to else None
    made = namespace.put("v1", "Service", "server", annotations, spec={"ports": [{"port": 80}]} | spec)
    return made["spec"]["clusterIP"]


def pod(namespace, name, address=None, phase="Running", labels=None, **spec):
    address, path = address or next(_ADDRESSES), f"/api/v1/namespaces/{namespace}/pods"
    spec = {"containers": [{"name": "server", "image": "none"}]} | spec
    made = namespace.cluster.request(
        "POST", path, {"metadata": {"name": name, "labels": labels}, "spec": spec}
    )
    made["status"] |= {"phase": phase, "podIP": address}
    namespace.cluster.request("PUT", f"{path}/{name}/status", made)
    return address


@pytest.fixture
async def owners(kube):
    owners = AddressIndex(kube, [""])
    async with running(*owners.informers):
        await owners.informers[0].has_synced.wait()
        yield owners


async def test_a_service_is_its_namespaces_until_it_is_opened(owners, kube, new_namespace):
    home, verdicts = new_namespace(), []
    owners.on_verdict = lambda *verdict: verdicts.append(verdict)
    address = service(home)
    for asked in (owners, AddressIndex(kube, [""])):  # The second has no watch to go by.
        assert [await asked.open_to(name, address) for name in (home.name, "friend")] == [True, False]

    service(home, "first, friend")
    await eventually_async(lambda: owners.open_to("friend", address))
    assert not await owners.open_to("stranger", address)
    verdicts.clear()
    service(home, "*")
    await eventually_async(lambda: verdicts == [("stranger", True)])
    service(home)
    await eventually_async(lambda: sorted(verdicts[1:]) == [("friend", False), ("stranger", False)])


async def test_a_known_service_costs_no_request(owners, cluster, namespace):
    address = service(namespace)
    await eventually_async(lambda: address in owners._by_address)
    before = served(cluster, "services", "LIST")
    assert not any([await owners.open_to(f"agent-{number}", address) for number in range(50)])
    assert served(cluster, "services", "LIST") - before < 5  # The API server lists them too.


async def test_a_pod_owns_its_address_only_while_it_is_its_alone(owners, namespace, new_namespace):
    other = new_namespace()
    addresses = {
        "own": pod(namespace, "own"),
        "foreign": pod(other, "foreign"),
        "on the host's network": pod(namespace, "host", hostNetwork=True),
        "finished": pod(namespace, "done", phase="Succeeded"),
        "contested": pod(namespace, "old", pod(other, "new")),
        "nobody's": next(_ADDRESSES),
    }
    assert [it for it, address in addresses.items() if await owners.open_to(namespace.name, address)] == [
        "own"
    ]


async def test_opening_a_headless_service_opens_the_pods_that_it_selects(owners, namespace):
    chosen, other = (
        pod(namespace, "chosen", labels={"app": "a"}),
        pod(namespace, "other", labels={"app": "b"}),
    )
    service(namespace, "friend", clusterIP="None", selector={"app": "a"})
    await eventually_async(lambda: owners.open_to("friend", chosen))
    assert not await owners.open_to("friend", other)
    assert not await owners.open_to("stranger", chosen)


async def test_a_failed_look_up_denies(namespace):
    powerless = namespace.kubeconfig(namespace.token(namespace.account(), audience=None))
    async with Kube(str(powerless)) as kube:
        policy = AddressPolicy(owner=AddressIndex(kube, [""]).open_to)
        with pytest.raises(NotTaken, match="AddressLookupFailed"):
            await policy.route(namespace.name, service(namespace))
