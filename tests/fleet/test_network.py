"""TLS, proxies and the address policy, on loopback."""

import asyncio
import ssl

import pytest
import trustme

from mcpfleet.net.addresses import AddressPolicy, AddressRule
from mcpfleet.net.tls import TlsMaterial
from mcpfleet.upstream.http_dialer import HttpDialer
from tests.fleet.odd_server import http
from tests.fleet.rig import QUICK, Names, reaches, said

CA = trustme.CA()
ISSUER = CA.create_child_ca()
CLIENT = CA.issue_cert("client")
HOST = "mcp.example.test"
LOOPBACK = [AddressRule.parse("127.0.0.1")]


def pem(blob):
    return blob.bytes().decode()


TRUSTING = TlsMaterial(pem(CA.cert_pem))


def serving(*names, clients=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ISSUER.issue_cert(*names).configure_cert(context)
    if clients:
        CA.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@pytest.mark.parametrize(
    "ca",
    [
        pem(CA.cert_pem),
        pem(ISSUER.cert_pem),
        "\ufeff# Főtanúsítvány\r\n" + pem(CA.cert_pem).replace("\n", "\r\n"),
    ],
)
async def test_a_private_ca_is_trusted_once_it_is_named(rig, odd, ca):
    server = await odd(tls=serving("127.0.0.1"))
    status = await rig.failure(server.spec)
    assert status.reason == "TlsError" and "spec.tls.caFrom" in status.state_metadata.error_message
    assert await said(await rig.healthy(server.spec, target={"tls": TlsMaterial(ca)}), text="safe") == "safe"
    assert (await rig.failure(server.spec, "neighbour")).reason == "TlsError"


async def test_a_certificate_for_another_name_is_refused(rig, odd):
    server = await odd(tls=serving(HOST))
    status = await rig.failure(server.spec, target={"tls": TRUSTING})
    assert status.reason == "TlsError" and "mismatch" in status.state_metadata.error_message


async def test_a_client_certificate_is_presented(rig, odd):
    server = await odd(tls=serving("127.0.0.1", clients=True))
    status = await rig.failure(server.spec, target={"tls": TRUSTING})
    assert "spec.tls.clientCertSecretName" in status.state_metadata.error_message
    tls = TlsMaterial(TRUSTING.ca, pem(CLIENT.cert_chain_pems[0]), pem(CLIENT.private_key_pem))
    await rig.healthy(server.spec, target={"tls": tls})


@pytest.mark.parametrize(
    "tls",
    [TlsMaterial(""), TlsMaterial("junk"), TlsMaterial(None, pem(CA.cert_pem), pem(CLIENT.private_key_pem))],
)
async def test_unusable_tls_material_stalls_at_once(rig, server, tls):
    status = await rig.failure(server.spec, target={"tls": tls})
    assert (status.state, status.reason) == ("unreachable", "InvalidConfig")


async def test_https_to_a_plain_port_says_to_check_the_scheme(rig, server):
    status = await rig.failure({"url": server.url.replace("http", "https")})
    assert status.reason == "TlsError" and "scheme" in status.state_metadata.error_message


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", HOST])
async def test_a_forbidden_address_is_never_connected_to(rig, server, host):
    rig.fleet.runtime.dialer = HttpDialer(
        AddressPolicy(resolver=Names({HOST: ["127.0.0.1"], "localhost": ["127.0.0.1"]}))
    )
    status = await rig.failure({"url": f"http://{host}:{server.port}/mcp"})
    assert (status.state, status.reason) == ("unreachable", "AddressNotAllowed")
    assert [each.status for each in status.conditions if each.type == "Accepted"] == ["False"]
    assert not server.seen


async def test_a_name_is_checked_again_for_each_connection(rig, server):
    names = Names({HOST: ["127.0.0.2", "127.0.0.1"]})
    rig.fleet.runtime.dialer = HttpDialer(AddressPolicy(allow=LOOPBACK, resolver=names))
    service = await rig.healthy(QUICK | {"url": f"http://{HOST}:{server.port}/mcp"})
    assert server.seen[0].request.host == f"{HOST}:{server.port}"
    names.known[HOST] = ["127.0.0.2"]
    await server.stop()
    await reaches(service, "unreachable", "AddressNotAllowed")
    del names.known[HOST]
    await reaches(service, "unreachable", "DnsFailure")


class Proxy:
    """Passes everything to one port on loopback, whatever is asked for."""

    def __init__(self):
        self.heads = []
        self.to = None

    async def serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.heads.append(head.decode())
        if self.to is None:
            writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.to)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(
            self._copy(reader, far_writer), self._copy(far_reader, writer), return_exceptions=True
        )

    async def _copy(self, reader, writer):
        try:
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
        finally:
            writer.close()


@pytest.fixture
async def proxy(rig, monkeypatch):
    proxy = Proxy()
    listener = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    url = f"http://me:hunter22@127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": ".direct.test"}.items():
        monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(name.upper(), value)
    known = {
        name: ["127.0.0.1"] for name in (HOST, "a.direct.test", "db.team.svc", "db.team.svc.cluster.local")
    }
    allow = [*LOOPBACK, AddressRule.parse("*.trusted.test")]
    rig.fleet.runtime.dialer = HttpDialer(
        AddressPolicy(allow=allow, resolver=Names(known | {"bad.test": ["127.0.0.2"]}))
    )
    yield proxy
    await rig.fleet.close()
    listener.close()


async def test_https_goes_through_a_tunnel(rig, odd, proxy):
    server = await odd(tls=serving(HOST))
    proxy.to = server.port
    service = await rig.healthy({"url": f"https://{HOST}:{server.port}/mcp"}, target={"tls": TRUSTING})
    assert await said(service, text="through") == "through"
    assert (
        proxy.heads[0].startswith(f"CONNECT {HOST}:{server.port} ")
        and "Proxy-Authorization" in proxy.heads[0]
    )
    assert "Proxy-Authorization" not in server.seen[0].request.headers


async def test_plain_http_gives_the_proxy_the_checked_address(rig, server, proxy):
    proxy.to = server.port
    await rig.healthy({"url": f"http://{HOST}:{server.port}/mcp"})
    assert proxy.heads[0].startswith(f"POST http://127.0.0.1:{server.port}/mcp ")
    assert f"Host: {HOST}:{server.port}" in proxy.heads[0]


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "a.direct.test", "db", "db.team.svc", "db.team.svc.cluster.local"]
)
async def test_cluster_names_and_no_proxy_go_direct(rig, server, proxy, host):
    await rig.healthy({"url": f"http://{host}:{server.port}/mcp"})
    assert not proxy.heads


async def test_the_policy_comes_before_the_proxy(rig, server, proxy):
    proxy.to = server.port
    assert (await rig.failure({"url": "http://bad.test/mcp"}, "bad")).reason == "AddressNotAllowed"
    assert (await rig.failure({"url": "http://unknown.test/mcp"}, "unknown")).reason == "DnsFailure"
    assert not proxy.heads
    await rig.healthy({"url": "http://only-the-proxy-knows.trusted.test/mcp"})


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxys_refusal_is_named_without_its_password(rig, server, proxy, scheme):
    status = await rig.failure({"url": f"{scheme}://{HOST}:{server.port}/mcp"})
    assert status.reason == "ProxyError" and "hunter22" not in status.model_dump_json()


async def test_credentials_in_the_url_are_sent_and_not_shown(rig, any_server):
    url = any_server.url.replace("//", "//me:hunter22@")
    service = await rig.healthy({"url": url})
    assert {seen.request.headers["Authorization"] for seen in any_server.seen} == {"Basic bWU6aHVudGVyMjI="}
    any_server.on["*"] = http(502)
    assert (
        "hunter22"
        not in service.status().model_dump_json()
        + (await rig.failure({"url": url}, "down")).model_dump_json()
    )
