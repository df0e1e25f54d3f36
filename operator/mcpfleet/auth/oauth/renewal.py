"""When a token is renewed: ahead of its expiry, once on a 401, and one renewal at a time."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

from mcpfleet.auth.oauth.tokens import Client, Token
from mcpfleet.protocol.errors import NotTaken
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.single_flight import SingleFlight

PAUSE = 1
"""Seconds between renewals, so that a server which refuses every token cannot cause a flood."""


class Renewing(ABC):
    """Implements `upstream.targets.Credentials`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tokens: deque[Token] = deque(maxlen=3)
        self._renewal: SingleFlight[None] = SingleFlight()
        self._next_renewal = 0.0

    @abstractmethod
    async def _obtain(self) -> None:
        """Appends to `_tokens`, or raises `Failure`."""

    @abstractmethod
    def scope_advice(self, scopes: Sequence[str]) -> str: ...

    def _renew_early(self) -> None:
        """Renews in the background, while the call that found the token due goes ahead with it."""
        self._renewal.start(None, self._paced_renewal)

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
        await self._renewal.cancel()

    async def _renew(self) -> None:
        try:
            await self._renewal.run(None, self._paced_renewal)
        except Failure as failure:
            raise NotTaken(failure.reason, failure.message) from None

    async def _paced_renewal(self) -> None:
        await asyncio.sleep(self._next_renewal - time.monotonic())
        try:
            await self._obtain()
        finally:
            self._next_renewal = time.monotonic() + PAUSE
