"""The calls on this replica that wait for a later request, such as the answer to an input request."""

import asyncio
import secrets
from typing import Any, TypeVar

T = TypeVar("T")


class SuspendedCalls:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[asyncio.Future[Any], object]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, waiter: asyncio.Future[Any], item: object, key: str | None = None) -> str:
        """Keeps `item` until it is taken, or until `waiter` is done. Returns its key."""
        key = key or secrets.token_hex(12)
        self._waiting[key] = waiter, item
        waiter.add_done_callback(lambda _: self._waiting.pop(key, None))
        return key

    def take(self, key: str, kind: type[T]) -> T | None:
        if key in self._waiting and isinstance(item := self._waiting[key][1], kind):
            del self._waiting[key]
            return item
        return None

    def close(self) -> None:
        for waiter, _ in self._waiting.values():
            waiter.cancel()
