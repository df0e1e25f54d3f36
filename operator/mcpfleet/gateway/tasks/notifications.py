"""Carries a task's notifications to its caller's streams, on whichever replica they are open."""

from collections.abc import Callable
from functools import partial

import msgspec

from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.peers.forwarding import Forwarder, Sender
from mcpfleet.gateway.tasks.task import Task
from mcpfleet.protocol import tasks
from mcpfleet.protocol.messages import Fields, value
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.tasks import TaskSet

RELAYED = "notifications/mcpfleet/task"
"""From one replica to the others."""
MAX_BYTES = 512 << 10
_MESSAGES_PER_SECOND, _MESSAGE_BURST = 50, 200
_QUEUED = 16


class TaskEvent(msgspec.Struct):
    task_id: str
    service: str
    tool: str
    session: str | None
    """The legacy session that made the task."""
    method: str
    params: Fields
    """For a change of state, the whole task in the form of the extension."""


class TaskNotifications:
    def __init__(self, forwarder: Forwarder, deliver: Callable[[str, str, TaskEvent], None]) -> None:
        """`deliver` takes the namespace, the task's holder and the event, for this replica's streams."""
        self._forwarder = forwarder
        self._deliver = deliver
        self._limiter = KeyedRateLimiter(_MESSAGES_PER_SECOND, _MESSAGE_BURST)
        self._sending = TaskSet()
        self._queues: dict[Task, list[TaskEvent]] = {}

    def connect(self, task: Task, context: RequestContext) -> None:
        """`context` is the request that made the task. Nothing here keeps it, or its body, alive."""
        send = partial(self._send, task, Sender.of(context), context.session.id if context.session else None)
        token, related = context.meta.get("progressToken"), {"taskId": task.id}

        def on_message(method: str, params: Fields) -> None:
            if method == "notifications/progress":
                if token is None:
                    return
                params = params | {"progressToken": tasks.raw(token)}
            if self._limiter.admit(task.service.namespace):
                send(method, tasks.with_meta(params, tasks.RELATED_KEY, related))

        task.on_change = partial(send, tasks.MODERN_NOTIFICATION)
        if task.server and context.session:
            task.server.on_message = on_message

    def take(self, notification: RequestContext) -> None:
        if event := value(notification.params, "event", TaskEvent):
            self._deliver(notification.namespace, notification.holder, event)

    async def close(self) -> None:
        await self._sending.cancel()

    def _send(self, task: Task, sender: Sender, session: str | None, method: str, params: Fields) -> None:
        if sum(map(len, params.values())) > MAX_BYTES:
            params = {name: it for name, it in params.items() if name != "result"}
            if sum(map(len, params.values())) > MAX_BYTES:
                return
        event = TaskEvent(task.id, task.service.name, task.handle.tool, session, method, params)
        self._deliver(sender.namespace, task.holder, event)
        if task not in self._queues:
            self._sending.spawn(self._tell_peers(task, sender))
        queue = self._queues.setdefault(task, [])
        queue.append(event)
        del queue[:-_QUEUED]

    async def _tell_peers(self, task: Task, sender: Sender) -> None:
        """One at a time, so that a task's notifications keep their order."""
        try:
            while queue := self._queues[task]:
                await self._forwarder.notify_all(sender, RELAYED, {"event": queue.pop(0)})
        finally:
            del self._queues[task]
