"""A call at its backend: the request, what the server says meanwhile, and the reply."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from msgspec import Raw

from mcpfleet.gateway.pipeline import legacy_rounds
from mcpfleet.gateway.pipeline.call import Call
from mcpfleet.gateway.pipeline.deadline import ANSWER_SECONDS, Deadline, Overdue
from mcpfleet.gateway.pipeline.filter import Filter
from mcpfleet.gateway.pipeline.links import Links, may_have_links
from mcpfleet.gateway.pipeline.route import PARAMS
from mcpfleet.protocol import errors, input_requests, messages, tasks
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import Fields, Params, is_wanted
from mcpfleet.runtime.budget import Budget
from mcpfleet.runtime.coalesced_timer import CoalescedTimer
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection

MAX_OPEN_INPUT_REQUESTS = 16
_PATIENCE_SECONDS = 5


class InputRequest(NamedTuple):
    method: str
    params: Fields
    answer: asyncio.Future[Fields | JsonRpcError]


class ServerError(JsonRpcError):
    """A JSON-RPC error that the server sent, after filtering."""


class Exchange:
    """The `BackendCall` of one call. It can outlive the HTTP request that began it."""

    deliveries = 0
    connection: Connection | None = None
    """Where the request was last sent."""
    on_input_request: Callable[[InputRequest], None] | None = None
    """Tells the caller. Without it, the caller cannot be asked."""
    filter: Filter
    """Set as the request is sent."""
    _asked = 0

    def __init__(
        self,
        call: Call,
        level: str | None,
        trace: dict[str, Any] | None,
        timers: CoalescedTimer,
        links: Links,
    ) -> None:
        """`level` is the least severe log message that the caller wants."""
        self.call = call
        self.listener = context = call.context
        """The request whose response gets the server's notifications. A retry takes the first one's place."""
        self.method, self.timeout = context.method, call.route.timeout
        self.account = context.account
        self.input_requests: dict[str, InputRequest] = {}
        self._level = level
        self._links = links
        self._deadline = Deadline(call.deadline, timers)
        given = context.params
        self._params: Params = {key: given[key] for key in PARAMS[context.method] if key in given}
        self._params["_meta"] = self._meta_for_the_server(trace)
        if call.server_state:
            self._params["requestState"] = Raw(call.server_state)

    async def run(self) -> Fields:
        """The filtered result. Raises `Failure` or `JsonRpcError`."""
        call = self.call
        try:
            async with self._deadline.start():
                result = await self.reply()
        except TimeoutError:
            if self._deadline.paused:
                raise Overdue(f"Its question got no answer within {ANSWER_SECONDS} s.") from None
            call.service.backend.check_soon()
            raise Overdue(f"It did not answer within {self.timeout:g} s, the limit for this call.") from None
        finally:
            call.answered = monotonic()
            self._deadline.stop()
            for request in self.input_requests.values():
                if not request.answer.done():
                    request.answer.set_result(JsonRpcError(errors.INTERNAL_ERROR, "The call has ended."))
        result = self.filter.result(result)
        if may_have_links(result):
            result = await self._links.readable(result, self.listener, call.service)
        self.listener.result_bytes = size = sum(map(len, result.values()))
        self.budget.check(size)
        return result

    async def reply(self) -> Fields:
        """The server's result, not yet filtered."""
        call = self.call
        try:
            result = await call.backend.call(self)
        except JsonRpcError as error:
            raise self._as_seen(error) from None
        if "resultType" in result and (call.approver or not call.context.modern):
            return await legacy_rounds.complete(result, self)
        return result

    async def retry(self, answers: Params, state: Raw | None) -> Fields:
        """Repeats the request for a modern server that has returned `input_required`."""
        again = {"inputResponses": answers, "requestState": state}
        self._params = {key: item for key, item in (self._params | again).items() if item or key not in again}
        try:
            return await self.call.backend.call(self)
        except JsonRpcError as error:
            raise self._as_seen(error) from None

    def _as_seen(self, error: JsonRpcError) -> JsonRpcError:
        if not self.deliveries:
            return error  # `prepare` refused it.
        shown = self.filter.error(error)
        return ServerError(shown.code, shown.message, shown.data)

    def _meta_for_the_server(self, trace: dict[str, Any] | None) -> dict[str, Any]:
        context = self.call.context
        meta, capabilities = context.meta | trace if trace else dict(context.meta), context.capabilities
        meta.pop(messages.VERSION_KEY, None)
        meta.pop(tasks.RELATED_KEY, None)  # A server would put its reply in that task, whoever's it is.
        if not context.modern:
            meta.pop(messages.LOG_LEVEL_KEY, None)
            if self._level:
                meta[messages.LOG_LEVEL_KEY] = self._level
        elif isinstance(extensions := capabilities.get("extensions"), dict):
            # The tasks extension is declared only by an exchange that can follow a task.
            capabilities = capabilities | {
                "extensions": {k: v for k, v in extensions.items() if k != tasks.EXTENSION}
            }
        meta[messages.CAPABILITIES_KEY] = capabilities
        return meta

    # What the backend needs.

    @property
    def deadline(self) -> float:
        return self._deadline.at

    @property
    def owner(self) -> str:
        return self.call.context.owner

    @property
    def budget(self) -> Budget:
        return self.call.context.charge.budget

    @property
    def patience(self) -> float:
        # A bridge serves every caller, so no reply is left waiting in it.
        return 0 if self.connection and self.connection.bridged else _PATIENCE_SECONDS

    @property
    def capabilities(self) -> dict[str, Any]:
        return self.listener.capabilities

    def prepare(self, connection: Connection) -> tuple[Params, Mapping[str, str]]:
        call = self.call
        if call.service.replaced:
            raise Failure("Reconfigured", "The service was changed meanwhile. Call again.")
        headers = call.route.address(call.context, self._params)
        if not call.context.modern and connection.transport.modern:
            # A legacy caller gets log messages unless it has said otherwise.
            self._params["_meta"].setdefault(messages.LOG_LEVEL_KEY, "debug")
        self.connection = connection
        call.sent = call.sent or monotonic()
        self.filter = Filter(call.service)
        return self._params, headers

    def on_notification(self, method: str, params: Fields) -> None:
        context, changed = self.listener, {}
        if method == "notifications/progress":
            if "progressToken" not in context.meta:
                return
            changed = {"progressToken": context.meta["progressToken"]}
        elif method == "notifications/message":
            if (context.modern and not self._level) or not is_wanted(params, self._level):
                return
        elif context.modern:
            return
        with suppress(Failure):
            context.writer.send(messages.notification(method, self.filter.params(params) | changed))

    async def ask(self, method: str, params: Fields) -> Fields:
        input_requests.require(self.capabilities, method, params)
        tell, full = self.on_input_request, len(self.input_requests) >= MAX_OPEN_INPUT_REQUESTS
        if not tell or full or not self._deadline.running:
            raise JsonRpcError(errors.INVALID_REQUEST, "This call can take no further question.")
        try:
            params = self.filter.params(params)
            self.budget.check(size := sum(map(len, params.values())))
        except Failure as failure:
            raise JsonRpcError(errors.INVALID_REQUEST, failure.message) from None
        if not self.input_requests:
            self._deadline.pause()
        self._asked += 1
        key = str(self._asked)
        request = InputRequest(method, params, asyncio.get_running_loop().create_future())
        self.input_requests[key] = request
        try:
            tell(request)
            with self.budget.sending(size):
                answer = await asyncio.shield(request.answer)
        finally:
            request.answer.cancel()  # If it is still open, nobody waits for it.
            del self.input_requests[key]
            if not self.input_requests:
                self._deadline.resume()
        if isinstance(answer, JsonRpcError):
            raise answer
        return answer
