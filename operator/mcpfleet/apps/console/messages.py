"""Errors as the pages show them: in whole sentences, without the API server's or Python's internals."""

import logging
import re

from mcpfleet.api.info import Json
from mcpfleet.configs.syntax import ClientConfigError
from mcpfleet.sdk import errors

log = logging.getLogger(__name__)

UNEXPECTED = "The console ran into a fault of its own. Its terminal has the details."
_STATUSES = {
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.InvalidError: 422,
    ClientConfigError: 422,
}
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_FORBIDDEN = re.compile(
    r'[\w.]+(?: "[^"]*")? is forbidden: User "(?P<user>[^"]*)" cannot (?P<verb>\w+)'
    r' resource "(?P<kind>[^"]*)" in API group "[^"]*"'
    r' (?:in the namespace "(?P<namespace>[^"]*)"|at the cluster scope)'
)
_KINDS = {"mcpservices": "services", "secrets": "Secrets", "mcptokens": "tokens"}
_MESSAGES = {
    r'[\w.]+ "([^"]*)" not found': r"\1 does not exist.",
    r'^[\w.]+ "[^"]*" is (?:invalid|forbidden): ': "",
    r"^Operation cannot be fulfilled on .*": "Someone else changed this at the same moment. Try again.",
    r"^.* cannot be handled as a \w+: (?:strict decoding error: )?": "",
    r"^(?:etcdserver: request is too large|Request entity too large).*": "This is too large to be stored.",
}
# The field beside a fault shows the value already.
_FAULTS = {
    rf"^Invalid value: (?:{_QUOTED}: |[-\d.]+: )?(?:\S+ in body )?": "",
    rf"^Unsupported value: {_QUOTED}: supported values:": "must be one of",
    r"^Duplicate value: .*?\"name\": ?(\"[^\"]*\").*": r"\1 is there twice",
    r"^must be of type integer.*": "must be a whole number",
    r"^must be of type (\w+).*": r"must be of type \1",
    r"^should match '.*": "is not written as this field needs",
    r"^should be greater than or equal to": "must be at least",
    r"^should be less than or equal to": "must be at most",
    r"^Too (?:long|many)(?:: \d+)?: ": "",
    r"^Required value$": "Required",
}


def explain(error: Exception) -> tuple[int, Json]:
    """The HTTP status and the body. A status under 500 says that nothing was changed or run."""
    if not isinstance(error, errors.McpFleetError | ClientConfigError):
        log.error("A request failed", exc_info=error)
        return 500, {"message": UNEXPECTED}
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 502)
    data = error.data if isinstance(error, errors.RpcError) and isinstance(error.data, dict) else {}
    return status, {
        "message": in_words(error),
        "fields": _faults(error),
        "lapsed": isinstance(error, errors.UnauthenticatedError),
        "answered": isinstance(error, errors.RpcError) and not data.get("mayHaveRun"),
    }


def in_words(error: Exception) -> str:
    if isinstance(error, errors.RpcError):  # A server's own words stay as they are.
        return str(error)
    faults = _faults(error)
    if faults and " is invalid: " in str(error):
        return "\n".join(f"{path.removeprefix('spec.')}: {fault}" for path, fault in faults.items())
    return reworded(str(error))


def reworded(message: str) -> str:
    if _FORBIDDEN.fullmatch(message):
        message += ". Ask an administrator for that right."
    return _substituted(_MESSAGES, _FORBIDDEN.sub(_lacks_right, message))


def _faults(error: Exception) -> dict[str, str]:
    fields = error.fields if isinstance(error, errors.InvalidError) else {}
    return {path: _substituted(_FAULTS, fault) for path, fault in fields.items()}


def _lacks_right(match: re.Match[str]) -> str:
    kind = _KINDS.get(match["kind"], match["kind"])
    place = f"in {match['namespace']}" if match["namespace"] else "across the cluster"
    return f"Your account, {match['user']}, cannot {match['verb']} {kind} {place}"


def _substituted(replacements: dict[str, str], text: str) -> str:
    for pattern, replacement in replacements.items():
        text = re.sub(pattern, replacement, text, count=1)
    return text
