"""This replica among the others."""

from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.peers.affinity import SessionAffinity
from mcpfleet.gateway.peers.forwarding import Forwarder
from mcpfleet.gateway.peers.quota_holders import QuotaHolders
from mcpfleet.gateway.ports import Replicas
from mcpfleet.gateway.seal import Seal


class Peers:
    def __init__(self, fleet: Fleet, replicas: Replicas, seal: Seal) -> None:
        self.own = replicas.own
        self.forwarder = Forwarder(replicas, seal)
        self.sessions = SessionAffinity(fleet, replicas)
        self.quotas = QuotaHolders(fleet, replicas)
