"""Operators that serve only listed namespaces."""

import ssl
import subprocess
from pathlib import Path

import httpx2
import trustme
import yaml

from mcpfleet.api.names import API_VERSION, KIND
from tests.controller.looking import condition, from_secret, listed
from tests.support.cluster import RBAC
from tests.support.tools import helm
from tests.support.waiting import eventually

CHART = Path(__file__).parents[2] / "charts/mcpfleet"


def charts_token(home, *namespaces):
    """For an account with exactly the rights that the chart gives an operator confined to `namespaces`."""
    command = [helm(), "template", "mcpfleet", CHART, "--namespace", home.name]
    command += ["--set", f"namespaces={{{','.join(map(str, namespaces))}}}"]
    rendered = subprocess.check_output([*command, "--show-only", "templates/rbac-operator.yaml"])
    for manifest in filter(None, yaml.safe_load_all(rendered)):
        home.cluster.apply(manifest)
    return home.token({"name": "mcpfleet"}, audience=None)


def test_the_charts_rights_suffice_and_nothing_runs_in_the_operator(
    start_operator, spare_cluster, witness, tmp_path
):
    first, second, outside = (spare_cluster.namespace() for _ in range(3))
    kubeconfig = start_operator.home.kubeconfig(charts_token(start_operator.home, first, second))
    options = ["--name=mcpfleet", f"--namespace={first},{second}", f"--allow-address={first}=127.0.0.1"]
    operator = start_operator(*options, "--info-label=example.com/team", local=False, kubeconfig=kubeconfig)

    outside.apply("unseen", witness.spec)
    second.apply("private", witness.spec)
    assert (
        "--allow-address"
        in second.wait("private", "unreachable", "AddressNotAllowed")["stateMetadata"]["errorMessage"]
    )
    assert not witness.requests

    spec = witness.spec | {"env": [from_secret("KEY", "keys", "key")]}
    metadata = {
        "namespace": first.name,
        "name": "allowed",
        "labels": {"example.com/team": "geo", "tier": "1"},
    }
    spare_cluster.apply({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec})
    first.secret("keys", key="value")
    first.wait("allowed")
    assert listed(operator, first, first.caller()) == ["allowed"]
    (info,) = [
        it
        for it in operator.samples()
        if it.name == "mcpfleet_service_info" and it.labels["name"] == "allowed"
    ]
    assert info.labels == {"namespace": first.name, "name": "allowed", "label_example_com_team": "geo"}

    second.apply("command", {"command": "touch", "args": [str(tmp_path / "ran")]})
    eventually(lambda: "mcp-command" in second.kubectl("get", "deployments").stdout)
    assert not (tmp_path / "ran").exists()
    assert outside.status("unseen") == {"observedGeneration": -1}
    assert "forbidden" not in operator.log


def test_local_may_use_a_distant_api_server_for_listed_namespaces_and_tls_rotates(
    start_operator, spare_namespace, cable, witness, tmp_path
):
    chain, key, old, new = tmp_path / "tls.crt", tmp_path / "tls.key", trustme.CA(), trustme.CA()

    def answers(authority):
        trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        try:
            return httpx2.get(endpoint, verify=trust, trust_env=False).status_code == 401
        except httpx2.ConnectError:
            return False

    first, second = old.issue_cert("127.0.0.1"), new.issue_cert("127.0.0.1")
    first.cert_chain_pems[0].write_to_path(chain)
    first.private_key_pem.write_to_path(key)
    options = [
        f"--namespace={spare_namespace}",
        f"--tls-cert={chain}",
        f"--tls-key={key}",
        "--log-format=text",
    ]
    operator = start_operator(*options, kubeconfig=cable.kubeconfig(start_operator.home))
    spare_namespace.apply("near", witness.spec)
    endpoint = spare_namespace.wait("near")["endpoint"]
    assert (answers(old), answers(new)) == (True, False)

    second.cert_chain_pems[0].write_to_path(chain)
    eventually(lambda: "Keeping the old certificate" in operator.log)
    assert answers(old)
    second.private_key_pem.write_to_path(key)
    eventually(lambda: answers(new))
    assert not answers(old)


def test_a_denied_kind_stops_only_the_services_that_need_it(start_operator, spare_namespace, witness):
    namespace, home = spare_namespace, start_operator.home
    kubeconfig = home.kubeconfig(charts_token(home, namespace))
    path = f"/apis/{RBAC}/namespaces/{namespace}/roles/mcpfleet-services"
    rules = namespace.cluster.request("GET", path)["rules"]
    fewer = [rule for rule in rules if rule["resources"] != ["networkpolicies"]]
    namespace.put(RBAC, "Role", "mcpfleet-services", rules=fewer)
    namespace.apply("remote", witness.spec)
    namespace.apply("pod", {"command": "server"})
    options = ["--name=mcpfleet", f"--namespace={namespace}", "--allow-address=127.0.0.1"]
    operator = start_operator(*options, local=False, kubeconfig=kubeconfig)

    namespace.wait("remote")
    status = namespace.wait("pod", "initializing", "ReferenceUnreadable")
    assert "networkpolicies" in condition(status, "Ready")["message"]
    assert operator.metric("mcpfleet_watch_age_seconds", resource="networkpolicies") > 4
    assert operator.metric("mcpfleet_watch_age_seconds", resource="deployments") is not None

    namespace.put(RBAC, "Role", "mcpfleet-services", rules=rules)
    namespace.wait("pod", "initializing", "PodStarting")
    eventually(lambda: "mcp-pod" in namespace.kubectl("get", "deployments").stdout)
