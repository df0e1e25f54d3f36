"""What a server may ask of a caller: elicitation, sampling and roots."""

from typing import Any

import msgspec

from mcpfleet.api.names import GROUP
from mcpfleet.protocol.errors import METHOD_NOT_FOUND, MISSING_CAPABILITY, JsonRpcError
from mcpfleet.protocol.messages import Fields, value
from mcpfleet.runtime.failure import Failure

CAPABILITIES = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}

# The modern era has no word for either, and a bridge holds a legacy server's call open until it hears.
REFUSED = f"{GROUP}/refused"
"""In an answer: the error that the caller gave."""
WITHDRAWN = f"{GROUP}/withdrawn"
"""In a retry's `_meta`: the caller has left."""


class _Request(msgspec.Struct):
    method: str
    params: Fields | None = None


def can_be_asked(capabilities: dict[str, Any]) -> bool:
    return bool(capabilities) and any(name in capabilities for name in CAPABILITIES.values())


def needs_input(result: Fields) -> bool:
    return "resultType" in result and value(result, "resultType", str) == "input_required"


def requests_in(result: Fields) -> dict[str, tuple[str, Fields]]:
    requests = value(result, "inputRequests", dict[str, _Request])
    if requests is None and value(result, "inputRequests") is not None:
        raise Failure("InvalidReply", "The server's inputRequests are not requests.")
    return {key: (request.method, request.params or {}) for key, request in (requests or {}).items()}


def refusal_in(answer: Fields) -> JsonRpcError | None:
    return JsonRpcError.parse(value(answer, REFUSED)) if REFUSED in answer else None


def require(capabilities: dict[str, Any], method: str, params: Fields) -> None:
    """Raises unless the caller has declared that it takes this question."""
    if method not in CAPABILITIES:
        raise JsonRpcError(METHOD_NOT_FOUND, f"A server cannot ask a caller for {method[:100]}.")
    name = CAPABILITIES[method]
    declared, part = capabilities.get(name), None
    if name == "elicitation":
        part = "url" if value(params, "mode", str) == "url" else "form"
        if isinstance(declared, dict) and "url" not in declared:
            declared = declared | {"form": {}}  # An empty capability means forms.
    elif name == "sampling" and "tools" in params:
        part = "tools"
    if not isinstance(declared, dict) or (part and part not in declared):
        needed = f"{name}.{part}" if part and declared is not None else name
        message = f"The server asks for {method}, and the caller has not declared the capability {needed}."
        raise JsonRpcError(
            MISSING_CAPABILITY, message, {"requiredCapabilities": {name: {part: {}} if part else {}}}
        )
