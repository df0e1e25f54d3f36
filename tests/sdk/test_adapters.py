"""Tools in the shapes of the real openai and langchain packages."""

import json
import re
import sys

import httpx2
import pytest
from pydantic import TypeAdapter

from tests.sdk.scripted import tool


def test_the_openai_client_sends_the_tools_and_its_answer_can_be_called(agent, serve, refusing):
    import openai
    from openai.types.chat import ChatCompletionFunctionToolParam

    bare = {"name": "no arguments!", "inputSchema": {"type": "object"}}
    script = serve("天气", tool("now", "The weather.", query={"type": "string"}), bare)
    tools = agent.for_openai().list_tools()
    assert TypeAdapter(list[ChatCompletionFunctionToolParam]).validate_python(tools) == tools
    assert all(re.fullmatch(r"[\w-]{1,64}", each["function"]["name"], re.ASCII) for each in tools)
    assert all("properties" in each["function"]["parameters"] for each in tools)

    def model(request):
        """Calls every tool that it is offered."""
        functions = [each["function"] for each in json.loads(request.content)["tools"]]
        calls = [
            {"id": "1", "type": "function", "function": {"name": each["name"], "arguments": "{}"}}
            for each in functions
        ]
        return httpx2.Response(
            200, json={"choices": [{"message": {"role": "assistant", "tool_calls": calls}}]}
        )

    http = httpx2.Client(transport=httpx2.MockTransport(model))
    client = openai.OpenAI(api_key="none", base_url=refusing, http_client=http)
    reply = client.chat.completions.create(model="any", messages=[], tools=tools).choices[0].message
    for call in reply.tool_calls:
        agent.call_tool(call.function.name, json.loads(call.function.arguments))
    assert sorted(script.calls) == ["no arguments!", "now"]


async def test_langchain_tools(agent, serve):
    from langchain_core.utils.function_calling import convert_to_openai_tool

    # LangChain has its own uses for these names.
    awkward = {name: {"type": "string"} for name in ("config", "callbacks", "run_manager", "self")}
    script = serve("maps", tool("route", "Finds a way.", **awkward), "broken")
    script.replies["broken"] = {"result": {"isError": True, "content": [{"type": "text", "text": "No road"}]}}
    agent.find_tool("route").set_redirect(True)
    broken, route = agent.for_langchain().list_tools()

    assert (route.name, route.return_direct, broken.return_direct) == ("maps_route", True, False)
    assert convert_to_openai_tool(route) == agent.for_openai().list_tools()[1]
    arguments = dict.fromkeys(awkward, "mine")
    assert json.loads(route.invoke(arguments)) == json.loads(await route.ainvoke(arguments)) == arguments
    message = await broken.ainvoke({"type": "tool_call", "id": "1", "name": broken.name, "args": {}})
    assert (message.status, message.content) == ("error", "No road")


def test_without_langchain_the_error_says_what_to_install(agent, monkeypatch):
    monkeypatch.delitem(sys.modules, "mcpfleet.sdk._langchain", raising=False)
    monkeypatch.setitem(sys.modules, "langchain_core.tools", None)
    with pytest.raises(ImportError, match="pip install langchain-core"):
        agent.for_langchain()
