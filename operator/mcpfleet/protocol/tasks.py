"""Tasks on the wire: those of revision 2025-11-25, and those of the modern era's extension."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from mcpfleet.api.names import GROUP
from mcpfleet.protocol.errors import MISSING_CAPABILITY, JsonRpcError
from mcpfleet.protocol.messages import (
    MAX_MEMBERS,
    META_PREFIX,
    Fields,
    MemberName,
    Params,
    encode,
    has_failed,
    member_counter,
    plain_names,
    value,
)

EXTENSION = META_PREFIX + "tasks"
RELATED_KEY = META_PREFIX + "related-task"
WANTED_KEY = f"{GROUP}/task"
"""In a call's `_meta`, for a bridge: the `task` parameter to give its legacy server."""
STATUS_KEY = f"{GROUP}/taskStatus"
"""In a task's `_meta`: a legacy server's own status, where the extension has another."""
LEGACY_CAPABILITY: Params = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
LEGACY_NOTIFICATION, MODERN_NOTIFICATION = "notifications/tasks/status", "notifications/tasks"
MAX_ID_LENGTH = 2048
TERMINAL = ("completed", "failed", "cancelled")
PAYLOAD = ("result", "error", "inputRequests")
"""What the extension puts in a task, and the legacy era sends separately."""

_MODERN_NAMES = {"ttl": "ttlMs", "pollInterval": "pollIntervalMs"}
_LEGACY_NAMES = {modern: legacy for legacy, modern in _MODERN_NAMES.items()}


def raw(item: Any) -> Raw:
    return Raw(encode(item))


def has_extension(capabilities: Mapping[str, Any]) -> bool:
    extensions = capabilities.get("extensions")
    return isinstance(extensions, dict) and EXTENSION in extensions


def with_extension(capabilities: Mapping[str, Any]) -> dict[str, Any]:
    extensions = capabilities.get("extensions")
    return {
        **capabilities,
        "extensions": (extensions if isinstance(extensions, dict) else {}) | {EXTENSION: {}},
    }


def require_extension(capabilities: Mapping[str, Any]) -> None:
    if not has_extension(capabilities):
        message = f"The caller has not declared the extension {EXTENSION}."
        raise JsonRpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": with_extension({})})


def asks_for_extension(error: JsonRpcError) -> bool:
    required = error.data.get("requiredCapabilities") if isinstance(error.data, dict) else None
    return error.code == MISSING_CAPABILITY and isinstance(required, dict) and has_extension(required)


def status_of(task: Fields) -> str | None:
    status: str | None = value(task, "status", str)
    return status


def result_in(task: Fields) -> Fields | None:
    """A completed task's result, which may be as large as any other."""
    try:
        members = msgspec.json.decode(
            task["result"], type=dict[MemberName, Raw], dec_hook=member_counter(MAX_MEMBERS)
        )
    except (KeyError, ValueError, RecursionError):
        return None
    return plain_names(members)


def as_modern(task: Fields) -> Fields:
    return {_MODERN_NAMES.get(name, name): member for name, member in task.items()}


def as_legacy(task: Fields) -> Fields:
    """In the legacy era, a task whose tool reports an error has failed."""
    legacy = {_LEGACY_NAMES.get(name, name): member for name, member in task.items() if name not in PAYLOAD}
    if own := (value(task, "_meta", Fields) or {}).get(STATUS_KEY):
        return with_meta(legacy, STATUS_KEY, None) | {"status": own}
    failed = has_failed(result_in(task) or {})
    return legacy | {"status": raw("failed")} if failed else legacy


def related_id(params: Fields) -> str | None:
    """The task that a legacy message belongs to."""
    related = value(value(params, "_meta", Fields) or {}, RELATED_KEY, Fields)
    return value(related, "taskId", str) if related else None


def with_meta(fields: Fields, key: str, item: Any) -> Fields:
    """With one member of `_meta` set, or removed if `item` is None."""
    meta = value(fields, "_meta", Fields) or {}
    if item is not None:
        meta[key] = raw(item)
    elif meta.pop(key, None) is None:
        return fields
    rest = {name: member for name, member in fields.items() if name != "_meta"}
    return rest | {"_meta": raw(meta)} if meta else rest
