"""When a token is renewed: ahead of its expiry, once on a 401, and one renewal at a time."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque

from mcpfleet.auth.oauth.tokens import Client, Token
from mcpfleet.protocol.errors import NotTaken
from mcpfleet.runtime.failure import Failure

PAUSE = 1
"""Seconds between renewals, so that a server which refuses every token cannot cause a flood."""


class Renewing(ABC):
    """Implements `upstream.targets.Credentials`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tokens: deque[Token] = deque(maxlen=3)
        self._renewal: asyncio.Task[Failure | None] | None = None
        self._next_renewal = 0.0

    @abstractmethod
    async def _obtain(self) -> None:
        """Appends to `_tokens`, or raises `Failure`."""

    def _renew_early(self) -> None:
        """A call found the token due, and goes ahead with it."""
        self._start_renewal()

    async def authorization(self) -> str:
        if not self._tokens or self._tokens[-1].expired:
            await self._renew()
        elif self._tokens[-1].due:
            self._renew_early()
        return self._tokens[-1].header

    async def rejected(self, authorization: str, challenge: str) -> bool:
        if not self._tokens or self._tokens[-1].header == authorization:
            await self._renew()
        return self._tokens[-1].header != authorization

    def secrets(self) -> tuple[str, ...]:
        tokens = (value for token in self._tokens for value in (token.access, token.refresh))
        return tuple(filter(None, (self._client.secret, *tokens)))

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> None:
        # Shielded: a caller that gives up must not lose the token for the others.
        if failure := await asyncio.shield(self._start_renewal()):
            raise NotTaken(failure.reason, failure.message)

    def _start_renewal(self) -> asyncio.Task[Failure | None]:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._paced_renewal())
        return self._renewal

    async def _paced_renewal(self) -> Failure | None:
        await asyncio.sleep(max(0, self._next_renewal - time.monotonic()))
        try:
            await self._obtain()
        except Failure as failure:
            return failure
        finally:
            self._next_renewal = time.monotonic() + PAUSE
        return None
