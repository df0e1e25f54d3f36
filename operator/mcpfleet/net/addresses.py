"""Which addresses the operator may connect to on a tenant's behalf."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from re import fullmatch

from aiohttp import AsyncResolver, ThreadedResolver
from aiohttp.abc import AbstractResolver
from yarl import URL

from mcpfleet.api.names import ALLOW_NAMESPACES, DNS_LABEL
from mcpfleet.protocol.errors import NotTaken

Address = IPv4Address | IPv6Address
OwnerCheck = Callable[[str, str], Awaitable[bool]]
"""Whether the address is a Pod or Service of the namespace, or a Service opened to it."""

# Metadata services outside the link-local ranges: AWS, Google, Alibaba, Azure and Oracle.
_METADATA = frozenset(
    map(
        ip_address,
        ("fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "100.100.100.200", "168.63.129.16", "192.0.0.192"),
    )
)
_EMBEDS_IPV4 = (IPv6Network("64:ff9b::/96"), IPv6Network("::ffff:0:0/96"), IPv6Network("::ffff:0:0:0/96"))
# Ranges that `is_global` passes, but that lead inside: GKE's Services, site-local and local NAT64.
_INTERNAL = tuple(map(ip_network, ("34.118.224.0/20", "fec0::/10", "64:ff9b:1::/48", "::/96")))


@dataclass(frozen=True)
class AddressRule:
    pattern: IPv4Network | IPv6Network | str
    namespace: str | None = None

    @classmethod
    def parse(cls, text: str) -> "AddressRule":
        """`[NAMESPACE=]RANGE` or `[NAMESPACE=]HOST`, where the host name may hold `*`."""
        namespace, _, pattern = text.strip().lower().rpartition("=")
        if not namespace or fullmatch(DNS_LABEL, namespace):
            with suppress(ValueError):
                return cls(ip_network(pattern, strict=False), namespace or None)
            if fullmatch(r"[-a-z0-9_.*]+", pattern) and not fullmatch(r"[0-9.]+", pattern):
                return cls(pattern.rstrip("."), namespace or None)
        raise ValueError(f"{text!r} is not like 10.0.0.0/8, *.corp.example or team-a=10.1.0.0/16")

    def matches(self, namespace: str, host: str, address: Address | None) -> bool:
        if self.namespace not in (None, namespace):
            return False
        if isinstance(self.pattern, str):
            return fnmatchcase(host.rstrip("."), self.pattern)
        return address is not None and address in self.pattern

    def covers_own_servers(self, service_address: str) -> bool:
        """Whether it matches the Services of servers' Pods. `service_address` is any Service's, or empty."""
        namespace, address = self.namespace or "default", None
        with suppress(ValueError):
            address = ip_address(service_address)
        everything = self.pattern == IPv4Network("0.0.0.0/0")
        return everything or self.matches(namespace, f"mcp-server.{namespace}.svc", address)


def effective(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv6Address):
        if any(address in network for network in _EMBEDS_IPV4):
            return IPv4Address(int(address) & 0xFFFFFFFF)
        return address.sixtofour or IPv6Address(int(address))  # Without its scope.
    return address


def is_public(address: Address) -> bool:
    return address.is_global and not any(address in network for network in _INTERNAL)


def is_loopback_url(url: URL) -> bool:
    """Whether it is a redirect URI on the person's own machine (RFC 8252)."""
    return url.scheme == "http" and url.host in ("127.0.0.1", "::1", "localhost")


def is_cluster_name(host: str) -> bool:
    host = host.rstrip(".")
    return (
        ("." not in host and ":" not in host) or host.endswith((".svc", ".cluster.local")) or ".svc." in host
    )


@dataclass(frozen=True)
class CheckedAddresses:
    """The checked addresses of a host: the only ones that may be connected to."""

    addresses: list[str]
    public: bool
    in_cluster: bool


class AddressPolicy:
    def __init__(
        self,
        local: bool = False,
        owner: OwnerCheck | None = None,
        allow: Sequence[AddressRule] = (),
        deny: Sequence[AddressRule] = (),
        resolver: AbstractResolver | None = None,
        cluster_ranges: Sequence[IPv4Network | IPv6Network] = (),
        claimed: Callable[[str, str], Awaitable[bool]] | None = None,
        default_deny: bool = False,
    ) -> None:
        """A public address is internal if it is in `cluster_ranges`, or `claimed` by a Pod or Service."""
        self._cluster_ranges = cluster_ranges
        self._claimed = claimed
        self.local = local
        self._owner = owner
        self._allow = allow
        self._deny = deny
        self._resolver = resolver
        self._default_deny = default_deny

    def allowing_by_default(self) -> "AddressPolicy":
        policy = copy(self)
        policy._default_deny = False
        return policy

    def for_strangers(self) -> "AddressPolicy":
        """The policy for a URL that comes from no namespace. It opens none of the cluster's Services."""
        return AddressPolicy(
            self.local, None, self._allow, self._deny, self._resolver, self._cluster_ranges, self._claimed
        )

    def trusts_name(self, namespace: str, host: str) -> bool:
        """Whether a proxy may be left to resolve this name."""
        if any(rule.matches(namespace, host, None) for rule in self._deny):
            return False
        return self._allows(namespace, host, None)

    def _allows(self, namespace: str, host: str, address: Address | None) -> bool:
        everything = self.local and not self._default_deny
        return everything or any(rule.matches(namespace, host, address) for rule in self._allow)

    async def route(self, namespace: str, host: str) -> CheckedAddresses:
        if any(rule.matches(namespace, host, None) for rule in self._deny):
            raise _refusal(host, "is denied by the operator's --deny-address.")
        allowed: list[str] = []
        refusals: list[NotTaken] = []
        public, in_cluster = True, False
        for text in await self._resolve(namespace, host):
            address = effective(ip_address(text))
            try:
                in_cluster |= await self._judge(namespace, host, address)
            except NotTaken as refusal:
                refusals.append(refusal)
            else:
                allowed.append(text)
                public &= self._looks_public(address)
        if not allowed:
            raise refusals[0]
        return CheckedAddresses(allowed, public and not in_cluster, in_cluster)

    def _looks_public(self, address: Address) -> bool:
        return is_public(address) and not any(address in network for network in self._cluster_ranges)

    async def _resolve(self, namespace: str, host: str) -> list[str]:
        with suppress(ValueError):
            return [str(ip_address(host))]
        # A bare name means a Service beside the resource, not one beside the operator.
        name = host if self.local or "." in host or host == "localhost" else f"{host}.{namespace}.svc"
        # A tenant's slow name server would tie up getaddrinfo's few threads, so only --local uses it.
        self._resolver = self._resolver or (ThreadedResolver() if self.local else AsyncResolver())
        try:
            found = await self._resolver.resolve(name, 0, socket.AF_UNSPEC)
        except (OSError, UnicodeError):
            found = []
        if not found:
            raise NotTaken("DnsFailure", f"The name {name} does not resolve. Check the host in spec.url.")
        return list(dict.fromkeys(entry["host"] for entry in found))

    async def _judge(self, namespace: str, host: str, address: Address) -> bool:
        """Raises unless the address is allowed. True when that is because the namespace owns it."""
        shown = host if host == str(address) else f"{host} ({address})"
        if address.is_link_local or address.is_multicast or address in _METADATA:
            raise _refusal(
                shown, "is link-local, multicast or a cloud metadata service, which is never allowed."
            )
        if any(rule.matches(namespace, host, address) for rule in self._deny):
            raise _refusal(shown, "is denied by the operator's --deny-address.")
        if self._allows(namespace, host, address):
            return False
        outside = self._looks_public(address) and not host.rstrip(".").endswith((".svc", ".cluster.local"))
        ownable = not (address.is_loopback or address.is_unspecified)
        try:
            outside = outside and not (self._claimed and await self._claimed(namespace, str(address)))
            if outside and not self._default_deny:
                return False
            if ownable and not outside and self._owner and await self._owner(namespace, str(address)):
                return True
        except Exception as error:
            message = f"Could not ask the API server who owns {shown}, so it is not allowed for now."
            raise NotTaken("AddressLookupFailed", message) from error
        if self._default_deny and (outside or self.local):
            raise _refusal(
                shown,
                "is not a listed host, and this cluster allows no other. Have an administrator add "
                f"{namespace}={host} to the chart's addressPolicy.allow, or to --allow-address.",
            )
        raise _refusal(
            shown,
            f"is neither public nor a Service or Pod of namespace {namespace}. Annotate its Service with "
            f'{ALLOW_NAMESPACES}: "{namespace}", or have an administrator add '
            f"--allow-address {namespace}={host} to the operator.",
        )


def _refusal(shown: str, why: str) -> NotTaken:
    return NotTaken("AddressNotAllowed", f"{shown} {why}")
