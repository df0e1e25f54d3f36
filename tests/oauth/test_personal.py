"""`auth.login.perCaller`. The API server is real, and the gateways run in the test's process."""

import asyncio
import base64
import html
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import aiohttp
import pytest
from yarl import URL

from mcpfleet.auth.oauth.keyring import Keyring
from mcpfleet.fleet.backends.personal import PersonalLimits
from mcpfleet.fleet.desired import Borrowed
from mcpfleet.gateway import ports
from mcpfleet.gateway.seal import Seal
from mcpfleet.kube.client import Kube
from mcpfleet.kube.kinds import MCP_LOGIN
from mcpfleet.net.addresses import AddressPolicy
from tests.fleet.odd_server import OddServer, http, text
from tests.fleet.rig import QUICK, checks_pass, desired, reaches, until
from tests.gateway.callers import ERAS, ERROR, Caller, methods
from tests.gateway.in_process import replicas
from tests.oauth.sites import consent

REDIRECT = "http://127.0.0.1:1/callback"
OPENS_LINKS = {"elicitation": {"url": {}}}


class CompanySignIn:
    """The browser's cookie `person` says who is signed in."""

    async def identify(self, request):
        return ports.Caller(re.search(r"person=(\w+)", request.headers["Cookie"])[1])


@pytest.fixture
async def world(namespace, site):
    keyrings, key = [], (namespace.name, "api")
    async with (
        Kube(str(namespace.kubeconfig())) as kube,
        replicas() as start,
        aiohttp.ClientSession() as session,
    ):

        async def replica(**options):
            made = await start(**options)
            made.fleet.endpoint = made.url
            keyrings.append(
                keyring := Keyring(AddressPolicy(local=True), None, bool, personal=(kube, Seal(bytes(32))))
            )

            async def configure(secret=None, login=None, **spec):
                spec = {"url": site.server, "auth": {"login": {"perCaller": True} | (login or {})}} | spec
                wanted = desired(spec, "api", namespace.name, uid=f"uid-{namespace}")
                target = keyring.authorize(key, wanted.spec.auth, wanted.target, secret, wanted.uid)
                made.fleet.apply(replace(wanted, target=target))
                made.service = await reaches(made.fleet.get(key))

            async def rest(person, path, method="POST", **query):
                url, headers = f"{made.url}/agents/{namespace}/{path}", {"Authorization": f"Bearer {person}"}
                async with session.request(method, url, params=query, headers=headers) as response:
                    return response.status, (await response.json())["data"]

            async def log_in(person, account=None, service="api", **query):
                _, begun = await rest(person, f"services/{service}/login", redirect_uri=REDIRECT, **query)
                answer = await consent(begun["authorization_url"], account or person)
                status, _ = await rest(
                    person, f"services/{service}/login/complete", ticket=begun["ticket"], **answer
                )
                assert status == 200

            def connect(person, era="modern", capabilities=None):
                return Caller(
                    session, made, f"/agents/{namespace}/mcp", person, era, capabilities or {}
                ).connect()

            made.configure, made.rest, made.log_in, made.connect = configure, rest, log_in, connect
            await configure()
            return made

        yield SimpleNamespace(
            replica=replica, kube=kube, records=lambda: kube.list(MCP_LOGIN, namespace.name)
        )
        for keyring in keyrings:
            await keyring.close()


async def whoami(caller, tool="api_whoami", **options):
    result = (await caller.try_call(tool, **options))["result"]
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def browser(person):
    """It is signed in as `person`, at the company and at the server's issuer."""
    return aiohttp.ClientSession(
        cookies={"person": person, "account": person}, cookie_jar=aiohttp.CookieJar(unsafe=True)
    )


async def visit(session, url):
    async with session.get(url) as page:
        return page.status, await page.text()


def next_page(page):
    return URL(html.unescape(re.search('href="(.*?)"', page)[1]), encoded=True)


@pytest.mark.parametrize("era", ERAS)
async def test_each_person_calls_as_themselves_and_sees_their_own_tools(world, site, era):
    site.tools = lambda account: ["whoami", *(["admin"] if account == "ann" else [])]
    one = await world.replica()
    ann, bob, eve = [await one.connect(person, era) for person in ("ann", "bob", "eve")]
    assert await ann.tools() == ["api_login"]
    for tool in ("api_login", "api_whoami"):
        asked = await ann.failure(tool)
        assert (asked["reason"], asked["mayHaveRun"]) == ("LoginRequired", False)
        assert asked["url"] in asked["text"] and "mcpfleet login api" in asked["text"]

    await one.log_in("ann")
    await one.log_in("bob")

    assert [await whoami(ann), await whoami(bob, "whoami")] == ["ann [redacted]", "bob [redacted]"]
    assert "You are logged in" in await whoami(ann, "api_login")
    lists = [await each.tools() for each in (ann, bob, eve)]
    assert lists == [["api_admin", "api_whoami"], ["api_whoami"], ["api_login"]]
    assert (await bob.try_call("api_admin"))["error"]["data"]["reason"] == "NotFound"
    assert one.service.status().tool_count == 0


async def test_a_client_that_opens_links_is_asked_to(world):
    one = await world.replica()
    legacy, modern = [await one.connect("ann", era, OPENS_LINKS) for era in ("legacy", "modern")]
    error = (await legacy.try_call("api_whoami"))["error"]
    assert (error["code"], error["data"]["elicitations"][0]["mode"]) == (-32042, "url")
    ((key, request),) = (await modern.try_call("api_whoami"))["result"]["inputRequests"].items()
    assert request["params"]["url"].startswith(f"{one.url}/logins/")

    def answer(action):
        return modern.result(
            "tools/call", {"name": "api_whoami", "inputResponses": {key: {"action": action}}}
        )

    assert (await answer("decline"))["_meta"][ERROR]["reason"] == "LoginRequired"
    waiting = asyncio.create_task(answer("accept"))
    await one.log_in("ann")
    assert (await waiting)["content"][0]["text"] == "ann [redacted]"


async def test_only_the_person_for_whom_a_link_was_made_completes_it(world, site):
    one = await world.replica(browser=CompanySignIn())
    ann = await one.connect("ann")
    link = (await ann.failure("api_whoami"))["url"]
    async with browser("ann") as anns, browser("bob") as bobs:
        assert (await visit(bobs, link))[0] == 403
        assert (await visit(anns, link[:-4]))[0] == 400
        _, page = await visit(anns, link)
        assert site.url in page
        # Bob consents on a page that Ann passed on, and Ann gets an answer from a login that Bob began.
        assert (await visit(bobs, next_page(page)))[0] == 403
        _, his = await visit(bobs, (await (await one.connect("bob")).failure("api_whoami"))["url"])
        answer = await consent(next_page(his), "bob")
        assert (await visit(anns, URL(site.consents[-1]["redirect_uri"]).with_query(answer)))[0] == 403
        assert await world.records() == []

        assert "You are logged in to api" in (await visit(anns, next_page(page)))[1]
    assert await whoami(ann) == "ann [redacted]"


async def test_without_company_sign_in_the_link_leads_to_the_command(world, site):
    one = await world.replica()
    async with browser("ann") as anns:
        _, page = await visit(anns, (await (await one.connect("ann")).failure("api_whoami"))["url"])
    assert "<pre>mcpfleet login api -n " in page and "href" not in page

    _, begun = await one.rest("ann", "services/api/login", redirect_uri=REDIRECT)
    answer = await consent(begun["authorization_url"], "ann")
    assert (await one.rest("bob", "services/api/login/complete", ticket=begun["ticket"], **answer))[0] == 403
    for elsewhere in (
        "https://example.com/",
        "http://example.com\\@127.0.0.1/",
        "http://127.0.0.1.example/",
        "",
    ):
        assert (await one.rest("ann", "services/api/login", redirect_uri=elsewhere))[0] == 400
    await one.configure(url=site.server, headers={"Host": "other.example"})
    assert (await one.rest("ann", "services/api/login/complete", ticket=begun["ticket"], **answer))[0] == 403
    assert await world.records() == []


async def test_tokens_are_unreadable_and_bound_to_the_person_and_the_url(world, site):
    one = await world.replica()
    await one.log_in("ann")
    await one.log_in("bob")
    ann, bob = await one.connect("ann"), await one.connect("bob")
    anns, bobs = sorted(await world.records(), key=lambda record: record["spec"]["caller"])
    stored = json.dumps(anns).encode() + base64.b64decode(anns["spec"]["sealedTokens"])
    assert not any(token.encode() in stored for token in (*site.tokens, *site.refresh_tokens))

    bobs["spec"]["sealedTokens"] = anns["spec"]["sealedTokens"]
    await world.kube.replace(MCP_LOGIN, bobs)

    async def bob_is_out():
        return (await bob.failure("api_whoami"))["reason"] == "LoginRequired"

    await until(bob_is_out)
    assert await whoami(ann) == "ann [redacted]"
    await one.configure(url=site.server.replace("127.0.0.1", "localhost"))
    assert (await ann.failure("api_whoami"))["reason"] == "LoginRequired"


async def test_replicas_send_a_refresh_token_once(world, site):
    one, two = await world.replica(), await world.replica()
    await one.log_in("ann")
    ann = await one.connect("ann")
    for round_ in range(1, 3):
        site.tokens.clear()
        answers = await asyncio.gather(*(whoami(ann, via=each) for each in (one, two) * 5))
        assert set(answers) == {"ann [redacted]"}
        sent = [form["refresh_token"] for form in site.token_requests if "refresh_token" in form]
        assert len(sent) == len(set(sent)) == round_


async def test_one_persons_revocation_touches_nobody_else_nor_health(world, site):
    one = await world.replica()
    await one.configure(**QUICK)
    await one.log_in("ann")
    await one.log_in("bob")
    ann, bob = await one.connect("ann"), await one.connect("bob")
    await whoami(ann)
    one.states.clear()

    site.revoke("ann")

    for _ in range(5):
        failed = await ann.failure("api_whoami")
        assert (failed["reason"], failed["mayHaveRun"]) == ("LoginExpired", False) and failed["url"]
    assert await ann.tools() == ["api_login"]
    assert await whoami(bob) == "bob [redacted]"
    await checks_pass(one.service)
    assert one.states.get("api", ["healthy"]) == ["healthy"]
    assert not any(step.ok is False for step in await one.service.check())
    await one.log_in("ann")
    assert await whoami(ann) == "ann [redacted]"

    site.serve = lambda *_: aiohttp.web.Response(status=503)
    await until(lambda: not one.service.health.ready)


async def test_logout_ends_a_login_on_every_replica_and_at_the_issuer(world, site):
    from openapi_schema_validator import OAS31Validator

    from mcpfleet.gateway.rest.openapi import document

    one, two = await world.replica(), await world.replica()
    await one.log_in("ann")
    await one.log_in("bob")
    ann = await one.connect("ann")
    await whoami(ann, via=two)
    _, listed = await one.rest("ann", "logins", "GET")
    described = document()["paths"]["/agents/{namespace}/logins"]["get"]["responses"]["200"]["content"]
    OAS31Validator(described["application/json"]["schema"]["properties"]["data"]).validate(listed)
    assert [(it["service"], it["state"]) for it in listed] == [("api", "LoggedIn")]

    assert [(await one.rest("ann", "services/api/logout"))[1]["removed"] for _ in range(2)] == [True, False]

    assert (await ann.failure("api_whoami"))["reason"] == "LoginRequired"
    assert (await ann.failure("api_whoami", via=two))["url"]
    assert [grant["account"] for grant in site.tokens.values()] == ["bob"]
    assert [record["spec"]["caller"] for record in await world.records()] == ["bob"]


async def test_a_missing_scope_gets_a_link_that_adds_it(world, site):
    one = await world.replica()
    await one.log_in("ann", scope="export")
    ann = await one.connect("ann")
    failed = await ann.failure("api_write")
    assert failed["reason"] == "Forbidden" and "--scope write`" in failed["text"]

    await one.log_in("ann", scope="write")

    assert site.consents[-1]["scope"] == "read export write offline_access"
    assert await whoami(ann, "api_write") == "ann [redacted]"


async def test_filters_rules_and_loans_apply_to_a_persons_own_list(world, site, namespace):
    site.tools = lambda _: ["whoami", "write", "drop"]
    one = await world.replica()
    rules = [{"tools": ["whoami"]}, {"subjects": [{"kind": "User", "name": "ann"}]}]
    await one.configure(tools={"deny": ["drop"]}, access=rules)
    ann, bob = await one.connect("ann"), await one.connect("bob")
    assert await bob.tools() == ["api_login"]
    await one.log_in("ann")
    await one.log_in("bob")

    assert (await bob.failure("api_write"))["reason"] == "AccessDenied"
    assert [await ann.tools(), await bob.tools()] == [["api_whoami", "api_write"], ["api_whoami"]]

    spec = one.service.desired.spec.model_validate(
        {"serviceRef": {"namespace": namespace.name, "name": "api"}}
    )
    one.fleet.apply(
        replace(
            one.service.desired, name="lent", spec=spec, uid="lent", target=Borrowed((namespace.name, "api"))
        )
    )
    await reaches(one.fleet.get((namespace.name, "lent")))
    assert await whoami(bob, "lent_whoami") == "bob [redacted]"
    assert (await (await one.connect("eve")).failure("lent_whoami"))["reason"] == "LoginRequired"


async def test_people_share_equal_catalogues_and_hold_few_connections(world, site):
    def tools(account):
        token = next(token for token, grant in site.tokens.items() if grant["account"] == account)
        return [{"name": "whoami", "description": token if account == "echo" else "Says who calls."}]

    site.tools, people = tools, ["ann", "bob", "cat", "echo"]
    one = await world.replica()
    one.fleet.personal.limits = PersonalLimits(idle_connections=2)
    await one.configure(headers={"X-New": "views"})
    for person in people:
        await one.log_in(person)
        assert await whoami(caller := await one.connect(person)) == f"{person} [redacted]"

    assert (await caller.result("tools/list"))["tools"][0]["description"] == "[redacted]"
    views = [one.fleet.directory(one.service.namespace, None, ports.Caller(it)).get("api") for it in people]
    assert len({view.listing for view in views}) == 2
    assert [view.backend.modern for view in views] == [False, False, True, True]
    assert await whoami(await one.connect("ann")) == "ann [redacted]"


async def test_an_open_stream_hears_of_a_login_at_another_replica(world):
    one, two = await world.replica(), await world.replica()
    ann = await one.connect("ann")
    async with ann.notifications() as heard:
        await two.log_in("ann")
        await until(lambda: "tools/list_changed" in methods(heard))
    assert await ann.tools() == ["api_whoami", "api_write"]


@pytest.fixture
async def open_server(site):
    """A legacy server that lists without a token, and checks the site's tokens on calls alone."""
    server = await OddServer("legacy").start()
    server.capabilities |= {"resources": {"subscribe": True}}

    def account(seen):
        return site.tokens.get(seen.request.headers.get("Authorization", "")[7:], {}).get("account")

    server.account = account
    server.on["tools/call"] = lambda seen: text(account(seen)) if account(seen) else http(401)(seen)
    server.on["resources/list"] = lambda seen: {
        "resources": [{"uri": "my://notes", "name": "notes"}] * bool(account(seen))
    }
    server.on["resources/read"] = lambda seen: {"contents": [{"uri": "my://notes", "text": account(seen)}]}
    server.on["resources/subscribe"] = lambda _: {}
    yield server
    await server.stop()


async def test_a_legacy_server_that_lists_without_a_token(world, site, open_server):
    one, two = await world.replica(), await world.replica()
    for each in (one, two):
        await each.configure(url=open_server.url, login={"issuer": site.url})
    ann = await one.connect("ann", "legacy")
    assert await ann.tools() == ["api_echo"]
    assert (await ann.failure("api_echo"))["reason"] == "LoginRequired" and not open_server.saw("tools/call")
    await one.log_in("ann")

    assert await whoami(ann, "api_echo") == "ann"
    assert open_server.saw("initialize")[-1].params["capabilities"] == {}
    assert await whoami(await one.connect("ann", "legacy", {"roots": {}}), "api_echo") == "ann"
    assert open_server.saw("initialize")[-1].params["capabilities"] == {"roots": {}}
    open_server.sessions.clear()
    assert await whoami(ann, "api_echo") == "ann"
    assert (await ann.result("resources/read", {"uri": "my://notes"}, via=two))["contents"][0][
        "text"
    ] == "ann"
    async with ann.notifications(["my://notes"]) as heard:
        assert {open_server.account(seen) for seen in open_server.saw("resources/subscribe")} == {"ann"}

        def was_told():
            open_server.push("notifications/resources/updated", params={"uri": "my://notes"})
            return "resources/updated" in methods(heard)

        await until(was_told)

    site.revoke("ann")
    assert (await ann.failure("api_echo"))["reason"] == "LoginExpired"


async def test_a_wrong_client_secret_ends_no_login(world, site):
    def client(secret):
        data = {"clientId": b"ours", "clientSecret": secret}
        return {
            "secret": {"data": {key: base64.b64encode(it).decode() for key, it in data.items()}},
            "login": {"issuer": site.url, "secretName": "client"},
        }

    one = await world.replica()
    await one.configure(**client(b"first"))
    await one.log_in("ann")
    ann = await one.connect("ann")
    site.tokens.clear()
    site.client = "Basic " + base64.b64encode(b"ours:second").decode()
    assert (await ann.failure("api_whoami"))["reason"] == "TokenRefused"

    await one.configure(**client(b"second"))

    assert await whoami(ann) == "ann [redacted]"
