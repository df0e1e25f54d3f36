"""Which call is behind a log message or input request on a stream that all calls share.

On stdio, HTTP+SSE and a legacy GET stream, such a message names no call. It may even come from a call that
has ended. So it goes to a caller only when the calls that the connection has carried rule out the others.
"""

import math
from collections.abc import Callable, Mapping
from time import monotonic
from typing import NamedTuple

from mcpfleet.upstream.transports.listeners import CallListener, Pending

CANCELLED_CALL_SECONDS = 60.0
"""How long a cancelled call may be behind a message, among the clients of one account."""
_MAX_CANCELLED_CALLS = 600


class _CancelledCall(NamedTuple):
    owner: object
    until: float
    last_overlapping_id: float
    """Calls with a higher id began when this one could no longer be confused with them."""


class Attribution:
    def __init__(self, pending: Mapping[int, Pending], clock: Callable[[], float] = monotonic) -> None:
        self._pending = pending
        self._clock = clock
        # Each set stops at two accounts, which is enough to know that some other account is in it.
        self._accounts: set[object] = set()
        self._may_ask_late: set[object] = set()
        self._cancelled: dict[int, _CancelledCall] = {}

    @property
    def has_carried_calls(self) -> bool:
        return bool(self._accounts)

    def calls(self) -> list[Pending]:
        return [pending for pending in self._pending.values() if pending.listener]

    def began(self, listener: CallListener) -> None:
        if len(self._accounts) < 2:
            self._accounts.add(listener.account)

    def ended(self, call: Pending, listener: CallListener) -> None:
        if not call.has_asked:
            self._note_may_ask_late(listener)

    def cancelled(self, call: Pending, listener: CallListener) -> None:
        """A call that was waiting for input has nothing under way. Any other may still be running."""
        if not call.input_requests:
            self._note_may_ask_late(listener)
        last_id = max(self._pending) if call.input_requests else math.inf
        until = self._clock() + CANCELLED_CALL_SECONDS
        self._cancelled[call.id] = _CancelledCall(listener.owner, until, last_id)
        if len(self._cancelled) > _MAX_CANCELLED_CALLS:
            del self._cancelled[next(iter(self._cancelled))]

    def replied_late(self, request_id: int) -> None:
        self._cancelled.pop(request_id, None)

    def of_log_message(self) -> Pending | None:
        """A server may log about a call at any time, so a second account on the connection ends all logs."""
        call = self._only_running_call() if len(self._accounts) == 1 else None
        owners = {each.listener.owner for each in self._pending.values() if each.listener}
        return call if call and len(owners) == 1 and not self._confusable_with_cancelled(call) else None

    def of_input_request(self) -> Pending | None:
        if not ((call := self._only_running_call()) and call.listener):
            return None
        call.has_asked = True
        if self._may_ask_late - {call.listener.account} or self._confusable_with_cancelled(call):
            return None
        return call

    def _only_running_call(self) -> Pending | None:
        """Calls that wait for input do not count, so that an unanswered input request blocks nobody."""
        calls = self.calls()
        running = [call for call in calls if not call.input_requests] or calls
        return running[0] if len(running) == 1 else None

    def _confusable_with_cancelled(self, call: Pending) -> bool:
        now, owner = self._clock(), call.listener and call.listener.owner
        return any(
            other.owner != owner and now < other.until and call.id <= other.last_overlapping_id
            for other in self._cancelled.values()
        )

    def _note_may_ask_late(self, listener: CallListener) -> None:
        if len(self._may_ask_late) < 2:
            self._may_ask_late.add(listener.account)
