"""Asks every other replica the same question, sealed, and takes their encrypted answers."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable

import aiohttp

from mcpfleet.gateway.peers.forwarding import HEADER
from mcpfleet.gateway.ports import Refused, Replicas
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.net.http_request import Request, Response

log = logging.getLogger(__name__)

_VALID_SECONDS = 120


class PeerQuestion(Sealed):
    nonce: str
    """The answer is encrypted for it, so an old answer cannot be replayed."""
    subject: str


class PeerQuestions:
    def __init__(self, replicas: Replicas, seal: Seal, path: str, seconds: float) -> None:
        self._replicas = replicas
        self._seal = seal
        self._path = path
        self._timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=2)

    async def ask(self, subject: str) -> list[bytes | None]:
        """One answer for each other replica, which is None if it gave none."""
        if not (peers := await self._replicas.peers()):
            return []
        # A certificate names the Service and not a Pod. The shared key proves who answers.
        connector = aiohttp.TCPConnector(ssl=False)
        async with aiohttp.ClientSession(connector=connector, timeout=self._timeout) as http:
            return await asyncio.gather(*(self._ask_one(http, peer, subject) for peer in peers))

    def answer(self, request: Request, about: Callable[[str], bytes]) -> Response:
        holder = self._replicas.own + self._path
        if not (question := self._seal.open(PeerQuestion, request.headers.get(HEADER, ""), holder)):
            raise Refused(410, "This request is not for this replica.")
        return Response(self._seal.encrypt(about(question.subject), question.nonce))

    async def _ask_one(self, http: aiohttp.ClientSession, peer: str, subject: str) -> bytes | None:
        question = PeerQuestion(time.time() + _VALID_SECONDS, secrets.token_hex(16), subject)
        headers = {HEADER: self._seal.close(question, peer + self._path)}
        url = peer.partition("@")[2] + self._path
        try:
            async with http.get(url, headers=headers, allow_redirects=False) as response:
                return self._seal.decrypt(await response.read(), question.nonce)
        except (aiohttp.ClientError, TimeoutError, ValueError):
            log.debug("A replica did not answer.", extra={"replica": peer})
            return None
