"""The options of `mcpfleet run`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address
from pathlib import Path
from typing import Any, NamedTuple

from mcpfleet.api.names import short_hash
from mcpfleet.net.addresses import AddressRule, is_public

_EVERY_INTERFACE = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class CannotStart(Exception):
    """The message says what to change."""


@dataclass(frozen=True)
class Settings:
    listen: Address
    metrics_listen: Address
    local: bool
    kubeconfig: str | None
    context: str | None
    namespace: Sequence[str]
    store_namespace: str
    name: str | None
    endpoint: str | None
    peer_host: str | None
    address_default: str
    allow_address: Sequence[AddressRule]
    deny_address: Sequence[AddressRule]
    cluster_range: Sequence[IPv4Network | IPv6Network]
    allow_origin: Sequence[str]
    info_label: Sequence[str]
    tls_cert: Path | None
    tls_key: Path | None
    audit: bool
    access_ttl: float
    memory_limit: int
    search_model: str
    drain_delay: float | None
    drain_timeout: float
    image: str
    runner_image: str | None
    image_pull_policy: str
    pod_template: dict[str, Any] | None
    openshift: bool
    oidc_issuer: str | None
    oidc_audience: str | None
    oidc_username_claim: str
    oidc_groups_claim: str
    oidc_prefix: str
    oidc_scopes: str | None
    oidc_client_id: str | None
    oidc_client_secret: str | None = field(repr=False)
    oidc_ca_file: Path | None

    @property
    def scopes(self) -> list[str]:
        """The namespaces to watch; "" is the whole cluster."""
        return sorted(set(self.namespace)) or [""]

    @property
    def installation(self) -> str:
        """Operators confined to different namespaces must not wait on one Lease."""
        return self.name or (
            f"mcpfleet-{short_hash(','.join(self.scopes))}" if self.namespace else "mcpfleet"
        )

    @property
    def pods_look_public(self) -> bool:
        """Whether this replica's own address is public, which shows that other Pods' are too."""
        try:
            return is_public(ip_address(self.peer_host or ""))
        except ValueError:
            return False

    @property
    def peer_url(self) -> str:
        host = self.peer_host or _EVERY_INTERFACE.get(self.listen.host, self.listen.host)
        return f"{'https' if self.tls_cert else 'http'}://{Address(host, self.listen.port)}"

    @property
    def public_url(self) -> str:
        return (self.endpoint or self.peer_url).rstrip("/")
