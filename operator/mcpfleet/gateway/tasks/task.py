"""A task as its caller knows it: the sealed id, the last known state, and the result while that is kept."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from mcpfleet.fleet.service import Service
from mcpfleet.gateway.seal import Sealed
from mcpfleet.gateway.tasks.server_tasks import ServerTask, TaskLost
from mcpfleet.protocol import tasks
from mcpfleet.protocol.errors import INTERNAL_ERROR, JsonRpcError
from mcpfleet.protocol.messages import Fields, encode, value
from mcpfleet.protocol.tasks import raw, status_of
from mcpfleet.runtime.budget import MIB, Budget
from mcpfleet.runtime.failure import Failure

LIFETIME = 7 * 24 * 3600
KEEP_RESULTS_BELOW = 48 * MIB
"""A result is kept only while its namespace holds less than this."""
_SUMMARY = ("status", "statusMessage", "createdAt", "lastUpdatedAt", "ttlMs", "pollIntervalMs")
_MAX_SUMMARY_MEMBER = 2048
_GRACE_SECONDS = 60


class TaskId(Sealed):
    """The `taskId` that a caller holds. Only that caller can use it, at the endpoint that gave it."""

    replica: str
    service: str
    uid: str
    tool: str
    """The server's own name."""
    portable_id: str | None = None
    """The server's id, if any replica can ask the server for the task."""


class Task:
    def __init__(
        self,
        public_id: str,
        handle: TaskId,
        holder: str,
        account: str,
        service: Service,
        budget: Budget,
        server: ServerTask | None,
    ) -> None:
        """With no `server`, the tool has answered at once, and `note` must be given its result."""
        self.id, self.handle, self.holder, self.account = public_id, handle, holder, account
        self.service, self.server = service, server
        self.on_change: Callable[[Fields], None] | None = None
        now = raw(datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"))
        self.summary: Fields = {"status": raw("working"), "createdAt": now, "lastUpdatedAt": now}
        """The last known state, with the legacy era's status, for `tasks/list`."""
        self.finished = False
        self.collected = False
        """Whether its caller has been given the outcome."""
        self.expires = handle.expires
        self._began = time.time()
        self._budget: Budget | None = budget
        self._final: bytes | None = None
        self._seen = 0

    @property
    def is_open(self) -> bool:
        """Whether its caller would lose something if the server stopped now."""
        return not (self.finished and (self._final or self.collected))

    @property
    def needs_server(self) -> bool:
        return self._final is None

    async def state(self) -> Fields:
        """In the form of the extension. Raises `Failure` or `JsonRpcError`."""
        if self._final is None:
            assert self.server
            try:
                state = await self.server.state()
            except TaskLost as lost:
                state = failed(lost.message)
            if self._final is None:
                return self.note(state)
        return msgspec.json.decode(self._final, type=Fields)

    def note(self, given: Fields, seed: bool = False) -> Fields:
        """Takes in a state from the server. A `seed` came with the task's creation, and has no result."""
        status = status_of(given)
        if status not in (*tasks.TERMINAL, "working", "input_required"):
            raise Failure("InvalidReply", "The server's task has no valid status.")
        ttl = value(given if "ttlMs" in given else self.summary, "ttlMs", float)
        if ttl is None or ttl > 1000 * LIFETIME:
            given, ttl = given | {"ttlMs": raw(1000 * LIFETIME)}, 1000 * LIFETIME
        kept = {
            name: self.summary[name]
            for name in ("createdAt", "lastUpdatedAt", "ttlMs")
            if name in self.summary
        }
        state = kept | given | {"taskId": raw(self.id)}
        shown = state | {"status": tasks.as_legacy(state)["status"]}
        self.summary = {
            name: shown[name].copy()
            for name in _SUMMARY
            if 0 < len(shown.get(name, b"")) <= _MAX_SUMMARY_MEMBER
        }
        if not self.finished:
            self.finished = status in tasks.TERMINAL and not seed
            since = time.time() if self.finished else self._began  # Some servers count the TTL from the end.
            self.expires = min(since + ttl / 1000 + _GRACE_SECONDS, self.handle.expires)
        if self.finished and self._final is None and self._budget:
            final = encode(state)
            self._final = final if self._budget.cache(final, KEEP_RESULTS_BELOW) else None
        before, self._seen = (
            self._seen,
            hash(encode([state.get(it) for it in ("status", "statusMessage", "inputRequests")])),
        )
        if (before != self._seen or self._final) and self.on_change and not seed:
            self.on_change(state)
        return state

    def release(self) -> None:
        """A request that is under way can still read the result, and counts it itself."""
        if self._final is not None and self._budget:
            self._budget.uncache(self._final)
        self._budget = None


def failed(message: str) -> Fields:
    error = JsonRpcError(INTERNAL_ERROR, message)
    return {"status": raw("failed"), "statusMessage": raw(message), "error": raw(error.body())}
