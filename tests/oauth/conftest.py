import sys
from pathlib import Path

import pytest

from mcpfleet.apps.dev.child import free_port
from tests.oauth.sites import running_site
from tests.support.operators import http
from tests.support.programs import Program
from tests.support.servers import HttpServer
from tests.support.tools import node, node_env, npm_packages

HERE = Path(__file__).parent


class Issuer(Program):
    client_secret = "s3cret +:/%&value"

    def __init__(self, folder):
        port = free_port()
        command = [node(), HERE / "issuer.mjs", npm_packages("oidc-provider@9.16.1"), str(port)]
        super().__init__("issuer", command, folder, port, node_env())
        self.url = f"http://127.0.0.1:{port}"

    def reset(self, seconds):
        """Forgets the requests so far, and sets the lifetime of new tokens."""
        http.post(f"{self.url}/test/reset", params={"seconds": seconds}).raise_for_status()

    def revoke(self, kind):
        http.post(f"{self.url}/test/revoke", params={"kind": kind}).raise_for_status()

    def requests(self, grant_type):
        everything = http.get(f"{self.url}/test/requests").json()
        return [request for request in everything if request["grant_type"] == grant_type]


@pytest.fixture(scope="session")
def _issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as issuer:
        yield issuer


@pytest.fixture
def issuer(_issuer):
    """oidc-provider, a certified authorization server."""
    _issuer.reset(seconds=3600)
    return _issuer


@pytest.fixture(scope="session")
def protected(_issuer, tmp_path_factory):
    port = free_port()
    command = [sys.executable, HERE / "protected_server.py", str(port), _issuer.url]
    with HttpServer("protected", command, tmp_path_factory.mktemp("protected"), port) as server:
        yield server


@pytest.fixture
async def site():
    async with running_site() as site:
        yield site
