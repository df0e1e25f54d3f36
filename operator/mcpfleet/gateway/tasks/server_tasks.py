"""A task at its server. Whatever the server's era, its state is read in the form of the tasks extension."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from mcpfleet.fleet.backends.base import Backend
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.pipeline.deadline import Overdue
from mcpfleet.gateway.pipeline.filter import Filter
from mcpfleet.protocol import input_requests, messages, tasks
from mcpfleet.protocol.errors import INVALID_REQUEST, JsonRpcError
from mcpfleet.protocol.headers import encode_value
from mcpfleet.protocol.messages import Fields, Params, value
from mcpfleet.protocol.tasks import raw
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.upstream.connection import Connection

_SHORTEST_POLL, _USUAL_POLL, LONGEST_POLL = 0.1, 1.0, 30.0


class TaskLost(Failure):
    def __init__(self) -> None:
        super().__init__("TaskLost", "The connection that held this task has ended. It may have run in part.")


@dataclass(frozen=True)
class Creator:
    """What a server is told of the caller that made a task."""

    account: str
    owner: object
    capabilities: dict[str, Any]
    budget: Budget


class ServerTask(ABC):
    """Its methods raise `Failure`, or the server's `JsonRpcError`. What they give has been masked."""

    on_message: Callable[[str, Fields], None] | None = None
    """Gets the task's progress and log messages."""

    def __init__(self, task_id: str, service: Service, creator: Creator) -> None:
        self.id = task_id
        self.service = service
        self.creator = creator
        self.changed = asyncio.Event()
        """Set, and replaced, when the state is known to have changed."""
        self._filter = Filter(service)
        self._flights: SingleFlight[Fields] = SingleFlight()

    async def state(self) -> Fields:
        """Callers that ask at the same time share one request."""
        return await self._flights.run("state", self._read)

    async def pause(self, state: Fields, since: asyncio.Event, at_least: float = 0) -> None:
        """Waits for the server's poll interval, or for a change. `since` is `changed` from before `state`."""
        seconds = (value(state, "pollIntervalMs", float) or 1000 * _USUAL_POLL) / 1000
        await asyncio.sleep(_SHORTEST_POLL)
        with suppress(TimeoutError):
            await within(since.wait(), min(max(seconds, at_least), LONGEST_POLL) - _SHORTEST_POLL)

    @abstractmethod
    async def update(self, answers: Mapping[str, Fields]) -> None: ...

    async def cancel(self) -> None:
        await self._request("tasks/cancel")
        self._note_change()

    def expect_result(self) -> None:  # noqa: B027
        """A caller has begun to wait for the result."""

    async def close(self) -> None:
        await self._flights.cancel()

    @abstractmethod
    async def _read(self) -> Fields: ...

    @abstractmethod
    async def _send(self, method: str, params: Params) -> Fields: ...

    async def _request(self, method: str, params: Params | None = None, timed: bool = True) -> Fields:
        seconds = self.service.settings.timeouts.call
        try:
            result = await within(
                self._send(method, {"taskId": self.id} | (params or {})), seconds if timed else None
            )
        except TimeoutError:
            raise Overdue(f"It did not answer {method} within {seconds:g} s.") from None
        except JsonRpcError as error:
            raise self._filter.error(error) from None
        self.creator.budget.check(sum(map(len, result.values())))
        return self._filter.params(result)

    def _note_change(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class ModernTask(ServerTask):
    def __init__(
        self, task_id: str, service: Service, creator: Creator, backend: Backend, bridged: bool
    ) -> None:
        super().__init__(task_id, service, creator)
        self._backend = backend
        self._bridged = bridged

    async def update(self, answers: Mapping[str, Fields]) -> None:
        if not self._bridged:  # The extension has no way to refuse an input request, but to cancel.
            answers = {
                key: {"action": raw("cancel")} if input_requests.REFUSED in answer else answer
                for key, answer in answers.items()
            }
        await self._request("tasks/update", {"inputResponses": answers})
        self._note_change()

    async def _read(self) -> Fields:
        return without_envelope(await self._request("tasks/get"))

    async def _send(self, method: str, params: Params) -> Fields:
        return await self._backend.call(_TaskRequest(self, method, params))


class _TaskRequest:
    """A `BackendCall` about a task."""

    deliveries = 0
    patience = 0.0

    def __init__(self, task: ServerTask, method: str, params: Params) -> None:
        creator = task.creator
        self.account, self.owner, self.budget = creator.account, creator.owner, creator.budget
        self.capabilities = tasks.with_extension(creator.capabilities)
        self.method, self.timeout = method, task.service.settings.timeouts.call
        self.deadline = monotonic() + self.timeout
        self._params: Params = params | {"_meta": {messages.CAPABILITIES_KEY: self.capabilities}}

    def prepare(self, connection: Connection) -> tuple[Params, Mapping[str, str]]:
        if not connection.transport.modern:
            raise TaskLost
        return self._params, {"Mcp-Name": encode_value(self._params["taskId"])}

    def on_notification(self, method: str, params: Fields) -> None:
        """The extension has no progress or log messages."""

    async def ask(self, method: str, params: Fields) -> Fields:
        raise JsonRpcError(INVALID_REQUEST, "A task's input requests belong in its state.")


def without_envelope(result: Fields) -> Fields:
    """A modern result as a bare task."""
    state = {name: member for name, member in result.items() if name != "resultType"}
    return tasks.with_meta(state, messages.SERVER_INFO_KEY, None)
