"""`notifications/cancelled`, with which a legacy caller ends a call of its session."""

import asyncio
from typing import Any

from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.peers.peers import Peers
from mcpfleet.gateway.pipeline.call import Call
from mcpfleet.protocol.messages import value


class Cancellations:
    """Without a session, nothing tells one caller's request 1 from another's, so none can be cancelled."""

    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._calls: dict[tuple[str, object], tuple[Call, asyncio.Task[Any] | None]] = {}
        self._cancelled: set[RequestContext] = set()

    def add(self, call: Call) -> None:
        """The call runs in the current task."""
        self._calls[_key(call.context, call.context.message.id)] = call, asyncio.current_task()

    def remove(self, context: RequestContext) -> None:
        key = _key(context, context.message.id)
        if key in self._calls and self._calls[key][0].context is context:  # A caller may repeat an id.
            del self._calls[key]
        self._cancelled.discard(context)

    async def cancel(self, notification: RequestContext) -> None:
        if not notification.session:
            return
        key = _key(notification, value(notification.params, "requestId", int | str | float))
        call, task = self._calls.get(key, (None, None))
        if not call or not task or call.forwarded:
            await self._peers.forwarder.tell_all(notification)
        elif call.context not in self._cancelled:
            self._cancelled.add(call.context)
            task.cancel()

    def caused_this(self, context: RequestContext) -> bool:
        """For a task that was just cancelled. True when it may go on, to end the response."""
        task = asyncio.current_task()
        return context in self._cancelled and task is not None and task.uncancel() == 0


def _key(context: RequestContext, request_id: object) -> tuple[str, object]:
    assert context.session
    return context.session.id, request_id
