"""Wrappers that let a coroutine be awaited from any event loop, or called as a blocking function.

All of the SDK's work runs on one event loop, in a thread of its own. So its connections outlive any
`asyncio.run`, and a blocking call works while the caller's own loop is running.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, since a fork ends threads.
_THREAD = "mcpfleet-sdk"


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    pid = os.getpid()
    if pid not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
        else:
            loop.close()
    return asyncio.run_coroutine_threadsafe(work, _loops[pid])


def on_own_thread() -> bool:
    return threading.current_thread().name == _THREAD


def on_sdk_loop(cls: type[T]) -> type[T]:
    """Makes each `_async` method of the class awaitable from any loop. Cancelling it cancels the work."""
    for name, method in list(vars(cls).items()):
        if name.endswith("_async"):
            setattr(cls, name, _awaitable(method))
    return cls


def _awaitable(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        work = method(*args, **kwargs)
        return await (work if on_own_thread() else asyncio.wrap_future(submit(work)))

    return awaitable


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an `_async` method."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if on_own_thread():
            raise RuntimeError(f"A callback of the SDK cannot wait for the SDK: await {method.__name__}.")
        future = submit(method(*args, **kwargs))
        try:
            return future.result()
        finally:
            future.cancel()  # This stops the work after Ctrl-C.

    call.__name__ = method.__name__.removesuffix("_async")
    return call
