"""What the SDK raises. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


class McpFleetError(Exception):
    """The base class of the SDK's errors."""


class _NameError(McpFleetError, LookupError):
    def __init__(self, message: str, candidates: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.candidates = list(candidates)


class NotFoundError(_NameError):
    """No such service or tool. `candidates` are the names that come closest."""


class AmbiguousError(_NameError):
    """A name that fits several `candidates`."""


class ForbiddenError(McpFleetError, PermissionError):
    """A missing credential or RBAC grant."""


class UnauthenticatedError(ForbiddenError):
    """The API server does not accept the kubeconfig's credentials, or the person has not signed in."""


class ConflictError(McpFleetError):
    """The service exists already, or someone else changed it first."""


class InvalidError(McpFleetError, ValueError):
    """A config or an argument that cannot be used. `fields` maps paths such as spec.url to their faults."""

    def __init__(self, message: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = dict(fields or {})


class UnavailableError(McpFleetError, ConnectionError):
    """The API server or the gateway cannot be reached."""


class InterruptedCallError(UnavailableError):
    """The connection broke after the request was sent, so it may have run."""


class WaitTimeoutError(McpFleetError, TimeoutError):
    """A wait or a call ran out of time. `last_error` is the service's own."""

    def __init__(self, message: str, last_error: str | None = None) -> None:
        super().__init__(message)
        self.last_error = last_error


class RpcError(McpFleetError):
    """A JSON-RPC error from a server or from the gateway."""

    def __init__(self, message: str, code: int = 0, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class ChatError(McpFleetError):
    """The model could not be asked, or gave no answer."""


def not_found(what: str, name: str, known: Iterable[str]) -> NotFoundError:
    """`what` reads like "service in research"."""
    from difflib import get_close_matches

    known = list(known)
    closest = get_close_matches(name, known, n=5)
    candidates = closest or known[:10]
    hint = f" {'Did you mean' if closest else 'There are'}: {', '.join(candidates)}" if candidates else ""
    return NotFoundError(f"There is no {what} named {name!r}.{hint}", candidates)


def ambiguous(name: str, candidates: Sequence[str]) -> AmbiguousError:
    return AmbiguousError(f"{name!r} is ambiguous. It could be: {', '.join(candidates[:20])}", candidates)
