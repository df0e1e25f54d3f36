"""The last step before the caller: whatever a server sends passes here, and loses any Secret's value."""

import msgspec

from mcpfleet.fleet.redaction import KnownSecrets
from mcpfleet.fleet.service import Service
from mcpfleet.protocol import errors, input_requests
from mcpfleet.protocol.errors import RpcError
from mcpfleet.protocol.messages import Fields, Params, has_failed

_ABOUT_OUR_TRANSPORT = (errors.HEADER_MISMATCH, errors.UNSUPPORTED_VERSION)


class Filter:
    """Made as a request is sent, since its reply may echo credentials that have been rotated meanwhile."""

    __slots__ = ("_sent_under", "_service")

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sent_under = service.backend.desired

    def result(self, result: Fields) -> Fields:
        """Raises `Failure`. The server's `requestState` is sealed later, and must return to it intact."""
        if input_requests.needs_input(result):
            state = {"requestState": result.pop("requestState")} if "requestState" in result else {}
            return self.params(result) | state
        return self.params(result) if self._service.owner or has_failed(result) else result

    def error(self, error: RpcError) -> RpcError:
        masked = self.params({"error": error.body()})["error"]
        shown = RpcError.parse(msgspec.json.decode(masked)) if isinstance(masked, msgspec.Raw) else error
        code = errors.INTERNAL_ERROR if error.code in _ABOUT_OUR_TRANSPORT else error.code
        return RpcError(code, shown.message, shown.data)

    def params(self, fields: Params) -> Fields:
        """Those of a notification or an input request. Raises `Failure`."""
        backend = self._service.backend
        unchanged = backend.desired is self._sent_under
        redactor = backend.redactor if unchanged else KnownSecrets().redactor(self._sent_under)
        return self._service.redacted(fields, redactor)
