"""Statuses in the kubelet's shapes. tests/e2e provokes those that its node can."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpfleet.api.spec import McpServiceSpec
from mcpfleet.controller.workloads.diagnosis import diagnose
from mcpfleet.controller.workloads.pod import Build, pod_template
from mcpfleet.controller.workloads.workload import PodSettings, Workload, template_references
from mcpfleet.runtime.failure import Failure

WORKLOAD = Workload("a", "s", "uid", McpServiceSpec(command="npx"))
NOW, TIME, LONG_AGO = 1_800_000_000, "2027-01-15T08:00:00Z", "2027-01-01T00:00:00Z"
BRIDGE = {"name": "bridge", "started": True, "state": {"running": {}}}


def pod(*containers, init=()):
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": TIME}
    status = {"conditions": [unready], "containerStatuses": containers, "initContainerStatuses": init}
    return {"metadata": {"name": "p"}, "status": status}


def crashed(name="server", restarts=1, **ended):
    ended = {"exitCode": 1, "finishedAt": TIME} | ended
    waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
    return {"name": name, "restartCount": restarts, "state": waiting, "lastState": {"terminated": ended}}


def test_an_oom_kill_is_named_before_what_it_brought_down():
    trouble = diagnose(WORKLOAD, pod(crashed("bridge"), crashed(reason="OOMKilled", exitCode=137)), NOW)
    assert (trouble.reason, trouble.accepted, trouble.stalled) == ("OOMKilled", True, False)
    assert "server" in trouble.message and "limits.memory" in trouble.message


def test_old_crashes_and_finished_init_containers_are_no_trouble():
    server = crashed(reason="OOMKilled", finishedAt=LONG_AGO) | {"state": {"running": {}}}
    shim = {"name": "shim", "ready": True, "state": {"terminated": {"exitCode": 0, "finishedAt": TIME}}}
    assert diagnose(WORKLOAD, pod(server, BRIDGE, init=[shim]), NOW) is None


@pytest.mark.parametrize(("restarts", "age", "stalled"), [(1, 10, False), (3, 10, True), (1, 121, True)])
def test_trouble_stalls_when_it_repeats_or_lasts(restarts, age, stalled):
    assert diagnose(WORKLOAD, pod(crashed(restarts=restarts)), NOW + age).stalled is stalled


def test_a_line_that_the_kubelet_cut_is_dropped():
    output = "half-of-a-secret".ljust(2037) + "\nlast words"
    assert diagnose(WORKLOAD, pod(crashed(message=output)), NOW).message.endswith("output: last words")


def test_references_of_a_pod_template():
    env = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "one", "key": "k"}}}]
    volumes = [
        {"secret": {"secretName": "two", "optional": True}},
        {"projected": {"sources": [{"configMap": {"name": "three"}}, {"secret": {"name": "other/four"}}]}},
    ]
    spec = McpServiceSpec(pod_template={"spec": {"containers": [{"env": env}], "volumes": volumes}})
    assert [reference.manifest() for reference in template_references(spec)] == [
        {"secretRef": {"name": "one", "optional": False}},
        {"secretRef": {"name": "two", "optional": True}},
        {"configMapRef": {"name": "three", "optional": False}},
    ]


WORDS = st.sampled_from(
    "metadata labels annotations spec containers initContainers name server env envFrom volumes secret"  # noqa: SIM905
    " securityContext capabilities terminationGracePeriodSeconds mcpfleet.dev/service".split()
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(st.sampled_from(["metadata", "spec"]), JSON))
def test_any_pod_template_is_refused_or_keeps_our_labels(template):
    spec = McpServiceSpec(command="npx", pod_template=template)
    template_references(spec)
    try:
        made = pod_template(Workload("a", "s", "uid", spec), Build(PodSettings("i"), "revision", "digest"))
    except Failure as failure:
        assert failure.reason == "InvalidPodTemplate"
    else:
        assert made["metadata"]["labels"].items() >= WORKLOAD.labels.items()
