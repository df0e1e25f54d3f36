"""Kubernetes Events for changes of state, drifted tools and rules that match no tool.

Those over the rate limit are dropped.
"""

import asyncio
import logging
from datetime import UTC, datetime
from typing import NoReturn

from mcpfleet.api.names import State
from mcpfleet.controller.summary import DRIFT, Summary
from mcpfleet.fleet.desired import Key
from mcpfleet.fleet.status import UNMATCHED_RULES
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import KubeError
from mcpfleet.kube.kinds import EVENT, MCP_SERVICE, Object
from mcpfleet.observability.metrics import EVENTS
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter

log = logging.getLogger(__name__)

_TROUBLE = (State.WARNING, State.RECONNECTING, State.UNREACHABLE)
_MAX_MESSAGE = 1000


class Events:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._queue: asyncio.Queue[Object] = asyncio.Queue(200)
        # Each type has its own budget, so that good news never crowds out a warning.
        self._per_namespace = KeyedRateLimiter(per_second=0.5, burst=25)
        self._overall = KeyedRateLimiter(per_second=2, burst=50)

    def announce(self, key: Key, uid: str, before: Summary, status: Object) -> None:
        now = Summary.of(status)
        if now.state != before.state:
            reason = status.get("reason") or str(now.state).title()
            detail = next((it.message for it in now.conditions.values() if it.reason == reason), "")
            change = f"{before.state} -> {now.state}" if before.state else str(now.state)
            self.post(key, uid, now.state in _TROUBLE, reason, f"{change}: {detail}" if detail else change)
        drift, earlier = now.conditions.get(DRIFT), before.conditions.get(DRIFT)
        if drift and drift.status == "True" and (earlier is None or earlier[:3] != drift[:3]):
            self.post(key, uid, True, DRIFT, drift.message)
        rules, earlier = now.conditions.get("Accepted"), before.conditions.get("Accepted")
        if rules and rules.reason == UNMATCHED_RULES and (earlier is None or earlier[:3] != rules[:3]):
            self.post(key, uid, True, UNMATCHED_RULES, rules.message)

    def post(self, key: Key, uid: str, warning: bool, reason: str, message: str) -> None:
        namespace, name = key
        allowed = self._per_namespace.admit((namespace, warning)) and self._overall.admit(warning)
        if not allowed or self._queue.full():
            EVENTS.labels("dropped").inc()
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._queue.put_nowait(
            {
                "metadata": {"namespace": namespace, "generateName": f"{name}."},
                "involvedObject": MCP_SERVICE.typed({"namespace": namespace, "name": name, "uid": uid}),
                "type": "Warning" if warning else "Normal",
                "reason": reason,
                "message": message[:_MAX_MESSAGE],
                "source": {"component": "mcpfleet"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def run(self) -> NoReturn:
        while True:
            event = await self._queue.get()
            try:
                await self._kube.create(EVENT, event["metadata"]["namespace"], event)
                EVENTS.labels("ok").inc()
            except KubeError as error:
                EVENTS.labels("error").inc()
                log.debug("Cannot create an Event: %s", error)
