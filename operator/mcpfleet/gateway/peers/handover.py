"""Hands the state of legacy sessions to a replica that has just started."""

import asyncio
import logging
import secrets
import time

import aiohttp

from mcpfleet.gateway.peers.forwarding import HEADER
from mcpfleet.gateway.ports import Refused, Replicas
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.gateway.sessions import SessionStates
from mcpfleet.net.http_request import Request, Response

log = logging.getLogger(__name__)

PATH = "/replica/sessions"
_VALID_SECONDS = 120
_TIMEOUT = aiohttp.ClientTimeout(total=10, sock_connect=2)


class SessionsWanted(Sealed):
    nonce: str
    """The answer is encrypted for it, so an old answer cannot be replayed."""


class SessionHandover:
    def __init__(self, replicas: Replicas, seal: Seal, states: SessionStates) -> None:
        self._replicas = replicas
        self._seal = seal
        self._states = states

    async def fetch(self) -> None:
        """To be called once the other replicas know this one, and before it serves."""
        self._states.distrust_the_past()
        if peers := await self._replicas.peers():
            # A certificate names the Service and not a Pod. The shared key proves who answers.
            connector = aiohttp.TCPConnector(ssl=False)
            async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as http:
                await asyncio.gather(*(self._fetch_from(http, peer) for peer in peers))

    def answer(self, request: Request) -> Response:
        wanted = self._seal.open(SessionsWanted, request.headers.get(HEADER, ""), self._replicas.own)
        if not wanted:
            raise Refused(410, "This request is not for this replica.")
        return Response(self._seal.encrypt(self._states.snapshot(), wanted.nonce))

    async def _fetch_from(self, http: aiohttp.ClientSession, peer: str) -> None:
        wanted = SessionsWanted(time.time() + _VALID_SECONDS, secrets.token_hex(16))
        url, headers = peer.partition("@")[2] + PATH, {HEADER: self._seal.close(wanted, peer)}
        try:
            async with http.get(url, headers=headers, allow_redirects=False) as response:
                self._states.merge(self._seal.decrypt(await response.read(), wanted.nonce))
        except (aiohttp.ClientError, TimeoutError, ValueError):
            log.info("A replica did not hand over its sessions.", extra={"replica": peer})
