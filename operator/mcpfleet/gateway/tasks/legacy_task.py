"""A task at a server of the legacy era, whose result and input requests come apart from its state."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from mcpfleet.fleet.service import Service
from mcpfleet.gateway.pipeline.deadline import Overdue
from mcpfleet.gateway.pipeline.exchange import MAX_OPEN_INPUT_REQUESTS, InputRequest
from mcpfleet.gateway.tasks.server_tasks import Creator, ServerTask, TaskLost
from mcpfleet.protocol import input_requests, tasks
from mcpfleet.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    JsonRpcError,
    SessionLost,
)
from mcpfleet.protocol.messages import Fields, Params
from mcpfleet.protocol.tasks import raw, status_of
from mcpfleet.runtime.deadline import within
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection


class LegacyTask(ServerTask):
    """It lives on one connection, which it keeps open. Another could use its id for another's task."""

    def __init__(self, task_id: str, service: Service, creator: Creator, connection: Connection) -> None:
        super().__init__(task_id, service, creator)
        self._transport = connection.transport
        if task_id in self._transport.tasks.by_id:
            raise Failure("InvalidReply", "The server gave two tasks the same id.")
        self._transport.tasks.by_id[task_id] = self
        self._asked: dict[str, InputRequest] = {}
        self._keys = map(str, count(1))
        self._fetching: asyncio.Task[Fields] | None = None

    async def update(self, answers: Mapping[str, Fields]) -> None:
        for key, answer in answers.items():
            if (request := self._asked.get(key)) and not request.answer.done():
                # The answer may name the task, by an id that only the caller knows.
                given = tasks.with_meta(answer, tasks.RELATED_KEY, {"taskId": self.id})
                request.answer.set_result(input_requests.refusal_in(answer) or given)
        self._note_change()

    def expect_result(self) -> None:
        self._fetch_result()

    async def close(self) -> None:
        if self._transport.tasks.by_id.get(self.id) is self:
            self._transport.tasks.remove(self.id)
        for request in self._asked.values():
            if not request.answer.done():
                request.answer.set_result(JsonRpcError(INTERNAL_ERROR, "The task has ended."))
        await super().close()
        self._fetching = None

    async def _read(self) -> Fields:
        try:
            state = tasks.as_modern(await self._request("tasks/get"))
        except JsonRpcError as error:
            if error.code != INVALID_PARAMS or not self._fetching:
                raise
            # A server may forget a task as soon as it has given the result.
            outcome = await self._result_in_time()
            return {"status": raw("failed" if "error" in outcome else "completed")} | outcome
        status = status_of(state)
        if status in ("completed", "failed"):
            outcome = await self._result_in_time()
            state = state | outcome | {"status": raw("failed" if "error" in outcome else "completed")}
            return tasks.with_meta(state, tasks.STATUS_KEY, status) if _differs(state, status) else state
        if status == "cancelled":
            return state
        if status == "input_required":
            self._fetch_result()  # The server holds its input requests back until then.
        wanted = {
            key: {"method": it.method, "params": it.params}
            for key, it in self._asked.items()
            if not it.answer.done()
        }
        if wanted:
            return state | {"status": raw("input_required"), "inputRequests": raw(wanted)}
        return state | {"status": raw("working")}

    async def _result_in_time(self) -> Fields:
        seconds = self.service.settings.timeouts.call
        try:
            return await within(asyncio.shield(self._fetch_result()), seconds)
        except TimeoutError:
            raise Overdue(f"It did not give the task's result within {seconds:g} s.") from None

    def _fetch_result(self) -> asyncio.Task[Fields]:
        """One `tasks/result` serves every reader, unless it fails on the way."""
        last = self._fetching
        if not last or (last.done() and (last.cancelled() or last.exception())):
            last = self._fetching = self._flights.start("result", self._outcome)
        return last

    async def _outcome(self) -> Fields:
        try:
            result = await self._request("tasks/result", timed=False)
        except JsonRpcError as error:
            outcome = {"error": raw(error.body())}
        else:
            outcome = {"result": raw(tasks.with_meta(result, tasks.RELATED_KEY, None))}
        self._note_change()
        return outcome

    async def _send(self, method: str, params: Params) -> Fields:
        try:
            return await self._transport.request(method, params)
        except Failure as failure:
            if isinstance(failure, SessionLost) or self._transport.failure:
                raise TaskLost from None
            raise

    # The transport's TaskListener.

    def on_notification(self, method: str, params: Fields) -> None:
        if method == tasks.LEGACY_NOTIFICATION:
            self._note_change()
        elif self.on_message:
            with suppress(Failure):
                self.on_message(method, self._filter.params(params))

    async def ask(self, method: str, params: Fields) -> Fields:
        input_requests.require(self.creator.capabilities, method, params)
        if len(self._asked) >= MAX_OPEN_INPUT_REQUESTS:
            raise JsonRpcError(INVALID_REQUEST, "This task can take no further input request.")
        try:
            params = tasks.with_meta(self._filter.params(params), tasks.RELATED_KEY, None)
            self.creator.budget.check(size := sum(map(len, params.values())))
        except Failure as failure:
            raise JsonRpcError(INVALID_REQUEST, failure.message) from None
        key = next(self._keys)
        request = self._asked[key] = InputRequest(method, params, asyncio.get_running_loop().create_future())
        self._note_change()
        try:
            with self.creator.budget.sending(size):
                answer = await request.answer
        finally:
            del self._asked[key]
        if isinstance(answer, JsonRpcError):
            raise answer
        return answer


def _differs(state: Fields, status: str | None) -> bool:
    """Whether a legacy caller would be given another status than the server's own."""
    return status_of(tasks.as_legacy(state)) != status
