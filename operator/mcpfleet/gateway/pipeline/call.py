"""One relayed request, from its quota to its result."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from time import monotonic
from typing import Any, NamedTuple

import msgspec
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from mcpfleet.api.names import TransportType
from mcpfleet.fleet.redaction import KnownSecrets
from mcpfleet.fleet.session_pool import Reconfigured, StateLost
from mcpfleet.gateway.context import RequestContext
from mcpfleet.gateway.pipeline.routing import PARAMS, Route
from mcpfleet.protocol import errors, input_requests, messages
from mcpfleet.protocol.errors import NotTaken, RpcError
from mcpfleet.protocol.messages import LOG_LEVELS, Fields, Params, value
from mcpfleet.runtime.backoff import backoff
from mcpfleet.runtime.budget import LARGE
from mcpfleet.runtime.coalesced_timer import CoalescedTimer
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.connection import Connection

TIMEOUT_HEADER = "Mcpfleet-Timeout"
"""Tells a bridge the seconds that a call may take."""
OWNER_HEADER = "Mcpfleet-Caller"
"""Lets a bridge tell the operator's callers apart."""
ANSWER_SECONDS = 600
MAX_OPEN_QUESTIONS = 16
MAX_ROUNDS = 64
_WITHDRAW_SECONDS = 5
_TASKS = messages.META_PREFIX + "tasks"
_ABOUT_OUR_WIRE = (errors.HEADER_MISMATCH, errors.UNSUPPORTED_VERSION)


class Overdue(Failure):
    def __init__(self, message: str) -> None:
        super().__init__("Timeout", message)


class Cancelled(Exception):
    """By a notice from its caller."""


class ServersError(RpcError):
    """As the server sent it, but for any Secret's value."""


class Question(NamedTuple):
    method: str
    params: Fields
    answer: asyncio.Future[Fields | RpcError]


class Call:
    seat: Connection | None = None
    """The caller's own connection."""
    away: asyncio.Event | None = None
    """While the caller is off answering a question: set when it is back."""
    on_question: Callable[["Call", str], None] | None = None
    forwarded = False
    sent = False
    """Whether the server may have run it."""
    _timer: asyncio.Timeout | None = None
    cancelled = False
    """By a notice."""
    _asked = 0
    _bridge: tuple[Connection, dict[str, str]] | None = None
    """One that holds a legacy server's call open while it asks, and the headers that it takes."""

    def __init__(
        self, context: RequestContext, route: Route, level: str | None, began: float, soon: CoalescedTimer
    ) -> None:
        """`level` is the least severe log message that the caller has asked for."""
        self.context = context
        self.route = route
        self.service = service = route.service
        self.questions: dict[str, Question] = {}
        self._level = level
        self._soon = soon
        self._sent_under = route.supervisor.desired
        given = context.params
        self.params: Params = {key: given[key] for key in PARAMS[context.method] if key in given}
        self.meta = self.params["_meta"] = _meta_for_the_server(context, level)
        spec = service.settings
        self.seconds: float = spec.timeouts.call
        if route.kind and (service.owner or spec.limits.tool_timeouts):
            entry = service.tools.get(route.name) if context.method == "tools/call" else None
            own = entry.key if entry else ""
            owners = spec.limits.tool_timeouts.get(own, self.seconds)
            chosen = service.desired.spec.limits.tool_timeouts.get(own, owners)
            self.seconds = min(chosen, owners)
        self._deadline = began + self.seconds

    def allow(self, seconds: float) -> None:
        self.seconds, self._deadline = seconds, monotonic() + seconds

    @property
    def time_left(self) -> float:
        return self._deadline - monotonic()

    def cancel(self) -> None:
        self.cancelled = True
        self._end_in(0)

    async def run(self) -> Fields:
        """Raises `Failure`, `RpcError` or `Cancelled`."""
        if self.cancelled:
            raise Cancelled
        service, who = self.service, self.context.caller.username
        quota, owners = service.quota, service.owner.quota if service.owner else None
        quota.enter(who, owners)
        self._soon.call(self._set_timer)
        try:
            async with asyncio.timeout(None) as self._timer:
                result = await self._send()
                if not self.context.modern and "resultType" in result:
                    result = await self._answer_for_an_older_caller(result)
                if self.away:
                    with self.route.supervisor.budget.sending(sum(map(len, result.values()))):
                        await self.away.wait()
                return self._cleared(result)
        except TimeoutError:
            if self.cancelled:
                raise Cancelled from None
            if self.questions:
                raise Overdue(f"Its question got no answer within {ANSWER_SECONDS} s.") from None
            self.route.supervisor.check_soon()
            raise Overdue(f"It did not answer within {self.seconds:g} s, the limit for this call.") from None
        finally:
            quota.leave(who, owners)
            self._soon.discard(self._set_timer)
            self._timer = None
            for question in self.questions.values():
                if not question.answer.done():
                    question.answer.set_result(RpcError(errors.INTERNAL_ERROR, "The call has ended."))

    async def _send(self, may_retry: bool = True) -> Fields:
        supervisor, context = self.route.supervisor, self.context
        connection = self.seat or await supervisor.acquire()
        if supervisor is not self.service.supervisor:
            raise Reconfigured
        self._sent_under = supervisor.desired
        headers = self.route.address(context, self.params)
        if connection.bridged:
            headers[TIMEOUT_HEADER] = f"{self.seconds:g}"
            headers[OWNER_HEADER] = sha256(self.owner.encode(errors="replace")).hexdigest()[:32]
            self._bridge = (
                (connection, headers)
                if connection.server_info.version in HANDSHAKE_PROTOCOL_VERSIONS
                else None
            )
        if connection.transport.modern and not context.modern:
            self.meta.setdefault(
                messages.LOG_LEVEL_KEY, "debug"
            )  # The legacy era logs unless told otherwise.
        sent_before, self.sent = self.sent, True
        try:
            result = await connection.call(context.method, self.params, headers, self, self._deadline)
        except RpcError as error:
            code = errors.INTERNAL_ERROR if error.code in _ABOUT_OUR_WIRE else error.code
            said = self._redacted({"error": error.body()})["error"]
            shown = RpcError.parse(msgspec.json.decode(said)) if isinstance(said, msgspec.Raw) else error
            raise ServersError(code, shown.message, shown.data) from None
        except Failure as failure:
            if isinstance(failure, NotTaken | errors.Throttled):
                self.sent = sent_before
            if self.seat:
                raise StateLost if isinstance(failure, NotTaken) else failure from None
            if await supervisor.call_failed(connection, failure) and may_retry:
                return await self._send(may_retry=False)
            raise
        supervisor.call_succeeded(connection)
        return result

    async def _answer_for_an_older_caller(self, result: Fields) -> Fields:
        """A modern server returns its questions, and wants the request again with the answers."""
        for round_ in range(MAX_ROUNDS):
            if not input_requests.needs_input(result):
                return result
            wanted = input_requests.requests_in(result)
            for method, params in wanted.values():
                input_requests.require(self.context.capabilities, method, params)
            try:
                answers = {key: await self._answer_to(*question) for key, question in wanted.items()}
            except asyncio.CancelledError:
                self._withdraw(result)
                raise
            if not wanted:
                await asyncio.sleep(backoff(round_ + 1, 20) / 10)
            again = {"inputResponses": answers, "requestState": result.get("requestState")}
            self.params = {key: item for key, item in self.params.items() if key not in again}
            self.params |= {key: item for key, item in again.items() if item}
            result = await self._send()
        raise Failure("TooManyQuestions", f"It still wanted input after {MAX_ROUNDS} rounds.")

    async def _answer_to(self, method: str, params: Fields) -> Params:
        try:
            return await self.ask(method, params)
        except RpcError as error:
            if not self._bridge:
                raise
            return {input_requests.REFUSED: error.body()}

    def _withdraw(self, asked: Fields) -> None:
        """Left open, the call would keep the server's other questions from their callers."""
        if self._bridge and "requestState" in asked:
            (connection, headers), method = self._bridge, self.context.method
            params = {key: self.params[key] for key in self.params.keys() & {"name", "uri"}}
            params |= {"requestState": asked["requestState"], "_meta": {input_requests.WITHDRAWN: True}}

            async def tell() -> None:
                with suppress(Failure, RpcError, TimeoutError):
                    async with asyncio.timeout(_WITHDRAW_SECONDS):
                        await connection.transport.request(method, params, headers)

            connection.transport.spawn(tell())

    def _cleared(self, result: Fields) -> Fields:
        """An agent's own results pass unread. A server's state is sealed, and must return to it intact."""
        if input_requests.needs_input(result):
            state = {"requestState": result.pop("requestState")} if "requestState" in result else {}
            return self._redacted(result) | state
        return self._redacted(result) if self.route.borrowed or has_failed(result) else result

    def _redacted(self, fields: Params) -> Fields:
        supervisor = self.route.supervisor
        unchanged = supervisor.desired is self._sent_under
        redactor = supervisor.redactor if unchanged else self._secrets.redactor(self._sent_under)
        return self.service.redacted(fields, redactor)

    @cached_property
    def _secrets(self) -> KnownSecrets:
        return KnownSecrets()

    def _set_timer(self) -> None:
        if not self.questions:
            self._end_in(self.time_left)

    def _end_in(self, seconds: float) -> None:
        if self._timer and not self._timer.expired():
            self._timer.reschedule(asyncio.get_running_loop().time() + (0 if self.cancelled else seconds))

    # The transport's Listener.

    @property
    def owner(self) -> str:
        return f"{self.context.user}\n{self.context.headers.get(OWNER_HEADER, '')}"

    def on_notification(self, method: str, params: Fields) -> None:
        context, changed = self.context, {}
        if method == "notifications/progress":
            if "progressToken" not in context.meta:
                return
            changed = {"progressToken": context.meta["progressToken"]}
        elif method == "notifications/message":
            if (context.modern and not self._level) or not is_wanted(params, self._level):
                return
            supervisor = self.route.supervisor
            if (
                len(supervisor.listeners) > 1
                and supervisor.transport_type is not TransportType.STREAMABLE_HTTP
            ):
                return  # On a pipe that agents share, it may be a late word about another agent's call.
        elif context.modern:
            return
        with suppress(Failure):
            context.writer.send(messages.notification(method, self._redacted(params) | changed))

    async def ask(self, method: str, params: Fields) -> Fields:
        input_requests.require(self.context.capabilities, method, params)
        if not (self.on_question and self._timer) or len(self.questions) >= MAX_OPEN_QUESTIONS:
            raise RpcError(errors.INVALID_REQUEST, "This call can take no further question.")
        self._asked += 1
        key = str(self._asked)
        try:
            params = self._redacted(params)
        except Failure as failure:
            raise RpcError(errors.INVALID_REQUEST, failure.message) from None
        question = Question(method, params, asyncio.get_running_loop().create_future())
        if not self.questions:
            self._left = self.time_left  # A person's thinking is not the server's time.
            self._end_in(ANSWER_SECONDS)
        self.questions[key] = question
        try:
            self.on_question(self, key)
            size = sum(map(len, params.values()))
            with self.route.supervisor.budget.sending(size if size > LARGE else 0):
                answer = await asyncio.shield(question.answer)
        finally:
            question.answer.cancel()  # If it is still open, nobody waits for it.
            if self._timer and not self._timer.expired():
                del self.questions[key]
                if not self.questions:
                    self._deadline = monotonic() + self._left
                    self._end_in(self._left)
        if isinstance(answer, RpcError):
            raise answer
        return answer


def has_failed(result: Fields) -> bool:
    return "isError" in result and value(result, "isError", bool) is True


def is_wanted(log_message: Fields, least: str | None) -> bool:
    level = value(log_message, "level", str)
    return level in LOG_LEVELS and LOG_LEVELS.index(level) >= LOG_LEVELS.index(least or "debug")


def _meta_for_the_server(context: RequestContext, level: str | None) -> dict[str, Any]:
    meta, capabilities = dict(context.meta), context.capabilities
    meta.pop(messages.VERSION_KEY, None)
    if not context.modern:
        meta.pop(messages.LOG_LEVEL_KEY, None)
        if level:
            meta[messages.LOG_LEVEL_KEY] = level
    elif isinstance(extensions := capabilities.get("extensions"), dict):
        # A task's handle would be useless: we relay no tasks/get.
        capabilities = capabilities | {"extensions": {k: v for k, v in extensions.items() if k != _TASKS}}
    meta[messages.CAPABILITIES_KEY] = capabilities
    return meta
