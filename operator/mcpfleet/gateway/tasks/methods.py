"""`tasks/get`, `tasks/result`, `tasks/update`, `tasks/cancel` and `tasks/list`, in both eras."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext, invalid
from mcpfleet.gateway.peers.forwarding import PeerGone
from mcpfleet.gateway.pipeline import refusals
from mcpfleet.gateway.pipeline.call import Cancelled, Outcome, Refusal, Result
from mcpfleet.gateway.pipeline.exchange import InputRequest
from mcpfleet.gateway.pipeline.links import may_have_links
from mcpfleet.gateway.pipeline.pipeline import PipelineParts
from mcpfleet.gateway.pipeline.route import Route
from mcpfleet.gateway.seal import Seal
from mcpfleet.gateway.tasks.creation import TaskCreator
from mcpfleet.gateway.tasks.task import Task, TaskId
from mcpfleet.gateway.tasks.waiting import outcome_of, result_of
from mcpfleet.net.http_request import Response
from mcpfleet.protocol import input_requests, tasks
from mcpfleet.protocol.errors import INVALID_PARAMS, JsonRpcError
from mcpfleet.protocol.messages import Fields, Params, value
from mcpfleet.protocol.tasks import raw, status_of
from mcpfleet.runtime.failure import Failure

LEGACY_METHODS = ("tasks/get", "tasks/result", "tasks/cancel")
MODERN_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")
_FORWARD_SECONDS = 30
_UNKNOWN = "There is no such task. It is not this caller's, has expired, or was lost with its connection."


class TaskMethods:
    def __init__(self, creator: TaskCreator, parts: PipelineParts, seal: Seal) -> None:
        self.notifications = creator.notifications
        self._creator = creator
        self._registry = creator.registry
        self._peers, self._dispatcher, self._recorder = parts.peers, parts.dispatcher, parts.recorder
        self._seal = seal
        self._handlers: dict[str, Callable[[RequestContext, Task], Awaitable[Fields]]] = {
            "tasks/get": self._get,
            "tasks/result": self._result,
            "tasks/update": self._update,
            "tasks/cancel": self._cancel,
        }

    async def serve(self, context: RequestContext) -> Params | Response:
        """A request about one task. The replica that follows the task answers it."""
        if context.modern:
            tasks.require_extension(context.capabilities)
        began, task_id = monotonic(), context.text("taskId")
        handle, service = self._open(context, task_id)
        outcome: Outcome | None = Cancelled()
        context.recorded = True
        try:
            task = self._registry.get(context.namespace, task_id)
            if not task and handle.replica != self._peers.own:
                with suppress(PeerGone):
                    response = await self._peers.forwarder.forward(context, handle.replica, _FORWARD_SECONDS)
                    outcome = None
                    return response
            task = task or await self._adopt(context, task_id, handle, service)
            outcome = Result(result := await self._handlers[context.method](context, task))
            return result
        except JsonRpcError as error:
            outcome = Refusal(error, from_server=error.code != INVALID_PARAMS)
            raise
        except Failure as failure:
            outcome = Refusal(failure)
            raise refusals.error_for(
                service, failure, context.method in ("tasks/update", "tasks/cancel")
            ) from None
        finally:
            if outcome:
                self._recorder.record(context, Route(service, None, handle.tool), began, None, outcome, None)

    async def list(self, context: RequestContext) -> Params:
        """The caller's tasks on every replica, as they were last seen."""
        if value(context.params, "cursor"):
            raise invalid("Lists come whole here, so no cursor is valid.")
        found: dict[str | None, Fields] = {}
        for answer in await self._peers.forwarder.ask_all(context):
            found |= {value(each, "taskId", str): each for each in value(answer, "tasks", list[Fields]) or ()}
        for task in self._registry.of(context.namespace):
            if task.holder == context.holder and _service_of(context, task.handle):
                found[task.id] = tasks.as_legacy(task.summary | {"taskId": raw(task.id)})
        return {"tasks": [*found.values()]}

    async def followed(self, context: RequestContext, task_ids: frozenset[str]) -> frozenset[str]:
        """Those of `task_ids` whose notifications this caller can get."""
        tasks.require_extension(context.capabilities)
        live, agreed = await self._peers.forwarder.peers(), set()
        for task_id in task_ids:
            with suppress(JsonRpcError, Failure):
                handle, service = self._open(context, task_id)
                if not self._registry.get(context.namespace, task_id) and handle.replica not in live:
                    await self._adopt(context, task_id, handle, service)
                agreed.add(task_id)
        return frozenset(agreed)

    def _open(self, context: RequestContext, task_id: str) -> tuple[TaskId, Service]:
        handle = self._seal.open(TaskId, task_id, context.holder)
        if not handle or not (service := _service_of(context, handle)):
            raise invalid(_UNKNOWN)
        return handle, service

    async def _adopt(self, context: RequestContext, task_id: str, handle: TaskId, service: Service) -> Task:
        if not handle.portable_id:
            raise invalid(_UNKNOWN)
        task = self._creator.adopt(task_id, handle, context, service)
        await task.state()
        if known := self._registry.get(context.namespace, task_id):  # Another request was quicker.
            task.release()
            return known
        self._registry.add(task)
        return task

    async def _get(self, context: RequestContext, task: Task) -> Fields:
        state = await task.state()
        if not context.modern:
            return tasks.as_legacy(state)
        task.collected = task.finished
        result = tasks.result_in(state)
        if result and may_have_links(result):
            return state | {
                "result": raw(await self._dispatcher.links.readable(result, context, task.service))
            }
        return state

    async def _result(self, context: RequestContext, task: Task) -> Fields:
        related = {"taskId": task.id}

        async def ask(method: str, params: Fields) -> Fields:
            input_requests.require(context.capabilities, method, params)
            future = asyncio.get_running_loop().create_future()
            request = InputRequest(method, tasks.with_meta(params, tasks.RELATED_KEY, related), future)
            self._dispatcher.put_on_the_stream(context, request)
            answer = await request.answer
            if isinstance(answer, JsonRpcError):
                raise answer
            return tasks.with_meta(answer, tasks.RELATED_KEY, None)

        try:
            result = (
                await result_of(task.server, task.state, ask)
                if task.server
                else outcome_of(await task.state())
            )
        finally:
            task.collected = task.finished
        if may_have_links(result):
            result = await self._dispatcher.links.readable(result, context, task.service)
        return tasks.with_meta(result, tasks.RELATED_KEY, related)

    async def _update(self, context: RequestContext, task: Task) -> Fields:
        answers = value(context.params, "inputResponses", dict[str, Fields])
        if answers is None:
            raise invalid("tasks/update needs params.inputResponses, an object of answers.")
        if task.server and not task.finished:
            await task.server.update(answers)
        return {}

    async def _cancel(self, context: RequestContext, task: Task) -> Fields:
        if not context.modern and status_of(await task.state()) in tasks.TERMINAL:
            raise invalid("The task has ended, so it cannot be cancelled.")
        if task.server and not task.finished:
            try:
                await task.server.cancel()
            except JsonRpcError:
                # A legacy server refuses for a task that has just ended, which the extension acknowledges.
                if not context.modern or status_of(await task.state()) not in tasks.TERMINAL:
                    raise
        if context.modern:
            return {}
        # The legacy era wants the task cancelled by now, and the extension lets a server take its time.
        state = await task.state()
        if status_of(state) not in tasks.TERMINAL:
            state = task.note(task.summary | {"status": raw("cancelled")})
        return tasks.as_legacy(state)


def _service_of(context: RequestContext, handle: TaskId) -> Service | None:
    """A task is shown only while its caller could still call its tool."""
    service = context.directory.get(handle.service)
    allowed = (
        service and service.desired.uid == handle.uid and context.directory.may_call(service, handle.tool)
    )
    return service if allowed else None
