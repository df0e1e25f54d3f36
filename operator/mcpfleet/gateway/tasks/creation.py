"""A tool call that may become a task, whichever of the caller and the server asks for that."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mcpfleet.fleet.service import Service
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.pipeline.call import Call
from mcpfleet.gateway.pipeline.exchange import Exchange, ServerError
from mcpfleet.gateway.pipeline.links import Links
from mcpfleet.gateway.seal import Seal
from mcpfleet.gateway.tasks.legacy_task import LegacyTask
from mcpfleet.gateway.tasks.notifications import TaskNotifications
from mcpfleet.gateway.tasks.registry import TaskRegistry
from mcpfleet.gateway.tasks.server_tasks import Creator, ModernTask, ServerTask, without_envelope
from mcpfleet.gateway.tasks.task import LIFETIME, Task, TaskId
from mcpfleet.gateway.tasks.waiting import result_of
from mcpfleet.protocol import input_requests, messages, revisions, tasks
from mcpfleet.protocol.capabilities import relayed
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import Fields, Params, value
from mcpfleet.protocol.tasks import raw
from mcpfleet.runtime.budget import OverBudget
from mcpfleet.runtime.coalesced_timer import CoalescedTimer
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection
from mcpfleet.upstream.targets import HttpTarget

ANSWERED_TTL_MS = 600_000
"""For a legacy caller that asks for a task and gives no TTL, when the server answers at once."""


class TaskCreator:
    def __init__(
        self, registry: TaskRegistry, notifications: TaskNotifications, seal: Seal, replica: str
    ) -> None:
        self.registry = registry
        self.notifications = notifications
        self._seal = seal
        self._replica = replica

    def exchange(
        self,
        call: Call,
        level: str | None,
        trace: dict[str, Any] | None,
        timers: CoalescedTimer,
        links: Links,
    ) -> Exchange:
        """For a call in which a task is possible."""
        return _TaskExchange(self, call, level, trace, timers, links)

    def create(self, exchange: Exchange, server: ServerTask | None) -> Task:
        call, context = exchange.call, exchange.listener
        service = call.service
        portable = isinstance(server, ModernTask) and call.backend is service.backend
        portable_id = server.id if server and portable else None
        handle = TaskId(
            time.time() + LIFETIME,
            self._replica,
            service.name,
            service.desired.uid,
            call.route.key,
            portable_id,
        )
        return self._task(self._seal.close(handle, context.holder), handle, context, service, server)

    def adopt(self, task_id: str, handle: TaskId, context: RequestContext, service: Service) -> Task:
        """A modern server's task that no replica follows any longer."""
        assert handle.portable_id
        bridged = isinstance(target := service.backend.desired.target, HttpTarget) and target.bridged
        server = ModernTask(handle.portable_id, service, creator_of(context), service.backend, bridged)
        return self._task(task_id, handle, context, service, server)

    def _task(
        self,
        task_id: str,
        handle: TaskId,
        context: RequestContext,
        service: Service,
        server: ServerTask | None,
    ) -> Task:
        task = Task(task_id, handle, context.holder, context.account, service, context.charge.budget, server)
        self.notifications.connect(task, context)
        return task


def creator_of(context: RequestContext) -> Creator:
    return Creator(context.account, context.owner, relayed(context.capabilities), context.charge.budget)


class _TaskExchange(Exchange):
    """A caller that takes no tasks gets the result of one, within the call's time limit."""

    def __init__(self, creator: TaskCreator, call: Call, *rest: Any) -> None:
        super().__init__(call, *rest)
        context = call.context
        self._creator = creator
        self._asked_for = None if context.modern else context.decoded("task", dict)
        self._takes_task = (
            tasks.has_extension(context.capabilities) if context.modern else self._asked_for is not None
        )
        self._needs_extension = False
        self._sent_task = False

    def prepare(self, connection: Connection) -> tuple[Params, Mapping[str, str]]:
        params, headers = super().prepare(connection)
        call, offered = self.call, connection.server_info.capabilities
        support = call.service.listing.task_support.get(call.route.name) if call.route.kind else None
        wanted = self._asked_for if call.route.kind else call.context.meta.get(tasks.WANTED_KEY)
        if wanted is None and (support == "required" or (support and self._takes_task)):
            wanted = {}
        meta = {key: item for key, item in params["_meta"].items() if key != tasks.WANTED_KEY}
        params = params | {"_meta": meta}
        if (
            isinstance(wanted, dict)
            and "tasks" in offered
            and (connection.bridged or not connection.transport.modern)
        ):
            ttl = {"ttl": wanted["ttl"]} if type(wanted.get("ttl")) is int else {}
            if connection.bridged:
                meta[tasks.WANTED_KEY] = ttl
            else:
                params["task"], self._sent_task = ttl, True
        elif self._asked_for is None and not (
            tasks.has_extension(offered) and (self._takes_task or self._needs_extension)
        ):
            return params, headers
        self._creator.registry.check_room(call.service.namespace, self.account)
        meta[messages.CAPABILITIES_KEY] = tasks.with_extension(meta[messages.CAPABILITIES_KEY])
        return params, headers

    async def reply(self) -> Fields:
        try:
            result = await super().reply()
        except ServerError as error:
            if self._takes_task or not tasks.asks_for_extension(error):
                raise
            self._needs_extension = True  # The server has refused to run the call without it.
            result = await super().reply()
        if not (found := self._task_in(result)):
            answered = self._asked_for is not None and not input_requests.needs_input(result)
            return self._answered(result) if answered else result
        server, state = found
        if not self._takes_task:
            return await self._wait_for(server)
        task = self._creator.create(self, server)
        try:
            state = task.note(self.filter.params(state), seed=True)
        except Failure:
            await server.close()
            raise
        return self._hand_over(task, state)

    def _task_in(self, result: Fields) -> tuple[ServerTask, Fields] | None:
        assert self.connection
        call, connection = self.call, self.connection
        if modern := connection.transport.modern:
            state = without_envelope(result) if value(result, "resultType", str) == "task" else None
        else:
            state = value(result, "task", Fields) if self._sent_task else None
        if not state:
            return None
        task_id, creator = value(state, "taskId", str), creator_of(call.context)
        if not task_id or len(task_id) > tasks.MAX_ID_LENGTH:
            raise Failure("InvalidReply", f"A task needs a taskId of up to {tasks.MAX_ID_LENGTH} characters.")
        if modern:
            return ModernTask(task_id, call.service, creator, call.backend, connection.bridged), state
        meta = {"_meta": result["_meta"]} if "_meta" in result else {}
        state = tasks.with_meta(tasks.as_modern(state) | meta, tasks.RELATED_KEY, None)
        return LegacyTask(task_id, call.service, creator, connection), state

    def _answered(self, result: Fields) -> Fields:
        """A legacy caller that has asked for a task must get one, so the gateway keeps the result for it."""
        task, ttl = self._creator.create(self, None), (self._asked_for or {}).get("ttl")
        state = task.note(
            {"status": raw("working"), "ttlMs": raw(ttl if type(ttl) is int else ANSWERED_TTL_MS)}, seed=True
        )
        shown = revisions.for_legacy(self.filter.result(result))
        task.note({"status": raw("completed"), "result": raw(shown)})
        if task.needs_server:
            raise OverBudget
        return self._hand_over(task, state)

    def _hand_over(self, task: Task, state: Fields) -> Fields:
        self._creator.registry.add(task)
        if self.listener.modern:
            return state | {"resultType": raw("task")}
        legacy = tasks.as_legacy(state)
        meta = {"_meta": legacy.pop("_meta")} if "_meta" in legacy else {}
        return {"task": raw(legacy)} | meta

    async def _wait_for(self, server: ServerTask) -> Fields:
        server.on_message = self.on_notification
        try:
            return await result_of(server, server.state, self.ask)
        except asyncio.CancelledError:
            assert self.connection
            self.connection.transport.spawn(_cancel(server))
            raise
        except JsonRpcError as error:
            raise ServerError(error.code, error.message, error.data) from None
        finally:
            await server.close()


async def _cancel(server: ServerTask) -> None:
    with suppress(Failure, JsonRpcError):
        await server.cancel()
