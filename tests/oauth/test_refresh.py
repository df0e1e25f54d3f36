"""No refresh token reaches the issuer twice. The API server is real, and the issuer is scripted."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mcpfleet.api.auth import Auth
from mcpfleet.auth.oauth.keyring import Keyring
from mcpfleet.auth.oauth.login_secret import StoredLogin, empty_secret, read_login, with_login
from mcpfleet.auth.oauth.login_tokens import LoginLimits
from mcpfleet.auth.oauth.tokens import Client, Token
from mcpfleet.controller.sources import LoginSecrets
from mcpfleet.kube.client import Kube
from mcpfleet.kube.kinds import SECRET
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.upstream.targets import HttpTarget
from tests.fleet.odd_server import Gate, hang, http, once
from tests.fleet.rig import failure_of
from tests.support.waiting import eventually_async

SERVER = "http://127.0.0.1:1/mcp"


class ScriptedIssuer:
    """`hook` runs after a refresh token has been received, and may answer in the issuer's place."""

    def __init__(self):
        self.received, self.hook, self.rotates, self.get_status = [], lambda _: None, True, 405

    async def handle(self, request):
        if request.method == "GET":
            return web.Response(status=self.get_status)
        self.received.append((await request.post())["refresh_token"])
        number, answer = len(self.received), self.hook(request)
        answer = await answer if asyncio.iscoroutine(answer) else answer
        granted = {"access_token": f"a{number}"} | ({"refresh_token": f"r{number}"} if self.rotates else {})
        return web.json_response(granted) if answer is None else answer


class UnreliableSecrets(LoginSecrets):
    """`faults` says what happens to each next write: it works, is `refused`, or is made but `unconfirmed`."""

    def __init__(self, kube, faults):
        super().__init__(kube)
        self.faults = faults

    async def replace(self, secret):
        fault = self.faults.pop(0) if self.faults else None
        written = fault != "refused" and await super().replace(secret)
        if fault:
            raise OSError
        return written


@pytest.fixture
async def kube(namespace):
    async with Kube(str(namespace.kubeconfig())) as client:
        yield client


@pytest.fixture
async def login(kube, namespace):
    issuer, keyrings = ScriptedIssuer(), []
    service = namespace.apply("api", {"url": SERVER, "suspend": True})

    async def secret():
        return await kube.find(SECRET, namespace.name, "api-login")

    async def stored():
        return read_login(await secret(), "api")

    async def replica(faults=None, leading=lambda: True, **limits):
        limits = LoginLimits(**{"shortest_pause": 0.05, "longest_pause": 0.1, "leader_wait": 0.05} | limits)
        keyrings.append(Keyring(AddressPolicy(local=True), UnreliableSecrets(kube, faults), leading, limits))
        auth, target = Auth.model_validate({"login": {}}), HttpTarget(SERVER, namespace.name)
        return keyrings[-1].authorize((namespace.name, "api"), auth, target, await secret()).credentials

    async with RawTestServer(issuer.handle, handler_cancellation=True) as site:
        url, token = (
            str(site.make_url("/token")),
            Token(access="a0", refresh="r0", renew_at=time.time() + 3600),
        )
        first = StoredLogin(
            id="1",
            server=SERVER,
            issuer=url,
            token_url=url,
            resource=SERVER,
            client=Client(id="c"),
            token=token,
        )
        await kube.create(SECRET, namespace.name, with_login(empty_secret("api-login", service), first))
        yield SimpleNamespace(issuer=issuer, replica=replica, stored=stored, keyrings=keyrings)
        for keyring in keyrings:
            await keyring.close()


def refresh(credentials, refused="a0"):
    return credentials.rejected(f"Bearer {refused}", "")


async def saved(login, refresh_token):
    async def holds_it():
        stored = await login.stored()
        return not stored.claim and stored.token.refresh == refresh_token

    await eventually_async(holds_it)


async def test_a_slow_answer_outlives_its_caller_and_a_change_of_leader(login):
    login.issuer.hook = gate = Gate()
    old, new = await login.replica(leading=lambda: not gate.reached.is_set()), await login.replica()
    caller = asyncio.create_task(refresh(old))
    await gate.reached.wait()
    caller.cancel()
    assert (await failure_of(refresh(new))).reason == "LoginNotRefreshed"
    closing = asyncio.create_task(login.keyrings[0].close())
    gate.opened.set()
    await closing
    assert await refresh(new) and await new.authorization() == "Bearer a1"
    assert login.issuer.received == ["r0"]


async def test_two_replicas_that_both_lead_refresh_once(login):
    replicas = [await login.replica(), await login.replica()]
    await asyncio.gather(*map(refresh, replicas), return_exceptions=True)
    await saved(login, "r1")
    assert login.issuer.received == ["r0"]


@pytest.mark.parametrize(
    "answer", [hang, http(504), http(502), http(500), http(200), lambda request: request.transport.abort()]
)
async def test_a_token_whose_answer_was_lost_is_never_sent_again(login, answer):
    login.issuer.hook = once(answer)
    first, second = await login.replica(refresh=2 if answer is hang else 60), await login.replica()
    for replica in (first, second):
        assert (await failure_of(refresh(replica))).reason == "LoginExpired"
        assert await replica.authorization() == "Bearer a0"
    assert login.issuer.received == ["r0"]


async def test_a_leader_that_stops_in_mid_refresh_leaves_no_token_to_send(login):
    login.issuer.hook = gate = Gate()
    caller = asyncio.create_task(refresh(await login.replica(shutdown=0)))
    await gate.reached.wait()
    assert (await login.stored()).token.refresh is None  # All that a killed leader would leave.
    await login.keyrings[0].close()
    await asyncio.wait([caller])
    assert (await failure_of(refresh(await login.replica()))).reason == "LoginExpired"
    assert login.issuer.received == ["r0"]


@pytest.mark.parametrize("answer", [http(503), http(429), http(400, '{"error": "temporarily_unavailable"}')])
async def test_a_token_that_the_issuer_turned_away_is_kept(login, answer):
    login.issuer.hook = once(answer)
    await failure_of(refresh(await login.replica()))
    assert await refresh(await login.replica())


async def test_no_token_is_sent_into_an_outage(login):
    login.issuer.get_status = 502
    assert (await failure_of(refresh(await login.replica()))).reason == "AuthorizationServerError"
    assert not login.issuer.received and (await login.stored()).refreshable


async def test_a_token_that_does_not_rotate_survives_a_lost_answer(login):
    login.issuer.rotates = False
    await refresh(await login.replica())
    login.issuer.hook = once(http(504))
    await failure_of(refresh(await login.replica(), "a1"))
    assert await refresh(await login.replica(), "a1")


@pytest.mark.parametrize("fault", ["refused", "unconfirmed"])
async def test_a_token_is_not_sent_unless_the_claim_is_saved(login, fault):
    assert (await failure_of(refresh(await login.replica([fault])))).reason == "LoginNotSaved"
    await saved(login, "r0")
    assert not login.issuer.received


async def test_while_new_tokens_cannot_be_saved_no_replica_sends_the_old_one(login):
    faults = [None, *["refused"] * 10_000]
    leader, other = await login.replica(faults), await login.replica()
    assert await refresh(leader)
    assert (await failure_of(refresh(other))).reason == "LoginNotRefreshed"
    faults.clear()
    await saved(login, "r1")
    assert login.issuer.received == ["r0"]


@pytest.mark.parametrize(
    ("status", "error"),
    [(200, "bad_refresh_token"), (200, "invalid_refresh_token"), (400, "interaction_required")],
)
async def test_issuers_own_words_for_a_dead_token_end_the_login(login, status, error):
    login.issuer.hook = lambda _: web.json_response({"error": error}, status=status)

    assert (await failure_of(refresh(await login.replica()))).reason == "LoginExpired"
    assert (await login.stored()).lapsed


async def test_the_command_for_a_missing_scope_names_the_service(login, namespace):
    advice = (await login.replica()).scope_advice(["write"])

    assert advice == f"Run `mcpfleet login api -n {namespace} --scope write`."
