"""Waiting for a bounded time."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def within(work: Awaitable[T], seconds: float | None) -> T:
    """Python 3.11's `asyncio.wait_for` loses a cancel that comes as the work ends, so a loop never stops."""
    async with asyncio.timeout(seconds):
        return await work
