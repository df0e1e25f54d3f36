"""Sessions of legacy callers. The id holds what was agreed, so that any replica can serve it."""

import secrets
import time
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from mcpfleet.gateway.seal import Sealed

SESSION_HEADER = "Mcp-Session-Id"
LIFETIME = 30 * 24 * 3600
_BYTES_PER_AGENT = 4 << 20
_AGENTS = 2000
_ENDED = 20_000
_KEPT = {"elicitation": ("form", "url"), "sampling": ("tools", "context"), "roots": ()}


class McpSession(Sealed):
    id: str
    capabilities: dict[str, Any]

    @classmethod
    def begin(cls, declared: dict[str, Any]) -> "McpSession":
        capabilities: dict[str, Any] = {
            name: {part: {} for part in parts if part in declared[name]}
            for name, parts in _KEPT.items()
            if isinstance(declared.get(name), dict)
        }
        return cls(time.time() + LIFETIME, secrets.token_hex(12), capabilities)

    @property
    def age(self) -> float:
        return time.time() + LIFETIME - self.expires


@dataclass(frozen=True, slots=True)
class SessionState:
    """What a session asked for after it began. Each replica is told."""

    level: str | None = None
    uris: frozenset[str] = frozenset()


_NONE = SessionState()


class SessionStates:
    """Bounded for each agent, so that one cannot push out another's."""

    def __init__(self) -> None:
        self._agents: LRUCache[str, LRUCache[str, SessionState]] = LRUCache(_AGENTS)
        self._ended: LRUCache[str, bool] = LRUCache(_ENDED)

    def get(self, namespace: str, session: McpSession | None) -> SessionState:
        if session and namespace in self._agents:
            return self._agents[namespace].get(session.id, _NONE)
        return _NONE

    def set(self, namespace: str, session: McpSession, session_state: SessionState) -> None:
        if namespace not in self._agents:
            self._agents[namespace] = LRUCache(_BYTES_PER_AGENT, _size)
        self._agents[namespace][session.id] = session_state

    def end(self, namespace: str, session: McpSession) -> None:
        self._ended[session.id] = True
        if namespace in self._agents:
            self._agents[namespace].pop(session.id, None)

    def has_ended(self, session: McpSession) -> bool:
        """Of the latest ones. An older one is served again, to its own caller, as if it had not."""
        return session.id in self._ended


def _size(session_state: SessionState) -> int:
    return 400 + sum(100 + len(uri) for uri in session_state.uris)
