"""JSON-RPC messages, parsed no deeper than their envelope."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

import msgspec
from msgspec import Raw

from mcpfleet import __version__
from mcpfleet.protocol.json_repair import as_utf8, repaired

MAX_MESSAGE_BYTES = 32 << 20
MAX_VALUES = 500_000
"""The most values in JSON that is decoded, where 3 bytes can become 70. Results are not decoded."""
MAX_MEMBERS = 1_000
"""The most messages in a batch, and the most members of a large message's params or result."""
MAX_NAME_LENGTH = 1_024
"""The longest name of such a member, or of a caller's method."""

META_PREFIX = "io.modelcontextprotocol/"
VERSION_KEY = META_PREFIX + "protocolVersion"
CLIENT_INFO_KEY = META_PREFIX + "clientInfo"
CAPABILITIES_KEY = META_PREFIX + "clientCapabilities"
LOG_LEVEL_KEY = META_PREFIX + "logLevel"
SERVER_INFO_KEY = META_PREFIX + "serverInfo"
SUBSCRIPTION_KEY = META_PREFIX + "subscriptionId"
BRIDGED_VERSION_KEY = "mcpfleet.dev/protocolVersion"
"""In a bridge's discover result: the revision that it agreed with its server."""

IMPLEMENTATION = {"name": "mcpfleet", "version": __version__}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

Fields = dict[str, Raw]
"""An object whose values are still JSON text."""

Params = dict[str, Any]
"""An object to encode, whose values may be JSON text."""


class Message(msgspec.Struct, gc=False):
    id: int | str | float | None = None
    method: str | None = None
    params: Fields | list[Any] | None = None
    result: Fields | list[Any] | str | float | bool | msgspec.UnsetType | None = msgspec.UNSET
    error: Any = None
    jsonrpc: Any = None

    @property
    def is_reply(self) -> bool:
        return self.method is None and (self.result is not msgspec.UNSET or self.error is not None)


class Malformed(ValueError):
    """The bytes are not a JSON-RPC message."""


class MemberName(str):
    """A key type that makes msgspec call `member_counter`'s hook for each member of an object."""


def member_counter(limit: int) -> Callable[[type, str], MemberName]:
    """A `dec_hook` that stops the decoding at the first member past `limit`."""
    seen = count(1)

    def counted(_: type, name: str) -> MemberName:
        if next(seen) > limit or len(name) > MAX_NAME_LENGTH:
            raise ValueError(f"over {limit} members, or a name of over {MAX_NAME_LENGTH} characters")
        return MemberName(name)

    return counted


def plain_names(members: dict[MemberName, Raw]) -> Fields:
    return {str(name): raw for name, raw in members.items()}


class _LargeMessage(msgspec.Struct, gc=False):
    """A usual request or result, which decodes in one pass and in bounded memory."""

    id: int | str | None = None
    method: str | None = None
    params: dict[MemberName, Raw] | None = None
    result: dict[MemberName, Raw] | msgspec.UnsetType = msgspec.UNSET
    error: None = None
    jsonrpc: str | None = None


def _exact_number(text: str) -> float | Raw:
    """A number that a float would spell differently, such as 19999999999999999.99, stays JSON text."""
    number = float(text)
    return number if repr(number) == text else Raw(text)


_decode = msgspec.json.Decoder(Message | list[Message], float_hook=_exact_number).decode
_decoder = cache(msgspec.json.Decoder)
_decode_exactly = msgspec.json.Decoder(float_hook=_exact_number).decode
encode = msgspec.json.Encoder().encode


def decode(data: bytes) -> Message | list[Message]:
    """What a server sent, repaired where it has to be. A caller's message goes to `decode_request`."""
    try:
        data = as_utf8(data, "replace")
        if len(data) > MAX_MESSAGE_BYTES:
            raise ValueError(f"it is over {MAX_MESSAGE_BYTES >> 20} MiB as valid UTF-8")
        try:
            decoded = _decode_valid(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            decoded = _decode_valid(repaired(data))
    except RecursionError:
        raise Malformed("JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(str(error)) from None
    if isinstance(decoded, list) and len(decoded) > MAX_MEMBERS:
        raise Malformed(f"a batch has over {MAX_MEMBERS} messages")
    return decoded


def _decode_valid(data: bytes) -> Message | list[Message]:
    if len(data) > MAX_VALUES:
        with suppress(msgspec.ValidationError):
            return _decode_large(data)
        if crowded(data):
            raise ValueError(f"JSON is malformed, or has over {MAX_VALUES} values in its envelope")
    decoded: Message | list[Message] = _decode(data)
    return decoded


def crowded(data: bytes | Raw) -> bool:
    """Whether decoding `data` could make more than `MAX_VALUES` objects."""
    return len(data) > MAX_VALUES and sum(map(bytes(data).count, (b",", b"[", b"{"))) > MAX_VALUES


def _decode_large(data: bytes) -> Message:
    large = msgspec.json.decode(data, type=_LargeMessage, dec_hook=member_counter(MAX_MEMBERS))
    params = None if large.params is None else plain_names(large.params)
    result = msgspec.UNSET if large.result is msgspec.UNSET else plain_names(large.result)
    return Message(large.id, large.method, params, result, None, large.jsonrpc)


def exact_object(fields: Fields, name: str) -> Params:
    """Like `value`, for an object that is encoded again: no number in it is rounded. Empty if it is none."""
    raw = fields.get(name)
    try:
        decoded = None if raw is None or crowded(raw) else _decode_exactly(raw)
    except (ValueError, RecursionError):
        return {}
    return decoded if isinstance(decoded, dict) else {}


def value(fields: Fields, name: str, kind: Any = Any) -> Any:
    """One field, decoded; None when it is absent, not of that type, or crowded."""
    raw = fields.get(name)
    if raw is None or (kind is not str and crowded(raw)):
        return None
    try:
        return _decoder(kind).decode(raw)
    except (ValueError, RecursionError):
        return None


def as_fields(member: object) -> Fields:
    """A message's params, which may be left out, null, or [] as PHP spells an empty object."""
    return member if isinstance(member, dict) else {}


def notification(method: str, params: Params | None = None) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {}))


def has_failed(result: Fields) -> bool:
    """Whether a tool's result reports an error."""
    return "isError" in result and value(result, "isError", bool) is True


def is_wanted(log_message: Fields, least: str | None) -> bool:
    """Whether a log message is at least as severe as the level that a caller has set."""
    level = value(log_message, "level", str)
    return level in LOG_LEVELS and LOG_LEVELS.index(level) >= LOG_LEVELS.index(least or "debug")
