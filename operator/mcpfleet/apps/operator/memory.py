"""Gives freed memory back to the system."""

import asyncio
import ctypes
from typing import NoReturn

_TRIM_SECONDS = 5


async def return_freed_memory() -> NoReturn:
    """glibc keeps the heap that large results took, and a Pod would stay at its peak for good."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        trim(0)
