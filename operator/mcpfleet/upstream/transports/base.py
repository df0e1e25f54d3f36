"""What every transport shares: sending requests, and handing each incoming message to its recipient."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any

from mcpfleet.api.names import TransportType
from mcpfleet.protocol import apps, messages, tasks
from mcpfleet.protocol.errors import (
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    JsonRpcError,
    NotTaken,
)
from mcpfleet.protocol.input_requests import CAPABILITIES
from mcpfleet.protocol.lines import Overlong
from mcpfleet.protocol.messages import Fields, Message, Params, as_fields, encode, value
from mcpfleet.runtime.budget import SMALL, Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.tasks import TaskSet
from mcpfleet.upstream.transports.attribution import Attribution
from mcpfleet.upstream.transports.listeners import CallListener, Observer, Pending
from mcpfleet.upstream.transports.paced_reader import PacedReader
from mcpfleet.upstream.transports.tasks import TaskListeners

MAX_BACKGROUND_TASKS = 600
MAX_SERVER_REQUESTS = 16
"""How many of a server's own requests are worked on at once, besides one for each request of ours."""
_SEND_TIMEOUT = 10.0
_CPU_SECONDS_FOR_AN_ANSWER = 0.0005
_MODERN_META: Params = {
    messages.CLIENT_INFO_KEY: messages.IMPLEMENTATION,
    messages.CAPABILITIES_KEY: apps.CAPABILITY,
}
_WITH_EMPTY_RESULT = frozenset(
    ("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe", "subscriptions/listen")
)
_ID_AT_AN_END = re.compile(
    rb'\A\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*"?(\d{1,18})\b(?!"?\s*,\s*"method")'
    rb'|"id"\s*:\s*"?(\d{1,18})"?\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z'
)


class Transport(ABC):
    type: TransportType

    def __init__(self, observer: Observer, budget: Budget) -> None:
        self.version: str | None = None
        self.modern = False
        self.failure: Failure | None = None
        """Set once the transport is closed."""
        self.harmless_method = "tools/list"
        """A method with no effect that the server accepts. The prober sets a cheaper one that it has seen."""
        self.declared_for_all: frozenset[str] = frozenset()
        """The capabilities that the server was told every caller has."""
        self.tasks = TaskListeners()
        self._loop = asyncio.get_running_loop()
        self._observer = observer
        self._budget = budget
        self._reader = PacedReader(budget)
        self._last_id = 0
        self._pending: dict[int, Pending] = {}
        self._attribution = Attribution(self._pending)
        self._server_requests = 0
        self._tasks = TaskSet()

    @abstractmethod
    async def _send(self, body: bytes) -> None:
        """Delivers a message that expects no reply of its own."""

    async def _exchange(self, pending: Pending, method: str, body: bytes, headers: Mapping[str, str]) -> None:
        """Delivers a request. Its reply arrives through `_receive`, now or later."""
        await self._send(body)

    def _cancel(self, request_id: int) -> None:
        if len(self._tasks) < MAX_BACKGROUND_TASKS:
            notification = messages.notification("notifications/cancelled", {"requestId": request_id})
            self.spawn(self._send_quietly(notification))

    @property
    def has_session(self) -> bool:
        return False

    @property
    def public(self) -> bool:
        """Whether the server is at a public address."""
        return False

    async def listen(self) -> bool:
        """Follows the legacy era's separate stream of notifications until it ends. False if there is none."""
        return False

    def agree(self, version: str, modern: bool) -> None:
        self.version, self.modern = version, modern

    async def request(
        self,
        method: str,
        params: Params,
        headers: Mapping[str, str] = {},
        listener: CallListener | None = None,
    ) -> Fields:
        """The result. Raises `JsonRpcError` or `Failure`. Cancelling this cancels the request.

        A request with a `listener` is a caller's call, and is never run twice. Any other must be harmless.
        """
        if self.failure:
            raise NotTaken(self.failure.reason, self.failure.message)
        request_id, body = self._encode_request(method, params)
        pending = self._pending[request_id] = Pending(request_id, listener, self._loop)
        if listener:
            self._attribution.began(listener)
        try:
            await self._exchange(pending, method, body, headers)
            reply = await pending.reply
        except asyncio.CancelledError:
            if listener:
                self._attribution.cancelled(pending, listener)
            if not self.failure and (listener or method == "subscriptions/listen"):
                self._cancel(request_id)
            raise
        finally:
            del self._pending[request_id]
            if listener:
                self._attribution.ended(pending, listener)
        if isinstance(reply, Failure):
            raise reply
        if reply.error is not None:
            raise JsonRpcError.parse(reply.error)
        return reply.result if isinstance(reply.result, dict) else _empty_result(method, reply.result)

    def _encode_request(self, method: str, params: Params) -> tuple[int, bytes]:
        self._last_id = request_id = self._last_id + 1
        meta = params.get("_meta")
        if self.modern:
            meta = _MODERN_META | {messages.VERSION_KEY: self.version} | (meta or {})
        if meta:
            params = params | {
                "_meta": meta | {"progressToken": request_id} if "progressToken" in meta else meta
            }
        return request_id, encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})

    async def notify(self, method: str, params: Params | None = None) -> None:
        await self._send(messages.notification(method, params))

    async def close(self) -> None:
        self.failure = self.failure or Failure("ConnectionClosed", "The connection was closed.")
        self._fail_pending(self.failure)
        await self._tasks.cancel()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `work` for no longer than the transport lives."""
        return self._tasks.spawn(work)

    async def _send_quietly(self, body: bytes) -> None:
        with suppress(Failure, JsonRpcError, TimeoutError):
            async with asyncio.timeout(_SEND_TIMEOUT):
                await self._send(body)

    def _fail_pending(self, failure: Failure) -> None:
        for pending in self._pending.values():
            # These requests were sent and may have run, so each gets a plain Failure, never a NotTaken.
            pending.settle(Failure(failure.reason, failure.message))

    def _broken(self, failure: Failure) -> None:
        if not self.failure:
            self.failure = failure
            self._fail_pending(failure)
            self._observer.closed(failure)

    def _receive(self, data: bytes, stream_of: Pending | None = None) -> None:
        """Handles one message, which came on one request's own stream or on a shared one."""
        if isinstance(data, Overlong):
            return self._unreadable(data, stream_of, self._reader.why_overlong())
        try:
            decoded = messages.decode(data)
        except messages.Malformed as error:
            return self._unreadable(data, None, Failure("InvalidReply", f"The reply is not valid: {error}."))
        for message in decoded if isinstance(decoded, list) else (decoded,):
            if len(data) > SMALL:
                _detach(message, len(data))
            if message.is_reply and (stream_of or message.id is not None):
                self._on_reply(message, stream_of)
            elif message.method is None:
                self._observer.noise(data)
            elif message.id is None:
                self._on_notification(message.method, as_fields(message.params), stream_of)
            elif self._server_requests < MAX_SERVER_REQUESTS + len(self._pending):
                self._on_request(message, stream_of)

    def _unreadable(self, data: bytes, pending: Pending | None, failure: Failure) -> None:
        """Fails the request whose id is at either end of `data`, so that it need not time out."""
        if not pending and (match := _ID_AT_AN_END.search(data[:256] + data[max(256, len(data) - 256) :])):
            pending = self._pending.get(int(match[1] or match[2]))
        if pending:
            pending.settle(failure)
        else:
            self._observer.noise(data)

    def _on_reply(self, message: Message, stream_of: Pending | None) -> None:
        request_id = _our_id(message.id)
        # An error about a request that the server could not read has no id, or one that it made up.
        anonymous = message.id is None or (request_id is None and message.error)
        pending = stream_of if anonymous else self._pending.get(request_id or 0)
        if pending:
            self._reader.cpu.refill()
            if isinstance(message.result, dict) and "task" in message.result:
                self.tasks.created(pending.id, message.result)
            pending.settle(message)
        elif request_id:
            self._attribution.replied_late(request_id)

    def _on_notification(self, method: str, params: Fields, stream_of: Pending | None) -> None:
        token = _our_id(value(params, "progressToken"))
        if self.tasks.take_notification(method, params, token):
            return None
        if method == "notifications/progress":
            pending = self._pending.get(token or 0)
        elif method == "notifications/cancelled":
            # The server gave up on its input request, so the call that waited for it is running again.
            withdrawn = {value(params, "requestId", int | str | float)}
            for call in self._attribution.calls():
                call.input_requests -= withdrawn
            return None
        elif (
            method in ("notifications/message", "notifications/elicitation/complete")
            and self._attribution.has_carried_calls
        ):
            pending = stream_of or self._attribution.of_log_message()
        else:
            return self._observer.on_notification(method, params)
        if pending and pending.listener:
            pending.listener.on_notification(method, params)

    def _on_request(self, request: Message, stream_of: Pending | None) -> None:
        self._server_requests += 1
        self._reader.cpu.take(_CPU_SECONDS_FOR_AN_ANSWER)
        of_no_call = request.method == "ping" or tasks.related_id(as_fields(request.params))
        call = None if of_no_call else stream_of or self._attribution.of_input_request()
        if call:
            call.input_requests |= {request.id}
        self.spawn(self._answer(request, call)).add_done_callback(self._answered)

    async def _answer(self, request: Message, call: Pending | None) -> None:
        outcome: Params
        try:
            outcome = {"result": await self._result_for(request, call)}
        except JsonRpcError as error:
            outcome = {"error": self._with_advice(error, request).body()}
        if call:  # The server may act on the answer before its HTTP response reaches us.
            call.input_requests -= {request.id}
        await self._send_quietly(encode({"jsonrpc": "2.0", "id": request.id} | outcome))

    def _with_advice(self, error: JsonRpcError, request: Message) -> JsonRpcError:
        name = CAPABILITIES.get(request.method or "")
        if error.code != MISSING_CAPABILITY or name not in self.declared_for_all:
            return error
        advice = (
            f"Callers share this server, which is told that they all have {name}. "
            "Leave it out of spec.clientCapabilities, or set spec.session to PerCaller."
        )
        return JsonRpcError(error.code, f"{error.message} {advice}", error.data)

    def _answered(self, _: object) -> None:
        self._server_requests -= 1

    async def _result_for(self, request: Message, call: Pending | None) -> Fields:
        if request.method == "ping":
            return {}
        if task_id := tasks.related_id(params := as_fields(request.params)):
            return await self.tasks.ask(task_id, request.method or "", params)
        if call and call.listener:
            return await call.listener.ask(request.method or "", params)
        if self._attribution.calls():
            message = (
                "mcpfleet cannot tell which of the calls on this shared connection asked. "
                "Set spec.session to PerCaller."
            )
            raise JsonRpcError(INVALID_REQUEST, message)
        raise JsonRpcError(METHOD_NOT_FOUND, "mcpfleet has no caller to ask outside a call.")


def _detach(message: Message, buffer_size: int) -> None:
    """Copies a message's members out of a much larger buffer, which they would keep alive uncounted."""
    for fields in (message.params, message.result):
        if isinstance(fields, dict) and buffer_size - sum(map(len, fields.values())) > SMALL:
            fields.update({key: raw.copy() for key, raw in fields.items()})


def _empty_result(method: str, result: object) -> Fields:
    """Servers answer a ping with "pong", and spell an empty list of tools null or []. Nothing else passes."""
    if method in _WITH_EMPTY_RESULT or (method.endswith("/list") and result in (None, [])):
        return {}
    raise Failure("InvalidReply", f"The result of {method} is not a JSON object. Fix the server.")


def _our_id(given: object) -> int | None:
    """Some servers hand 7 back as "7" or 7.0."""
    if type(given) is int:
        return given
    with suppress(ValueError, OverflowError):
        if isinstance(given, str | float):
            return int(given)
    return None
