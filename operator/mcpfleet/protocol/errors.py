"""How a request to a server fails. A plain `Failure` means that the request may have run."""

from typing import Any

from mcpfleet.runtime.failure import Failure

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042


class NotTaken(Failure):
    """The request provably did not run, so it is safe to send again."""


class SessionLost(NotTaken):
    """The server no longer knows this connection. It takes a new handshake."""

    def __init__(self, message: str = "The server no longer knows our MCP session.") -> None:
        super().__init__("SessionLost", message)


class WrongEndpoint(NotTaken):
    """HTTP 400, 404 or 405 with no JSON-RPC error: perhaps another era or transport lives here."""

    def __init__(self, reason: str, message: str, status: int = 200) -> None:
        super().__init__(reason, message)
        self.status = status


class InsufficientScope(Failure):
    """The server wants a token with more scopes."""

    def __init__(self, message: str, scopes: list[str]) -> None:
        super().__init__("Forbidden", message)
        self.scopes = scopes


class HttpServerError(Failure):
    """A status of 500 or more, with no JSON-RPC error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__("ServerError", message)
        self.status = status


class Throttled(Failure):
    """The request was refused for now, which says nothing about the server's health."""

    def __init__(self, reason: str, message: str, retry_after: float, may_have_run: bool = False) -> None:
        super().__init__(reason, message)
        self.retry_after = retry_after
        self.may_have_run = may_have_run
        """A tool can run and then pass on the HTTP 429 of its own backend."""


class JsonRpcError(Exception):
    """A JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Any = None, status: int = 200) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.status = status
        """The HTTP status that carried it, or should."""

    @classmethod
    def parse(cls, error: Any, status: int = 200) -> "JsonRpcError":
        if not isinstance(error, dict):
            return cls(INTERNAL_ERROR, str(error), status=status)
        code = error.get("code")
        message = str(error.get("message", "The server gave no message."))
        return cls(code if type(code) is int else INTERNAL_ERROR, message, error.get("data"), status)

    def body(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message} | (
            {} if self.data is None else {"data": self.data}
        )


def too_large(limit: int) -> Failure:
    return Failure(
        "ResultTooLarge", f"The reply is over the limit of {limit / (1 << 20):g} MiB. Ask for less."
    )


def excerpt(text: bytes | str, length: int = 300) -> str:
    """The start of a server's text, in whole words: half of a credential could not be masked."""
    if isinstance(text, bytes):
        text = text[: length * 4 + 4].decode(errors="replace")
    return text.strip() if len(text) <= length else text[:length].rpartition(" ")[0].strip() + " ..."
