"""What particular issuers need, and servers that want more scopes."""

import asyncio
import shlex
import socket

import pytest
import uvicorn
from aiohttp import web as http
from fastmcp import FastMCP
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from mcp.server.auth.settings import ClientRegistrationOptions

from mcpfleet.api.auth import ClientCredentials, Login
from mcpfleet.api.login import login_command
from mcpfleet.auth.oauth.client_credentials import ClientTokens
from mcpfleet.auth.oauth.consent import begin_login, finish_login
from mcpfleet.auth.oauth.tokens import Client, TokenClient
from mcpfleet.auth.oauth.web import Web
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.protocol.challenges import missing_scopes
from mcpfleet.upstream.targets import HttpTarget
from mcpfleet.upstream.transports.http_endpoint import HttpEndpoint
from tests.fleet.rig import failure_of
from tests.oauth.sites import consent

POLICY = AddressPolicy(local=True)
REDIRECT = "http://127.0.0.1:1/callback"


def web_of(url):
    return Web(POLICY, HttpTarget(url, "team"))


async def log_in(url, *scopes, **grant):
    page, pending = await begin_login(web_of(url), Login.model_validate(grant), None, REDIRECT, scopes)
    return await finish_login(web_of(url), pending, await consent(page, "ann"))


async def test_an_issuer_on_the_python_sdk_grants_the_scopes_and_refreshes():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        options = ClientRegistrationOptions(enabled=True, valid_scopes=["read", "write"])
        provider = InMemoryOAuthProvider(
            base_url=url, client_registration_options=options, required_scopes=["read"]
        )
        server = uvicorn.Server(uvicorn.Config(FastMCP(auth=provider).http_app(), log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            login = await log_in(f"{url}/mcp", "write")
            form = {"refresh_token": login.token.refresh, "resource": login.resource}
            token = await TokenClient(login.client).request(
                web_of(url), login.token_url, "refresh_token", form
            )
        finally:
            server.should_exit = True
            await serving

    assert provider.access_tokens[token.access].scopes == ["read", "write"]


async def test_entra_id_gets_pkce_and_no_resource(site):
    del site.metadata["code_challenge_methods_supported"]
    grant = {
        "scopes": ["api://app/use"],
        "sendResource": False,
        "parameters": {"prompt": "", "domain_hint": "a&b"},
    }
    assert "auth.login.assumePkce" in (await failure_of(log_in(site.server, **grant))).message

    login = await log_in(site.server, assumePkce=True, **grant)

    (asked,), (form,) = site.consents, site.token_requests
    assert (asked["scope"], asked["domain_hint"]) == ("api://app/use offline_access", "a&b")
    assert not {"resource", "prompt"} & (asked.keys() | form.keys())
    assert login.resource is None


async def test_auth0_gets_its_audience_in_both_grants(site):
    await log_in(site.server, audience="https://api")
    grant = ClientCredentials(secret_name="c", issuer=site.url, audience="https://api", send_resource=False)
    await ClientTokens(web_of(site.server), grant, Client(id="c", secret="s")).authorization()

    assert site.consents[0]["audience"] == "https://api"
    assert site.token_requests[-1] == {
        "grant_type": "client_credentials",
        "scope": "read",
        "audience": "https://api",
    }


@pytest.mark.parametrize("status", [401, 403])
async def test_a_missing_scope_is_named_and_costs_no_token(site, status):
    challenge = 'Bearer error_description="wants scope=x", error=insufficient_scope, scope="a b"'
    site.serve = lambda *_: http.Response(status=status, headers={"WWW-Authenticate": challenge})
    grant = ClientCredentials(secret_name="c", token_url=f"{site.url}/token")
    tokens = ClientTokens(web_of(site.server), grant, Client(id="c", secret="s"))

    for credentials, advice in ((tokens, "clientCredentials.scopes"), (None, "spec.headers")):
        endpoint = HttpEndpoint(HttpTarget(site.server, "team", credentials=credentials), POLICY)
        failure = await failure_of(endpoint.send("POST", {}, b"{}"))
        await endpoint.close()
        assert failure.reason == "Forbidden"
        assert "the scopes a b" in failure.message and advice in failure.message
    assert len(site.token_requests) == 1


def test_a_servers_scopes_stay_text_in_the_command():
    scopes = missing_scopes('Bearer error="insufficient_scope", scope="a;b $(c) d\x1b[0m"')

    command = login_command("team", "api", scopes).strip("`")

    assert scopes == ["a;b", "$(c)"]
    assert command.endswith("--scope 'a;b' --scope '$(c)'") and shlex.split(command)[-1] == "$(c)"
