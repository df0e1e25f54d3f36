"""Servers and issuers that misbehave. Each is a scripted site on loopback."""

import asyncio
import base64
import ssl
from contextlib import AsyncExitStack

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mcpfleet.api.auth import Auth
from mcpfleet.auth.oauth.keyring import Keyring
from mcpfleet.net.addresses import AddressPolicy, AddressRule
from mcpfleet.net.tls import TlsMaterial
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget

RESOURCE_DOCUMENT = "/.well-known/oauth-protected-resource/mcp"
ISSUER_DOCUMENT = "/.well-known/openid-configuration"
CLIENT_SECRET = "the-client-secret"
SECRET = {
    "data": {
        key: base64.b64encode(value.encode()).decode()
        for key, value in {"clientId": "me", "clientSecret": CLIENT_SECRET}.items()
    }
}


class Site:
    """`pages` maps a path to a JSON document, or to a function of the request."""

    def __init__(self):
        self.pages = {}
        self.requests = []

    async def handle(self, request):
        self.requests.append((request.path, request.headers, await request.post()))
        page = self.pages.get(request.path, lambda _: web.Response(status=404))
        return page(request) if callable(page) else web.json_response(page)


@pytest.fixture
async def new_site():
    async with AsyncExitStack() as stack:

        async def start(host="127.0.0.1", ca=None):
            site = Site()
            server = RawTestServer(site.handle, host=host)
            context = ca and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            if ca:
                ca.issue_cert(host).configure_cert(context)
            await server.start_server(ssl=context)
            stack.push_async_callback(server.close)
            site.url = str(server.make_url(""))
            site.pages[ISSUER_DOCUMENT] = {"issuer": site.url, "token_endpoint": f"{site.url}/token"}
            site.pages["/token"] = lambda _: web.json_response({"access_token": f"t{len(site.requests)}"})
            return site

        yield start


@pytest.fixture
async def server(new_site):
    return await new_site()


@pytest.fixture
async def authority(new_site, server):
    site = await new_site()
    server.pages[RESOURCE_DOCUMENT] = {"resource": f"{server.url}/mcp", "authorization_servers": [site.url]}
    return site


@pytest.fixture
async def authorize(server):
    keyring = Keyring(AddressPolicy(local=True, deny=[AddressRule.parse("127.0.0.2/32")]), None, lambda: True)

    def authorize(secret=SECRET, headers=None, tls=None, **grant):
        auth = Auth.model_validate({"clientCredentials": {"secretName": "client"} | grant})
        target = HttpTarget(f"{server.url}/mcp?key=in-url", "team", headers or {}, tls=tls)
        return keyring.authorize(("team", "api"), auth, target, secret)

    yield authorize
    await keyring.close()


async def failure_of(target):
    with pytest.raises(Failure) as raised:
        await target.credentials.authorization()
    return raised.value


async def test_the_challenge_says_where_the_metadata_is_and_which_scopes(server, authority, authorize):
    challenge = f'Bearer error_scope="no", scope="a b", resource_metadata="{server.url}/elsewhere"'
    server.pages["/mcp"] = lambda _: web.Response(status=401, headers={"WWW-Authenticate": challenge})
    server.pages["/elsewhere"] = server.pages.pop(RESOURCE_DOCUMENT) | {"resource": server.url}

    await authorize(issuer=f"{authority.url}/", headers={"X-Key": "ours"}).credentials.authorization()

    *_, (_, _, form) = authority.requests
    assert dict(form) == {"grant_type": "client_credentials", "resource": server.url, "scope": "a b"}
    assert all(headers["X-Key"] == "ours" for _, headers, _ in server.requests)
    assert not any("X-Key" in headers for _, headers, _ in authority.requests)


async def test_a_server_cannot_name_another_issuer(server, authority, authorize, new_site):
    other = await new_site()
    server.pages[RESOURCE_DOCUMENT]["authorization_servers"] = [other.url]

    assert (await failure_of(authorize(issuer=authority.url))).reason == "IssuerNotAllowed"
    assert other.requests == authority.requests == []


async def test_a_server_cannot_ask_for_another_apis_token(server, authority, authorize):
    server.pages[RESOURCE_DOCUMENT]["resource"] = "https://payroll.example"

    assert (await failure_of(authorize(issuer=authority.url))).reason == "ResourceMismatch"
    assert authority.requests == []
    assert await authorize(issuer=authority.url, resource="urn:chosen").credentials.authorization()
    assert authority.requests[-1][2]["resource"] == "urn:chosen"


async def test_metadata_must_be_that_of_its_issuer(authority, authorize):
    authority.pages[ISSUER_DOCUMENT]["issuer"] = "https://honest.example"

    assert (await failure_of(authorize(issuer=authority.url))).reason == "OAuthDiscoveryFailed"


@pytest.mark.parametrize("named_as", ["metadata", "issuer", "token_endpoint", "tokenUrl"])
async def test_the_address_policy_covers_every_url(server, authority, authorize, new_site, named_as):
    denied = await new_site("127.0.0.2")
    grant = {"issuer": authority.url}
    if named_as == "metadata":
        challenge = {"WWW-Authenticate": f'Bearer resource_metadata="{denied.url}/"'}
        server.pages["/mcp"] = lambda _: web.Response(status=401, headers=challenge)
    elif named_as == "token_endpoint":
        authority.pages[ISSUER_DOCUMENT]["token_endpoint"] = f"{denied.url}/token"
    else:
        server.pages[RESOURCE_DOCUMENT]["authorization_servers"] = [denied.url]
        grant = {named_as: denied.url}

    assert (await failure_of(authorize(**grant))).reason == "AddressNotAllowed"
    assert denied.requests == []


async def test_the_secret_follows_no_redirect(authority, authorize, new_site):
    other = await new_site()
    authority.pages["/token"] = lambda _: web.Response(status=307, headers={"Location": f"{other.url}/token"})

    assert "HTTP 307" in (await failure_of(authorize(issuer=authority.url))).message
    assert other.requests == []


async def test_an_issuer_under_the_servers_private_ca_works_but_cannot_drop_tls(authorize, new_site):
    ca = trustme.CA()
    secure, plain = await new_site(ca=ca), await new_site()
    tls = TlsMaterial(ca=ca.cert_pem.bytes().decode())

    assert (await failure_of(authorize(issuer=secure.url))).reason == "TlsError"
    assert await authorize(issuer=secure.url, tls=tls).credentials.authorization()

    secure.pages[ISSUER_DOCUMENT]["token_endpoint"] = f"{plain.url}/token"
    assert (
        "without https" in (await failure_of(authorize(issuer=secure.url, tls=tls, scopes=["new"]))).message
    )
    assert plain.requests == []


@pytest.mark.parametrize(
    "body",
    [
        "<html>Sign in</html>",
        '{"access_token": "a\\r\\nX-Injected: 1"}',
        '{"access_token": "a\\n"}',
        '{"access_token": "a", "expires_in": "soon"}',
        "[" * 100_000,
        " " * 1_000_000,
        f'{{"error": "invalid_scope", "error_description": "for {CLIENT_SECRET}"}}',
    ],
    ids=lambda body: body[:30],
)
async def test_an_unusable_answer_is_a_failure_that_holds_no_secret(authority, authorize, body):
    authority.pages["/token"] = lambda _: web.Response(text=body)

    failure = await failure_of(authorize(tokenUrl=f"{authority.url}/token"))

    assert CLIENT_SECRET not in failure.message
    assert len(failure.message) < 500


async def test_an_issuer_that_wants_the_secret_in_the_body_is_remembered(server, authority, authorize):
    authority.pages["/token"] = lambda request: (
        web.json_response({"error": "invalid_client"}, status=401)
        if "Authorization" in request.headers
        else web.json_response({"access_token": f"t{len(authority.requests)}", "expires_in": "3600"})
    )
    credentials = authorize(tokenUrl=f"{authority.url}/token").credentials

    assert await credentials.rejected(await credentials.authorization(), "")

    assert [form.get("client_secret") for *_, form in authority.requests] == [None, *[CLIENT_SECRET] * 2]
    assert authority.requests[-1][2]["resource"] == f"{server.url}/mcp"


async def test_callers_share_one_renewal_even_if_the_first_gives_up(authority, authorize):
    credentials = authorize(tokenUrl=f"{authority.url}/token").credentials
    first, *others = (asyncio.create_task(credentials.authorization()) for _ in range(50))
    await asyncio.sleep(0)
    first.cancel()

    assert set(await asyncio.gather(*others)) == {"Bearer t1"}
    assert all(await asyncio.gather(*(credentials.rejected("Bearer t1", "") for _ in range(50))))
    assert await credentials.rejected("Bearer t1", "")
    assert len(authority.requests) == 2
    assert set(credentials.secrets()) == {CLIENT_SECRET, "t1", "t2"}


async def test_the_target_changes_only_with_its_settings(authority, authorize):
    assert authorize(issuer=authority.url) == authorize(issuer=authority.url)
    assert authorize(issuer=authority.url) != authorize(issuer=authority.url, scopes=["more"])


async def test_a_config_that_cannot_work_is_named(authorize):
    assert authorize(secret=None).reason == "SecretNotFound"
    assert "clientId and clientSecret" in authorize(secret={"data": {"client_id": "bWU="}}).message
    assert "remove it from headers" in authorize(headers={"authorization": "Bearer x"}).message
