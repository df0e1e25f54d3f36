"""JSON-RPC messages, parsed no deeper than their envelope."""

import json
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

import msgspec
from msgspec import Raw

from mcpfleet import __version__

MAX_MESSAGE_BYTES = 32 << 20
MAX_VALUES = 500_000
"""In JSON that we decode: three bytes of it can become an object of seventy. Results are not decoded."""
MAX_MEMBERS = 1_000
"""Of a batch, and at the top of a large message's params or result."""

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
    pass


class _Name(str):
    """Has the decoder ask us about each member, so that we can count them."""


class _Large(msgspec.Struct, gc=False):
    """A usual request or result, which decodes in one pass and in bounded memory."""

    id: int | str | None = None
    method: str | None = None
    params: dict[_Name, Raw] | None = None
    result: dict[_Name, Raw] | msgspec.UnsetType = msgspec.UNSET
    error: None = None
    jsonrpc: str | None = None


_decode = msgspec.json.Decoder(Message | list[Message]).decode
_decoder = cache(msgspec.json.Decoder)
encode = msgspec.json.Encoder().encode


def decode(data: bytes) -> Message | list[Message]:
    decoded: Message | list[Message]
    try:
        if len(data) > MAX_VALUES:
            with suppress(msgspec.DecodeError):
                return _decode_large(data)
            if crowded(data):
                raise ValueError(f"JSON is malformed, or has over {MAX_VALUES} values in its envelope")
        try:
            decoded = _decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            decoded = _decode(_mended(data))
    except RecursionError:
        raise Malformed("JSON is nested too deeply") from None
    except ValueError as error:
        raise Malformed(str(error)) from None
    if isinstance(decoded, list) and len(decoded) > MAX_MEMBERS:
        raise Malformed(f"a batch has over {MAX_MEMBERS} messages")
    return decoded


def crowded(data: bytes | Raw) -> bool:
    return len(data) > MAX_VALUES and sum(map(bytes(data).count, (b",", b"[", b"{"))) > MAX_VALUES


def _decode_large(data: bytes) -> Message:
    seen = count(1)

    def counted(_: type, name: str) -> _Name:
        if next(seen) > MAX_MEMBERS:
            raise ValueError("too many members")
        return _Name(name)

    large = msgspec.json.decode(data, type=_Large, dec_hook=counted)
    params = None if large.params is None else _plain(large.params)
    result = msgspec.UNSET if large.result is msgspec.UNSET else _plain(large.result)
    return Message(large.id, large.method, params, result, None, large.jsonrpc)


def _plain(members: dict[_Name, Raw]) -> Fields:
    return {str(name): raw for name, raw in members.items()}


def _mended(data: bytes) -> bytes:
    """JavaScript writes half an emoji when it cuts a string, and Python writes NaN. Neither is harmful."""
    parsed = json.loads(data, parse_constant=lambda _: None, strict=False)
    return json.dumps(parsed, ensure_ascii=False).encode(errors="replace")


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
    """Servers answer a ping with null, "pong" or [] as readily as with {}."""
    return member if isinstance(member, dict) else {}


def notification(method: str, params: Params | None = None) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {}))
