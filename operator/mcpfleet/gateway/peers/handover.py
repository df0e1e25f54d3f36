"""Hands the state of legacy sessions to a replica that has just started."""

import logging

from mcpfleet.gateway.peers.questions import PeerQuestions
from mcpfleet.gateway.ports import Replicas
from mcpfleet.gateway.seal import Seal
from mcpfleet.gateway.sessions import SessionStates
from mcpfleet.net.http_request import Request, Response

log = logging.getLogger(__name__)

PATH = "/replica/sessions"
_SECONDS = 10


class SessionHandover:
    def __init__(self, replicas: Replicas, seal: Seal, states: SessionStates) -> None:
        self._peers = PeerQuestions(replicas, seal, PATH, _SECONDS)
        self._states = states

    async def fetch(self) -> None:
        """To be called once the other replicas know this one, and before it serves."""
        self._states.distrust_the_past()
        for answer in await self._peers.ask(""):
            try:
                self._states.merge(answer or b"")
            except ValueError:
                log.info("A replica did not hand over its sessions.")

    def answer(self, request: Request) -> Response:
        return self._peers.answer(request, lambda _: self._states.snapshot())
