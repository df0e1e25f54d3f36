"""Reads a request's body, within the limits on its size and its time, and charges the caller for it."""

import asyncio
import io

from mcpfleet.gateway.ports import Refused
from mcpfleet.net.http_request import Request
from mcpfleet.runtime.budget import SMALL, Budget, OverBudget

MAX_REQUEST_BYTES = 16 << 20
MAX_HELD_BYTES = 64 << 20
"""For the bodies of one namespace's large requests together, from their heads to the end of their calls."""
READ_SECONDS = 60
REQUEST_BYTES = 16 << 10
"""What any request holds: its task, its context, and a small reply."""
_COPIES = 2
"""A call holds the body as it came, and again as it is sent to the server."""


class RequestCharge:
    """What one request holds of its namespace's budget, until its call has ended."""

    __slots__ = ("_body", "_held", "budget")

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._held = self._body = 0

    def add(self, size: int) -> None:
        """Raises `Refused` when the namespace has no room."""
        if not self.budget.fits(size):
            raise Refused(429, OverBudget().message, 1)
        self.budget.add(size)
        self._held += size

    def release(self) -> None:
        self.budget.add(-self._held)
        self.budget.request_bytes -= self._body
        self._held = self._body = 0

    def take_small_body(self, request: Request) -> bytes | None:
        """The usual case, which needs no waiting. None when `read_body` is needed."""
        if not request.complete or len(request.buffer) > SMALL:
            return None
        self.add(REQUEST_BYTES + request.head_bytes + _COPIES * len(request.buffer))
        body, request.buffer = request.buffer, b""
        return bytes(body)

    async def read_body(self, request: Request, margin: int = 0) -> bytes:
        """`margin` is how far the body may pass the limit. Raises `Refused`."""
        body, counted = io.BytesIO(), int(request.headers.get("Content-Length", 0))
        self._add_body(counted, counted, margin)
        self.add(REQUEST_BYTES + request.head_bytes)
        try:
            async with asyncio.timeout(READ_SECONDS):
                while chunk := await request.read():
                    if (size := body.tell() + len(chunk)) > counted:
                        self._add_body(size, size - counted, margin)
                        counted = size
                    body.write(chunk)
        except TimeoutError:
            raise Refused(408, f"The request's body did not arrive within {READ_SECONDS} s.") from None
        return body.getvalue()

    def _add_body(self, size: int, growth: int, margin: int) -> None:
        if size > MAX_REQUEST_BYTES + margin:
            raise Refused(413, f"The request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB.")
        if size > SMALL:
            self.budget.request_bytes += size - self._body
            self._body = size
            if self.budget.request_bytes > MAX_HELD_BYTES:
                limit = f"the limit of {MAX_HELD_BYTES >> 20} MiB"
                raise Refused(429, f"This agent's large requests in flight are over {limit}.", 1)
        self.add(_COPIES * growth)
