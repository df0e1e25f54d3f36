"""Turns the error responses of the gateway, and of the API server's proxy, into the SDK's errors."""

from contextlib import suppress

import aiohttp
import msgspec

from mcpfleet.api.info import Json
from mcpfleet.protocol.errors import HEADER_MISMATCH
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import LOG_IN_AGAIN

GRANT_PROXY = "Ask an administrator to add you or your group to the chart's value rbac.proxySubjects"


async def json_body(response: aiohttp.ClientResponse) -> Json:
    """The body, or an empty object when it is not a JSON object."""
    try:
        body = await response.read()
    except aiohttp.ClientError as error:
        raise interrupted(error) from None
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body, type=dict)
    return {}


def interrupted(cause: object) -> errors.InterruptedCallError:
    return errors.InterruptedCallError(
        f"The connection to the gateway broke, and the request may have run: {cause}"
    )


def from_response(response: aiohttp.ClientResponse, body: Json) -> errors.McpFleetError:
    """The error for a response that is not JSON-RPC: a REST envelope, or the API server's Status."""
    error = body["error"] if isinstance(body.get("error"), dict) else body
    status, message = response.status, error.get("message")
    if not message:
        return errors.UnavailableError(
            f"{response.url.origin()} answered HTTP {status}, and not as an mcpfleet gateway does."
        )
    if body.get("kind") == "Status":
        message = f"Cannot reach the gateway through the API server: {message}"
        if status == 403:
            return errors.ForbiddenError(f"{message}\n{GRANT_PROXY}, or set MCPFLEET_URL.")
        return (
            errors.UnauthenticatedError(LOG_IN_AGAIN) if status == 401 else errors.UnavailableError(message)
        )
    typed = from_error(error, status)
    if status == 404 and isinstance(typed, errors.RpcError):
        return errors.UnavailableError(f"Check the gateway's URL. {response.url} answered: {message}")
    return typed


def from_error(error: Json, status: int) -> errors.McpFleetError:
    """The error for the gateway's error object, which came with this HTTP status."""
    message, code = error["message"], error.get("code", 0)
    data = error["data"] if isinstance(error.get("data"), dict) else {}
    if status in (401, 403):
        return errors.ForbiddenError(message)
    # These reasons mean that nothing ran, so a server's own error must not pass for one of them.
    reason = data.get("reason") if "candidates" in data or status == 404 else None
    if reason == "Ambiguous":
        return errors.AmbiguousError(message, data.get("candidates", ()))
    if reason in ("NotFound", "ToolDrifted"):
        return errors.NotFoundError(message, data.get("candidates", ()))
    if status in (400, 413) and code != HEADER_MISMATCH:
        return errors.InvalidError(message)
    if status == 429 or status >= 500:
        return errors.UnavailableError(message)
    return errors.RpcError(message, code, error.get("data"))
