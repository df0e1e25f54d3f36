"""Tells a caller why its call failed, in words that a model can act on."""

import math
import time

from mcpfleet.api.names import GROUP, State
from mcpfleet.fleet.borrowing import OWNERS_TROUBLE
from mcpfleet.fleet.service import Service
from mcpfleet.fleet.session_pool import StateLost
from mcpfleet.fleet.supervisor.supervisor import Down
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.pipeline.call import Overdue
from mcpfleet.gateway.pipeline.routing import Route
from mcpfleet.protocol.errors import INTERNAL_ERROR, RpcError, Throttled
from mcpfleet.protocol.messages import Params
from mcpfleet.runtime.failure import Failure

ERROR_KEY = f"{GROUP}/error"
_OURS = ("ResultTooLarge", "TooManyQuestions", "ReplicaLost", "ReplicaUnreachable", "Reconfigured")
_SUSPENDED = (State.DISCONNECTING, State.DISCONNECTED)


def outcome_of(failure: Failure) -> str:
    if isinstance(failure, Throttled):
        return "throttled"
    return "timeout" if isinstance(failure, Overdue) else "unavailable"


def as_seen(route: Route, failure: Failure) -> Failure:
    """A message about the owner's server stays the owner's, whatever has become of the loan since."""
    current = isinstance(failure, Down) and route.supervisor is route.service.supervisor
    if route.borrowed and not current and not _is_ours(failure):
        return Failure(failure.reason, OWNERS_TROUBLE)
    return failure


def _is_ours(failure: Failure) -> bool:
    return isinstance(failure, Throttled | Overdue | StateLost) or failure.reason in _OURS


def answer(context: RequestContext, service: Service, failure: Failure, may_have_run: bool) -> Params:
    """Clients show a model a tool's error result, but not a protocol error."""
    error = _explain(service, failure, may_have_run)
    if context.method != "tools/call":
        raise error from None
    return {
        "content": [{"type": "text", "text": error.message}],
        "isError": True,
        "_meta": {ERROR_KEY: error.data},
    }


def _explain(service: Service, failure: Failure, may_have_run: bool) -> RpcError:
    health = service.health
    retry_after = None
    if isinstance(failure, Throttled):
        retry_after = failure.retry_after
    elif not health.ready and health.next_retry:
        retry_after = max(health.next_retry - time.time(), 0)

    state = "" if health.ready else f", which is {health.state},"
    cause = failure.message if _is_ours(failure) else service.explain(failure.message)
    sentences = [f"The call to the service {service.name}{state} failed ({failure.reason}). {cause}"]
    if not isinstance(failure, StateLost):
        ran = "It may have run: check its effect before you repeat it." if may_have_run else "It was not run."
        sentences.append(ran)
    if health.state in _SUSPENDED:
        sentences.append("The service stays off until someone resumes it, so do without it.")
    elif retry_after is not None:
        when = f"in {math.ceil(retry_after) or 1} s"
        retry = f"Retry {when}." if health.ready else f"The next attempt to connect is {when}: retry then."
        sentences.append(retry)
    data = {
        "reason": failure.reason,
        "state": health.state,
        "retryAfter": retry_after and round(retry_after, 3),
    }
    return RpcError(INTERNAL_ERROR, " ".join(sentences), data | {"mayHaveRun": may_have_run})
