"""`in_cluster.py FOLDER BUSYBOX`, as root of fresh network and mount namespaces."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trustme

from mcpfleet import ForbiddenError, MCPStore, UnavailableError
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk._client.gateway import GatewayClient
from mcpfleet.sdk._token_file import PROJECTED_TOKEN
from tests.sdk.scripted import ScriptedServers
from tests.support.cluster import RBAC, Cluster
from tests.support.operators import MCPFLEET, Operator

POD_IP, PORT, HOST = "10.99.0.1", 8080, "mcpfleet.system.svc"
ENDPOINT = f"https://{HOST}:{PORT}"


def publish_service(system):
    """What a kubelet and the endpoints controller would write."""
    pod = system.put("v1", "Pod", "mcpfleet", spec={"containers": [{"name": "main", "image": "mcpfleet"}]})
    pod["status"] |= {"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}
    system.cluster.request("PUT", f"/api/v1/namespaces/{system}/pods/mcpfleet/status", pod)
    ports = [{"name": "gateway", "port": PORT}]
    system.put("v1", "Service", "mcpfleet", spec={"ports": ports})
    address = {"ip": POD_IP, "targetRef": {"kind": "Pod", "name": "mcpfleet", "namespace": system.name}}
    endpoints = {"metadata": {"name": "mcpfleet"}, "subsets": [{"addresses": [address], "ports": ports}]}
    system.cluster.request("POST", f"/api/v1/namespaces/{system}/endpoints", endpoints)


def publish_address(cluster):
    """As the chart does."""
    named = {"name": "mcpfleet-discovery"}
    rule = {
        "apiGroups": ["*"],
        "resources": ["clusterroles"],
        "resourceNames": [named["name"]],
        "verbs": ["get"],
    }
    metadata = named | {"annotations": {"mcpfleet.dev/endpoint": ENDPOINT}}
    cluster.apply({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]})
    everyone = {"kind": "Group", "name": "system:serviceaccounts"}
    binding = {"roleRef": named | {"kind": "ClusterRole"}, "subjects": [everyone]}
    cluster.apply({"apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": named} | binding)


def note_on_a_listing(namespace):
    command = [*MCPFLEET, "list", "-A", "--kubeconfig", namespace.kubeconfig()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def from_a_laptop(research, script):
    agent = MCPStore.setup_store(kubeconfig=research.kubeconfig()).for_agent(research.name)
    agent.add_service({"my_maps": script.spec}).wait_service("my_maps")
    assert agent.find_tool("my_maps_route").call_tool({"to": 1}).text_output == '{"to": 1}'
    assert agent.list_services()[0].live
    assert agent.test_service("my_maps")
    command = [*MCPFLEET, "call", "route", "to=2", "--kubeconfig", research.kubeconfig()]
    assert subprocess.check_output(command) == b'{"to": 2}\n'
    assert note_on_a_listing(research) == ""

    person = research.account()
    research.grant(person)
    kubeconfig = research.kubeconfig(research.token(person, audience=None))
    barred = MCPStore.setup_store(kubeconfig=kubeconfig, token=research.caller()).for_agent(research.name)
    with pytest.raises(ForbiddenError, match=r"(?s)services/proxy.*the chart's value rbac\.proxySubjects"):
        barred.call_tool("route")
    env = os.environ | {"MCPFLEET_TOKEN": research.caller()}
    ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
    for args, status in ((["tools"], 1), (["call", "route"], 1), (["connect"], 0)):
        command = [*MCPFLEET, *args, "--kubeconfig", kubeconfig]
        done = subprocess.run(command, env=env, input=ping, capture_output=True, text=True)
        assert (done.returncode, "rbac.proxySubjects" in done.stderr) == (status, True), done.stderr


def with_only_a_rolebinding(research):
    person = research.account()
    research.cluster.bind(person, "mcpfleet-caller", research.name)
    kubeconfig = research.kubeconfig(research.token(person, audience=None))
    command = [*MCPFLEET, "call", "route", "to=4", "--kubeconfig", kubeconfig]
    assert subprocess.check_output(command) == b'{"to": 4}\n'


async def through_a_proxy_that_gets_no_answer(research):
    """As when a firewall drops the API server's packets: the Pod's port takes connections and is silent."""
    async with FleetClient(str(research.kubeconfig())) as client:
        gateway = GatewayClient(client.cluster, client.tokens, connect_seconds=0.5)
        with socket.create_server((POD_IP, PORT)), pytest.raises(UnavailableError) as failure:
            await gateway.rpc(research.name, "tools/call", {"name": "route"}, None)
    assert type(failure.value) is UnavailableError  # The call was not sent, so it cannot have run.
    assert "Service proxy did not reach the gateway" in str(failure.value)


def from_a_pod(research, ca_file):
    """Its account may call, and nothing else."""
    account = research.account()
    research.grant(account, read=False)
    mounted = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    mounted.mkdir(parents=True)
    (mounted / "token").write_text(research.token(account, audience=None))
    (mounted / "namespace").write_text(research.name)
    shutil.copy(research.cluster.plane.certificate, mounted / "ca.crt")
    PROJECTED_TOKEN.parent.mkdir()
    PROJECTED_TOKEN.write_text(research.token(account))
    os.environ["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
    os.environ["KUBERNETES_SERVICE_PORT"] = str(research.cluster.plane.port)

    with pytest.raises(UnavailableError, match="certificate"):
        MCPStore.setup_store().for_agent(research.name).list_tools()
    os.environ["MCPFLEET_CA_FILE"] = str(ca_file)
    agent = MCPStore.setup_store().for_agent(research.name)
    assert [tool.service_name for tool in agent.list_tools()] == ["my_maps"]
    assert agent.call_tool("my_maps_route", {"to": 3}).text_output == '{"to": 3}'
    assert not agent.find_service("my_maps").find_tool("route").call_tool().is_error
    with pytest.raises(ForbiddenError, match="mcpservices"):
        agent.list_services()


def main(folder, busybox):
    def system_call(*args):
        subprocess.run([busybox, *args], check=True)

    assert Path("/proc/self/uid_map").read_text().split()[2] == "1", "run this through test_in_cluster.py"
    system_call("ip", "link", "set", "lo", "up")
    system_call("ip", "address", "add", f"{POD_IP}/32", "dev", "lo")
    with Cluster(folder / "cluster") as cluster, ScriptedServers() as servers:
        threading.Thread(target=servers.serve_forever, daemon=True).start()
        research = cluster.namespace()
        publish_service(system := cluster.namespace("system"))
        cluster.kubectl("apply", "-f", folder / "roles.yaml")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pair := folder / "tls.pem")
        serving = [
            "--listen",
            f"{POD_IP}:{PORT}",
            "--endpoint",
            ENDPOINT,
            "--tls-cert",
            pair,
            "--tls-key",
            pair,
        ]
        with Operator(system.kubeconfig(), folder, *serving):
            from_a_laptop(research, servers.add("route"))
            with_only_a_rolebinding(research)
            print("laptop")

            (folder / "hosts").write_text(f"{POD_IP} {HOST}\n")
            system_call("mount", "--bind", folder / "hosts", "/etc/hosts")
            system_call("mount", "-t", "tmpfs", "tmpfs", "/var/run")
            publish_address(cluster)
            from_a_pod(research, folder / "ca.pem")
            print("pod")
        assert "Cannot reach the gateway through the API server" in note_on_a_listing(research)
        asyncio.run(through_a_proxy_that_gets_no_answer(research))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
