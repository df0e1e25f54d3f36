"""This replica among the others."""

from mcpfleet.fleet.registry import Fleet
from mcpfleet.gateway.peers.affinity import SessionAffinity
from mcpfleet.gateway.peers.forwarding import Forwarder
from mcpfleet.gateway.peers.quota_holders import QuotaHolders
from mcpfleet.gateway.ports import Replicas


class Peers:
    def __init__(self, fleet: Fleet, replicas: Replicas, forwarder: Forwarder) -> None:
        self.own = replicas.own
        self.forwarder = forwarder
        self.sessions = SessionAffinity(fleet, replicas)
        self.quotas = QuotaHolders(fleet, replicas)
