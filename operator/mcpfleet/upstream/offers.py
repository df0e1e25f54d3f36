"""What a handshake offers a server, the plainer offers that follow a refusal, and the one that worked."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mcpfleet.protocol.capabilities import Capabilities, Detail, of_service, reduced
from mcpfleet.protocol.versions import LATEST_LEGACY, MODERN_VERSIONS


class Offer(NamedTuple):
    version: str
    detail: Detail = Detail.FULL
    discover: bool = False
    """Whether `server/discover` is sent first."""


USUAL = Offer(LATEST_LEGACY, discover=True)
_IN_ORDER = (
    USUAL,
    Offer(LATEST_LEGACY),
    Offer(LATEST_LEGACY, Detail.NO_PARTS),
    Offer("2025-06-18", Detail.NO_PARTS),
    Offer(LATEST_LEGACY, Detail.NO_ELICITATION),
    Offer("2025-03-26", Detail.NO_ELICITATION),
    Offer("2024-11-05", Detail.NO_ELICITATION),
    Offer(LATEST_LEGACY, Detail.NOTHING),
    Offer("2025-06-18", Detail.NOTHING),
    Offer("2024-11-05", Detail.NOTHING),
)


@dataclass
class Terms:
    """What the handshakes with one server offer. It outlives a connection, to remember what worked."""

    capabilities: Capabilities = field(default_factory=lambda: of_service(None))
    version: str | None = None
    """`spec.protocolVersion`."""
    shared: bool = True
    """Whether `capabilities` are the spec's, rather than a caller's."""
    start: Offer | None = None
    """A legacy offer that the server has taken on another connection. Its revision is kept."""
    remembered: Offer | None = None
    remembered_for: dict[str, str] | None = None
    """The name and version of the server that needed it."""

    def offers(self) -> list[Offer]:
        if self.version in MODERN_VERSIONS:
            return [Offer(self.version, discover=True)]
        if start := self.start or (Offer(self.version) if self.version else None):
            order = [Offer(start.version, detail) for detail in Detail if detail >= start.detail]
        else:
            order = list(_IN_ORDER)
        return [self.remembered, *order] if self.remembered else order

    def declared(self, offer: Offer) -> Capabilities:
        return reduced(self.capabilities, offer.detail)

    def remember(self, offer: Offer, server: dict[str, str]) -> None:
        """A server that has been upgraded gets the usual offer at its next handshake."""
        upgraded = offer == self.remembered and self.remembered_for not in (None, server)
        self.remembered = None if offer.discover or upgraded else offer
        self.remembered_for = server
