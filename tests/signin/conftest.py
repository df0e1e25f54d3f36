import asyncio
import json
import time
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from mcpfleet.apps.dev.child import free_port
from mcpfleet.auth.callers.kubernetes import KubernetesAccess
from mcpfleet.auth.callers.reviews import ReviewPolicy
from mcpfleet.auth.oidc.sign_in import CompanySignIn, OidcOptions
from mcpfleet.gateway.server import Gateway
from mcpfleet.kube.client import Kube
from mcpfleet.kube.leases import Installation
from mcpfleet.net.addresses import AddressPolicy
from tests.fleet.rig import Rig
from tests.gateway.in_process import Claims
from tests.support.operators import http
from tests.support.programs import Program
from tests.support.tools import OIDC, node, node_env, npm_packages


class CompanyIssuer(Program):
    def __init__(self, folder, registration):
        port = free_port()
        command = [
            node(),
            Path(__file__).with_name("issuer.mjs"),
            npm_packages(OIDC),
            str(port),
            registration,
        ]
        super().__init__("issuer", command, folder, port, node_env())
        self.url = f"http://127.0.0.1:{port}"

    def control(self, **controls):
        return http.get(f"{self.url}/test/controls", params={"set": json.dumps(controls)}).json()


@pytest.fixture(scope="session")
def _closed_issuer(tmp_path_factory):
    with CompanyIssuer(tmp_path_factory.mktemp("issuer"), "closed") as issuer:
        yield issuer


@pytest.fixture
def closed_issuer(_closed_issuer):
    """It lets no client register."""
    _closed_issuer.control(down=False, groups={}, disabled=[], tokenRequests=0)
    return _closed_issuer


@pytest.fixture
def open_issuer(tmp_path):
    with CompanyIssuer(tmp_path, "open") as issuer:
        yield issuer


class Clock:
    """Real time, plus what a test has skipped."""

    def __init__(self):
        self.skipped = 0

    def monotonic(self):
        return time.monotonic() + self.skipped

    def wall(self):
        return time.time() + self.skipped


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def web():
    async with httpx2.AsyncClient(trust_env=False, timeout=60, verify=False) as client:
        yield client


@pytest.fixture
async def start_gateway(namespace, clock):
    """Gateways in this process. Those of one test are replicas, at the URL of the first."""
    async with AsyncExitStack() as stack:
        kube, urls = await stack.enter_async_context(Kube(str(namespace.cluster.kubeconfig))), []
        policy, ready = ReviewPolicy(clock=clock.monotonic, wall_clock=clock.wall), asyncio.Event()
        ready.set()

        async def start(issuer, addresses=None, limits=None, **options):
            port, fleet = free_port(), Rig().fleet
            urls.append(url := f"http://127.0.0.1:{port}")
            sign_in = CompanySignIn(
                OidcOptions(urls[0], issuer, **options),
                kube,
                Installation(namespace.name, "mcpfleet"),
                Claims.key,
                lambda: True,
                policy,
                addresses or AddressPolicy(local=True),
            )
            access = KubernetesAccess(kube, policy, ready, sign_in.authenticators)
            gateway = Gateway(
                fleet, access, Claims(f"one@{url}", {}, []), sign_in=sign_in.resource, limits=limits
            )
            await gateway.listen("127.0.0.1", port)
            stack.push_async_callback(fleet.close)
            stack.push_async_callback(gateway.close, 0)
            return SimpleNamespace(url=url, port=port, sign_in=sign_in, holder=access.authenticate)

        yield start
