import base64
import json
import re
import subprocess
from contextlib import contextmanager

import httpx2
import pytest
from yarl import URL

from tests.classes.steps import delete_class, put_class
from tests.support.cluster import QUICK_PROBES
from tests.support.operators import MCPFLEET
from tests.support.waiting import eventually

LOGIN = {"auth": {"login": {}}}


@contextmanager
def login(namespace, *args):
    command = [*MCPFLEET, "login", "api", "-n", namespace.name, "--no-browser", "--timeout", "90", *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=namespace.cluster.env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def page_of(process):
    shown = []
    for line in process.stderr:
        shown.append(line)
        if line.strip().startswith("http"):
            return line.strip()
    raise AssertionError("".join(shown))


def consent(url, person):
    """Fills in the issuer's sign-in and consent forms."""
    with httpx2.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
        page = browser.get(url)
        while prompt := re.search(r'name="prompt" value="(\w+)"', page.text):
            page = browser.post(page.url, data={"prompt": prompt[1], "login": person, "password": "any"})
        assert "close this tab" in page.text


def log_in(namespace, person, *args):
    with login(namespace, *args) as process:
        consent(page_of(process), person)
        out, err = process.communicate()
        assert process.returncode == 0, err
        return out


def secret_of(namespace, name="api-login"):
    return namespace.cluster.request("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}")


def stored(namespace):
    return json.loads(base64.b64decode(secret_of(namespace)["data"]["login.json"]))


async def whoami(operator, namespace, token):
    async with operator.client(namespace, token) as client:
        return (await client.call_tool("api_whoami")).data


async def test_two_replicas_share_a_login_through_rotation_and_failover(
    start_operator, spare_namespace, issuer, protected
):
    namespace, token = spare_namespace, spare_namespace.caller()
    issuer.reset(seconds=5)
    namespace.apply("api", protected.spec | LOGIN)
    leader = start_operator()
    namespace.wait("api", "initializing", "LoginRequired")
    standby = start_operator()

    log_in(namespace, "ada")
    eventually(lambda: stored(namespace)["serial"] >= 2)
    for replica in (leader, standby):
        seen = await whoami(replica, namespace, token)
        assert (seen["sub"], seen["aud"]) == ("ada", protected.url)
        assert replica.metric("mcpfleet_service_reconnects_total", name="api") == 0

    leader.stop()
    serial = stored(namespace)["serial"]
    eventually(lambda: stored(namespace)["serial"] > serial)
    assert (await whoami(standby, namespace, token))["sub"] == "ada"

    refreshes = issuer.requests("refresh_token")
    assert {(request["error"], request["resource"]) for request in refreshes} == {(None, protected.url)}
    spent = [request["refresh_token"] for request in refreshes]
    assert len(set(spent)) == len(spent)
    assert not any(value in leader.log + standby.log for value in [*spent, seen["backwards"][::-1]])


async def test_a_revoked_login_says_so_until_someone_logs_in_again(operator, namespace, issuer, protected):
    token = namespace.caller()
    namespace.apply("api", protected.spec | QUICK_PROBES | {"auth": {"login": {"issuer": issuer.url}}})
    log_in(namespace, "ada", "--client-id", "desktop", "--client-secret", "desktop-s3cret")
    [exchange] = issuer.requests("authorization_code")
    assert (exchange["client"], len(exchange["code_verifier"])) == ("desktop", 64)

    issuer.revoke("tokens")
    assert (await whoami(operator, namespace, token))["sub"] == "ada"
    assert stored(namespace)["serial"] == 1

    issuer.revoke("grants")
    issuer.revoke("tokens")
    status = namespace.wait("api", "unreachable", "LoginExpired")
    assert f"mcpfleet login api -n {namespace}" in status["stateMetadata"]["errorMessage"]

    assert "healthy" in log_in(namespace, "grace")
    assert (await whoami(operator, namespace, token))["sub"] == "grace"

    namespace.apply("api", {"url": f"{protected.url}-other"} | LOGIN)
    assert "another url" in namespace.wait("api", "initializing", "LoginRequired")["conditions"][0]["message"]


async def test_a_login_to_a_service_of_a_class_outlasts_the_class(operator, namespace, issuer, protected):
    cluster, name = namespace.cluster, namespace.name
    put_class(cluster, name, protected.spec | LOGIN)
    namespace.apply("api", {"className": name})
    assert "healthy" in log_in(namespace, "ada")

    delete_class(cluster, name)
    namespace.wait("api", "initializing", "ClassNotFound")
    put_class(cluster, name, protected.spec | LOGIN)
    namespace.wait("api")
    assert (await whoami(operator, namespace, namespace.caller()))["sub"] == "ada"
    delete_class(cluster, name)


def test_a_secret_that_login_did_not_make_is_left_alone(operator, namespace, protected):
    before = namespace.secret("database", password="precious")
    namespace.apply("api", protected.spec | {"auth": {"login": {"secretName": "database"}}})

    with login(namespace) as process:
        assert "was not made by" in process.communicate()[1]

    assert process.returncode == 1
    namespace.wait("api", "unreachable", "InvalidConfig")
    assert secret_of(namespace, "database") == before


@pytest.mark.parametrize(
    ("auth", "args", "expected"),
    [({}, [], "auth: {login: {}}"), (LOGIN, ["--client-id", "a", "--client-secret", "b"], "Set issuer")],
)
def test_a_login_that_cannot_work_stops_before_the_browser(namespace, protected, auth, args, expected):
    namespace.apply("api", protected.spec | auth)

    with login(namespace, *args) as process:
        assert expected in process.communicate()[1]

    assert process.returncode == 1


def test_an_answer_with_another_state_or_issuer_is_not_used(namespace, issuer, protected):
    namespace.apply("api", protected.spec | LOGIN)

    with login(namespace) as process, httpx2.Client(trust_env=False) as browser:
        asked = URL(page_of(process)).query
        answer = {"code": "planted", "iss": "https://other.example", "error_description": "do not show"}
        assert browser.get(asked["redirect_uri"], params=answer | {"state": "guess"}).status_code == 400
        browser.get(asked["redirect_uri"], params=answer | {"state": asked["state"]})
        error = process.communicate()[1]

    assert f"did not come from {issuer.url}" in error
    assert "do not show" not in error
    assert issuer.requests("authorization_code") == []


async def test_people_log_in_and_out_for_themselves(operator, namespace, issuer, protected, tmp_path):
    namespace.secret("client", clientId="desktop", clientSecret="desktop-s3cret")
    grant = {"perCaller": True, "issuer": issuer.url, "secretName": "client"}
    namespace.apply("api", protected.spec | {"auth": {"login": grant}})
    namespace.wait("api")
    tokens = {person: namespace.caller() for person in ("ada", "grace")}

    def as_person(person):
        (tmp_path / person).write_text(tokens[person])
        return "--url", operator.url, "--token-file", str(tmp_path / person)

    for person in tokens:
        assert "is logged in to api" in log_in(namespace, person, *as_person(person))
    issuer.revoke("tokens")

    for person, token in tokens.items():
        seen = await whoami(operator, namespace, token)
        assert (seen["sub"], seen["token"]) == (person, "[redacted]")
    command = [*MCPFLEET, "logout", "api", "-n", namespace.name, *as_person("ada")]  # It has no kubeconfig.
    assert "now logged out" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    with pytest.raises(Exception, match="LoginRequired"):
        await whoami(operator, namespace, tokens["ada"])
    assert namespace.status("api")["state"] == "healthy"
