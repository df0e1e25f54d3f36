"""What callers get from a server that was given a Secret."""

from base64 import b64encode

import pytest

from tests.controller.looking import events
from tests.gateway.test_sharing import borrow
from tests.support.waiting import eventually

KEY = "q7Zk2Xw9Lm4Rt8Vb1Nc6"
MASKED = "mcpfleet.dev/masked"
SECRET = {
    "PGUSER": "postgres",
    "PGPASSWORD": "postgres",
    "FORMAT": "text",
    "SORT": "name",
    "DATABASE_URL": "postgres://app:pa55-w0rd@db.internal/customers",
    "API_KEY": KEY,
    "OTHER": "in-a-header",
}


def saying(text):
    return {"content": [{"type": "text", "text": text}]}


@pytest.mark.parametrize(("era", "session"), [("modern", "Stateless"), ("legacy", "Shared")])
async def test_every_caller_gets_all_but_the_credentials(
    serve, namespace, new_namespace, connect, era, session
):
    namespace.secret("db", **SECRET)
    headers = {"Authorization": "Bearer $(OTHER)", "X-Api-Key": "typed-in-1"}
    serve(envFrom=[{"secretRef": {"name": "db"}}], headers=headers, session=session)
    borrow(namespace, agent := new_namespace())
    ordinary = saying("SELECT * FROM customers") | {"structuredContent": {"customers": 120, "postgres": 7}}
    basic = b64encode(b"app:pa55-w0rd").decode()
    leaky = saying(f"{KEY}, {SECRET['DATABASE_URL']}, Basic {basic}, in-a-header, typed-in-1")
    masked = "[redacted], postgres://app:[redacted]@db.internal/customers, Basic [redacted]"
    masked += ", [redacted], [redacted]"

    owner = await connect(era)
    for caller, tool in ((owner, "desk_raw"), (await connect(era, within=agent), "loan_raw")):
        assert tool in await caller.tools()
        for failed in ({}, {"isError": True}):
            result = (await caller.try_call(tool, result=ordinary | failed))["result"]
            assert {key: result[key] for key in ordinary} == ordinary
            assert MASKED not in result.get("_meta", {})
            result = (await caller.try_call(tool, result=leaky | failed | {"_meta": {"own": 1}}))["result"]
            assert result["content"] == saying(masked)["content"]
            assert (result["_meta"][MASKED], result["_meta"]["own"]) == (True, 1)


async def test_a_catalogue_keeps_its_names_and_loses_its_credentials(serve, namespace, connect):
    namespace.secret("db", **SECRET)
    tools = {"declared": [{"name": "text", "description": f"As postgres, with {KEY}"}, {"name": "name"}]}
    serve(envFrom=[{"secretRef": {"name": "db"}}], tools=tools)

    for service, prefix in ((None, "desk_"), ("desk", "")):
        listed = (await (await connect(service=service)).result("tools/list"))["tools"]
        assert [(it["name"], it.get("description"), it.get("_meta", {}).get(MASKED)) for it in listed] == [
            (f"{prefix}text", "As postgres, with [redacted]", True),
            (f"{prefix}name", None, None),
        ]


async def test_a_filter_takes_the_listed_name_and_a_miss_raises_a_warning(
    serve, namespace, new_namespace, connect
):
    serve(tools={"deny": ["desk_die", "wirte"]})
    borrow(namespace, agent := new_namespace(), tools={"deny": ["loan_echo", "die"]})

    assert "desk_die" not in await (await connect()).tools()
    assert (await (await connect(within=agent)).try_call("loan_echo"))["error"]
    for within, name, rule in ((namespace, "desk", "wirte"), (agent, "loan", "die")):
        [event] = eventually(lambda: [it for it in events(within, name) if it["type"] == "Warning"])  # noqa: B023
        assert event["reason"] == "UnmatchedToolRules"
        assert f"no tool: tools.deny {rule}." in event["message"]
