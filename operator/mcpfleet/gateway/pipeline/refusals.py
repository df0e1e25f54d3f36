"""Tells a caller why its call failed, in words that a model can act on."""

import math
import time

from mcpfleet.api.names import GROUP, State
from mcpfleet.fleet.backends.borrowing import OWNERS_TROUBLE
from mcpfleet.fleet.backends.session_pool import StateLost
from mcpfleet.fleet.service import Service
from mcpfleet.gateway.pipeline.call import Call
from mcpfleet.gateway.pipeline.deadline import Overdue
from mcpfleet.protocol.errors import INTERNAL_ERROR, JsonRpcError, Throttled
from mcpfleet.protocol.messages import Params
from mcpfleet.runtime.failure import Failure

ERROR_KEY = f"{GROUP}/error"
_OURS = (
    "ResultTooLarge",
    "MemoryLimit",
    "TooManyQuestions",
    "ReplicaLost",
    "ReplicaUnreachable",
    "Reconfigured",
    "TaskLost",
)
_SUSPENDED = (State.DISCONNECTING, State.DISCONNECTED)


class Denied(Failure):
    """A service's rules keep the call from running. The server's health has no part in it."""

    def __init__(self, reason: str, message: str, approval: str | None = None) -> None:
        super().__init__(reason, message)
        self.approval = approval


def explain(call: Call, failure: Failure, may_have_run: bool) -> Params:
    return as_result(call, error_for(call.service, failure, may_have_run))


def as_result(call: Call, error: JsonRpcError) -> Params:
    """A tool's error result, which clients show to a model. For other methods it raises the error."""
    if call.context.method != "tools/call":
        raise error from None
    return {
        "content": [{"type": "text", "text": error.message}],
        "isError": True,
        "_meta": {ERROR_KEY: error.data},
    }


def error_for(service: Service, failure: Failure, may_have_run: bool) -> JsonRpcError:
    health = service.health
    if isinstance(failure, Denied):
        facts = {"reason": failure.reason, "state": health.state, "retryAfter": None, "mayHaveRun": False}
        message = f"The call to the service {service.name} was not run ({failure.reason}). {failure.message}"
        return JsonRpcError(
            INTERNAL_ERROR, message, facts | ({"approval": failure.approval} if failure.approval else {})
        )
    retry_after = None
    if isinstance(failure, Throttled):
        retry_after = failure.retry_after
    elif not health.ready and health.next_retry:
        retry_after = max(health.next_retry - time.time(), 0)

    state = "" if health.ready else f", which is {health.state},"
    cause = _cause(service, failure)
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
    return JsonRpcError(INTERNAL_ERROR, " ".join(sentences), data | {"mayHaveRun": may_have_run})


def _cause(service: Service, failure: Failure) -> str:
    """What a server has said stays with its owner, and loses any Secret's value."""
    if isinstance(failure, Overdue | StateLost) or failure.reason in _OURS:
        return failure.message
    if isinstance(failure, Throttled):
        return service.backend.redactor.message(failure.message)
    if not service.owner:
        return service.explain(failure.message)
    return OWNERS_TROUBLE if service.health.ready else service.explain(service.health.message)
