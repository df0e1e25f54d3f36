"""MCP clients: those that register dynamically, and those whose id is the URL of a metadata document.

Nothing is stored for either. A registration is sealed into the client's id.
"""

import logging
import math
from functools import partial
from hashlib import sha256

from cachetools import TTLCache
from fastmcp.server.auth.redirect_validation import (
    is_loopback_host,
    is_redirect_uri_allowed_for_application_type,
)
from mcp.server.auth.provider import RegistrationError
from mcp.shared.auth import OAuthClientInformationFull
from pydantic import AnyUrl
from yarl import URL

from mcpfleet.auth.oauth.web import Web, parse_url
from mcpfleet.gateway.ports import Refused
from mcpfleet.gateway.seal import Seal, Sealed
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from mcpfleet.runtime.rate_limiter import KeyedRateLimiter
from mcpfleet.runtime.single_flight import SingleFlight
from mcpfleet.upstream.targets import HttpTarget

log = logging.getLogger(__name__)

MAX_CLIENT_ID = 2048
MAX_DOCUMENT_BYTES = 16 << 10
_MAX_NAME = 80
_UNSAFE_REDIRECT = "A redirect URI is https, http on loopback or an application's scheme, with no fragment."


class McpClient(OAuthClientInformationFull):
    @property
    def digest(self) -> str:
        """Stands for the id, which is long, in codes and tokens."""
        return sha256(self.client_id.encode(errors="replace")).hexdigest()[:32]

    @property
    def name(self) -> str:
        return "".join(filter(str.isprintable, self.client_name or ""))[:_MAX_NAME]

    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """Any scope will do, since RBAC decides what a person may do."""
        return (requested_scope or "").split()

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        """A program on the person's machine listens on whichever port is free (RFC 8252, section 7.3)."""
        if redirect_uri and redirect_uri.scheme == "http" and is_loopback_host(redirect_uri.host):
            registered = [uri for uri in self.redirect_uris or () if uri.scheme == "http"]
            if _without_port(redirect_uri) in map(_without_port, registered):
                return redirect_uri
        return super().validate_redirect_uri(redirect_uri)


class _Registration(Sealed):
    name: str
    redirect_uris: list[str]
    auth_method: str | None
    secret: str | None


class Clients:
    def __init__(self, seal: Seal, policy: AddressPolicy) -> None:
        """Anyone can name a metadata document, and `policy` says which addresses it may have."""
        self._seal = seal
        self._policy = policy
        self._documents: TTLCache[str, McpClient] = TTLCache(256, 300)
        self._reads: SingleFlight[McpClient] = SingleFlight()
        self._by_host = KeyedRateLimiter(per_second=1, burst=10)
        self._overall = KeyedRateLimiter(per_second=10, burst=30)

    def register(self, client: OAuthClientInformationFull) -> None:
        """Gives the client its id."""
        if not _redirects_are_safe(client):
            raise RegistrationError("invalid_redirect_uri", _UNSAFE_REDIRECT)
        name = McpClient(client_id="-", client_name=client.client_name).name
        uris = [str(uri) for uri in client.redirect_uris or ()]
        registration = _Registration(
            math.inf, name, uris, client.token_endpoint_auth_method, client.client_secret
        )
        client.client_id = self._seal.close(registration, "")
        if len(client.client_id) > MAX_CLIENT_ID:
            raise RegistrationError("invalid_redirect_uri", "The redirect URIs are over the limit of 1 KiB.")

    def for_tokens(self, client_id: str) -> McpClient | None:
        """A client with a document is public, and its codes name it, so the document is not read again."""
        if has_document(client_id):
            return McpClient(client_id=client_id, token_endpoint_auth_method="none")
        if not (registration := self._seal.open(_Registration, client_id, "")):
            return None
        return McpClient(
            client_id=client_id,
            client_name=registration.name,
            redirect_uris=[AnyUrl(uri) for uri in registration.redirect_uris],
            token_endpoint_auth_method=registration.auth_method,
            client_secret=registration.secret,
        )

    async def for_consent(self, client_id: str) -> McpClient:
        """The client with its name and redirect URIs. Raises `Refused`."""
        if len(client_id) > MAX_CLIENT_ID or not (client := self.for_tokens(client_id)):
            raise Refused(
                400, "The application is not registered. Have it forget this server and add it again."
            )
        if not has_document(client_id):
            return client
        return self._documents.get(client_id) or await self._reads.run(
            client_id, partial(self._read, client_id)
        )

    async def _read(self, client_id: str) -> McpClient:
        url = self._document_url(client_id)
        if not (self._by_host.admit(url.host) and self._overall.admit()):
            raise Refused(429, "Too many applications are being looked up. Retry shortly.", 1)
        try:
            reply = await Web(self._policy, HttpTarget(client_id, ""), timeout=5).request("GET", url)
        except Failure as failure:
            # The cause would tell a stranger which names and addresses exist inside the network.
            log.info("Cannot read a client's metadata document: %s", failure.message)
            raise _unusable("cannot be read. The operator's log has the cause.") from None
        if len(reply.body) > MAX_DOCUMENT_BYTES:
            raise _unusable(f"is over the limit of {MAX_DOCUMENT_BYTES >> 10} KiB.")
        client = reply.parse(McpClient) if reply.status == 200 else None
        if not client or client.client_id != client_id:
            raise _unusable("is missing, or its client_id is not its own URL.")
        if client.client_secret or client.token_endpoint_auth_method not in (None, "none"):
            raise _unusable("must have the token_endpoint_auth_method none.")
        if not _redirects_are_safe(client):
            raise _unusable(f"has no usable redirect_uris. {_UNSAFE_REDIRECT}")
        self._documents[client_id] = client = McpClient(
            client_id=client_id, client_name=client.name, redirect_uris=client.redirect_uris
        )
        return client

    def _document_url(self, client_id: str) -> URL:
        try:
            url = parse_url(client_id)
        except Failure:
            raise _unusable("has no valid URL.") from None
        secure = url.scheme == "https" or (self._policy.local and is_loopback_host(url.host))
        if not secure or url.path == "/" or url.user or url.password or url.fragment:
            raise _unusable("needs an https URL with a path, and with no user or fragment.")
        return url


def has_document(client_id: str) -> bool:
    return client_id.startswith(("https://", "http://"))


def _unusable(cause: str) -> Refused:
    return Refused(400, f"The application's metadata document {cause}")


def _without_port(uri: AnyUrl) -> tuple[str | None, ...]:
    return uri.username, uri.password, uri.host, uri.path or "/", uri.query, uri.fragment


def _redirects_are_safe(client: OAuthClientInformationFull) -> bool:
    """A user before the host is refused too, since it can make one host read like another."""
    uris = client.redirect_uris or []
    return bool(uris) and all(
        is_redirect_uri_allowed_for_application_type(uri, "native")
        and not (uri.fragment is not None or uri.username or uri.password)
        for uri in uris
    )
