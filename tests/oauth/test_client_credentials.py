import asyncio
import json

import pytest

from tests.support.waiting import eventually, eventually_async


def declare(namespace, protected, secret, **grant):
    namespace.secret("client", clientId="machine\n", clientSecret=f"{secret}\n")
    auth = {"clientCredentials": {"secretName": "client"} | grant}
    namespace.apply("api", protected.spec | {"auth": auth})


async def whoami(client):
    seen = (await client.call_tool("api_whoami")).data
    assert seen["token"] == "[redacted]"
    return seen | {"token": seen["backwards"][::-1]}


@pytest.mark.parametrize("discovered", [True, False])
async def test_the_token_is_made_out_to_the_server(operator, namespace, issuer, protected, discovered):
    grant = {"issuer": issuer.url} if discovered else {"tokenUrl": f"{issuer.url}/token", "scopes": ["read"]}
    declare(namespace, protected, issuer.client_secret, **grant)
    status = namespace.wait("api")

    token = namespace.caller()
    async with operator.client(namespace, token) as client:
        seen = await whoami(client)

    assert (seen["client_id"], seen["aud"], seen["scope"]) == ("machine", protected.url, "read")
    assert len(issuer.requests("client_credentials")) == 1
    shown = json.dumps(status) + operator.log + operator.rest(f"/agents/{namespace}/services", token).text
    assert seen["token"] not in shown
    assert issuer.client_secret not in shown


async def test_each_replica_renews_once_for_a_revoked_token(
    start_operator, spare_namespace, issuer, protected
):
    replicas = [start_operator(wait=False) for _ in range(2)]
    declare(spare_namespace, protected, issuer.client_secret, issuer=issuer.url)
    token = spare_namespace.caller()
    for replica in replicas:
        replica.wait()
        eventually(lambda replica=replica: replica.metric("mcpfleet_service_tools", name="api"))

    async with (
        replicas[0].client(spare_namespace, token) as first,
        replicas[1].client(spare_namespace, token) as second,
    ):
        before = {(await whoami(client))["token"] for client in (first, second)}
        issuer.revoke("tokens")
        after = {seen["token"] for seen in await asyncio.gather(*map(whoami, [first, second] * 10))}

    assert (len(before), len(after), before & after) == (2, 2, set())
    assert len(issuer.requests("client_credentials")) == 4


async def test_a_token_is_renewed_before_it_expires(operator, namespace, issuer, protected):
    issuer.reset(seconds=5)
    declare(namespace, protected, issuer.client_secret, issuer=issuer.url)
    namespace.wait("api")

    async with operator.client(namespace, namespace.caller()) as client:
        first = await whoami(client)

        async def renewed():
            seen = await whoami(client)
            return seen["token"] != first["token"] and seen

        second = await eventually_async(renewed)

    assert second["iat"] < first["exp"]
    assert operator.metric("mcpfleet_service_reconnects_total", namespace=namespace) == 0


def test_a_wrong_secret_is_named_until_it_is_fixed(operator, namespace, issuer, protected):
    declare(namespace, protected, "not-the-secret", issuer=issuer.url)
    status = namespace.wait("api", "reconnecting", "TokenRefused")
    assert "invalid_client" in status["stateMetadata"]["errorMessage"]

    namespace.secret("client", clientId="machine", clientSecret=issuer.client_secret)
    namespace.wait("api")


def test_no_issuer_gets_the_secret_unless_the_spec_names_it(operator, namespace, issuer, protected):
    declare(namespace, protected, issuer.client_secret)

    status = namespace.wait("api", "reconnecting", "IssuerNotAllowed")

    assert issuer.url in status["stateMetadata"]["errorMessage"]
    assert issuer.requests("client_credentials") == []
