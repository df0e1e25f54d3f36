"""One service's health: turns the outcomes of checks into states, counters and retry times."""

import random
import time
from collections import deque
from collections.abc import Callable

from mcpfleet.api.names import State
from mcpfleet.api.status import McpServiceStatus
from mcpfleet.health.machine import CONDITIONS, TRANSITIONS, Trigger
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.failure import Failure

LONGEST_WAIT_WHILE_RECONNECTING = 30.0
STABLE_AFTER = 10.0
"""A connection lost sooner than this does not reset the backoff, or a crash loop would spin."""
HISTORY = 30
SMOOTHING = 0.3
SCALED_TO_ZERO, SCALING_UP = "ScaledToZero", "ScalingUp"


class Health:
    def __init__(
        self,
        clock: Callable[[], float] = time.time,
        chance: Callable[[], float] = random.random,
        first_retry: float = 1,
    ) -> None:
        self._clock = clock
        self._chance = chance
        self._first_retry = first_retry
        self.state = State.INITIALIZING
        self.reason = "Connecting"
        self.message = "Connecting to the server."
        self.failing = False
        """Whether `message` describes a failure."""
        self.entered = clock()
        self.consecutive_failures = self.consecutive_successes = 0
        self.reconnect_attempts = 0
        self.reconnects = 0
        """Attempts made after a loss or a failed attempt, ever."""
        self.last_ping: float | None = None
        self.last_success: float | None = None
        self.last_failure: float | None = None
        self.next_retry: float | None = None
        self.response_time_ms: float | None = None
        self.last_response_time_ms: float | None = None
        self.history: deque[tuple[float, float, bool]] = deque(maxlen=HISTORY)
        self.impairment: Failure | None = None
        """What keeps a service in warning even though its checks pass."""
        self._connected_at: float | None = None
        self._short_connections = 0
        self._before_restart: tuple[State, float] | None = None

    @property
    def ready(self) -> bool:
        return CONDITIONS[self.state].get("Ready", False)

    def restore(self, stored: McpServiceStatus) -> None:
        """Takes counters and times from the status that an earlier process wrote, but not the state."""
        metadata = stored.state_metadata
        if stored.state and metadata and metadata.state_entered_time:
            self._before_restart = stored.state, metadata.state_entered_time.timestamp()
            self.reconnect_attempts = metadata.reconnect_attempts
            self.consecutive_failures = metadata.consecutive_failures
            self.last_success = metadata.last_success_time.timestamp() if metadata.last_success_time else None
            self.last_failure = metadata.last_failure_time.timestamp() if metadata.last_failure_time else None

    def connected(self, ms: float) -> None:
        self._attempted()
        self._connected_at = self._clock()
        self.reconnect_attempts = 0
        self.passed(ms)

    def passed(self, ms: float | None = None) -> None:
        """A probe took `ms`, or a call succeeded."""
        self.last_success = self._clock()
        self.consecutive_failures = 0
        self.consecutive_successes += 1
        if ms is not None:
            self._probed(ms, ok=True)
            smoothed = ms if self.response_time_ms is None else self.response_time_ms
            self.response_time_ms = smoothed + SMOOTHING * (ms - smoothed)
            self.last_response_time_ms = ms
        if self.impairment:
            self._fail(Trigger.IMPAIRED, self.impairment)
        else:
            self._move(Trigger.PASSED, "Connected", "The last check passed.")

    def check_failed(self, failure: Failure, ms: float, threshold: int) -> bool:
        """True when the connection now counts as lost, which the caller reports with `lost`."""
        if self.consecutive_failures + 1 >= threshold:
            return True
        self._count_failure(ms)
        self._fail(Trigger.IMPAIRED, failure)
        return False

    def lost(self, failure: Failure, ms: float, max_delay: float) -> float:
        """Returns the wait before the next attempt."""
        self._count_failure(ms)
        young = self._connected_at is not None and self._clock() - self._connected_at < STABLE_AFTER
        self._short_connections = self._short_connections + 1 if young else 1
        self._fail(Trigger.LOST, failure)
        return self._schedule(max_delay)

    def attempt_failed(self, failure: Failure, ms: float, give_up_after: int, max_delay: float) -> float:
        """Returns the wait before the next attempt."""
        self._attempted()
        self._count_failure(ms)
        self.reconnect_attempts += 1
        self._fail(Trigger.STALLED if self.reconnect_attempts >= give_up_after else Trigger.LOST, failure)
        return self._schedule(max_delay)

    def postponed(self, failure: Failure, seconds: float) -> None:
        """The server throttled the handshake. No attempt is counted, but there is no connection either."""
        if self.ready:
            self._fail(Trigger.LOST, failure)
        self.reason, self.message, self.failing = failure.reason, failure.message, True
        self.next_retry = self._clock() + seconds

    def check_throttled(self, failure: Failure, patience: float) -> None:
        """The server throttled a check. That is a warning once nothing has passed for `patience` seconds."""
        if self._clock() - (self.last_success or self.entered) >= patience:
            self._fail(Trigger.IMPAIRED, failure)

    def impaired(self, failure: Failure) -> None:
        """Something other than a check shows that the server does not work."""
        self.impairment = failure
        self._fail(Trigger.IMPAIRED, failure)

    def idle(self) -> None:
        if self.state is State.HEALTHY:
            self._move(Trigger.PASSED, "Idle", "Closed while unused. The next call reconnects.")

    def scaled_to_zero(self, message: str) -> None:
        if self.state in (State.DISCONNECTING, State.DISCONNECTED):
            self.reset()
        self.reconnect_attempts = self.consecutive_failures = self._short_connections = 0
        self.response_time_ms = self.impairment = None
        self._move(Trigger.PASSED, SCALED_TO_ZERO, message)

    def scaling_up(self) -> None:
        self._move(Trigger.PASSED, SCALING_UP, "Starting for a call, which waits.")

    def reset(self) -> None:
        self.reconnect_attempts = self.consecutive_failures = self._short_connections = 0
        self.impairment = self._before_restart = None
        self._move(Trigger.RESET, "Connecting", "Connecting to the server.")

    def blocked(self, failure: Failure, stalled: bool) -> None:
        if self.state in (State.DISCONNECTING, State.DISCONNECTED):
            self.reset()
        self.consecutive_successes = 0
        self._fail(Trigger.STALLED if stalled else Trigger.RESET, failure)

    def suspend(self) -> None:
        if self.state is not State.DISCONNECTED:
            self._move(Trigger.SUSPENDED, "Draining", "Suspended. Calls in flight are finishing.")

    def drained(self) -> None:
        self._move(Trigger.DRAINED, "Suspended", "Suspended. Resume the service to connect.")

    def _attempted(self) -> None:
        self.reconnects += self.state in (State.RECONNECTING, State.UNREACHABLE)

    def _probed(self, ms: float, ok: bool) -> None:
        self.last_ping = self._clock()
        self.history.append((self.last_ping, ms, ok))

    def _count_failure(self, ms: float) -> None:
        self._probed(ms, ok=False)
        self.last_failure = self.last_ping
        self.consecutive_successes = 0
        self.consecutive_failures += 1

    def _schedule(self, max_delay: float) -> float:
        if self.state is not State.UNREACHABLE:
            max_delay = min(max_delay, LONGEST_WAIT_WHILE_RECONNECTING)
        delay = backoff(
            self._short_connections + self.reconnect_attempts, max_delay, self._chance, self._first_retry
        )
        self.next_retry = self._clock() + delay
        return delay

    def _fail(self, trigger: Trigger, failure: Failure) -> None:
        self._move(trigger, failure.reason, failure.message, failing=True)

    def _move(self, trigger: Trigger, reason: str, message: str, failing: bool = False) -> None:
        state = TRANSITIONS[self.state].get(trigger)
        if state is None:
            return
        if state is not self.state:
            self.state, self.entered = state, self._clock()
        if self._before_restart and state is not State.DISCONNECTING:
            if self._before_restart[0] is state:
                self.entered = self._before_restart[1]
            self._before_restart = None
        self.reason, self.message, self.failing = reason, message, failing
        self.next_retry = None
