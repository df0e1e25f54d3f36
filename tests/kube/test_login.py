"""Kubeconfigs as people have them, against an API server that also takes client certificates."""

import asyncio
import base64
import json
import sys
import tempfile

import pytest
import trustme
import yaml

from mcpfleet.apps.dev.control_plane import ControlPlane
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import ConfigError
from mcpfleet.kube.login import load_login
from tests.support.cluster import Cluster

CA = trustme.CA()
ADA = CA.issue_cert("ada.example", common_name="ada")
CERTIFICATE, KEY = ADA.cert_chain_pems[0].bytes(), ADA.private_key_pem.bytes()


class TrustsClientCertificates(ControlPlane):
    def _api_server_flags(self):
        CA.cert_pem.write_to_path(self.folder / "clients.pem")
        return [*super()._api_server_flags(), "--client-ca-file=clients.pem"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("login"), TrustsClientCertificates, crd=False) as cluster:
        yield cluster


def write(path, cluster, user, encoding="utf-8"):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(yaml.safe_dump(config), encoding=encoding, newline="\r\n")
    return str(path)


def address(cluster):
    return {"server": cluster.url, "certificate-authority": str(cluster.plane.certificate)}


def plugin(**status):
    version = "client.authentication.k8s.io/v1"
    output = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({output!r})"]}}


async def whoami(kubeconfig):
    async with Kube(kubeconfig) as kube:
        review = await kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


async def test_each_kind_of_user_logs_in_and_leaves_no_key_on_disk(cluster, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    (tmp_path / "ada.crt").write_bytes(CERTIFICATE)
    (tmp_path / "ada.key").write_bytes(KEY)
    inline = {"client-certificate-data": CERTIFICATE, "client-key-data": KEY}
    inline = {field: base64.b64encode(pem).decode() for field, pem in inline.items()}
    users = [
        ("ada", inline),
        ("ada", inline),  # The package remembers the key file that it wrote the first time.
        ("ada", {"client-certificate": "ada.crt", "client-key": "ada.key"}),
        ("ada", plugin(clientCertificateData=CERTIFICATE.decode(), clientKeyData=KEY.decode())),
        ("admin", plugin(token=cluster.plane.token)),
        ("admin", {"token": cluster.plane.token}),
    ]
    for name, user in users:
        assert await whoami(write(tmp_path / "config", address(cluster), user)) == name
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_and_an_empty_one_are_read(cluster, tmp_path, encoding):
    (tmp_path / "empty").touch()
    config = write(tmp_path / "config", address(cluster), {"token": cluster.plane.token}, encoding)
    assert await whoami(f"{tmp_path / 'empty'}:{config}") == "admin"


async def test_requests_go_through_an_http_proxy_url(cluster, tmp_path):
    asked = []

    async def copy(source, sink):
        while data := await source.read(65536):
            sink.write(data)
        sink.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode().split()[:2])
        from_server, to_server = await asyncio.open_connection("127.0.0.1", cluster.plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer), return_exceptions=True)

    async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
        proxied = address(cluster) | {"proxy-url": f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"}
        assert await whoami(write(tmp_path / "config", proxied, {"token": cluster.plane.token})) == "admin"
    assert asked == [["CONNECT", f"127.0.0.1:{cluster.plane.port}"]]


# The tests below only read a kubeconfig, and connect to nothing.


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("192.0.2.7", "", True),
        ("192.0.2.7", "localhost, 192.0.2.0/24", False),
        ("192.0.2.7", "192.0.2.128/25", True),
        ("[2001:db8::7]", "2001:db8::/32", False),
        ("api.example.com", ".example.com", False),
        ("api.example.com", "*.example.com", False),
        ("api.example.com", "ample.com", True),
        ("127.0.0.1", "", False),
    ],
)
def test_no_proxy_takes_ranges_and_domains(tmp_path, monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    login = load_login(write(tmp_path / "config", {"server": f"https://{host}:6443"}, {"token": "t"}))
    assert login.proxy == ("http://proxy.example:3128" if proxied else None)


@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY"])
def test_a_socks_proxy_is_refused_by_name(tmp_path, monkeypatch, source):
    socks = "socks5://ada:hunter2@proxy.example:1080"
    monkeypatch.setenv("https_proxy", socks)
    monkeypatch.setenv("no_proxy", "localhost")
    cluster = {"server": "https://api.example.com"} | ({"proxy-url": socks} if source == "proxy-url" else {})
    with pytest.raises(ConfigError, match=f"{source} is a socks5:// proxy") as refusal:
        load_login(write(tmp_path / "config", cluster, {"token": "t"}))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("cluster_fields", "user", "words"),
    [
        ({"server": "https://api.example.com"}, {"token": "hunter2", "as": "root"}, "impersonates"),
        ({"server": "https://api.example.com"}, {"token": "hunter2", "client-key": "gone"}, "does not exist"),
        ({"insecure-skip-tls-verify": True}, {"token": "hunter2"}, "server"),
    ],
)
def test_a_fault_is_named_without_the_credentials(tmp_path, cluster_fields, user, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        load_login(write(tmp_path / "config", cluster_fields, user))
    assert "hunter2" not in str(refusal.value)
