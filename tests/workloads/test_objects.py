"""What the leader writes, on a real API server. There is no kubelet: tests/e2e has real Pods."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.apps.dev.child import free_port
from mcpfleet.controller.workloads.manager import Workloads
from mcpfleet.controller.workloads.manifests import KINDS
from mcpfleet.controller.workloads.workload import PodSettings, Workload
from mcpfleet.fleet.desired import Blocked
from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.work_queue import WorkQueue
from mcpfleet.upstream.targets import HttpTarget
from tests.controller.fixtures import running
from tests.support.waiting import eventually_async
from tests.workloads.images import Registry

KEY = b"k" * 32
NPX = {"command": "npx", "args": ["-y", "server", "$(TOKEN)"]}
TOKEN = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Replica:
    """Calls `apply` again whenever it is asked to, as the controller does."""

    def __init__(self, kube, namespace, image, leading, **settings):
        self.kube, self.namespace, self.leading = kube, namespace, leading
        self.wanted, self.targets, self.queue = {}, {}, WorkQueue("reconcile")
        self.rollouts, self.stack = {}, AsyncExitStack()
        settings = PodSettings(image, operator_namespace="mcpfleet", **settings)
        self.workloads = Workloads(
            kube,
            AddressPolicy(local=True),
            settings,
            [namespace.name],
            KEY,
            lambda: self.leading,
            self.queue,
        )

    async def run(self):
        async def reconcile(key):
            if key[1] in self.wanted:
                self.again(key)

        await self.queue.run(reconcile)

    def again(self, key):
        self.targets[key[1]], self.rollouts[key[1]] = self.workloads.apply(self.wanted[key[1]])

    def declare(self, name, spec, **fields):
        resource = self.namespace.apply(name, spec)
        parsed = McpServiceSpec.model_validate(resource["spec"])
        return self.want(Workload(self.namespace.name, name, resource["metadata"]["uid"], parsed, **fields))

    def want(self, workload):
        self.wanted[workload.name] = workload
        self.again(workload.key)
        return workload

    async def stored(self, kind, name="mcp-s", check=bool):
        async def found():
            body = await self.kube.find(kind, self.namespace.name, name)
            return body and check(body) and body

        return await eventually_async(found)

    async def blocked(self, reason, name="s"):
        await eventually_async(lambda: getattr(self.targets[name], "reason", None) == reason)
        return self.targets[name]

    async def start_pod(self, status=READY):
        template = (await self.stored(kinds.DEPLOYMENT))["spec"]["template"]
        template["metadata"]["name"] = "pod"
        await self.kube.create(kinds.POD, self.namespace.name, template)
        await self.kube.patch(kinds.POD, self.namespace.name, "pod", {"status": status}, subresource="status")


@pytest.fixture
async def start(spare_cluster, spare_namespace):
    spare_cluster.kubectl(
        "label", "namespace", spare_namespace, "pod-security.kubernetes.io/enforce=restricted"
    )

    async def start(image="mcpfleet:1", leading=True, **settings):
        replica = Replica(kube, spare_namespace, image, leading, **settings)
        informers = replica.workloads.informers
        await replica.stack.enter_async_context(running(replica, replica.workloads, *informers))
        stack.push_async_exit(replica.stack)
        await asyncio.gather(*(informer.has_synced.wait() for informer in informers))
        return replica

    async with Kube(str(spare_cluster.kubeconfig)) as kube, AsyncExitStack() as stack:
        yield start


def pod_of(deployment):
    return deployment["spec"]["template"]["spec"]


def images(deployment):
    return {container["image"] for container in pod_of(deployment)["containers"]}


async def test_a_command_becomes_a_restricted_pod_that_only_the_operator_can_call(start):
    replica = await start()
    workload = replica.declare("s", NPX | {"env": [TOKEN]}, inputs="hunter2-value")
    objects = [await replica.stored(kind) for kind in KINDS]
    policy, _, deployment = objects
    assert {body["metadata"]["ownerReferences"][0]["uid"] for body in objects} == {workload.uid}
    assert (deployment["spec"]["replicas"], deployment["spec"]["strategy"]) == (1, {"type": "Recreate"})
    assert pod_of(deployment)["automountServiceAccountToken"] is False
    server = pod_of(deployment)["containers"][0]
    assert (server["command"][-1], server["args"], server["env"][-1]) == ("npx", NPX["args"], TOKEN)
    [peer] = policy["spec"]["ingress"][0]["from"]
    assert peer["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "mcpfleet"}
    assert replica.targets["s"].reason == "PodStarting"

    await replica.start_pod()  # The namespace enforces `restricted`.
    await eventually_async(lambda: isinstance(replica.targets["s"], HttpTarget))
    token = replica.targets["s"].headers["Authorization"].removeprefix("Bearer ")
    assert token not in json.dumps(objects) and "hunter2" not in json.dumps(objects)
    assert token != replace(workload, uid="another").token(KEY)


async def test_only_changes_that_reach_the_pod_replace_it(start):
    replica = await start()
    replica.declare("s", NPX)
    await replica.start_pod()
    await eventually_async(lambda: isinstance(replica.targets["s"], HttpTarget))
    target = replica.targets["s"]
    replica.declare("s", NPX | {"description": "new", "timeouts": {"call": "5s"}, "tools": {"deny": ["x"]}})
    assert replica.targets["s"] == target
    for generation, change in enumerate([{"inputs": "rotated"}, {"restarted_at": "now"}], 2):
        replica.declare("s", NPX, **change)
        assert replica.targets["s"].reason == "PodStarting"  # The old Pod is ready, and must not count.
        await replica.stored(kinds.DEPLOYMENT, check=lambda d, n=generation: d["metadata"]["generation"] == n)


async def test_a_rolling_update_and_replicas_leave_the_pod_template_as_it_is(start):
    replica = await start()
    replica.declare("s", NPX)
    before = (await replica.stored(kinds.DEPLOYMENT))["spec"]
    claim = {"spec": {"volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": "data"}}]}}
    replica.declare("s", NPX | {"session": "Stateless", "replicas": 2})
    after = (await replica.stored(kinds.DEPLOYMENT, check=lambda d: d["spec"]["replicas"] == 2))["spec"]
    assert (after["template"], after["strategy"]["type"]) == (before["template"], "RollingUpdate")
    replica.declare("s", NPX | {"session": "Stateless", "podTemplate": claim})
    await replica.stored(kinds.DEPLOYMENT, check=lambda d: d["spec"]["strategy"] == {"type": "Recreate"})
    await replica.stored(kinds.SERVICE, check=lambda body: body["spec"]["sessionAffinity"] == "None")


async def test_a_bridge_is_the_same_target_before_and_after_its_pod_turns_ready(start, spare_namespace):
    replica = await start()
    replica.declare("s", NPX)
    bridge = {"name": "bridge", "started": True, "state": {"running": {}}}
    await replica.start_pod({"phase": "Running", "containerStatuses": [bridge]})
    await eventually_async(lambda: isinstance(replica.targets["s"], HttpTarget))
    unready = replica.targets["s"]
    await replica.kube.patch(kinds.POD, spare_namespace.name, "pod", {"status": READY}, subresource="status")
    await eventually_async(lambda: replica.targets["s"].ready_at)
    assert replica.targets["s"] == unready and unready.ready_at is None


@pytest.mark.parametrize(
    "edit",
    [
        ["scale", "deployment/mcp-s", "--replicas=3"],
        ["set", "image", "deployment/mcp-s", "server=other"],
        ["set", "env", "deployment/mcp-s", "ADDED=1"],
        ["rollout", "pause", "deployment/mcp-s"],
        ["label", "service/mcp-s", "mcpfleet.dev/service-"],
        ["patch", "networkpolicy/mcp-s", '--patch={"spec": {"ingress": [{}]}}'],
        ["delete", "deployment,networkpolicy", "mcp-s"],
    ],
    ids=lambda edit: "-".join(edit[:2]),
)
async def test_edits_are_undone(start, spare_namespace, edit):
    async def snapshot():
        return [
            (body["spec"], body["metadata"]["labels"]) for body in [await replica.stored(k) for k in KINDS]
        ]

    async def restored():
        return await snapshot() == before

    replica = await start()
    replica.declare("s", NPX)
    before = await snapshot()
    spare_namespace.kubectl(*edit)
    await eventually_async(restored)


async def test_an_object_of_someone_elses_is_left_alone(start, spare_namespace):
    theirs = spare_namespace.put("v1", "Service", "mcp-s", spec={"ports": [{"port": 80}]})
    replica = await start()
    replica.declare("s", NPX)
    assert (await replica.blocked("NameTaken")).stalled
    assert await replica.stored(kinds.SERVICE) == theirs
    assert not await replica.kube.list(kinds.DEPLOYMENT, spare_namespace.name)
    spare_namespace.kubectl("delete", "service", "mcp-s")
    await replica.blocked("PodStarting")


async def test_suspending_scales_to_zero_even_while_a_secret_is_missing(start):
    replica = await start()
    workload = replica.declare("s", NPX)
    await replica.stored(kinds.DEPLOYMENT)
    replica.want(replace(workload, suspended=True, inputs=None))
    await replica.stored(kinds.DEPLOYMENT, check=lambda body: body["spec"]["replicas"] == 0)
    replica.want(workload)
    await replica.stored(kinds.DEPLOYMENT, check=lambda body: body["spec"]["replicas"] == 1)


async def test_only_the_leader_writes_and_it_removes_what_is_left_over(start, spare_namespace):
    follower, leader = await start(leading=False), await start()
    follower.declare("s", NPX)
    leader.declare("t", NPX)
    await leader.stored(kinds.DEPLOYMENT, "mcp-t")
    assert not await leader.kube.find(kinds.DEPLOYMENT, spare_namespace.name, "mcp-s")
    await leader.stack.aclose()

    successor = await start(leading=False)
    successor.workloads.remove((spare_namespace.name, "t"))
    follower.leading = successor.leading = True
    follower.workloads.resync()
    successor.workloads.resync()

    async def names():
        found = await asyncio.gather(*(leader.kube.list(kind, spare_namespace.name) for kind in KINDS))
        return [body["metadata"]["name"] for bodies in found for body in bodies] == ["mcp-s"] * 3

    await eventually_async(names)


async def test_an_upgrade_leaves_a_serving_pod_on_its_image_until_it_is_replaced(start, spare_namespace):
    old = await start("mcpfleet:1")
    workload = old.declare("s", NPX)
    before = await old.stored(kinds.DEPLOYMENT)
    serving = {"status": {"replicas": 1, "readyReplicas": 1}}
    await old.kube.patch(kinds.DEPLOYMENT, spare_namespace.name, "mcp-s", serving, subresource="status")
    await old.stack.aclose()
    spare_namespace.kubectl("scale", "deployment/mcp-s", "--replicas=2")

    new = await start("mcpfleet:2", openshift=True)  # Its Pods differ in more than their image.
    new.want(workload)
    repaired = await new.stored(kinds.DEPLOYMENT, check=lambda body: body["spec"]["replicas"] == 1)
    assert images(repaired) == {"mcpfleet:1"}
    assert repaired["spec"]["template"] == before["spec"]["template"]
    new.want(replace(workload, restarted_at="now"))
    replaced = await new.stored(kinds.DEPLOYMENT, check=lambda body: images(body) == {"mcpfleet:2"})
    assert "runAsUser" not in pod_of(replaced)["securityContext"]

    await new.stack.aclose()
    spare_namespace.kubectl("set", "env", "deployment/mcp-s", "ADDED=1")
    (await start("mcpfleet:3")).want(replace(workload, restarted_at="now"))
    await new.stored(kinds.DEPLOYMENT, check=lambda body: "ADDED" not in json.dumps(body["spec"]))


async def test_pod_template_adds_and_overrides_but_stays_in_the_namespace(start, spare_namespace):
    replica = await start()
    server = {"name": "server", "resources": {"limits": {"memory": "1Gi"}}}
    template = {
        "metadata": {"namespace": "kube-system", "labels": {"team": "geo", "mcpfleet.dev/service": "other"}},
        "spec": {
            "automountServiceAccountToken": True,
            "imagePullSecrets": [{"name": "pull"}],
            "containers": [{"name": "sidecar", "image": "proxy"}, server],
            "volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": "data"}}],
        },
    }
    replica.declare("s", NPX | {"podTemplate": template})
    deployment = await replica.stored(kinds.DEPLOYMENT)
    labels, pod = deployment["spec"]["template"]["metadata"]["labels"], pod_of(deployment)
    assert (labels["team"], labels["mcpfleet.dev/service"]) == ("geo", "s")
    assert [container["name"] for container in pod["containers"]] == ["server", "bridge", "sidecar"]
    assert pod["containers"][0]["resources"] == server["resources"]
    assert pod["volumes"][0] == template["spec"]["volumes"][0]
    assert pod["automountServiceAccountToken"] and pod["imagePullSecrets"]
    del deployment["spec"]["template"]["metadata"]["namespace"]  # As the ReplicaSet controller does.
    deployment["spec"]["template"]["metadata"]["name"] = "pod"
    await replica.kube.create(kinds.POD, spare_namespace.name, deployment["spec"]["template"], dry_run=True)


async def test_a_malformed_pod_template_is_named_and_stops_no_other(start):
    templates = {
        "spec must be a mapping": {"spec": "x"},
        "move containers under podTemplate.spec": {"containers": []},
        "containers must be a list": {"spec": {"containers": {"name": "server"}}},
        "needs a name": {"spec": {"containers": [{"image": "x"}]}},
        "in spec.image": {"spec": {"containers": [{"name": "server", "image": "x"}]}},
        "nodeSelecter": {"spec": {"nodeSelecter": {"a": "b"}}},
        "restartPolicy": {"spec": {"restartPolicy": "Never"}},
    }
    replica = await start()
    for number, template in enumerate(templates.values()):
        replica.declare(f"bad{number}", NPX | {"podTemplate": template})
    longest = replica.declare("9" * 63, NPX)
    for number, words in enumerate(templates):
        refusal = await replica.blocked("InvalidPodTemplate", f"bad{number}")
        assert words in refusal.message and refusal.stalled and not refusal.accepted
    await replica.stored(kinds.DEPLOYMENT, longest.object_name)


async def test_an_image_with_a_port_is_called_directly(start, spare_namespace):
    replica = await start()
    replica.declare("s", {"image": "web:1", "port": 3000, "path": "/sse"}, headers={"X-Key": "1"})
    [server] = pod_of(await replica.stored(kinds.DEPLOYMENT))["containers"]
    assert "command" not in server
    await replica.start_pod()
    await eventually_async(lambda: isinstance(replica.targets["s"], HttpTarget))
    target = replica.targets["s"]
    assert target.url == f"http://mcp-s.{spare_namespace}.svc:3000/sse"
    assert (target.headers, target.bridged) == ({"X-Key": "1"}, False)


async def test_a_pod_that_is_not_ready_in_time_stalls_with_no_further_event(start):
    replica = await start()
    replica.declare("s", {"image": "web:1", "port": 3000, "timeouts": {"startup": "2s"}})
    await replica.start_pod({"phase": "Running"})
    refusal = await replica.blocked("StartupTimeout")
    assert refusal.stalled and "port 3000" in refusal.message


async def test_the_entrypoint_is_read_once_and_outlives_its_registry(start, tmp_path):
    replica = await start()
    with Registry(tmp_path, free_port()) as registry:
        spec = {"image": f"127.0.0.1:{registry.port}/tool:1"}
        replica.declare("s", spec)
        assert "Set spec.command" in (await replica.blocked("EntrypointUnknown")).message
        registry.push("tool", "1", Entrypoint=["/tool", "$(x)"], Cmd=["serve"], User="1000:1000")
        pod = pod_of(await replica.stored(kinds.DEPLOYMENT))
    server = pod["containers"][0]
    assert (server["command"][-2:], server["args"]) == (["/tool", "$$(x)"], ["serve"])
    assert pod["securityContext"]["runAsUser"] == 1000
    replica.declare("s", spec | {"args": ["stdio"]})
    await replica.stored(kinds.DEPLOYMENT, check=lambda d: pod_of(d)["containers"][0]["args"] == ["stdio"])


async def test_without_an_image_of_its_own_the_operator_runs_nothing(start):
    replica = await start(image=None)
    replica.declare("s", NPX)
    assert isinstance(replica.targets["s"], Blocked) and "--image" in replica.targets["s"].message
