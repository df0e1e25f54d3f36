"""A one-node cluster with real Pods, Services and DNS. It must run inside the sandbox.

Resource limits and NetworkPolicies are accepted but not enforced.
`python -m tests.e2e.node` installs its programs.
"""

import json
import shutil
import subprocess
from pathlib import Path

import trustme

from mcpfleet.apps.dev.binaries import KUBERNETES, control_plane_programs
from mcpfleet.apps.dev.cache import conda_programs
from mcpfleet.apps.dev.child import Child
from mcpfleet.apps.dev.control_plane import ControlPlane
from tests.e2e.sandbox import NODE
from tests.support import tools
from tests.support.waiting import eventually

PODS = "10.98.0.0/24"
REGISTRY = f"{NODE}:5000"

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{registry}/pause:1"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
registry.mirrors."{registry}".endpoint = ["http://{registry}"]
"""
_COREDNS = """
.:53 {{
  bind {node}
  kubernetes cluster.local {{
    kubeconfig kubeconfig mcpfleet-dev
  }}
}}
"""
_ADDRESSES = {"type": "host-local", "ranges": [[{"subnet": PODS}]], "routes": [{"dst": "0.0.0.0/0"}]}
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "bridge", "isGateway": True, "hairpinMode": True, "ipam": _ADDRESSES}],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/run/flex",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [NODE],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
}


def node_programs():
    return conda_programs("kubelet", f"kubernetes-node {KUBERNETES}.*", "coredns 1.8.*")


class NodePlane(ControlPlane):
    """An API server that Pods can reach."""

    def __init__(self, *args):
        super().__init__(*args)
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1", NODE, "10.96.0.1", "kubernetes.default.svc")
        self.certificate.parent.mkdir()
        self.certificate.write_bytes(issued.cert_chain_pems[0].bytes() + authority.cert_pem.bytes())
        issued.private_key_pem.write_to_path(self.certificate.with_suffix(".key"))

    def _api_server_flags(self):
        for_loopback = (
            "--bind-address",
            "--advertise-address",
            "--endpoint-reconciler",
            "--disable-admission",
        )
        flags = [flag for flag in super()._api_server_flags() if not flag.startswith(for_loopback)]
        return [*flags, f"--advertise-address={NODE}", "--kubelet-preferred-address-types=InternalIP"]


def ctr(*args):
    return subprocess.run(["ctr", "--namespace=k8s.io", *args], capture_output=True, text=True)


def load_image(archive):
    imported = ctr("images", "import", Path(archive).resolve())
    assert imported.returncode == 0, imported.stderr


def start_node(cluster, archive):
    """The sandbox ends all that this starts. Logs are in the cluster's folder."""
    plane, folder = cluster.plane, cluster.plane.folder
    path = f"{plane.programs}:{node_programs()}:{cluster.env['PATH']}"
    children = []

    def start(program, *args):
        command = [shutil.which(program, path=path), *args]
        children.append(Child(command, folder / f"{program}.log"))

    (folder / "cni").mkdir()
    (folder / "cni/pods.conflist").write_text(json.dumps(_NETWORK))
    (folder / "containerd.toml").write_text(_CONTAINERD.format(registry=REGISTRY, folder=folder))
    (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
    (folder / "Corefile").write_text(_COREDNS.format(node=NODE))
    access = f"--kubeconfig={plane.kubeconfig}"
    alone = (access, "--leader-elect=false", "--secure-port=0")
    start("containerd", "--config=containerd.toml")
    start("kube-scheduler", *alone)
    start(
        "kube-controller-manager",
        *alone,
        "--service-account-private-key-file=accounts.key",
        f"--root-ca-file={plane.certificate}",
        "--flex-volume-plugin-dir=/run/flex",
    )
    children[0].wait_until(lambda: ctr("version").returncode == 0)
    load_image(archive)
    start("kubelet", access, "--config=kubelet.json", f"--node-ip={NODE}")
    untuned = [
        f"--conntrack-{name}=0"
        for name in ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
    ]
    start("kube-proxy", access, "--proxy-mode=nftables", f"--cluster-cidr={PODS}", *untuned)
    start("coredns", "-conf=Corefile")
    eventually(
        lambda: cluster.kubectl("wait", "--for=condition=Ready", "node", "--all", "--timeout=1s"), 120, 0.5
    )
    return children


if __name__ == "__main__":
    for install in (control_plane_programs, node_programs, tools.helm):
        install()
    tools.debian_program("docker-registry")
    tools.npm_packages(tools.EVERYTHING)
