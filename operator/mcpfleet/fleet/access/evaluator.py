"""Evaluates conditions so that no tenant's expression can stall the operator."""

import asyncio
import json
import re
import sys
from collections.abc import Awaitable
from contextlib import suppress
from functools import lru_cache
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from mcpfleet.fleet.access import conditions
from mcpfleet.fleet.access.conditions import AmbiguousArguments, Verdict
from mcpfleet.protocol.errors import Throttled
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.tasks import TaskSet

_UNBOUNDED = re.compile(r"\b(all|exists|exists_one|map|filter|matches|replace|format|join)\b")
"""Loops, regular expressions, and functions whose result can be far larger than their input."""
_INLINE_BYTES, _INLINE_WORK = 4096, 500_000
_WORKER_SHARE, _WORKER_BURST_SECONDS = 0.5, 5


class Evaluator:
    """Cheap conditions on small arguments run at once. The others go to a worker, started on first use."""

    def __init__(self) -> None:
        self._worker: asyncio.subprocess.Process | None = None
        self._worker_lock = asyncio.Lock()
        self._namespace_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._seconds = KeyedRateLimiter(_WORKER_SHARE, _WORKER_BURST_SECONDS)
        self._tasks = TaskSet()

    def evaluate(
        self, namespace: str, expressions: tuple[str, ...], arguments: bytes, variables: dict[str, Any]
    ) -> list[Verdict] | Awaitable[list[Verdict]]:
        """Raises `AmbiguousArguments`, or `Throttled` when the namespace has used its share of the worker."""
        if len(arguments) <= _inline_limit(expressions):
            return conditions.evaluate(expressions, arguments, variables)
        return self._in_the_worker(namespace, expressions, arguments, variables)

    async def close(self) -> None:
        await self._tasks.wait()
        if self._worker:
            await self._worker.communicate(b"")

    async def _in_the_worker(
        self, namespace: str, expressions: tuple[str, ...], arguments: bytes, variables: dict[str, Any]
    ) -> list[Verdict]:
        request = json.dumps([expressions, variables, len(arguments)]).encode() + b"\n" + arguments
        # Each namespace has at most one place in the worker's queue.
        lock = self._namespace_locks.setdefault(namespace, asyncio.Lock())
        await lock.acquire()
        asking = self._tasks.spawn(self._ask(namespace, request))
        asking.add_done_callback(lambda _: lock.release())
        answer = await asyncio.shield(asking)  # A caller that hangs up must not leave an answer unread.
        if isinstance(answer, Throttled):
            raise answer
        if isinstance(answer, str):
            raise AmbiguousArguments(answer)
        return answer or [None] * len(expressions)

    async def _ask(self, namespace: str, request: bytes) -> list[Verdict] | str | Throttled | None:
        if wait := self._seconds.delay(namespace):
            return Throttled("RateLimited", "This namespace's access rules take too long to evaluate.", wait)
        async with self._worker_lock:
            worker, began, line = self._worker or await self._start(), monotonic(), b""
            assert worker.stdin and worker.stdout
            with suppress(OSError, RuntimeError):
                worker.stdin.write(request)
                line = await worker.stdout.readline()
            self._worker = worker if line else None
            self._seconds.take(namespace, monotonic() - began)
        answer: list[Verdict] | str | None = json.loads(line or b"null")
        return answer

    @staticmethod
    async def _start() -> asyncio.subprocess.Process:
        pipe, module = asyncio.subprocess.PIPE, f"{__package__}.worker"
        return await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", module, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
        )


@lru_cache(maxsize=2048)
def _inline_limit(expressions: tuple[str, ...]) -> int:
    """The size of arguments up to which these take well under a millisecond."""
    if any(map(_UNBOUNDED.search, expressions)):
        return -1
    return min(_INLINE_BYTES, _INLINE_WORK // sum(map(len, expressions)) - 64)
