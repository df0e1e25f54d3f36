"""Reads request bodies, within limits on their size, their time and their memory."""

import asyncio
from collections import Counter

from aiohttp import web

from mcpfleet.gateway.ports import Refused

MAX_REQUEST_BYTES = 16 << 20
SMALL = 32 << 10
"""Requests up to this size are bounded by the limits on calls, streams and connections."""
MAX_HELD_BYTES = 64 << 20
"""For one agent's large requests together, from their first byte to the end of their call."""
READ_SECONDS = 60


class Bodies:
    def __init__(self) -> None:
        self._held: Counter[str] = Counter()

    async def read(self, request: web.BaseRequest, namespace: str, margin: int = 0) -> bytes:
        """Counts a large body until `release`."""
        content, limit = request.content, MAX_REQUEST_BYTES + margin
        if content.is_eof() and content.total_bytes <= SMALL:
            return content.read_nowait()
        chunks, size, counted = [], 0, 0
        try:
            _check_size(request.content_length or 0, limit)
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            async with asyncio.timeout(READ_SECONDS):
                while chunk := await content.readany():
                    chunks.append(chunk)
                    size += len(chunk)
                    _check_size(size, limit)
                    if size > SMALL:
                        self._held[namespace] += size - counted
                        counted = size
                        if self._held[namespace] > MAX_HELD_BYTES:
                            raise Refused(429, _TOO_MUCH_HELD, 1)
        except BaseException as error:
            self.release(namespace, counted)
            if isinstance(error, TimeoutError):
                raise Refused(408, f"The request's body did not arrive within {READ_SECONDS} s.") from None
            if isinstance(error, web.RequestPayloadError):
                raise Refused(400, "The request's body is not valid HTTP.") from None
            raise
        return b"".join(chunks)

    def release(self, namespace: str, size: int) -> None:
        if size > SMALL:
            self._held -= Counter({namespace: size})


_TOO_MUCH_HELD = f"This agent's large requests in flight are over the limit of {MAX_HELD_BYTES >> 20} MiB."


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refused(413, f"The request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB.")
