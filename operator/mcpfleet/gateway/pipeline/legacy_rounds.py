"""Answers a modern server's `input_required` here: we ask the caller, and repeat the request.

A legacy caller cannot repeat it, and an approved call must not be repeatable by its caller.
"""

import asyncio
from contextlib import suppress
from typing import Any, Protocol

from msgspec import Raw

from mcpfleet.fleet.backends.base import BackendCall, headers_for_a_bridge
from mcpfleet.protocol import input_requests
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import Fields, Params
from mcpfleet.protocol.versions import LEGACY_VERSIONS
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection

MAX_ROUNDS = 64
_WITHDRAW_SECONDS = 5


class Repeatable(BackendCall, Protocol):
    connection: Connection | None

    @property
    def capabilities(self) -> dict[str, Any]: ...

    async def retry(self, answers: Params, state: Raw | None) -> Fields: ...


async def complete(result: Fields, call: Repeatable) -> Fields:
    for round_ in range(MAX_ROUNDS):
        if not input_requests.needs_input(result):
            return result
        wanted = input_requests.requests_in(result)
        for method, params in wanted.values():
            input_requests.require(call.capabilities, method, params)
        try:
            answers = {key: await _answer(call, *request) for key, request in wanted.items()}
        except asyncio.CancelledError:
            if (bridge := _bridge_holding(call)) and "requestState" in result:
                bridge.transport.spawn(_withdraw(bridge, call, result["requestState"]))
            raise
        if not wanted:
            await asyncio.sleep(backoff(round_ + 1, 20) / 10)
        result = await call.retry(answers, result.get("requestState"))
    raise Failure("TooManyQuestions", f"It still wanted input after {MAX_ROUNDS} rounds.")


def _bridge_holding(call: Repeatable) -> Connection | None:
    """The connection, if it is to a bridge that holds a legacy server's call open while the server asks."""
    connection = call.connection
    held = connection and connection.bridged and connection.server_info.version in LEGACY_VERSIONS
    return connection if held else None


async def _answer(call: Repeatable, method: str, params: Fields) -> Params:
    try:
        return await call.ask(method, params)
    except JsonRpcError as error:
        if not _bridge_holding(call):
            raise
        return {input_requests.REFUSED: error.body()}


async def _withdraw(bridge: Connection, call: Repeatable, state: Raw) -> None:
    """Tells the bridge that the caller has left, so that it cancels the server's call."""
    with suppress(Failure, JsonRpcError, TimeoutError):
        sent, headers = call.prepare(bridge)
        params = {key: sent[key] for key in sent.keys() & {"name", "uri"}}
        params |= {"requestState": state, "_meta": {input_requests.WITHDRAWN: True}}
        headers = {**headers, **headers_for_a_bridge(call)}
        await within(bridge.transport.request(call.method, params, headers), _WITHDRAW_SECONDS)
