"""The fields of a result or an error that belong to a protocol era. Everything else passes unchanged."""

from msgspec import Raw

from mcpfleet.protocol import errors, messages
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import Fields, Params, encode, value

_COMPLETE, _PRIVATE = Raw(b'"complete"'), Raw(b'"private"')
_OUR_META = Raw(encode({messages.SERVER_INFO_KEY: messages.IMPLEMENTATION}))
CACHEABLE: Params = {"ttlMs": 0, "cacheScope": "private"}
_STATUSES = {errors.METHOD_NOT_FOUND: 404, errors.MISSING_CAPABILITY: 400}


def for_modern(result: Params, method: str) -> Params:
    result.setdefault("resultType", _COMPLETE)
    result.setdefault("_meta", _OUR_META)
    if "cacheScope" in result or (method == "resources/read" and "contents" in result):
        result.setdefault("ttlMs", 0)
        result["cacheScope"] = _PRIVATE  # What one caller may see says nothing of the next.
    return result


def for_legacy(result: Params) -> Params:
    if result.pop("resultType", None) is not None:
        result.pop("ttlMs", None)
        result.pop("cacheScope", None)
        if (meta := value(result, "_meta", Fields)) and meta.pop(messages.SERVER_INFO_KEY, None):
            result["_meta"] = meta
            if not meta:
                del result["_meta"]
    if "structuredContent" in result and memoryview(result["structuredContent"])[0] != ord("{"):
        del result["structuredContent"]  # Legacy clients refuse anything but an object.
    return result


def error_for(error: JsonRpcError, modern: bool) -> tuple[Params, int]:
    """The error's body, and its HTTP status."""
    body = error.body()
    if modern and error.code == errors.RESOURCE_NOT_FOUND:
        body["code"] = errors.INVALID_PARAMS
    return body, _STATUSES.get(error.code, error.status) if modern else error.status
