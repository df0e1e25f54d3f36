"""What an HTTP error from a server means, and how to fix it."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from mcpfleet.net.addresses import is_cluster_name
from mcpfleet.net.http_pool import Response
from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import NotTaken, RpcError, Throttled, WrongEndpoint, excerpt
from mcpfleet.runtime.failure import Failure

LONGEST_RETRY_AFTER = 3600.0


def explain(response: Response, body: bytes, bridged: bool) -> Failure | RpcError:
    status, host = response.status, response.url.host or ""
    error = _rpc_error(body, status)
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
    if status == 421 or (status == 403 and re.search(rb"(?i)\bhosts?\b", body[:1024])):
        return NotTaken(
            "HostNotAllowed",
            f"{answered} Add {host} to its allowed hosts, or set a Host header that it accepts in "
            f"spec.headers.{said}",
        )
    if status == 403:
        hosts = f", and that {host} is among its allowed hosts" if is_cluster_name(host) else ""
        return Failure("Forbidden", f"{answered} Check what the credentials may do{hosts}.{said}")
    if error and status <= 500:
        return error
    if status in (400, 404, 405, 406, 415):
        message = f"{answered} Check the path in spec.url, often /mcp or /sse.{said}"
        return WrongEndpoint("NotAnMcpServer", message, status)
    return Failure("ServerError" if status >= 500 else "HttpError", f"{answered} Check its logs.{said}")


def _rpc_error(body: bytes, status: int) -> RpcError | None:
    with suppress(messages.Malformed):
        message = messages.decode(body)
        # A web framework's own {"error": {"code": 404}} proves nothing about MCP.
        if isinstance(message, messages.Message) and message.jsonrpc and message.error is not None:
            return RpcError.parse(message.error, status)
    return None


def _retry_after(response: Response) -> float:
    text = response.headers.get("Retry-After", "").strip()
    try:
        seconds = float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        seconds = 1
    return min(max(seconds, 1), LONGEST_RETRY_AFTER)
