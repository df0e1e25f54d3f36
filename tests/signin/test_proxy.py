"""Two replicas in front of oidc-provider with registration off, request by request."""

import asyncio
import base64
import itertools
import json
import random
import secrets
import time
from types import SimpleNamespace

import pytest
from aiohttp import web as aioweb
from aiohttp.test_utils import TestServer
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from multidict import CIMultiDict
from yarl import URL

from mcpfleet.auth.oauth.tokens import Client
from mcpfleet.auth.oidc.issuer import OUTAGE_SECONDS
from mcpfleet.auth.oidc.proxy.provider import CODE_SECONDS, IDLE_SECONDS, RACE_SECONDS
from mcpfleet.auth.oidc.proxy.relying_party import Person
from mcpfleet.auth.oidc.proxy.store import SignInState, SignInStore
from mcpfleet.gateway.ports import Caller, Refused
from mcpfleet.gateway.seal import Seal
from mcpfleet.kube.client import Kube
from mcpfleet.kube.leases import Installation
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.http_connection import ServerLimits
from mcpfleet.net.http_request import Request
from tests.signin.browser import Browser, form_of

GATEWAY = Client(id="gateway", secret="gateway-s3cret")
REDIRECT = "http://127.0.0.1:1/callback"
"""No test visits it."""
ANN = Caller("oidc:ann.eng", groups=("oidc:eng",))


class App:
    """An MCP client. It and its person's browser reach the two replicas in turn."""

    def __init__(self, web, replicas):
        self.web, self.replicas, self.url = web, replicas, replicas[0].url
        self.verifier, self._turns = secrets.token_urlsafe(32), itertools.cycle(replicas)

    def route(self, url):
        return (
            str(url).replace(self.url, next(self._turns).url, 1)
            if str(url).startswith(self.url)
            else str(url)
        )

    async def post(self, path, **options):
        return await self.web.post(self.route(self.url + path), **options)

    async def register(self, **metadata):
        usual = {"redirect_uris": [REDIRECT], "token_endpoint_auth_method": "none", "client_name": "Editor"}
        reply = await self.post("/register", json=usual | metadata)
        self.id = reply.json().get("client_id")
        return reply

    def link(self, **changes):
        query = {
            "client_id": self.id,
            "response_type": "code",
            "redirect_uri": REDIRECT,
            "code_challenge": create_s256_code_challenge(self.verifier),
            "code_challenge_method": "S256",
            "state": "a b&c",
            "resource": f"{self.url}/agents/team/mcp",
        }
        return URL(f"{self.url}/authorize").with_query({k: v for k, v in (query | changes).items() if v})

    async def answer(self, person="ann.eng", action="allow", **changes):
        async with Browser(person, self.route) as browser:
            return (await browser.follow(self.link(**changes), action=action)).query

    async def redeem(self, code, **changes):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        return await self.post(
            "/token", data=form | {"client_id": self.id, "redirect_uri": REDIRECT} | changes
        )

    async def tokens(self):
        return (await self.redeem((await self.answer())["code"])).json()

    async def refresh(self, tokens, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"], "client_id": self.id}
        return await self.post("/token", data=form | changes)

    async def holders(self, tokens):
        return [await replica.holder(tokens["access_token"]) for replica in self.replicas]


@pytest.fixture
async def app(start_gateway, closed_issuer, web):
    app = App(web, [await start_gateway(closed_issuer.url, client=GATEWAY) for _ in range(2)])
    assert (await app.register()).status_code == 201
    return app


def leases(namespace):
    return namespace.cluster.request("GET", f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")[
        "items"
    ]


def error_of(reply):
    return reply.status_code, reply.json().get("error")


async def test_each_step_may_reach_another_replica_or_a_new_one(app, start_gateway, closed_issuer, namespace):
    resource = (await app.web.get(f"{app.url}/.well-known/oauth-protected-resource/agents/team/mcp")).json()
    server = (await app.web.get(f"{app.url}/.well-known/oauth-authorization-server")).json()
    answer = await app.answer(scope="anything")
    assert resource["authorization_servers"] == [server["issuer"]] == [answer["iss"]] == [app.url]
    assert answer["state"] == "a b&c"
    tokens = (await app.redeem(answer["code"])).json()
    assert await app.holders(tokens) == [ANN, ANN]

    restarted = App(app.web, [await start_gateway(closed_issuer.url, client=GATEWAY)])
    restarted.id = app.id
    assert await restarted.holders((await restarted.refresh(tokens, scope="anything")).json()) == [ANN]
    assert [lease["spec"]["holderIdentity"] for lease in leases(namespace)] == [ANN.username]


async def test_a_code_works_once_and_only_for_the_client_that_asked(app):
    code, own = (await app.answer())["code"], app.id
    await app.register()
    assert error_of(await app.redeem(code)) == (400, "invalid_grant")
    app.id = own
    assert error_of(await app.redeem(code, code_verifier="x" * 43)) == (400, "invalid_grant")
    assert error_of(await app.redeem(code, redirect_uri=REDIRECT + "2")) == (400, "invalid_request")

    replies = await asyncio.gather(*(app.redeem(code) for _ in range(6)))
    assert sorted(map(error_of, replies)) == [(200, None), *[(400, "invalid_grant")] * 5]


async def test_a_refresh_token_works_once_and_a_late_replay_ends_the_sign_in(app, clock, closed_issuer):
    first = await app.tokens()
    closed_issuer.control(tokenRequests=0)
    replies = await asyncio.gather(*(app.refresh(first) for _ in range(6)))
    assert sorted(map(error_of, replies)) == [(200, None), *[(400, "invalid_grant")] * 5]
    assert closed_issuer.control()["tokenRequests"] == 1
    second = next(reply.json() for reply in replies if reply.status_code == 200)
    assert await app.holders(second) == [ANN, ANN]

    clock.skipped += RACE_SECONDS + 1
    assert error_of(await app.refresh(first)) == (400, "invalid_grant")
    assert error_of(await app.refresh(second)) == (400, "invalid_grant")
    with pytest.raises(Refused, match="sign-in has ended"):
        await app.holders(second)


async def test_a_refresh_learns_of_new_groups_and_of_a_disabled_account(app, closed_issuer, namespace):
    tokens = await app.tokens()
    closed_issuer.control(groups={"ann.eng": ["sre"]})
    tokens = (await app.refresh(tokens)).json()
    assert {holder.groups for holder in await app.holders(tokens)} == {("oidc:sre",)}
    closed_issuer.control(disabled=["ann.eng"])
    assert error_of(await app.refresh(tokens)) == (400, "invalid_grant")
    assert leases(namespace) == []


async def test_an_outage_of_the_issuer_signs_nobody_out(app, closed_issuer, clock):
    tokens = await app.tokens()
    closed_issuer.control(down=True)
    clock.skipped += 3600 + 60
    tokens = (await app.refresh(tokens)).json()
    assert await app.holders(tokens) == [ANN, ANN]
    clock.skipped += OUTAGE_SECONDS
    assert error_of(await app.refresh(tokens)) == (503, "temporarily_unavailable")
    closed_issuer.control(down=False)
    clock.skipped += 60
    assert await app.holders((await app.refresh(tokens)).json()) == [ANN, ANN]


async def test_a_slow_refresh_outlasts_the_limit_on_anonymous_connections(app, start_gateway, closed_issuer):
    tokens = await app.tokens()
    limits = ServerLimits(admission_seconds=1, tick_seconds=0.1)
    strict = App(app.web, [await start_gateway(closed_issuer.url, limits=limits, client=GATEWAY)])
    strict.id = app.id
    closed_issuer.freeze()
    try:
        refreshing = asyncio.create_task(strict.refresh(tokens))
        for _ in range(2):  # The second of these idle connections is younger than the request's.
            reader, writer = await asyncio.open_connection("127.0.0.1", strict.replicas[0].port)
            await asyncio.gather(reader.read(), return_exceptions=True)
            writer.close()
    finally:
        closed_issuer.thaw()
    reply = await refreshing
    assert (reply.status_code, reply.headers["Connection"]) == (200, "close")


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
async def test_revoking_either_token_ends_the_sign_in_on_every_replica(app, clock, kind):
    tokens = await app.tokens()
    assert await app.holders(tokens) == [ANN, ANN]
    assert (await app.post("/revoke", data={"token": tokens[kind], "client_id": app.id})).status_code == 200
    clock.skipped += 10
    for replica in app.replicas:
        with pytest.raises(Refused, match="sign-in has ended"):
            await replica.holder(tokens["access_token"])
    assert error_of(await app.refresh(tokens)) == (400, "invalid_grant")


async def test_a_client_with_a_secret_must_show_it(app):
    secret = (await app.register(token_endpoint_auth_method="client_secret_post")).json()["client_secret"]
    code = (await app.answer())["code"]
    assert error_of(await app.redeem(code, client_secret="wrong")) == (401, "invalid_client")
    assert (await app.redeem(code, client_secret=secret)).status_code == 200


async def test_consent_is_given_in_the_browser_that_signs_in(app, namespace):
    assert (await app.answer(action="deny"))["error"] == "access_denied"
    async with Browser("eve") as eve, Browser("ann.eng") as ann:
        await ann.send(app.link())
        form = {"request": form_of(await eve.send(app.link())), "action": "allow"}
        consent = f"{app.url}/oauth/consent"
        assert (await ann.send(consent, form)).status_code == 400
        assert (await eve.send(consent, form, headers={"Sec-Fetch-Site": "same-site"})).status_code == 400
        # Eve consents, and sends Ann the issuer's link.
        back = await ann.follow((await eve.send(consent, form)).headers["Location"], "/oauth/callback")
        assert "another browser" in (await ann.send(back)).text
        assert leases(namespace) == []

        # Being signed in at the issuer does not skip consent for the next client.
        await ann.follow(app.link())
        await app.register(client_name="<script>Other\u202e")
        assert "&lt;script&gt;Other<" in (await ann.send(app.link())).text


async def test_a_bad_request_is_shown_and_redirects_nowhere(app):
    changes = [
        *({"redirect_uri": uri} for uri in ("https://evil.example/callback", REDIRECT + "/x")),
        *({"code_challenge": None}, {"code_challenge": "short"}, {"code_challenge_method": "plain"}),
        *({"response_type": "token"}, {"resource": "https://other.example/mcp"}, {"state": "s" * 3000}),
        *({"client_id": app.id[:-4]}, {"client_id": None}),
    ]
    pages = [await app.web.get(str(app.link(**change))) for change in changes]
    assert [page.status_code for page in pages] == [400] * len(changes)
    assert (await app.web.get(str(app.link(redirect_uri="http://127.0.0.1:2/callback")))).status_code == 200

    unsafe = [
        "javascript:alert(1)",
        "http://evil.example/",
        "https://a.example/#b",
        "https://a.example@b.example/",
    ]
    for uri in [*unsafe, "https://a.example/" + "x" * 2000]:
        assert error_of(await app.register(redirect_uris=[uri])) == (400, "invalid_redirect_uri")
    assert (await app.register(redirect_uris=["cursor://anysphere.cursor-mcp/oauth"])).status_code == 201
    assert (await app.register(client_name="x" * 20_000)).status_code == 413


@pytest.fixture
async def document():
    served = SimpleNamespace(reads=0, changes={})

    async def serve(request):
        served.reads += 1
        usual = {"client_id": str(request.url), "redirect_uris": ["http://127.0.0.1/callback"]}
        return aioweb.json_response(usual | {"client_name": "Published"} | served.changes)

    application = aioweb.Application()
    application.router.add_get("/{name}", serve)
    async with TestServer(application) as server:
        served.url = str(server.make_url("/client.json"))
        yield served


async def test_a_client_may_be_known_by_its_metadata_document(app, document):
    app.id = document.url
    assert URL(document.url).authority in (await app.web.get(str(app.link()))).text
    tokens = (await app.refresh(await app.tokens())).json()
    assert await app.holders(tokens) == [ANN, ANN]
    assert document.reads <= len(app.replicas)

    app.id += "2"
    for changes in (
        {"client_id": document.url},
        {"redirect_uris": ["javascript:alert(1)"]},
        {"token_endpoint_auth_method": "client_secret_post"},
        {"client_name": "x" * 20_000},
    ):
        document.changes = changes
        assert "metadata document" in (await app.web.get(str(app.link()))).text
    document.reads, started = 0, time.monotonic()
    for number in range(40):
        await app.web.get(str(app.link(client_id=f"{document.url}{number}")))
    assert document.reads <= 10 + time.monotonic() - started


async def test_a_metadata_document_is_read_under_the_address_policy(
    start_gateway, closed_issuer, web, caplog
):
    async def owned(namespace, address):
        return True

    connections, strangers = [], AddressPolicy(owner=owned).for_strangers()
    app = App(web, [await start_gateway(closed_issuer.url, strangers, client=GATEWAY)])
    async with await asyncio.start_server(
        lambda *streams: connections.append(streams), "127.0.0.1"
    ) as server:
        app.id = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/client.json"
        with caplog.at_level("INFO", "mcpfleet"):
            assert "cannot be read" in (await web.get(str(app.link()))).text
    assert connections == []
    assert "is neither public" in caplog.text


async def test_a_page_of_the_gateway_can_ask_who_is_at_the_browser(app, namespace):
    def request(browser):
        cookies = "; ".join(f"{cookie.name}={cookie.value}" for cookie in browser.http.cookies.jar)
        return Request(None, "GET", "/logins/a?b=c+d", CIMultiDict(Cookie=cookies))

    identify = app.replicas[1].sign_in.browser.identify
    async with Browser("ann.eng") as ann, Browser("eve") as eve:
        await ann.send(app.link())
        to_issuer = await identify(request(ann))
        assert (
            str(await ann.follow(to_issuer.headers["Location"], "/logins/a")) == f"{app.url}/logins/a?b=c+d"
        )
        assert await identify(request(ann)) == Caller(ANN.username)
        assert (await identify(request(eve))).status == 303
    assert leases(namespace) == []


async def test_sign_ins_are_bounded_for_each_person_and_old_ones_are_removed(namespace):
    def state(name, seconds):
        return SignInState(time.time() + seconds, Person(name, Caller(name), 0, "the-issuers-token"))

    async with Kube(str(namespace.cluster.kubeconfig)) as kube:
        store = SignInStore(
            kube, Installation(namespace.name, "mcpfleet"), Seal(bytes(32)), bool, per_person=2
        )
        unused = await store.create(state("bob", CODE_SECONDS))
        anns = [await store.create(state("ann", IDLE_SECONDS)) for _ in range(3)]
        assert [bool(await store.find(each)) for each in (unused, *anns)] == [True, False, True, True]
        assert "the-issuers-token" not in json.dumps(leases(namespace))

        await store.sweep(time.time() + CODE_SECONDS + 2)
        assert [lease["spec"]["holderIdentity"] for lease in leases(namespace)] == ["ann", "ann"]
        stored = await store.find(anns[2])
        await store.delete(anns[2])
        assert await store.replace(stored, stored.state) is None
        assert len(leases(namespace)) == 1


async def test_odd_requests_get_a_refusal_and_store_nothing(app, namespace, caplog):
    chance = random.Random(14)
    odd = [
        "",
        " ",
        "\0",
        "\r\nX: y",
        "é😀",
        "%",
        "%ff",
        "-1",
        "{}",
        "x" * 3000,
        "http://",
        "https://",
        "http://[",
        app.id,
    ]
    odd_json = [*odd, None, 1, 1e300, True, [], [[]], {}, [None], ["\ud800"], "\ud800", [REDIRECT] * 60]
    types = ["application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x", ""]
    async with Browser("ann.eng") as browser:
        consent = {"request": form_of(await browser.send(app.link())), "action": "allow"}
        state = URL((await browser.send(f"{app.url}/oauth/consent", consent)).headers["Location"]).query[
            "state"
        ]
        token = {"client_id": app.id, "code": "c", "code_verifier": "v", "refresh_token": "r", "scope": "s"}
        usual = {
            "/authorize": dict(app.link(scope="s").query),
            "/oauth/consent": consent,
            "/oauth/callback": {"state": state, "error": "access_denied", "error_description": "no"},
            "/token": token | {"grant_type": "authorization_code", "redirect_uri": REDIRECT},
            "/revoke": {"client_id": app.id, "token": "t", "token_type_hint": "refresh_token"},
            "/register": {"redirect_uris": [REDIRECT], "client_name": "n", "scope": "s", "jwks": {}},
        }
        statuses = set()
        for _ in range(400):
            path = chance.choice(list(usual))
            values = odd_json if path == "/register" else odd
            fields = usual[path] | {
                key: chance.choice(values)
                for key in chance.sample(list(usual[path]), 2)[: chance.randint(1, 2)]
            }
            method = "GET" if path in ("/authorize", "/oauth/callback") else "POST"
            options = {"params" if method == "GET" else "data": fields}
            if path == "/register":
                options = {"content": json.dumps(fields)}
            if chance.random() < 0.25:
                basic = base64.b64encode(chance.randbytes(chance.randint(0, 20)) + b":x")
                method, body = chance.choice(["POST", "POST", "PUT", "HEAD", "OPTIONS"]), chance.randbytes(80)
                headers = {"Content-Type": chance.choice(types), "Authorization": b"Basic " + basic}
                options = {"content": chance.choice([body, b"[" * 9000, b"a=&" * 4000]), "headers": headers}
            reply = await browser.http.request(method, app.url + path, **options)
            assert reply.status_code < 500, (method, path, options)
            assert "X" not in reply.headers
            assert reply.headers.get("Location", REDIRECT).startswith("http://127.0.0.1:")
            assert "access_token" not in reply.text.replace("'access_token'", "")
            statuses.add(reply.status_code)
    assert {200, 201, 303, 400, 401, 405, 415} <= statuses
    assert leases(namespace) == []
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
