"""Hands a legacy server's messages about a task to whoever follows that task, whatever stream they are on."""

import asyncio
from typing import Protocol

from mcpfleet.protocol import tasks
from mcpfleet.protocol.errors import INVALID_PARAMS, JsonRpcError
from mcpfleet.protocol.messages import Fields, value

_ABOUT_A_CALL = ("notifications/progress", "notifications/message", "notifications/elicitation/complete")
_REMEMBERED_TOKENS = 1000
_WAITS, _WAIT_SECONDS = 40, 0.05


class TaskListener(Protocol):
    def on_notification(self, method: str, params: Fields) -> None: ...

    async def ask(self, method: str, params: Fields) -> Fields: ...


class TaskListeners:
    def __init__(self) -> None:
        self.by_id: dict[str, TaskListener] = {}
        self._removed: asyncio.Event | None = None
        self._by_token: dict[int, str] = {}

    def remove(self, task_id: str) -> None:
        del self.by_id[task_id]
        if self._removed:
            self._removed.set()

    async def all_removed(self) -> None:
        while self.by_id:
            self._removed = asyncio.Event()
            await self._removed.wait()

    def created(self, request_id: int, result: Fields) -> None:
        """A request's id is also its progress token, which stays valid for as long as its task."""
        task_id = value(value(result, "task", Fields) or {}, "taskId", str)
        if task_id and len(task_id) <= tasks.MAX_ID_LENGTH:
            self._by_token[request_id] = task_id
            if len(self._by_token) > _REMEMBERED_TOKENS:
                del self._by_token[next(iter(self._by_token))]

    def take_notification(self, method: str, params: Fields, token: int | None) -> bool:
        """True if it is about a task. It then goes to that task's listener, or to nobody."""
        if method == tasks.LEGACY_NOTIFICATION:
            task_id = value(params, "taskId", str) or ""
        elif method in _ABOUT_A_CALL:
            task_id = self._by_token.get(token or 0) or tasks.related_id(params)
        else:
            return False
        if listener := self.by_id.get(task_id or ""):
            listener.on_notification(method, params)
        return task_id is not None

    async def ask(self, task_id: str, method: str, params: Fields) -> Fields:
        for _ in range(_WAITS):  # A server may ask before its reply has told us of the task.
            if listener := self.by_id.get(task_id):
                return await listener.ask(method, params)
            await asyncio.sleep(_WAIT_SECONDS)
        raise JsonRpcError(INVALID_PARAMS, "mcpfleet has no caller for this task.")
