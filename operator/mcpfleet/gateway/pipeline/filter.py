"""The last step before the caller: whatever a server sends passes here, and loses its credentials."""

import msgspec

from mcpfleet.fleet.masking.masker import Masker
from mcpfleet.fleet.service import Service
from mcpfleet.protocol import errors, input_requests
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import Fields, encode
from mcpfleet.runtime.failure import Failure

_ABOUT_OUR_TRANSPORT = (errors.HEADER_MISMATCH, errors.UNSUPPORTED_VERSION)


class Filter:
    """Made as a request is sent, since its reply may echo credentials that have been rotated meanwhile.

    Its methods raise `Failure` for a message that cannot be masked.
    """

    __slots__ = ("_backend", "_when_sent")

    def __init__(self, service: Service) -> None:
        self._backend = service.backend
        self._when_sent = service.backend.redactor.masker

    def result(self, result: Fields) -> Fields:
        """The server's `requestState` is sealed later, and must return to it intact."""
        for masker in self._maskers():
            has_state = "requestState" in result and input_requests.needs_input(result)
            result = masker.fields(result, keep="requestState" if has_state else "")
        return result

    def params(self, fields: Fields) -> Fields:
        """Those of a notification or an input request."""
        for masker in self._maskers():
            fields = masker.fields(fields)
        return fields

    def error(self, error: JsonRpcError) -> JsonRpcError:
        try:
            body = given = encode(error.body())
        except RecursionError:  # It was decoded on a shallower stack.
            raise Failure("InvalidReply", "The reply is nested too deeply.") from None
        for masker in self._maskers():
            body = masker.json(body)
        shown = error if body is given else JsonRpcError.parse(msgspec.json.decode(body))
        code = errors.INTERNAL_ERROR if error.code in _ABOUT_OUR_TRANSPORT else error.code
        return JsonRpcError(code, shown.message, shown.data)

    def _maskers(self) -> tuple[Masker, ...]:
        before, now = self._when_sent, self._backend.redactor.masker
        if before is now or before is None:
            return (now,) if now else ()
        return (before, now) if now else (before,)
