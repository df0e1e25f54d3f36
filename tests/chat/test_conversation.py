import asyncio
import json
import subprocess
import sys
import threading

import pytest

from mcpfleet import MCPStore
from mcpfleet.apps.dev.child import free_port
from mcpfleet.chat.conversation import Chat, ChatError, Reasoning, Text, ToolCall
from mcpfleet.sdk._client.client import FleetClient
from tests.chat.pieces import assert_paired, call, piece, results, say
from tests.support.waiting import eventually_async

KEY = "sk-not-for-showing"


@pytest.fixture
async def new_chat(agent, model):
    async with FleetClient(kubeconfig=str(agent.cluster.kubeconfig)) as client:
        defaults = {"model": "m", "base_url": model.url, "api_key": KEY}
        yield lambda **options: Chat(client, agent.name, **defaults | options)


async def test_parallel_calls_run_and_their_results_go_back(new_chat, model):
    events = []
    calls = [
        piece(1, "b", "notes_repeat", '{"text": "北'),
        piece(0, "a", "notes_repeat", '{"text": "x",'),
        piece(1, "", None, '京"}'),
        piece(0, None, None, '"times": 2}'),
    ]
    model.script = [[{"reasoning_content": "hm", "content": None}, *calls], say("Do", "ne")]
    chat = new_chat(on_event=events.append, extra_body={"enable_thinking": True}, system="Be brief")

    assert await chat.ask("go") == "Done"

    first, second = model.requests
    assert (first["path"], first["key"], first["enable_thinking"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
        True,
    )
    assert {tool["function"]["name"] for tool in first["tools"]} == {
        "notes_read",
        "notes_repeat",
        "notes_write",
    }
    assert [message["role"] for message in second["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
    ]
    assert (second["messages"][2]["reasoning_content"], results(second)) == ("hm", ["xx", "北京"])
    assert_paired(second["messages"])
    assert events[:2] == [Reasoning("hm"), ToolCall("notes_repeat", "notes", {"text": "x", "times": 2})]
    assert events[-2:] == [Text("Do"), Text("ne")]


async def test_every_kind_of_failed_call_goes_back_to_the_model(new_chat, model):
    broken = piece(2, "id2", "notes_repeat", '{"text": ')
    bare = piece(4, "id4", "write", '{"title": "t", "text": "t"}')
    model.script = [[call("read", title="none"), call("raed", 1), broken, call("read", 3), bare], say("ok")]

    await new_chat().ask("go")

    expected = ["no note is called none", "notes_read", "not a JSON object", "title", "no tool named 'write'"]
    for result, part in zip(results(model.requests[1]), expected, strict=True):
        assert result.startswith("Error: ")
        assert part in result
    assert all(
        json.loads(c["function"]["arguments"]) is not None
        for c in model.requests[1]["messages"][1]["tool_calls"]
    )


async def agree(call):
    return call.name == "notes_write"


@pytest.mark.parametrize(
    ("options", "runs"), [({}, False), ({"yes": True}, True), ({"approve": agree}, True)]
)
async def test_a_tool_that_may_write_needs_approval(new_chat, model, options, runs):
    title = str(list(options))
    model.script = [[call("write", title=title, text="kept"), call("read", 1, title=title)], say("ok")]

    await new_chat(**options).ask("go")

    assert (results(model.requests[1]) == ["saved", "kept"]) == runs
    assert ("no note" in results(model.requests[1])[1]) != runs


async def test_a_stream_may_be_split_anywhere_and_hold_noise(new_chat, model):
    stream = (
        ': ping\r\n\r\ndata: {"choices": []}\r\n\r\ndata: {"choices": [{"delta": null}]}\r\n\r\n'
        'data:{"choices": [{"delta": {"content": "晴天",\r\ndata: "tool_calls": null}}]}\r\n\r\n'
        'data: {"choices": null, "usage": {}}\r\n\r\n'
    ).encode()
    whole = {"choices": [{"message": {"content": "at once"}}]}
    unended = b'data: {"choices": [{"delta": {"content": "no DONE"}, "finish_reason": "stop"}]}\n\n'
    model.script = [
        [bytes([byte]) for byte in stream],
        (200, "application/json", json.dumps(whole).encode()),
        (200, "text/event-stream", unended),
    ]
    chat = new_chat()

    assert [await chat.ask("go") for _ in range(3)] == ["晴天", "at once", "no DONE"]


HALF_A_CALL = f"data: {json.dumps({'choices': [{'delta': piece(0, 'a', 'notes_repeat')}]})}\n\n".encode()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ((401, "application/json", f'{{"error": "bad key {KEY}"}}'.encode()), "HTTP 401.*bad key"),
        ([*say("so far"), b'data: {"error": {"message": "overloaded"}}\n\n'], "overloaded"),
        ([b"data: <html>\n\n"], "not a chat completion"),
        ([{"content": ["no", "text"]}], "not a chat completion"),
        ((200, "application/json", b'{"error": "no such model"}'), "no such model"),
        ((200, "text/event-stream", HALF_A_CALL), "before it was complete"),
        ([HALF_A_CALL, b'data: {"choices": [{"finish_reason": "length"}]}\n\n'], "ran out of tokens"),
    ],
)
async def test_a_failed_reply_runs_nothing_and_leaves_no_trace(new_chat, model, reply, expected):
    events = []
    model.script = [reply, say("fine")]
    chat = new_chat(on_event=events.append)

    with pytest.raises(ChatError, match=expected) as raised:
        await chat.ask("first")
    await chat.ask("second")

    assert KEY not in str(raised.value)
    assert not any(isinstance(event, ToolCall) for event in events)
    assert model.requests[1]["messages"] == [{"role": "user", "content": "second"}]


async def test_an_api_that_is_down_is_named(new_chat):
    url = f"http://127.0.0.1:{free_port()}/v1"
    with pytest.raises(ChatError, match=url):
        await new_chat(base_url=url).ask("go")


async def test_a_local_server_gets_no_key(new_chat, model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    model.script = [say("ok")]
    assert await new_chat(api_key=None, base_url=f"{model.url}/chat/completions/").ask("go") == "ok"
    assert (model.requests[0]["key"], model.requests[0]["path"]) == (None, "/v1/chat/completions")


def test_without_the_extra_the_command_says_what_to_install(model):
    program = "import sys; sys.modules['openai'] = None; from mcpfleet.apps.cli import main; main()"
    args = ["chat", "-n", "agent", "--url", model.url, "--model", "m", "--base-url", model.url, "Hello"]
    done = subprocess.run([sys.executable, "-c", program, *args], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "Error: Chat needs the openai package: pip install 'mcpfleet[chat]'\n",
    )


async def test_rounds_and_history_are_bounded(new_chat, model):
    model.script = [[call("repeat", text="x", times=100_000)]] * 5

    with pytest.raises(ChatError, match="after 4 rounds"):
        await new_chat(max_rounds=4, max_history=2000).ask("go")

    assert [request.get("tool_choice") for request in model.requests] == [None] * 4 + ["none"]
    for request in model.requests[1:]:
        assert_paired(request["messages"])
        assert request["messages"][0]["content"] == "go"
        assert len(json.dumps(request["messages"])) < 2100
        assert results(request)[-1].endswith("[cut: 99000 more characters]")


@pytest.mark.parametrize("during", ["a call", "the answer"])
async def test_the_model_remembers_calls_after_an_interruption(new_chat, model, during):
    events, never = [], threading.Event()
    slow = call("repeat", 1, delay=100 if during == "a call" else 0)
    model.script = [[call("write", title="t", text="t"), slow], [*say("Well"), never]]
    chat = new_chat(yes=True, on_event=events.append)
    asking = asyncio.create_task(chat.ask("go"))
    await eventually_async(lambda: len(events) == (3 if during == "a call" else 5))
    asking.cancel()
    await asyncio.wait([asking])
    never.set()

    model.script = [say("ok")]
    await chat.ask("and?")

    assert_paired(model.requests[-1]["messages"])
    written, other = results(model.requests[-1])
    assert (written, "interrupted" in other) == ("saved", during == "a call")


def test_the_sdk_keeps_a_conversation_in_the_list_that_it_is_given(agent, model, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(agent.cluster.kubeconfig))
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_MODEL", "m")
    model.script = [[call("write", title="sdk", text="t")], say("Saved"), say("Yes"), say("No")]
    context, history = MCPStore.setup_store().for_agent(agent.name), []

    assert context.chat("save", history=history, approve=lambda call: call.service == "notes") == "Saved"
    assert asyncio.run(context.chat_async("did you?", history=history)) == "Yes"
    assert context.chat("remember?") == "No"

    assert [results(request) for request in model.requests] == [[], ["saved"], ["saved"], []]


async def test_with_too_many_tools_the_model_searches_and_the_user_is_asked_about_the_real_tool(
    new_chat, model, agent
):
    declared = [{"name": f"filler{number}"} for number in range(130)]
    agent.apply("many", {"url": agent.get("notes")["spec"]["url"], "tools": {"declared": declared}})
    agent.wait("many")
    asked = []
    model.script = [
        [piece(0, "a", "search_tools", '{"query": "notes_repeat", "limit": 1}')],
        [piece(0, "b", "call_tool", '{"name": "notes_repeat", "arguments": {"text": "x", "times": 2}}')],
        [piece(0, "c", "call_tool", '{"name": "many_filler1"}')],
        say("Done"),
    ]
    try:
        await new_chat(approve=lambda call: asked.append(call.name)).ask("go")
    finally:
        agent.delete("many")
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["search_tools", "call_tool"]
    found, repeated, refused = [
        it["content"] for it in model.requests[-1]["messages"] if it["role"] == "tool"
    ]
    assert [tool["name"] for tool in json.loads(found)] == ["notes_repeat"] and repeated == "xx"
    assert "did not allow" in refused and asked == ["many_filler1"]
