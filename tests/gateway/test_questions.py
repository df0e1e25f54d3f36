"""A server's questions, for each pair of eras, with the answer sent to the other replica."""

import asyncio
import itertools

import pytest

from tests.gateway.callers import ERAS, facts, messages_of
from tests.gateway.test_calls import started
from tests.support.waiting import eventually_async

FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
QUESTIONS = {
    "elicitation/create": (FORM, {"action": "accept", "content": {"name": "北京"}}),
    "sampling/createMessage": ({"messages": [], "maxTokens": 1}, {"role": "assistant", "model": "m"}),
    "roots/list": ({}, {"roots": [{"uri": "file:///work"}]}),
}
EVERYTHING = {"elicitation": {}, "sampling": {}, "roots": {}}
ELICIT = {"name": "desk_ask", "arguments": {"method": "elicitation/create", "params": FORM}}


async def converse(caller, params, answer, via=None, before_answering=None):
    """The question that came, and the call's reply."""
    async with caller.post(caller.message("tools/call", params)) as response:
        messages = messages_of(response)
        first = await anext(messages)
        if before_answering:
            await before_answering()
        if caller.modern:
            ((key, question),) = first["result"]["inputRequests"].items()
            again = {"inputResponses": {key: answer}, "requestState": first["result"]["requestState"]}
            return question, await caller.reply("tools/call", params | again, via=via)
        async with caller.post({"jsonrpc": "2.0", "id": first["id"], "result": answer}, via) as accepted:
            assert accepted.status == 202
        return first, await anext(messages)


@pytest.mark.parametrize(("server_era", "stdio"), list(itertools.product(ERAS, [False, True])))
async def test_each_question_is_answered_through_either_replica(
    serve, operator, second, connect, server_era, stdio
):
    serve(era=server_era, stdio=stdio)
    await eventually_async((await connect(at=second)).tools)

    for era, via, (method, (asked, answer)) in itertools.product(ERAS, (operator, second), QUESTIONS.items()):
        caller = await connect(era, **EVERYTHING)
        params = {"name": "desk_ask", "arguments": {"method": method, "params": asked}}
        question, reply = await converse(caller, params, answer, via)
        assert (question["method"], question.get("params", {})) == (method, asked)
        assert facts(reply) == {"result": answer}


@pytest.mark.parametrize(("era", "server_era"), list(itertools.product(ERAS, ERAS)))
async def test_a_caller_without_the_capability_is_never_asked(serve, connect, era, server_era):
    serve(era=server_era)
    for capabilities, question in [
        ({}, FORM),
        ({"roots": {}}, FORM),
        ({"elicitation": {}}, {"mode": "url", "url": "https://example.com"}),
    ]:
        caller = await connect(era, **capabilities)
        params = {"name": "desk_ask", "arguments": {"method": "elicitation/create", "params": question}}
        (reply,) = await caller.exchange(caller.message("tools/call", params))
        assert "has not declared the capability elicitation" in str(reply)


@pytest.mark.parametrize("server_era", ERAS)
async def test_state_is_good_only_for_its_caller_and_request(serve, connect, server_era):
    serve(era=server_era)
    owner, thief = await connect(**EVERYTHING), await connect(**EVERYTHING)
    asked = await owner.result("tools/call", ELICIT)
    state, answers = asked["requestState"], {key: {"action": "decline"} for key in asked["inputRequests"]}

    for caller, changes in [
        (thief, {}),
        (owner, {"requestState": state[:-2]}),
        (owner, {"name": "desk_echo"}),
    ]:
        params = ELICIT | {"inputResponses": answers, "requestState": state} | changes
        assert "requestState is not one" in (await caller.reply("tools/call", params))["error"]["message"]
    again = ELICIT | {"inputResponses": answers, "requestState": state}
    assert facts(await owner.reply("tools/call", again)) == {"result": {"action": "decline"}}
    if server_era == "legacy":
        assert "has ended" in (await owner.reply("tools/call", again))["error"]["message"]
        assert (await owner.ledger("desk")).count("ask None") == 1


async def test_an_older_caller_cannot_use_state_to_reach_the_shared_connection(serve, namespace, connect):
    serve(era="legacy", session="PerCaller")
    token = namespace.caller()
    new, old = [await connect(era, token=token, **EVERYTHING) for era in ERAS]
    state = {"requestState": (await new.result("tools/call", ELICIT))["requestState"]}
    async with old.post(old.message("tools/call", ELICIT | state)) as response:
        assert "requestState is not one" in str(await anext(messages_of(response)))


async def test_only_the_caller_that_was_asked_can_answer(serve, connect):
    serve(era="legacy")
    owner, thief = await connect("legacy", **EVERYTHING), await connect("legacy", **EVERYTHING)
    async with owner.post(owner.message("tools/call", ELICIT)) as response:
        messages = messages_of(response)
        question = await anext(messages)
        for caller, action, status in ((thief, "accept", 400), (owner, "decline", 202)):
            async with caller.post(
                {"jsonrpc": "2.0", "id": question["id"], "result": {"action": action}}
            ) as sent:
                assert sent.status == status
        assert facts(await anext(messages)) == {"result": {"action": "decline"}}


@pytest.mark.parametrize("era", ERAS)
async def test_a_shared_pipe_with_two_calls_refuses_rather_than_guesses(serve, connect, era):
    serve(era="legacy", stdio=True)
    asker, bystander = await connect(era, **EVERYTHING), await connect(era, **EVERYTHING)
    params = {"name": "desk_hold", "arguments": {"tag": "by"}}
    waiting = asyncio.create_task(bystander.exchange(bystander.message("tools/call", params)))
    await started(asker, "desk", "hold by")

    (reply,) = await asker.exchange(asker.message("tools/call", ELICIT))
    assert "cannot tell which" in facts(reply)["error"]["message"]
    await asker.call("desk_release", tag="by")
    assert len(await waiting) == 1


@pytest.mark.parametrize(("era", "server_era"), [("legacy", "modern"), ("modern", "legacy")])
async def test_the_time_to_answer_is_not_the_calls(serve, connect, era, server_era):
    serve(era=server_era, limits={"toolTimeouts": {"ask": "2s", "hold": "2200ms"}})
    caller = await connect(era, **EVERYTHING)

    async def outlast_the_timeout():
        assert (await caller.failure("desk_hold"))["reason"] == "Timeout"

    _, reply = await converse(caller, ELICIT, {"action": "cancel"}, before_answering=outlast_the_timeout)
    assert facts(reply) == {"result": {"action": "cancel"}}


async def test_a_question_that_is_left_open_blocks_nobody(serve, connect):
    serve(era="legacy", stdio=True)
    caller, other = await connect(**EVERYTHING), await connect(**EVERYTHING)
    await caller.result("tools/call", ELICIT)

    for asked in (other, caller):
        _, reply = await converse(asked, ELICIT, {"action": "cancel"})
        assert facts(reply) == {"result": {"action": "cancel"}}


async def test_a_caller_that_gave_up_on_a_call_can_be_asked_in_its_next(serve, connect):
    serve(era="legacy", stdio=True, limits={"toolTimeouts": {"hold": "1s"}})
    caller, other = await connect(**EVERYTHING), await connect(**EVERYTHING)
    await caller.failure("desk_hold")

    assert "cannot tell which" in str(await other.result("tools/call", ELICIT))
    _, reply = await converse(caller, ELICIT, {"action": "cancel"})
    assert facts(reply) == {"result": {"action": "cancel"}}
