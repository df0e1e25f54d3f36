"""A conversation in which a model may call an agent's tools."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from mcpfleet.api.search_tools import CALL_TOOL, DEFAULT_RESULTS, SEARCH_TOOLS
from mcpfleet.sdk._chat.history import Turn, trim
from mcpfleet.sdk._chat.reply import ChatMessage, ModelReply, RequestedCall
from mcpfleet.sdk._client.client import FleetClient
from mcpfleet.sdk.errors import ChatError, McpFleetError
from mcpfleet.sdk.results import ToolInfo, ToolResult, block_text

MAX_ROUNDS = 10
MAX_TOOLS = 128
"""OpenAI refuses more. Past it, the model gets search_tools and call_tool."""
MAX_HISTORY = 120_000
"""Characters, which is about 30,000 tokens."""


@dataclass(frozen=True)
class Text:
    """A piece of the answer."""

    text: str


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    service: str | None
    """None when the agent has no such tool, and for a search."""
    arguments: dict[str, Any] | None
    """None when the model sent something other than a JSON object."""


@dataclass(frozen=True)
class ToolOutcome:
    call: ToolCall
    text: str
    is_error: bool


Event = Text | Reasoning | ToolCall | ToolOutcome


class Chat:
    """Calls a tool that is not marked read-only only with `yes`, or when `approve` says so."""

    def __init__(
        self,
        client: FleetClient,
        agent: str,
        *,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        system: str | None = None,
        yes: bool = False,
        approve: Callable[[ToolCall], bool | Awaitable[bool]] = lambda call: False,
        on_event: Callable[[Event], object] = lambda event: None,
        max_rounds: int = MAX_ROUNDS,
        max_history: int = MAX_HISTORY,
        history: list[Turn] | None = None,
    ) -> None:
        try:
            from mcpfleet.sdk._chat.model import ChatModel
        except ImportError as error:
            raise ChatError("Chat needs the openai package: pip install 'mcpfleet[chat]'") from error
        self._client = client
        self._agent = agent
        self._model = ChatModel(model, base_url, api_key, extra_body or {})
        self._system = [{"role": "system", "content": system}] if system else []
        self._approve = (lambda call: True) if yes else approve
        self._on_event = on_event
        self._max_rounds = max_rounds
        self._max_history = max_history
        self._turns = [] if history is None else history

    def clear(self) -> None:
        self._turns.clear()

    async def tools(self) -> list[ToolInfo]:
        return await self._client.list_tools(self._agent)

    async def ask(self, question: str) -> str:
        tools = {tool.name: tool for tool in await self.tools()}
        turn = Turn({"role": "user", "content": question})
        self._turns.append(turn)
        try:
            return await self._answer(turn, tools)
        except BaseException:
            # The model must remember calls that ran; a question that led to none is forgotten.
            if turn.rounds:
                turn.rounds.append([{"role": "assistant", "content": "(The answer was interrupted.)"}])
            else:
                self._turns.pop()
            raise

    async def _answer(self, turn: Turn, tools: Mapping[str, ToolInfo]) -> str:
        searching = (ToolInfo(each["name"], "", "", each) for each in (SEARCH_TOOLS, CALL_TOOL))
        offered = searching if len(tools) > MAX_TOOLS else tools.values()
        offer = {"tools": [tool.to_openai() for tool in offered]} if tools else {}
        for rounds_left in range(self._max_rounds, -1, -1):
            reply = await self._reply(offer | ({"tool_choice": "none"} if tools and not rounds_left else {}))
            calls = reply.calls()
            if not calls:
                turn.rounds.append([reply.message()])
                return reply.text
            if reply.finish_reason == "length":
                raise ChatError("The model ran out of tokens in the middle of a tool call. Nothing was run.")
            if rounds_left:
                await self._run_round(turn, reply.message(), calls, tools)
        raise ChatError(f"The model still wants tools after {self._max_rounds} rounds: see --max-rounds.")

    async def _reply(self, request: Mapping[str, Any]) -> ModelReply:
        trim(self._turns, self._max_history)
        messages = [*self._system, *(message for turn in self._turns for message in turn.messages)]
        reply = ModelReply()
        async with aclosing(self._model.stream(reply, {"messages": messages, **request})) as pieces:
            async for reasoning, text in pieces:
                if reasoning:
                    self._on_event(Reasoning(reasoning))
                if text:
                    self._on_event(Text(text))
        return reply

    async def _run_round(
        self, turn: Turn, request: ChatMessage, calls: list[RequestedCall], tools: Mapping[str, ToolInfo]
    ) -> None:
        # Every call has a result from the start, so an interruption leaves a history that the API accepts.
        unknown = "Error: interrupted by the user. This call may or may not have run."
        results = [{"role": "tool", "tool_call_id": call.id, "content": unknown} for call in calls]
        turn.rounds.append([request, *results])
        share = self._max_history // (2 * len(calls))

        async def run(call: RequestedCall, result: ChatMessage) -> None:
            outcome = await self._call(call, tools)
            self._on_event(outcome)
            cut = f"\n[cut: {len(outcome.text) - share} more characters]" if len(outcome.text) > share else ""
            result["content"] = ("Error: " if outcome.is_error else "") + outcome.text[:share] + cut

        if all(call.name in tools and tools[call.name].read_only for call in calls):
            await asyncio.gather(*map(run, calls, results))
        else:  # Their order may matter.
            for call, result in zip(calls, results, strict=True):
                await run(call, result)

    async def _call(self, call: RequestedCall, tools: Mapping[str, ToolInfo]) -> ToolOutcome:
        name, arguments = call.name, call.arguments
        if len(tools) > MAX_TOOLS and arguments is not None:
            if name == SEARCH_TOOLS["name"]:
                return await self._search(ToolCall(name, None, arguments))
            if name == CALL_TOOL["name"]:  # The user is asked about the tool that it carries.
                name, carried = str(arguments.get("name")), arguments.get("arguments") or {}
                arguments = carried if isinstance(carried, dict) else None
        tool = tools.get(name)
        shown = ToolCall(name, tool.service if tool else None, arguments)
        self._on_event(shown)
        if tool is None:
            near = ", ".join(get_close_matches(name, tools)) or "none"
            return ToolOutcome(shown, f"There is no tool named {name!r}. Similar names: {near}.", True)
        if shown.arguments is None:
            return ToolOutcome(
                shown, f"The arguments are not a JSON object: {call.argument_text[:500]}", True
            )
        if not tool.read_only:
            approved = self._approve(shown)
            if not (await approved if inspect.isawaitable(approved) else approved):
                return ToolOutcome(shown, "The user did not allow this call, so it did not run.", True)
        try:
            result = await self._client.call_tool(self._agent, tool.name, shown.arguments)
        except McpFleetError as error:
            return ToolOutcome(shown, str(error), True)
        return ToolOutcome(shown, _text_of(result), result.is_error)

    async def _search(self, call: ToolCall) -> ToolOutcome:
        self._on_event(call)
        given = call.arguments or {}
        try:
            query, limit = str(given.get("query", "")), given.get("limit") or DEFAULT_RESULTS
            found = await self._client.search_tools(self._agent, query, limit)
        except McpFleetError as error:
            return ToolOutcome(call, str(error), True)
        return ToolOutcome(call, json.dumps([tool.to_openai()["function"] for tool in found]), False)


def _text_of(result: ToolResult) -> str:
    others = [f"[{block.get('type')} left out]" for block in result.content if block_text(block) is None]
    return "\n".join(filter(None, [result.text_output, *others]))
