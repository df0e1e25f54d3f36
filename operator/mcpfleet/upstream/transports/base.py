"""What every transport shares: request ids, replies, and whose a server's message is."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from mcpfleet.api.names import TransportType
from mcpfleet.net.http_client import too_large
from mcpfleet.protocol import messages
from mcpfleet.protocol.errors import INVALID_REQUEST, METHOD_NOT_FOUND, NotTaken, RpcError
from mcpfleet.protocol.lines import Overlong
from mcpfleet.protocol.messages import Fields, Message, Params, as_fields, encode, value
from mcpfleet.runtime.budget import LARGE, Budget
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.token_bucket import TokenBucket

T = TypeVar("T", covariant=True)

MAX_BACKGROUND_TASKS = 600
MAX_QUESTIONS = 16
"""A server's own requests that we work on at once, besides one for each request of ours."""
_SEND_TIMEOUT = 10.0
_NOISE_CPU_SHARE = 0.03
_NOISE_BURST_SECONDS = 0.05
_NOISY_FOR = 10.0
_COST_OF_AN_ANSWER = 0.0005
_LINGER = 60.0
"""How long a cancelled call may still be behind a server's message."""
_ID_AT_AN_END = re.compile(
    rb'\A\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*"?(\d{1,18})\b(?!"?\s*,\s*"method")'
    rb'|"id"\s*:\s*"?(\d{1,18})"?\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z'
)


class CallListener(Protocol):
    """The caller's side of one call."""

    @property
    def owner(self) -> object:
        """Equal for calls of one client."""

    def on_notification(self, method: str, params: Fields) -> None: ...

    async def ask(self, method: str, params: Fields) -> Fields:
        """Puts the server's question to the caller. May raise `RpcError`."""


class Observer(Protocol):
    """Hears what belongs to no call."""

    def on_notification(self, method: str, params: Fields) -> None: ...

    def closed(self, failure: Failure) -> None: ...

    def noise(self, line: bytes) -> None: ...


class Splitter(Protocol[T]):
    @property
    def buffered(self) -> int: ...

    def feed(self, chunk: bytes) -> Sequence[T]: ...


class Pending:
    __slots__ = ("asking", "id", "listener", "reply")

    def __init__(
        self, request_id: int, listener: CallListener | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.id = request_id
        self.listener = listener
        self.asking = 0
        """Its questions that wait for an answer."""
        self.reply: asyncio.Future[Message | Failure] = loop.create_future()


class Transport(ABC):
    type: TransportType

    def __init__(self, observer: Observer, budget: Budget) -> None:
        self.version: str | None = None
        self.modern = False
        self.failure: Failure | None = None
        """Set once the transport is closed."""
        self._loop = asyncio.get_running_loop()
        self._observer = observer
        self._budget = budget
        self._last_id = 0
        self._pending: dict[int, Pending] = {}
        self._abandoned: dict[int, tuple[float, object]] = {}
        self._last_call_ended = 0.0
        self._questions = 0
        self._noisy_until = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        self._noise = TokenBucket(_NOISE_CPU_SHARE, _NOISE_BURST_SECONDS)

    @abstractmethod
    async def _send(self, body: bytes) -> None:
        """Delivers a message that expects no reply of its own."""

    async def _exchange(self, pending: Pending, method: str, body: bytes, headers: Mapping[str, str]) -> None:
        """Delivers a request. Its reply arrives through `_receive`, now or later."""
        await self._send(body)

    def _cancel(self, request_id: int) -> None:
        self._post(messages.notification("notifications/cancelled", {"requestId": request_id}))

    def agree(self, version: str, modern: bool) -> None:
        self.version, self.modern = version, modern

    async def request(
        self,
        method: str,
        params: Params,
        headers: Mapping[str, str] = {},
        listener: CallListener | None = None,
    ) -> Fields:
        """The result. Raises `RpcError` or `Failure`. Cancelling this cancels the request."""
        if self.failure:
            raise NotTaken(self.failure.reason, self.failure.message)
        self._last_id = request_id = self._last_id + 1
        meta = params.get("_meta")
        if self.modern:
            meta = _MODERN_META | {messages.VERSION_KEY: self.version} | (meta or {})
        if meta:
            params = params | {
                "_meta": meta | {"progressToken": request_id} if "progressToken" in meta else meta
            }
        body = encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        pending = self._pending[request_id] = Pending(request_id, listener, self._loop)
        try:
            await self._exchange(pending, method, body, headers)
            reply = await pending.reply
        except asyncio.CancelledError:
            if listener or method == "subscriptions/listen":
                self._abandon(pending)
            raise
        finally:
            del self._pending[request_id]
            if listener:
                self._last_call_ended = time.monotonic()
        if isinstance(reply, Failure):
            raise reply
        if reply.error is not None:
            raise RpcError.parse(reply.error)
        return as_fields(reply.result)

    async def notify(self, method: str, params: Params | None = None) -> None:
        await self._send(messages.notification(method, params))

    async def close(self) -> None:
        self.failure = self.failure or Failure("ConnectionClosed", "The connection was closed.")
        self._fail(self.failure)
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `work` for no longer than the transport lives."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _abandon(self, pending: Pending) -> None:
        if self.failure:
            return
        if pending.listener:
            self._abandoned[pending.id] = time.monotonic() + _LINGER, pending.listener.owner
            if len(self._abandoned) > MAX_BACKGROUND_TASKS:
                del self._abandoned[next(iter(self._abandoned))]
        self._cancel(pending.id)

    def _post(self, body: bytes) -> None:
        if len(self._tasks) < MAX_BACKGROUND_TASKS:
            self.spawn(self._send_quietly(body))

    async def _send_quietly(self, body: bytes) -> None:
        with suppress(Failure, RpcError, TimeoutError):
            async with asyncio.timeout(_SEND_TIMEOUT):
                await self._send(body)

    def _fail(self, failure: Failure) -> None:
        for pending in self._pending.values():
            # A fresh, plain Failure: these requests were sent, and may have run.
            self._settle(pending, Failure(failure.reason, failure.message))

    def _broken(self, failure: Failure) -> None:
        if not self.failure:
            self.failure = failure
            self._fail(failure)
            self._observer.closed(failure)

    def _settle(self, pending: Pending, reply: Message | Failure) -> None:
        if not pending.reply.done():
            pending.reply.set_result(reply)

    async def _pump(
        self,
        read: Callable[[int], Awaitable[bytes]],
        splitter: Splitter[T],
        handle: Callable[[T], None],
        until: Pending | None = None,
    ) -> None:
        """Reads a stream to its end, or to one reply. A server that floods it is slowed down."""
        try:
            while chunk := await read(1 << 16):
                began = time.thread_time()
                for count, item in enumerate(splitter.feed(chunk), 1):
                    handle(item)
                    if count % 256 == 0:
                        await self._pay_for_noise(began, 0)
                        await asyncio.sleep(0)
                        began = time.thread_time()
                if until and until.reply.done():
                    return
                await self._pay_for_noise(began, len(chunk))
                if until and splitter.buffered > messages.MAX_MESSAGE_BYTES:
                    raise too_large(messages.MAX_MESSAGE_BYTES)
                if LARGE < splitter.buffered <= messages.MAX_MESSAGE_BYTES:  # Past that it holds nothing.
                    await self._budget.reserve(splitter, splitter.buffered)
                else:
                    self._budget.release(splitter)
        finally:
            self._budget.release(splitter)

    async def _pay_for_noise(self, began: float, size: int) -> None:
        """Rests, if what is no reply has had more than its share of the CPU."""
        cost, now = time.thread_time() - began + 1e-5 + size * 5e-10, time.monotonic()
        self._noise.take(cost)
        delay = self._noise.wait(now, 0)
        if now < self._noisy_until:  # All of a tenant's noisy connections have one share between them.
            delay = max(delay, self._budget.rest(cost))
        if delay:
            self._noisy_until = now + delay + _NOISY_FOR
            await asyncio.sleep(delay)

    def _receive(self, data: bytes, stream_of: Pending | None = None) -> None:
        """Handles one message, which came on one request's own stream or on a shared one."""
        if isinstance(data, Overlong):
            return self._unreadable(data, stream_of, too_large(messages.MAX_MESSAGE_BYTES))
        try:
            decoded = messages.decode(data)
        except messages.Malformed as error:
            return self._unreadable(data, None, Failure("InvalidReply", f"The reply is not valid: {error}."))
        for message in decoded if isinstance(decoded, list) else (decoded,):
            if message.is_reply and (stream_of or message.id is not None):
                self._on_reply(message, stream_of)
            elif message.method is None:
                self._observer.noise(data)
            elif message.id is None:
                self._on_notification(message.method, as_fields(message.params), stream_of)
            elif self._questions < MAX_QUESTIONS + len(self._pending):
                self._questions += 1
                self._noise.take(_COST_OF_AN_ANSWER)
                if call := stream_of or self._only_call():
                    call.asking += 1
                self.spawn(self._answer(message, call)).add_done_callback(partial(self._answered, call))

    def _answered(self, call: Pending | None, _: object) -> None:
        self._questions -= 1
        if call:
            call.asking -= 1

    def _unreadable(self, data: bytes, pending: Pending | None, failure: Failure) -> None:
        if not pending and (match := _ID_AT_AN_END.search(data[:256] + data[max(256, len(data) - 256) :])):
            pending = self._pending.get(int(match[1] or match[2]))
        if pending:
            self._settle(pending, failure)
        else:
            self._observer.noise(data)

    def _on_reply(self, message: Message, stream_of: Pending | None) -> None:
        request_id = _our_id(message.id)
        # An error about a request that the server could not read has no id, or one that it made up.
        anonymous = message.id is None or (request_id is None and message.error)
        pending = stream_of if anonymous else self._pending.get(request_id or 0)
        if pending:
            self._noise.refill()
            self._settle(pending, message)
        else:
            self._abandoned.pop(request_id or 0, None)

    def _on_notification(self, method: str, params: Fields, stream_of: Pending | None) -> None:
        if method == "notifications/progress":
            pending = self._pending.get(_our_id(value(params, "progressToken")) or 0)
        elif method in ("notifications/message", "notifications/elicitation/complete"):
            pending = stream_of or self._only_call()
            if not pending and not self._calls() and time.monotonic() - self._last_call_ended > 1:
                self._observer.on_notification(method, params)
        else:
            return self._observer.on_notification(method, params)
        if pending and pending.listener:
            pending.listener.on_notification(method, params)

    def _calls(self) -> list[Pending]:
        return [pending for pending in self._pending.values() if pending.listener]

    def _only_call(self) -> Pending | None:
        """The call behind a message on a shared stream, when it could be no other caller's."""
        calls, now = self._calls(), time.monotonic()
        # A caller may walk away from a question, and must still be asked in its next call.
        active = [call for call in calls if not call.asking] or calls
        if len(active) != 1:
            return None
        owners = {owner for until, owner in self._abandoned.values() if until > now}
        owners.update(call.listener.owner for call in calls if call.listener)
        return active[0] if len(owners) == 1 else None

    async def _answer(self, request: Message, call: Pending | None) -> None:
        outcome: Params
        try:
            if request.method == "ping":
                outcome = {"result": {}}
            elif call and call.listener:
                outcome = {"result": await call.listener.ask(request.method or "", as_fields(request.params))}
            elif self._calls():
                message = (
                    "mcpfleet cannot tell which of several calls on this connection asked. "
                    "Set spec.session to PerCaller, or call again."
                )
                raise RpcError(INVALID_REQUEST, message)
            else:
                raise RpcError(METHOD_NOT_FOUND, "mcpfleet has no caller to ask outside a call.")
        except RpcError as error:
            outcome = {"error": error.body()}
        await self._send_quietly(encode({"jsonrpc": "2.0", "id": request.id} | outcome))


_MODERN_META: Params = {messages.CLIENT_INFO_KEY: messages.IMPLEMENTATION, messages.CAPABILITIES_KEY: {}}


def _our_id(given: object) -> int | None:
    """Some servers hand 7 back as "7" or 7.0."""
    if type(given) is int:
        return given
    with suppress(ValueError, OverflowError):
        if isinstance(given, str | float):
            return int(given)
    return None
