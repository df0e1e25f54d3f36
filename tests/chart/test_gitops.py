"""What Helm's waiter, Flux and Argo CD make of a service's status."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from mcpfleet.api.names import State
from mcpfleet.apps.dev.child import free_port
from mcpfleet.health.machine import CONDITIONS
from tests.chart.helm import helm
from tests.support.tools import ROOT, debian_program
from tests.support.waiting import eventually

EXAMPLES = ROOT / "examples/gitops"
GATE = {"mcpfleet.dev/gate": "Accepted"}
ARGO = {
    State.INITIALIZING: "Progressing",
    State.HEALTHY: "Healthy",
    State.WARNING: "Healthy",
    State.RECONNECTING: "Progressing",
    State.UNREACHABLE: "Degraded",
    State.DISCONNECTING: "Progressing",
    State.DISCONNECTED: "Healthy",
}


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[ {as_lua(key)} ]={as_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(as_lua, value)) + "}"
    return f"[==[{value}]==]" if isinstance(value, str) else json.dumps(value)


def argo_health(resource):
    """Runs the script as Argo CD does: with `obj`, and without Lua's string library."""
    [script] = yaml.safe_load((EXAMPLES / "argocd-cm.yaml").read_text())["data"].values()
    run = f"load({as_lua(script)}, 'health', 't', {{obj={as_lua(resource)}, ipairs=ipairs}})()"
    program = f"local health = {run}; print(health.status); print(health.message)"
    output = subprocess.check_output([debian_program("lua5.4"), "-"], input=program, text=True)
    return tuple(output.splitlines())


def in_state(state, accepted=True, generation=1, annotations=None):
    conditions = [
        {"type": kind, "status": str(holds), "message": f"It is {state}."}
        for kind, holds in (CONDITIONS[state] | {"Accepted": accepted}).items()
    ]
    metadata = {"generation": generation} | ({"annotations": annotations} if annotations else {})
    return {"metadata": metadata, "status": {"observedGeneration": 1, "conditions": conditions}}


@pytest.mark.parametrize("state", State)
def test_argo_cd_on_each_state(state):
    assert argo_health(in_state(state)) == (ARGO[state], f"It is {state}.")
    assert argo_health(in_state(state, generation=2))[0] == "Progressing"
    assert argo_health(in_state(state, annotations=GATE))[0] == "Healthy"
    if not CONDITIONS[state].get("Ready"):
        assert argo_health(in_state(state, accepted=False, annotations=GATE))[0] == ARGO[state]


def test_argo_cd_on_a_failed_rolling_update():
    resource = in_state(State.WARNING)
    resource["status"]["conditions"].append({"type": "Stalled", "status": "True", "message": "A typo."})
    assert argo_health(resource) == ("Degraded", "A typo.")


def test_argo_cd_before_the_operator_has_seen_it():
    assert argo_health({"metadata": {"generation": 1}})[0] == "Progressing"


def helm_waits_for(spec, namespace, folder, timeout):
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: agent, version: 1.0.0}")
    resource = {"apiVersion": "mcpfleet.dev/v1alpha1", "kind": "McpService", "spec": spec}
    (folder / "templates/s.yaml").write_text(json.dumps(resource | {"metadata": {"name": folder.name}}))
    args = ["upgrade", "--install", folder.name, folder, "-n", namespace, "--wait", f"--timeout={timeout}s"]
    return helm(*args, cluster=namespace.cluster, check=False)


def test_helms_waiter_and_argo_cd_on_real_services(operator, namespace, sample, tmp_path):
    down = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    cases = {  # The spec, its state, and Helm's complaint.
        "ready": (sample.spec, "healthy", None),
        "suspended": (down | {"suspend": True}, "disconnected", None),
        "retrying": (down, "reconnecting", "status: InProgress"),
        "waiting": (down | {"envFrom": [{"secretRef": {"name": "x"}}]}, "initializing", "status: InProgress"),
        "failed": (down | {"reconnect": {"unreachableAfter": 1}}, "unreachable", "status: Failed"),
    }

    def check(name):
        spec, state, complaint = cases[name]
        # The second release changes nothing, so its short wait sees the settled state however slow we are.
        helm_waits_for(spec, namespace, tmp_path / "first" / name, 1 if complaint else 90)
        if not complaint:
            assert namespace.status(name)["state"] == state
        namespace.wait(name, state)
        result = helm_waits_for(spec, namespace, tmp_path / name, 5 if complaint else 90)
        assert (complaint in result.stderr) if complaint else result.returncode == 0, result.stderr
        assert argo_health(namespace.get(name))[0] == ARGO[state]

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, cases))


def test_helm_waits_while_no_operator_runs(spare_namespace, tmp_path):
    result = helm_waits_for({"command": "server"}, spare_namespace, tmp_path / "s", 3)
    assert result.returncode and "deadline exceeded" in result.stderr


def test_fluxs_gate_on_accepted(spare_cluster, spare_namespace):
    """The API server evaluates the example's CEL, as the rules of a throwaway resource."""
    [checks] = yaml.safe_load((EXAMPLES / "flux.yaml").read_text())["spec"]["healthCheckExprs"]
    word = {"type": "string", "maxLength": 20}
    condition = {"type": "object", "properties": {"type": word, "status": word}}
    status = {
        "type": "object",
        "properties": {"conditions": {"type": "array", "maxItems": 9, "items": condition}},
        "x-kubernetes-validations": [
            {
                "rule": f"!({checks[name].replace('status.conditions', 'self.conditions')})",
                "message": f"<{name}>",
            }
            for name in ("current", "failed")
        ],
    }
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"status": status}}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Gate", "plural": "gates"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    spare_cluster.apply(crd | {"metadata": {"name": "gates.example.com"}})
    path = f"/apis/example.com/v1/namespaces/{spare_namespace}/gates"
    eventually(lambda: spare_cluster.http.get(path).is_success)

    def verdicts(state, accepted):
        gate = {"apiVersion": "example.com/v1", "kind": "Gate", "metadata": {"name": "g"}}
        body = gate | {"status": in_state(state, accepted)["status"]}
        reply = spare_cluster.http.post(path, json=body, params={"dryRun": "All"}).json()
        return [name for name in ("current", "failed") if f"<{name}>" in reply.get("message", "")]

    assert verdicts(State.UNREACHABLE, accepted=True) == ["current"]
    assert verdicts(State.UNREACHABLE, accepted=False) == ["failed"]
    assert verdicts(State.INITIALIZING, accepted=False) == []
