"""Enforces the address policy on every new socket, through aiohttp's public hooks only."""

import socket
import ssl
from contextvars import ContextVar
from ipaddress import ip_address
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.deadline import within

_KEEP_ALIVE_SECONDS = 30.0

_allowed: ContextVar[tuple[str, ...]] = ContextVar("allowed", default=())
"""The addresses that the policy has passed for the connection that this task is opening."""


class UncheckedAddress(Exception):
    """aiohttp is about to use an address that the policy has not passed."""


class GuardedConnector(aiohttp.TCPConnector):
    """Connects only to addresses that the policy has just passed.

    Its socket factory refuses every other address. So if aiohttp stopped calling `connect` or the resolver,
    connections would fail rather than go unchecked.
    """

    def __init__(
        self,
        policy: AddressPolicy,
        namespace: str,
        context: ssl.SSLContext | bool,
        connect_timeout: float | None = None,
    ) -> None:
        super().__init__(
            ssl=context,
            limit=0,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            use_dns_cache=False,
            resolver=_AllowedAddresses(),
            socket_factory=_checked_socket,
        )
        self._policy = policy
        self._namespace = namespace
        self._connect_timeout = connect_timeout
        self.public = False
        """Whether the last connection was to a public address."""

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> Any:
        try:
            return await super().connect(req, traces, timeout)  # Succeeds only by reusing an open socket.
        except UncheckedAddress:
            pass
        checked = await self._policy.route(self._namespace, req.url.raw_host or "")
        self.public = checked.public
        token = _allowed.set(tuple(checked.addresses))
        try:
            return await within(super().connect(req, traces, timeout), self._connect_timeout)
        except TimeoutError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from None
        finally:
            _allowed.reset(token)


class _AllowedAddresses(AbstractResolver):
    """Answers with what the policy has resolved, so that DNS cannot change between check and use."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if not _allowed.get():
            raise UncheckedAddress(host)
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in _allowed.get()
        ]

    async def close(self) -> None:
        """It holds nothing."""


def _checked_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """aiohttp asks no resolver about an IP address in a URL, but every socket comes from here."""
    family, kind, protocol, _, (address, *_) = info
    if ip_address(address) not in map(ip_address, _allowed.get()):
        raise UncheckedAddress(address)
    return socket.socket(family, kind, protocol)
