"""Judges a run of failed calls: whether the server is at fault, or one caller's requests are."""

from collections.abc import Callable
from enum import Enum, auto
from time import monotonic

from mcpfleet.protocol import errors
from mcpfleet.protocol.errors import JsonRpcError, WrongEndpoint
from mcpfleet.runtime.failure import Failure

RUN = 3
"""This many failed calls, with no success between them, make a run."""
SUCCESS_COUNTS_FOR = 30.0
"""For this many seconds, one caller's success shows that another's failures are that caller's own."""
RUN_COUNTS_FOR = 600.0
"""A run stops being reported when no call has failed for this many seconds."""

_ABOUT_THE_REQUEST = (
    *(errors.INVALID_PARAMS, errors.METHOD_NOT_FOUND, errors.RESOURCE_NOT_FOUND),
    *(errors.HEADER_MISMATCH, errors.MISSING_CAPABILITY, errors.URL_ELICITATION_REQUIRED),
)


class Layer(Enum):
    """Where a call failed, going by codes and never by the words of a message."""

    REQUEST = auto()
    """The caller asked for something wrong."""
    TOOL = auto()
    """Servers report an exception in a tool with -32603 or with a code of their own."""
    SESSION = auto()
    TRANSPORT = auto()

    @classmethod
    def of(cls, error: JsonRpcError | Failure) -> "Layer":
        if isinstance(error, WrongEndpoint):
            return cls.SESSION
        if isinstance(error, Failure):
            return (
                cls.REQUEST
                if error.reason in ("ResultTooLarge", "RequestTooLarge", "MemoryLimit")
                else cls.TRANSPORT
            )
        if error.code in _ABOUT_THE_REQUEST:
            return cls.REQUEST
        if error.code != errors.INTERNAL_ERROR and -32768 <= error.code <= -32000:
            return cls.SESSION
        return cls.TOOL if error.status == 200 else cls.TRANSPORT


class FailedCalls:
    """The calls that have failed since the last one that succeeded."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._served: dict[str, float] = {}
        """When each caller last had a call succeed in the present session."""
        self.total = 0
        """Failures in every layer."""
        self._suspicious = self._lost_sessions = self._renewals = 0
        self._callers: set[str] = set()
        self._verdict: tuple[Failure, float] | None = None

    @property
    def problem(self) -> Failure | None:
        """What status should report, if the server is at fault."""
        if self._verdict and self._clock() - self._verdict[1] < RUN_COUNTS_FOR:
            return self._verdict[0]
        return None

    def reset(self) -> None:
        """Forgets the run and the session."""
        self._served.clear()
        self.clear()

    def clear(self) -> None:
        """Forgets the run."""
        self.total = self._suspicious = self._lost_sessions = self._renewals = 0
        self._callers.clear()
        self._verdict = None

    def succeeded(self, caller: str) -> None:
        self._served[caller] = self._clock()
        if self.total or self._suspicious:
            self.clear()

    def failed(self, caller: str, error: JsonRpcError | Failure) -> bool:
        """Counts a failure. Returns True, once in a run, when a new handshake is worth trying."""
        self.total += 1
        if (layer := Layer.of(error)) is Layer.REQUEST:
            return False
        self._suspicious += 1
        self._callers.add(caller)
        if self._suspicious < RUN:
            return False
        now, alone = self._clock(), len(self._callers) == 1
        others = [at for who, at in self._served.items() if who != caller] if alone else []
        if alone and (layer is Layer.TOOL or any(now - at < SUCCESS_COUNTS_FOR for at in others)):
            return False
        # The server's own text is left out, since it may quote a caller's arguments.
        what = error.reason if isinstance(error, Failure) else f"JSON-RPC error {error.code}"
        message = f"Calls keep failing ({what}), although the server answers probes. Check its logs."
        self._verdict = Failure("CallsFailing", message), now
        if layer is not Layer.SESSION or others or self._renewals:
            return False
        self._renewals += 1
        return True

    def calls_for_a_check(self, error: JsonRpcError | Failure) -> bool:
        """Whether the failure that was just counted casts doubt on the connection."""
        return self.total >= RUN or Layer.of(error) in (Layer.SESSION, Layer.TRANSPORT)

    def session_lost(self) -> None:
        """A lost session explains its failed calls, so they count as one. Losing every session is a run."""
        self._served.clear()
        self._lost_sessions += bool(self.total)
        self.total, self._suspicious = 0, self._lost_sessions
        if self._lost_sessions < RUN:
            self._verdict = None
