"""Calls that wait for a colleague, on a real API server and two replicas."""

import asyncio
import json
import os
import subprocess
from types import SimpleNamespace

import pytest

from tests.gateway.callers import ERROR, facts
from tests.gateway.test_questions import converse
from tests.gateway.test_replicas import known_to
from tests.support.operators import MCPFLEET
from tests.support.waiting import eventually, eventually_async


@pytest.fixture
def team(serve, namespace, operator, tmp_path):
    """Ann and Sam may approve. Bob may only call."""
    accounts = {name: namespace.account(name) for name in ("ann", "sam", "bob")}
    for account in accounts.values():
        namespace.grant(account)
    tokens = {name: namespace.token(account) for name, account in accounts.items()}
    rules = [{}, {"tools": ["count", "ask"], "approvers": [accounts["ann"], accounts["sam"]]}]
    serve(access=rules, timeouts={"call": "2s"})

    def rest(who, path="", method="GET"):
        return operator.rest(f"/agents/{namespace}/approvals{path}", tokens[who], method)

    def command(who, *words):
        (tmp_path / who).write_text(tokens[who])
        options = ["-n", namespace.name, "--url", operator.url, "--token-file", tmp_path / who]
        return subprocess.run([*MCPFLEET, *words, *options], capture_output=True, text=True, env=os.environ)

    return SimpleNamespace(tokens=tokens, rest=rest, command=command, rules=rules)


def stored(namespace):
    return json.loads(namespace.kubectl("get", "mcpapprovals", "-o", "json").stdout)["items"]


async def test_an_approved_call_runs_once_on_whichever_replica(team, operator, second, namespace, connect):
    await known_to(second, connect)
    ann, arguments = (
        await connect(token=team.tokens["ann"]),
        {"id": 12345678901234567890, "what": "secret-plan"},
    )
    pending = await ann.failure("desk_count", **arguments)
    name = pending["approval"]
    assert (pending["reason"], pending["mayHaveRun"]) == ("ApprovalPending", False)
    assert f"mcpfleet approve {name}" in pending["text"]
    assert "secret-plan" not in json.dumps(stored(namespace))
    assert team.rest("bob").json()["data"] == []
    assert [team.rest(who, f"/{name}/approve", "POST").status_code for who in ("ann", "bob")] == [403, 403]
    eventually(lambda: "ApprovalRequested" in namespace.kubectl("get", "events").stdout)
    assert f"`mcpfleet approvals {name} -n {namespace}`" in namespace.kubectl("get", "events").stdout

    shown = team.command("sam", "approve", name).stdout
    assert json.dumps(arguments) in shown and f"{namespace}:ann" in shown and "Approved" in shown
    bob, reordered = await connect(token=team.tokens["bob"]), dict(reversed(arguments.items()))
    replies = await asyncio.gather(
        bob.try_call("desk_count", **arguments),
        ann.try_call("desk_count", **arguments | {"id": 12345678901234567891}),
        *(ann.try_call("desk_count", via, **reordered) for via in (operator, second) * 3),
    )
    ran = [not reply["result"].get("isError") for reply in replies]
    assert ran[:2] == [False, False] and sum(ran) == 1
    assert sum(entry.startswith("count") for entry in await ann.ledger("desk")) == 1

    def audited():
        lines = [
            line for line in (operator.log + second.log).splitlines() if f'"agent":"{namespace}"' in line
        ]
        return [(it["outcome"], it["approver"]) for it in map(json.loads, lines) if it.get("approver")]

    sam = f"system:serviceaccount:{namespace}:sam"
    eventually(lambda: sorted(audited()) == [("approved", sam), ("ok", sam)])


async def test_a_denial_is_told_with_its_reason_and_no_edit_approves(team, namespace, connect):
    ann = await connect(token=team.tokens["ann"])
    name = (await ann.failure("desk_count"))["approval"]
    forged = {"status": {"phase": "Approved", "decidedBy": "sam", "signature": "é"}}
    namespace.kubectl("patch", "mcpapproval", name, "--type=merge", "-p", json.dumps(forged))
    assert (await ann.failure("desk_count"))["reason"] == "ApprovalPending"

    team.rest("sam", f"/{name}/approve", "POST").raise_for_status()
    [copy] = stored(namespace)
    await ann.call("desk_count")
    namespace.cluster.apply(copy | {"metadata": {"name": name, "namespace": namespace.name}})
    assert (await ann.failure("desk_count"))["reason"] == "ApprovalPending"

    assert name in team.command("sam", "approvals").stdout
    assert team.command("sam", "deny", name, "--reason", "Not on a Friday.").returncode == 0
    denied = await ann.failure("desk_count")
    assert denied["reason"] == "ApprovalDenied" and "sam denied it" in denied["text"]
    assert "Not on a Friday." in denied["text"]
    assert team.rest("sam", f"/{name}/approve", "POST").status_code == 409


async def test_a_waiting_call_goes_on_and_its_input_request_cannot_be_replayed(team, serve, connect):
    serve(access=team.rules)
    ann = await connect(token=team.tokens["ann"], roots={})
    params, answer = {"name": "desk_ask", "arguments": {"method": "roots/list"}}, {"roots": []}

    async def approve():
        [waiting] = await eventually_async(lambda: team.rest("sam").json()["data"])
        team.rest("sam", f"/{waiting['name']}/approve", "POST").raise_for_status()

    (_, reply), _ = await asyncio.gather(converse(ann, params, answer), approve())
    assert facts(reply) == {"result": answer}

    asked, _ = await asyncio.gather(ann.result("tools/call", params), approve())
    retry = params | {
        "requestState": asked["requestState"],
        "inputResponses": dict.fromkeys(asked["inputRequests"], answer),
    }
    assert "result" in await ann.reply("tools/call", retry)
    assert "error" in await ann.reply("tools/call", retry)


@pytest.mark.parametrize("change", ["grant", "rules"])
async def test_a_call_is_not_run_for_one_who_lost_access_during_the_wait(
    serve, start_operator, spare_namespace, connect, change
):
    space, operator = spare_namespace, start_operator("--access-ttl=0.5")
    ann, sam = space.account("ann"), space.account("sam")
    binding, _ = space.grant(ann), space.grant(sam)
    rule, anns, sams = {"approvers": [sam]}, space.token(ann), space.token(sam)
    serve(within=space, access=[rule])
    caller = await connect(token=anns, within=space, at=operator)

    async def cut_off_and_approve():
        path = f"/agents/{space}/approvals"
        [waiting] = await eventually_async(lambda: operator.rest(path, sams).json()["data"])
        if change == "grant":
            space.kubectl("delete", "rolebinding", binding)
        else:
            serve(within=space, access=[rule | {"subjects": [sam]}])
        await eventually_async(lambda: "desk_count" not in operator.rest(f"/agents/{space}/tools", anns).text)
        operator.rest(f"{path}/{waiting['name']}/approve", sams, "POST").raise_for_status()

    reply, _ = await asyncio.gather(caller.try_call("desk_count"), cut_off_and_approve())
    assert ("Forbidden" if change == "grant" else "Reconfigured") in json.dumps(reply)


async def test_an_approval_does_not_follow_the_service_to_another_server(team, serve, connect):
    ann = await connect(token=team.tokens["ann"])
    name = (await ann.failure("desk_count"))["approval"]
    team.rest("sam", f"/{name}/approve", "POST").raise_for_status()
    serve(access=team.rules, timeouts={"call": "2s"}, query="production")
    assert (await ann.failure("desk_count"))["approval"] != name


async def test_a_callers_pending_approvals_are_bounded_and_expired_ones_go(
    team, operator, namespace, connect
):
    ann, bob = [await connect(token=team.tokens[who]) for who in ("ann", "bob")]
    replies = await asyncio.gather(*(ann.try_call("desk_count", n=n) for n in range(22)))
    reasons = sorted(reply["result"]["_meta"][ERROR]["reason"] for reply in replies)
    assert reasons == ["ApprovalPending"] * 20 + ["TooManyApprovals"] * 2
    assert (await bob.failure("desk_count"))["reason"] == "ApprovalPending"
    namespace.kubectl(
        "label",
        "mcpapproval",
        stored(namespace)[0]["metadata"]["name"],
        "mcpfleet.dev/expires=1",
        "--overwrite",
    )
    eventually(lambda: len(stored(namespace)) == 20)


async def test_a_borrower_cannot_approve_in_its_owners_place(
    team, namespace, new_namespace, operator, connect
):
    agent = new_namespace()
    namespace.lend(agent, "desk")
    friend = agent.account()
    agent.grant(friend)
    agent.apply(
        "loan",
        {"serviceRef": {"namespace": namespace.name, "name": "desk"}, "access": [{"approvers": [friend]}]},
    )
    agent.wait("loan")
    caller = await connect(within=agent)
    await caller.failure("loan_count")
    [own] = stored(agent)
    path = f"/agents/{agent}/approvals/{own['metadata']['name']}/approve"
    operator.rest(path, agent.token(friend), "POST").raise_for_status()
    owners = (await caller.failure("loan_count"))["approval"]
    team.rest("sam", f"/{owners}/approve", "POST").raise_for_status()
    assert (await caller.call("loan_count"))["count"] == 1


def test_can_i_names_the_rule_that_decides(team, serve, namespace, operator):
    bob = [{"kind": "ServiceAccount", "name": "bob"}]
    serve(access=[{"subjects": bob, "tools": ["echo"], "when": "arguments.n < 3"}, team.rules[1]])

    def ask(query, token=team.tokens["bob"]):
        return operator.rest(f"/agents/{namespace}/can-i?tool={query}", token).json()

    for query, answer, why in [
        ("desk_echo", "depends", "arguments.n < 3"),
        ('desk_echo&arguments={"n":1}', "yes", "spec.access[0] of desk"),
        ('desk_echo&arguments={"n":5}', "no", "is false"),
        ("count", "with approval", "spec.access[1] of desk asks for approval by ann, sam"),
    ]:
        assert (reply := ask(query))["data"]["answer"] == answer and why in reply["message"], reply
    refused = team.command("bob", "can-i", "desk_die")
    assert (refused.returncode, refused.stdout.split("\n")[0]) == (1, "no")

    about_ann = f"desk_echo&user=system:serviceaccount:{namespace}:ann"
    assert "update on mcpservices" in ask(about_ann)["message"]
    editor = namespace.account("editor")
    namespace.kubectl("create", "role", "editor", "--verb=update", "--resource=mcpservices")
    namespace.kubectl(
        "create", "rolebinding", "editor", "--role=editor", f"--serviceaccount={namespace}:editor"
    )
    token = namespace.token(editor)
    eventually(lambda: "No rule of desk" in ask(about_ann, token)["message"])
    assert "RBAC grant" in ask("desk_echo&user=nobody", token)["message"]
