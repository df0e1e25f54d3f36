"""etcd and kube-apiserver, with all their state in one private folder."""

import base64
import json
import os
import secrets
import shutil
import ssl
import subprocess
import time
from http.client import HTTPSConnection
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcpfleet.api import crd
from mcpfleet.api.names import GROUP, PLURAL
from mcpfleet.apps.dev.child import Child, answers_ok, free_port
from mcpfleet.apps.dev.errors import DevError

# Socket files in the private folder: on a port, any user of the machine could write to etcd.
_ETCD_CLIENTS = "unix://etcd-clients:0"
_ETCD_PEERS = "unix://etcd-peers:0"
# The API server makes itself a certificate for a year, and only when it has none.
_RENEW_SECONDS = 300 * 86400


class ControlPlane:
    def __init__(self, folder: Path, programs: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        self.folder = folder
        self.programs = programs
        self.kubeconfig = folder / "kubeconfig"
        self.certificate = folder / "certs" / "apiserver.crt"
        if self.certificate.exists() and time.time() - self.certificate.stat().st_mtime > _RENEW_SECONDS:
            shutil.rmtree(self.certificate.parent)
        self.token = self._remembered("token", secrets.token_hex(32))
        self.port = self.lasting_port("kube-apiserver")
        self.url = f"https://127.0.0.1:{self.port}"
        self.etcd: Child | None = None
        self.api_server: Child | None = None

    def start(self) -> None:
        """Starts whichever of the two is not running, and returns when requests are served."""
        if not (self.etcd and self.etcd.running):
            for leftover in self.folder.glob("etcd-*:0"):  # A killed etcd leaves them, and trips on them.
                leftover.unlink()
            self.etcd = self._spawn("etcd", self._etcd_flags())
        if not (self.api_server and self.api_server.running):
            self.api_server = self._spawn("kube-apiserver", self._api_server_flags())
        self.api_server.wait_until(self._ready)
        self.write_kubeconfig(self.kubeconfig)

    def stop(self) -> None:
        if self.api_server:
            self.api_server.kill()  # It holds no state, and would wait a minute for open watches.
        if self.etcd:
            self.etcd.stop()

    def install_crd(self) -> None:
        self.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=crd.render())
        # Not `kubectl wait`, which fails on a CRD that has no conditions yet.
        listing = [*self.kubectl_command, "get", f"{PLURAL}.{GROUP}"]
        assert self.api_server
        self.api_server.wait_until(lambda: subprocess.run(listing, capture_output=True).returncode == 0)

    def start_collector(self) -> Child | None:
        """Starts kube-controller-manager, which deletes namespaces and owned objects. envtest lacks it."""
        if not (self.programs / "kube-controller-manager").exists():
            return None
        flags = ["--controllers=namespace,garbagecollector", "--leader-elect=false", "--secure-port=0"]
        return self._spawn("kube-controller-manager", [f"--kubeconfig={self.kubeconfig}", *flags])

    def lasting_port(self, name: str, first_choice: int = 0) -> int:
        """The port that `name` had last time, if it is still free."""
        port = free_port(int(self._remembered(f"{name}.port", str(first_choice))))
        (self.folder / f"{name}.port").write_text(str(port))
        return port

    def kubectl(self, *args: str, stdin: str = "") -> str:
        result = subprocess.run([*self.kubectl_command, *args], input=stdin, capture_output=True, text=True)
        if result.returncode:
            raise DevError(result.stderr.strip())
        return result.stdout

    @property
    def kubectl_command(self) -> list[str]:
        """Without `--cache-dir`, kubectl would write under the user's ~/.kube."""
        cache = self.folder / "kubectl-cache"
        return [str(self.programs / "kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}"]

    def write_kubeconfig(self, path: Path, namespace: str = "default", token: str | None = None) -> Path:
        name = "mcpfleet-dev"
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [
                {"name": name, "cluster": {"server": self.url, "certificate-authority-data": authority}}
            ],
            "users": [{"name": name, "user": {"token": token or self.token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        }
        path.touch(0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _remembered(self, name: str, first_value: str) -> str:
        path = self.folder / name
        if not path.exists():
            path.write_text(first_value)
        return path.read_text()

    def _spawn(self, program: str, flags: list[str]) -> Child:
        # etcd refuses to start when an ETCD_* variable of the user's shadows a flag.
        env = {"PATH": os.defpath}
        return Child([self.programs / program, *flags], self.folder / f"{program}.log", env, orphan_grace=0)

    def _etcd_flags(self) -> list[str]:
        return [
            "--data-dir=etcd",
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
        ]

    def _api_server_flags(self) -> list[str]:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        self._remembered("accounts.key", key.decode())
        self._remembered("tokens.csv", f"{self.token},admin,admin,system:masters\n")
        return [
            f"--etcd-servers={_ETCD_CLIENTS}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            # No controller makes each namespace's default account, which this plugin would wait for.
            "--disable-admission-plugins=ServiceAccount",
        ]

    def _ready(self) -> bool:
        if self.etcd:
            self.etcd.require_running()
        try:
            trust = ssl.create_default_context(cafile=self.certificate)
        except OSError:  # The API server has yet to write it.
            return False
        connection = HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=5)
        return answers_ok(connection, "/readyz", {"Authorization": f"Bearer {self.token}"})
