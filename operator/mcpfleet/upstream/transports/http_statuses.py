"""What an HTTP error from a server means, and how to fix it."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from mcpfleet.net.http_client import read_body
from mcpfleet.net.http_pool import ClientResponse
from mcpfleet.protocol import messages
from mcpfleet.protocol.challenges import missing_scopes
from mcpfleet.protocol.errors import (
    METHOD_NOT_FOUND,
    HttpServerError,
    InsufficientScope,
    JsonRpcError,
    NotTaken,
    Throttled,
    WrongEndpoint,
    excerpt,
)
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget

LONGEST_RETRY_AFTER = 3600.0
_MAX_ERROR_BYTES = 1 << 20
_REDIRECTS = (301, 302, 307, 308)


class HttpRefusal(NamedTuple):
    """A response whose status is not 2xx."""

    status: int
    code: int | None
    """The code of the JSON-RPC error in its body."""
    location: str
    challenge: str
    error: Failure | JsonRpcError
    """What it means for a harmless request."""

    @property
    def is_redirect(self) -> bool:
        return self.status in _REDIRECTS

    @property
    def may_precede_the_tool(self) -> bool:
        """A server that died during a call also gives 5xx for every request, so that proves nothing."""
        if isinstance(self.error, JsonRpcError):
            return self.status in (400, 404) and self.code != METHOD_NOT_FOUND
        return self.status < 500

    def is_like(self, other: "HttpRefusal | None") -> bool:
        return other is not None and (other.status, other.code) == (self.status, self.code)

    def as_not_taken(self) -> Failure:
        """The failure of a call, when a harmless request was refused in the same way."""
        if isinstance(self.error, JsonRpcError):
            message = f"The server answers every request with HTTP {self.status}."
            return WrongEndpoint(
                "HttpError", f"{message} It said: {excerpt(self.error.message)}", self.status
            )
        if isinstance(self.error, NotTaken | Throttled):
            return self.error
        return NotTaken(self.error.reason, self.error.message)

    def as_may_have_run(self) -> Failure | JsonRpcError:
        """The failure of a call, when nothing shows that it was refused before it ran."""
        match self.error:
            case Throttled(reason=reason, message=message, retry_after=retry_after):
                return Throttled(reason, message, retry_after, may_have_run=True)
            case WrongEndpoint(message=message):
                return Failure("HttpError", message)
            case NotTaken(reason=reason, message=message):
                return Failure(reason, message)
        return self.error


async def read_refusal(response: ClientResponse, target: HttpTarget) -> HttpRefusal:
    body = b""
    with suppress(Failure):
        body = await read_body(response, _MAX_ERROR_BYTES)
    error, headers = _rpc_error(body, response.status), response.headers
    challenge = ", ".join(headers.getall("WWW-Authenticate", ()))
    scopes = missing_scopes(challenge) if response.status in (401, 403) else None
    return HttpRefusal(
        response.status,
        error.code if error else None,
        headers.get("Location", ""),
        challenge,
        _explain(response, body, error, target.bridged) if scopes is None else _lacking(scopes, target),
    )


def _lacking(scopes: list[str], target: HttpTarget) -> Failure:
    needed = (
        f"the scope{'s' * (len(scopes) > 1)} {' '.join(scopes)}"
        if scopes
        else "a scope that it does not name"
    )
    advice = (
        target.credentials.scope_advice(scopes) if target.credentials else "Put such a token in spec.headers."
    )
    return InsufficientScope(f"The server needs a token with {needed} (insufficient_scope). {advice}", scopes)


def _explain(
    response: ClientResponse, body: bytes, error: JsonRpcError | None, bridged: bool
) -> Failure | JsonRpcError:
    status, host = response.status, response.url.host or ""
    said = f" It said: {excerpt(body)}" if body.strip() and not body.lstrip().startswith(b"<") else ""
    answered = f"The server answered HTTP {status}."
    if bridged and status in (502, 503) and error and isinstance(error.data, dict):
        reason = str(error.data.get("reason"))
        verdict = NotTaken if status == 503 else Failure  # With 502 the call reached the process.
        return verdict(reason if re.fullmatch("[A-Za-z]{1,63}", reason) else "ServerError", error.message)
    if status == 401:
        return NotTaken(
            "Unauthorized", f"{answered} Check the credentials in spec.headers or spec.auth.{said}"
        )
    if status == 407:
        return NotTaken("ProxyError", "The proxy answered HTTP 407. Check the credentials in HTTP_PROXY.")
    if status == 429:
        return Throttled("RateLimited", f"{answered} It is limiting our rate.", _retry_after(response))
    if status == 421:
        return NotTaken(
            "HostNotAllowed",
            f"{answered} Add {host} to its allowed hosts, or set a Host header that it accepts in "
            f"spec.headers.{said}",
        )
    if status == 403:
        advice = f"Check what the credentials may do, and that {host} is among its allowed hosts."
        return Failure("Forbidden", f"{answered} {advice}{said}")
    if status in (413, 414, 431) and not error:
        return Failure("RequestTooLarge", f"{answered} The request is too large for it.{said}")
    if status in _REDIRECTS:
        return Failure("RedirectRefused", f"{answered} A call is not sent again to follow a redirect.")
    if error and status <= 500:
        return error
    if status in (400, 404, 405, 406, 415):
        message = f"{answered} Check the path in spec.url, often /mcp or /sse.{said}"
        return WrongEndpoint("NotAnMcpServer", message, status)
    if status >= 500:
        return HttpServerError(f"{answered} Check its logs.{said}", status)
    return Failure("HttpError", f"{answered} Check its logs.{said}")


def _rpc_error(body: bytes, status: int) -> JsonRpcError | None:
    with suppress(messages.Malformed):
        message = messages.decode(body)
        # A web framework's own {"error": {"code": 404}} proves nothing about MCP.
        if isinstance(message, messages.Message) and message.jsonrpc and message.error is not None:
            return JsonRpcError.parse(message.error, status)
    return None


def _retry_after(response: ClientResponse) -> float:
    text = response.headers.get("Retry-After", "").strip()
    try:
        seconds = float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        seconds = 1
    return min(max(seconds, 1), LONGEST_RETRY_AFTER)
