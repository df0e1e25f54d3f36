"""The REST views, and their OpenAPI description."""

import re
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from mcpfleet.api.names import STORE_NAMESPACE
from tests.support.operators import http
from tests.support.waiting import eventually

HIDDEN = "s3cr3t-Vq81LmZ0pXw7"


@pytest.fixture
def maps(namespace, scripted):
    """With credentials in every place where people put them."""
    script = scripted("route")
    namespace.secret("maps", key=f"{HIDDEN}-stored")
    spec = {
        "url": f"{script.url}?apikey={HIDDEN}&ref=$(KEY)",
        "headers": {"X-Team": HIDDEN, "Authorization": "Bearer $(KEY)"},
        "env": [
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "maps", "key": "key"}}},
            {"name": "PLAIN", "value": HIDDEN},
        ],
        "health": {"call": {"name": "route", "arguments": {"login": {"password": HIDDEN}}}},
        "metadata": {"team": "geo"},
    }
    namespace.apply("maps", spec, {"kubectl.kubernetes.io/last-applied-configuration": HIDDEN})
    namespace.wait("maps")
    return script


def test_every_route_answers_as_described_and_shows_no_credential(operator, namespace, maps):
    from openapi_schema_validator import OAS31Validator
    from openapi_spec_validator import validate

    approver = namespace.account()
    namespace.grant(approver)
    token, asker = namespace.token(approver), namespace.caller()
    namespace.apply(
        "ruled", maps.spec | {"access": [{"approvers": [approver]}], "timeouts": {"call": "100ms"}}
    )
    namespace.wait("ruled")
    waiting = []
    for number in range(2):
        params = {"name": "ruled_route", "arguments": {"n": number}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        reply = http.post(
            operator.endpoint(namespace), json=call, headers={"Authorization": f"Bearer {asker}"}
        )
        waiting.append(reply.json()["result"]["_meta"]["mcpfleet.dev/error"]["approval"])
    description = operator.rest("/openapi.json", token).json()
    validate(description)

    def conforms(response, documented):
        schema = documented["content"]["application/json"]["schema"]
        OAS31Validator(schema | {"components": description["components"]}).validate(response.json())
        assert HIDDEN not in response.text

    for template, operations in description["paths"].items():
        ((method, operation),) = operations.items()
        if operation["operationId"] in ("listLogins", "beginLogin", "completeLogin", "logOut"):
            continue  # tests/oauth/test_personal.py checks these against an issuer.
        if operation["operationId"] == "listClasses":
            continue  # tests/classes/test_classes.py checks this where there are classes.
        if operation["operationId"] == "getLog":
            continue  # tests/sdk/test_activity.py checks this where there is a process.
        path = template.format(namespace=namespace, name="maps")
        if operation["operationId"] in ("approve", "deny"):
            path = template.format(namespace=namespace, name=waiting.pop())
        path += {"canI": "?tool=maps_route", "searchTools": "?query=route"}.get(operation["operationId"], "")
        forms = [each["schema"]["enum"] for each in operation["parameters"] if each["name"] == "as"]
        for query in [f"?as={form}" for form in forms[0]] if forms else [""]:
            response = operator.rest(path + query, token, method)
            assert (response.status_code, response.json()["success"]) == (200, True), response.text
            assert response.json()["data"]
            conforms(response, operation["responses"]["200"])
        refused = http.request(method, operator.url + path)
        assert (refused.status_code, refused.json()["success"]) == (401, False)
        conforms(refused, description["components"]["responses"]["Refusal"])


def test_service_info_keeps_names_and_references(operator, namespace, maps):
    info = operator.rest(f"/agents/{namespace}/services/maps", namespace.caller()).json()["data"]
    assert (info["name"], info["status"], info["client_id"]) == ("maps", "healthy", f"{namespace}:maps")
    assert (info["transport"], info["url"]) == ("streamable-http", f"{maps.url}?apikey=***&ref=$(KEY)")
    assert info["config"]["headers"] == {"X-Team": "***", "Authorization": "Bearer $(KEY)"}
    assert info["env"] == {"KEY": {"secretKeyRef": {"name": "maps", "key": "key"}}, "PLAIN": "***"}
    assert (info["config"]["metadata"], info["history"][0]["ok"]) == ({"team": "geo"}, True)


def test_the_store_view_shows_what_the_caller_may_read(operator, new_namespace, scripted):
    mine, theirs, store = new_namespace(), new_namespace(), new_namespace(STORE_NAMESPACE)
    for namespace in (mine, theirs, store):
        namespace.apply("maps", scripted("route").spec)
        namespace.wait("maps")
    account = mine.account()
    mine.grant(account)
    store.grant(account)
    listed = operator.rest("/store/services", mine.token(account)).json()["data"]
    assert {each["name"]: each["client_id"] for each in listed} == {
        "maps": "global_agent_store:maps",
        f"mapsby{mine}": f"{mine}:maps",
    }


def test_grants_narrow_the_views_and_refusals_tell_nothing(operator, namespace, new_namespace, serve):
    serve("maps", "route")
    serve("bank", "pay")
    base, narrow = f"/agents/{namespace}", namespace.caller(["maps"])
    assert [each["name"] for each in operator.rest(f"{base}/services", narrow).json()["data"]] == ["maps"]
    assert operator.rest(f"{base}/callable", narrow).json()["data"] == ["maps"]
    for path in ("/tools", "/tools?name=pay", "/tools?name=bank_pa"):
        assert "bank_pay" not in operator.rest(base + path, narrow).text

    for token in (narrow, new_namespace().caller()):
        for method, path in [
            ("GET", "/services/{}"),
            ("POST", "/services/{}/check"),
            ("GET", "/tools?service={}"),
        ]:
            there, absent = (
                operator.rest(base + path.format(name), token, method) for name in ("bank", "none")
            )
            assert (there.status_code, there.json()) == (403, absent.json())

    reader, caller = namespace.caller(call=False), namespace.caller(read=False)
    assert "create on mcpservices/call" in operator.rest(f"{base}/tools", reader).json()["message"]
    assert "list on mcpservices" in operator.rest(f"{base}/services", caller).json()["message"]
    assert {operator.rest(f"{base}/services/maps/tools", each).status_code for each in (reader, caller)} == {
        403
    }


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "/services/none", 404, "no service"),
        ("GET", "/nothing", 404, "openapi.json"),
        ("GET", "/services/maps/check", 405, "takes POST"),
        ("GET", "/services?as=xml", 400, "info, manifest or status"),
    ],
)
def test_mistakes_get_the_envelope(operator, namespace, method, path, status, cause):
    response = operator.rest(f"/agents/{namespace}{path}", namespace.caller(), method)
    assert (response.status_code, response.json()["success"]) == (status, False)
    assert re.search(cause, response.json()["message"])


def test_checks_at_the_same_time_share_one_connection(operator, namespace, serve):
    script, token, go, lists = serve("maps", "route"), namespace.caller(), Event(), []
    answer = script.answer

    def held(method, *rest):
        if method == "tools/list":
            lists.append(method)
            go.wait(60)
        return answer(method, *rest)

    script.answer = held
    path = f"/agents/{namespace}/services/maps"
    with ThreadPoolExecutor(20) as pool:
        checks = [pool.submit(operator.rest, f"{path}/check", token, "POST") for _ in range(20)]
        eventually(lambda: lists and all(check.running() for check in checks))
        for _ in range(20):  # Time enough for the gateway to have read them.
            operator.rest(path, token)
        go.set()
    assert [check.result().json()["data"]["ok"] for check in checks] == [True] * 20
    assert len(lists) < 5
