"""The gateway as a protected resource, against a stand-in issuer whose keys the tests hold."""

import asyncio
import subprocess
import sys
from types import SimpleNamespace

import jwt
import pytest
from aiohttp import web as aioweb
from aiohttp.test_utils import TestServer
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from mcpfleet.apps.cli.run import run_command
from mcpfleet.auth.oidc.claims import ClaimMapping
from mcpfleet.auth.oidc.issuer import KEYS_SECONDS, OUTAGE_SECONDS
from mcpfleet.gateway.ports import Caller, Refused

KEYS = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("first", "second", "stranger")}
KEYS["rsa"] = rsa.generate_private_key(65537, 2048)


def algorithm(key):
    return "RS256" if key == "rsa" else "ES256"


@pytest.fixture
async def issuer(clock):
    issuer = SimpleNamespace(published=["first", "rsa"], down=False, reads=0)

    async def serve(request):
        if issuer.down:
            return aioweb.Response(status=503)
        if request.path == "/tenant/.well-known/openid-configuration":
            scopes = ["openid", "groups", "phone"]
            return aioweb.json_response(
                {"issuer": issuer.url, "jwks_uri": keys_url, "scopes_supported": scopes}
            )
        if request.path != "/keys":
            return aioweb.Response(status=404)
        issuer.reads += 1
        keys = [
            jwt.get_algorithm_by_name(algorithm(name)).to_jwk(KEYS[name].public_key(), True) | {"kid": name}
            for name in issuer.published
        ]
        return aioweb.json_response({"keys": keys})

    def token(key="first", kid=None, **claims):
        usual = {"iss": issuer.url, "aud": "api", "sub": "ann", "exp": int(clock.wall()) + 10_000}
        given = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(given, jwt.Key.load(KEYS[key], algorithm(key)), algorithm(key), {"kid": kid or key})

    application = aioweb.Application()
    application.router.add_get("/{path:.*}", serve)
    async with TestServer(application) as server:
        issuer.url, keys_url, issuer.token = (
            str(server.make_url("/tenant")),
            str(server.make_url("/keys")),
            token,
        )
        yield issuer


@pytest.fixture
async def gateway(start_gateway, issuer):
    return await start_gateway(issuer.url, audience="api")


async def status(gateway, token):
    try:
        await gateway.holder(token)
    except Refused as refused:
        return refused.status
    return 200


async def test_each_endpoint_points_to_its_own_metadata(gateway, issuer, web):
    for path in ("/agents/team/mcp", "/agents/team/mcp/", "/agents/team/services/git/mcp", ""):
        refusal = await web.post(gateway.url + path)
        where = f"{gateway.url}/.well-known/oauth-protected-resource{path}"
        assert refusal.status_code == 401
        assert refusal.headers["WWW-Authenticate"] == f'Bearer realm="mcpfleet", resource_metadata="{where}"'
        reply = await web.get(where, headers={"Origin": "https://chat.example"})
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
        assert reply.json()["resource"] == gateway.url + path
        assert reply.json()["authorization_servers"] == [issuer.url]
        assert reply.json()["scopes_supported"] == ["openid", "groups"]

    odd = await web.post(f"{gateway.url}/agents/%22%0d%0aX:/mcp", headers={"Authorization": "Bearer no"})
    assert odd.headers["WWW-Authenticate"].endswith('oauth-protected-resource", error="invalid_token"')
    assert (await web.get(f"{gateway.url}/.well-known/oauth-authorization-server")).status_code == 404


async def test_only_live_tokens_of_the_issuer_for_this_gateway_pass(gateway, issuer, clock, namespace):
    ann = Caller("oidc:ann", groups=("oidc:eng",))
    assert await gateway.holder(issuer.token(groups=["eng", "eng", 7, ""])) == ann
    assert await gateway.holder(issuer.token("rsa", aud=["other", "api"], groups="eng")) == ann
    assert (await gateway.holder(namespace.caller())).username.startswith("system:serviceaccount:")

    claims, now = jwt.decode(issuer.token(), options={"verify_signature": False}), int(clock.wall())
    bad = [
        *({"aud": "other"}, {"aud": gateway.url}, {"aud": None}, {"aud": {"api": 1}}),
        *({"exp": now - 1}, {"exp": None}, {"exp": "soon"}, {"exp": 10**400}, {"nbf": now + 600}),
        *({"sub": None}, {"sub": ""}, {"sub": "ann\nroot"}, {"sub": "a" * 600}, {"cnf": {"jkt": "x"}}),
        *({"key": "stranger", "kid": "first"}, {"key": "rsa", "kid": "first"}, {"padding": "x" * 20_000}),
        {"iss": issuer.url + "/"},
    ]
    tokens = [issuer.token(**each) for each in bad]
    tokens += [
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, jwt.Key.load("k" * 32, "HS256"), "HS256", {"kid": "first"}),
    ]
    assert [await status(gateway, token) for token in tokens] == [401] * len(tokens)


async def test_a_remembered_token_stops_at_its_expiry(gateway, issuer, clock):
    token = issuer.token(exp=int(clock.wall()) + 1000)
    clock.skipped = 900
    assert await status(gateway, token) == 200
    clock.skipped = 1001
    assert await status(gateway, token) == 401


async def test_by_default_the_audience_is_the_gateway_or_an_endpoint(start_gateway, issuer):
    gateway = await start_gateway(issuer.url)
    endings = {"": 200, "/": 200, "/agents/team/mcp": 200, "0": 401, ".evil.example": 401, "/other": 401}
    assert {end: await status(gateway, issuer.token(aud=gateway.url + end)) for end in endings} == endings


async def test_a_token_for_an_endpoint_is_good_only_there(start_gateway, issuer, web):
    gateway = await start_gateway(issuer.url)
    support, research = "/agents/support/mcp", "/agents/research/mcp"
    paths = [support, support + "/", research, "/agents/support/services/git/mcp", "/agents/support/tools"]

    async def accepted_at(*audiences):
        headers = {"Authorization": f"Bearer {issuer.token(aud=[gateway.url + it for it in audiences])}"}
        replies = {path: await web.get(gateway.url + path, headers=headers) for path in paths}
        assert {reply.status_code for reply in replies.values()} <= {401, 403}  # RBAC gives the 403.
        return [path for path, reply in replies.items() if reply.status_code == 403]

    assert await accepted_at(support) == await accepted_at(support + "/", "/other") == paths[:2]
    assert await accepted_at(support, research) == paths[:3]
    assert await accepted_at("") == await accepted_at(support, "/") == paths


@pytest.mark.parametrize("prefix", ["", "sys", "system"])
def test_no_claim_makes_a_system_user_or_group(prefix):
    mapping = ClaimMapping(prefix=prefix)
    masters, account = (name.removeprefix(prefix) for name in ("system:masters", "system:serviceaccount:a:b"))
    assert mapping.caller({"sub": "ann", "groups": [masters, "eng"]}).groups == (f"{prefix}eng",)
    with pytest.raises(Refused):
        mapping.caller({"sub": account})


def test_an_email_that_is_not_verified_names_nobody():
    mapping = ClaimMapping("email")
    assert mapping.caller({"email": "a@example.com", "email_verified": True}).username == "oidc:a@example.com"
    for unverified in (False, "false", None):
        with pytest.raises(Refused, match="not verified"):
            mapping.caller({"email": "a@example.com", "email_verified": unverified})


async def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(gateway, issuer, clock):
    old = issuer.token()
    assert await status(gateway, old) == 200
    issuer.published = ["first", "second"]
    assert await status(gateway, issuer.token("second")) == 200
    issuer.published = ["second"]
    clock.skipped += KEYS_SECONDS + 1
    assert await status(gateway, old) == 401


async def test_an_outage_is_ridden_out_and_never_blamed_on_the_token(gateway, issuer, clock):
    issuer.down = True
    assert await status(gateway, issuer.token()) == 503
    issuer.down = False
    assert await status(gateway, issuer.token()) == 200

    issuer.down = True
    clock.skipped += OUTAGE_SECONDS - 300
    assert await status(gateway, issuer.token(sub="new")) == 200
    assert await status(gateway, issuer.token("second")) == 503
    clock.skipped += 400
    assert await status(gateway, issuer.token()) == 503
    issuer.down = False
    clock.skipped += 10
    assert await status(gateway, issuer.token()) == 200


async def test_forgeries_neither_flood_the_issuer_nor_hold_the_loop(gateway, issuer, clock):
    good, started = issuer.token(), clock.monotonic()
    assert await status(gateway, good) == 200
    for number in range(100):
        assert await status(gateway, issuer.token("stranger", kid=f"made-up-{number}")) == 401
    assert issuer.reads <= 3 + (clock.monotonic() - started) / 5

    forged = [asyncio.create_task(status(gateway, issuer.token("stranger", kid="first"))) for _ in range(100)]
    turns = 0
    while not all(task.done() for task in forged):
        await asyncio.sleep(0)
        turns += 1
    assert turns >= len(forged)
    assert {task.result() for task in forged} == {401}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--oidc-issuer http://127.0.0.1:1", "must be an https URL"),
        ("--local --oidc-issuer http://id.example", "must be an https URL"),
        ("--oidc-issuer id.example", "must be an https URL"),
        ("--oidc-client-id a", "need --oidc-issuer"),
        ("--oidc-issuer https://id.example --oidc-client-secret a", "needs --oidc-client-id"),
        ("--oidc-issuer https://id.example --oidc-prefix system:", "cannot start with system:"),
        (
            "--oidc-issuer https://id.example --oidc-client-id a --endpoint http://mcp.example",
            "--endpoint must",
        ),
        ("--oidc-issuer https://id.example --oidc-client-id a --endpoint https://mcp.example/a", "no path"),
    ],
)
def test_unsafe_options_are_refused(options, message):
    result = CliRunner().invoke(run_command, options.split())
    assert result.exit_code == 2
    assert message in result.output


def test_an_operator_without_an_issuer_imports_none_of_this():
    code = "import sys, mcpfleet.apps.cli.run, mcpfleet.apps.operator.operator; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mcpfleet.gateway.server" in modules
    assert not [name for name in modules if name.startswith(("mcpfleet.auth.oidc", "fastmcp.server.auth"))]
