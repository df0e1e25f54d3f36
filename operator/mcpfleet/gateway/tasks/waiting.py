"""Waits for a task's result, for a caller that does not poll, and puts the task's input requests to it."""

from collections.abc import Awaitable, Callable

from mcpfleet.gateway.pipeline.exchange import MAX_OPEN_INPUT_REQUESTS
from mcpfleet.gateway.tasks.server_tasks import ServerTask
from mcpfleet.protocol import input_requests, tasks
from mcpfleet.protocol.errors import INTERNAL_ERROR, JsonRpcError
from mcpfleet.protocol.messages import Fields, value
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet

Ask = Callable[[str, Fields], Awaitable[Fields]]


async def result_of(task: ServerTask, read: Callable[[], Awaitable[Fields]], ask: Ask) -> Fields:
    """What the tool call would have returned or raised. `read` gives the task's state."""
    asking, asked = TaskSet(), set[str]()
    try:
        while True:
            changed = task.changed
            state = await read()
            if tasks.status_of(state) in tasks.TERMINAL:
                return outcome_of(state)
            task.expect_result()
            for key, (method, params) in input_requests.requests_in(state).items():
                if key not in asked and len(asking) < MAX_OPEN_INPUT_REQUESTS:
                    asked.add(key)
                    asking.spawn(_answer(task, key, ask(method, params), asked))
            await task.pause(state, changed)
    finally:
        await asking.cancel()


async def _answer(task: ServerTask, key: str, asking: Awaitable[Fields], asked: set[str]) -> None:
    try:
        answer = await asking
    except JsonRpcError as error:
        answer = {input_requests.REFUSED: tasks.raw(error.body())}
    try:
        await task.update({key: answer})
    except (Failure, JsonRpcError):
        asked.discard(key)  # If the server still wants it, the caller is asked again.


def outcome_of(state: Fields) -> Fields:
    if (result := tasks.result_in(state)) is not None:
        return result
    if error := value(state, "error", dict):
        raise JsonRpcError.parse(error)
    raise JsonRpcError(INTERNAL_ERROR, f"The task has no result. Its status is {tasks.status_of(state)}.")
