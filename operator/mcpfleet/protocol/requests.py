"""Decodes a caller's message: strictly, so that no argument is altered, and in bounded memory."""

from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import UNSET, Raw, UnsetType

from mcpfleet.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, JsonRpcError
from mcpfleet.protocol.json_repair import as_utf8
from mcpfleet.protocol.messages import (
    MAX_NAME_LENGTH,
    MemberName,
    Message,
    Params,
    member_counter,
    plain_names,
)

MAX_PARAMS = 64
"""The most members at the top of a caller's params or result. A tool's arguments are one member."""

_NULL = Raw(b"null")
Key = TypeVar("Key")


class _SkippedArray(msgspec.Struct, array_like=True, gc=False):
    """Any array. None of its items is decoded."""


class _RequestEnvelope(msgspec.Struct, Generic[Key], gc=False):
    id: int | str | float | None = None
    method: Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] | None = None
    params: dict[Key, Raw] | _SkippedArray | None = None
    result: dict[Key, Raw] | UnsetType | None = UNSET
    error: Raw = _NULL
    jsonrpc: Annotated[str, msgspec.Meta(max_length=16)] | float | None = None


class _ErrorObject(msgspec.Struct, gc=False):
    code: int = INTERNAL_ERROR
    message: str = "The caller gave no message."
    data: Raw = _NULL


_decode_small = msgspec.json.Decoder(_RequestEnvelope[str]).decode
_CountedEnvelope = _RequestEnvelope[MemberName]


def decode_request(data: bytes) -> Message:
    """A request, a notification, or the answer to an input request. Raises `JsonRpcError`, with HTTP 400.

    The values of `params`, `result` and `error.data` are views of `data`. Unknown members are skipped.
    """
    try:
        data = as_utf8(data, "strict")
        if len(data) <= MAX_NAME_LENGTH and data.count(b":") <= MAX_PARAMS:
            return _message(_decode_small(data))
        message = _message(
            msgspec.json.decode(data, type=_CountedEnvelope, dec_hook=member_counter(MAX_PARAMS))
        )
    except RecursionError:
        raise _not_json_rpc("JSON is nested too deeply") from None
    except ValueError as error:
        if data[:64].lstrip().startswith(b"["):
            advice = "Batches are not served. Send one message a request."
            raise JsonRpcError(INVALID_REQUEST, advice, status=400) from None
        raise _not_json_rpc(str(error)) from None
    for name in ("params", "result"):
        if isinstance(members := getattr(message, name), dict):
            setattr(message, name, plain_names(members))
    return message


def _message(envelope: _RequestEnvelope[Any]) -> Message:
    params = envelope.params if isinstance(envelope.params, dict) else None
    if envelope.method is not None:
        return Message(envelope.id, envelope.method, params, UNSET, None, envelope.jsonrpc)
    error = None if envelope.error == _NULL else _error_body(envelope.error)
    result = UNSET if envelope.result is None else envelope.result
    return Message(envelope.id, None, None, result, error, envelope.jsonrpc)


def _error_body(raw: Raw) -> Params:
    error = msgspec.json.decode(raw, type=_ErrorObject)
    return {"code": error.code, "message": error.message, "data": None if error.data == _NULL else error.data}


def _not_json_rpc(why: str) -> JsonRpcError:
    return JsonRpcError(PARSE_ERROR, f"The body is not a JSON-RPC message: {why}.", status=400)
