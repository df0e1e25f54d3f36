"""The tasks that this replica follows. Each is polled until it ends, and forgotten after its TTL."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.pipeline.refusals import Denied
from mcpfleet.gateway.tasks.server_tasks import LONGEST_POLL, ServerTask
from mcpfleet.gateway.tasks.task import Task
from mcpfleet.protocol.errors import INVALID_PARAMS, JsonRpcError
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet

OPEN_PER_CALLER, TASKS_PER_AGENT = 100, 1000


class TaskRegistry:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._agents: dict[str, dict[str, Task]] = {}
        """By namespace and id, the oldest first."""
        self._following: dict[Task, asyncio.Task[None]] = {}
        self._running = TaskSet()

    def get(self, namespace: str, task_id: str) -> Task | None:
        return self._agents.get(namespace, {}).get(task_id)

    def of(self, namespace: str) -> Collection[Task]:
        return self._agents.get(namespace, {}).values()

    def check_room(self, namespace: str, account: str) -> None:
        """Raises `Denied` when this caller may not begin another task."""
        running = [task.account for task in self.of(namespace) if not task.finished]
        if running.count(account) >= OPEN_PER_CALLER or len(running) >= TASKS_PER_AGENT:
            limits = f"{OPEN_PER_CALLER} tasks running, and an agent {TASKS_PER_AGENT}"
            raise Denied("TooManyTasks", f"A caller may have {limits}. Wait for one, or cancel one.")

    def add(self, task: Task) -> None:
        namespace = task.service.namespace
        if len(known := self.of(namespace)) >= TASKS_PER_AGENT:
            # The account with the most pays, and first with a result that it has collected.
            held = Counter(each.account for each in known)
            if finished := [each for each in known if each.finished]:
                self._forget(min(finished, key=lambda it: (-held[it.account], not it.collected)))
        self._agents.setdefault(namespace, {})[task.id] = task
        self._following[task] = self._running.spawn(self._follow(task))

    async def close(self) -> None:
        await self._running.cancel()

    async def _follow(self, task: Task) -> None:
        try:
            if task.server:
                await self._poll(task, task.server)
            while self._lasts(task):
                _keep_server_up(task)
                if task.server and not task.needs_server:
                    await task.server.close()
                await asyncio.sleep(1 if task.is_open else min(task.expires - time.time(), LONGEST_POLL))
        finally:
            self._following.pop(task, None)
            self._forget(task)
            if task.server:
                await task.server.close()

    async def _poll(self, task: Task, server: ServerTask) -> None:
        """The longer a task runs, the less often it is polled."""
        began, changed = time.time(), server.changed
        while not task.finished and self._lasts(task):
            _keep_server_up(task)
            await server.pause(task.summary, changed, at_least=(time.time() - began) / 10)
            changed = server.changed
            try:
                with suppress(Failure):  # The server may come back with the task.
                    await task.state()
            except JsonRpcError as error:
                if error.code == INVALID_PARAMS:  # The server has forgotten it.
                    task.expires = 0

    def _lasts(self, task: Task) -> bool:
        service = self._fleet.get(task.service.desired.key)
        served = service and service.desired.uid == task.handle.uid and not service.backend.desired.suspended
        return bool(served) and not task.service.replaced and time.time() < task.expires

    def _forget(self, task: Task) -> None:
        known = self._agents.get(task.service.namespace, {})
        if known.get(task.id) is task:
            del known[task.id]
            if not known:
                del self._agents[task.service.namespace]
        task.release()
        if demand := task.service.backend.desired.demand:
            demand.drop(task.id)
        if following := self._following.pop(task, None):
            following.cancel()


def _keep_server_up(task: Task) -> None:
    """For a server that scales to zero."""
    if demand := task.service.backend.desired.demand:
        demand.keep(task.id, task.expires - time.time() if task.is_open else 0)
