"""The gateway as an OAuth protected resource (RFC 9728): its metadata and its challenge."""

import re
from contextlib import suppress
from typing import Protocol

import msgspec

from mcpfleet.api.names import AUDIENCE, DNS_LABEL
from mcpfleet.auth.oidc.issuer import CompanyIssuer
from mcpfleet.gateway.ports import Refused
from mcpfleet.net.http_request import Request, Response

_METADATA = "/.well-known/oauth-protected-resource"
_ENDPOINT = re.compile(f"/agents/{DNS_LABEL}(/services/{DNS_LABEL}|/search)?/mcp/?|/?")
_ANY_ORIGIN = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "*"}


class Routes(Protocol):
    def serves(self, path: str) -> bool: ...

    async def serve(self, request: Request) -> Response: ...


def is_resource_of(gateway: str, url: str) -> bool:
    """Whether `url` is the gateway's own, or that of one of its MCP endpoints."""
    return url.startswith(gateway) and bool(_ENDPOINT.fullmatch(url.removeprefix(gateway)))


def public_document(request: Request, document: object) -> Response:
    """Metadata holds nothing private, so a page of any origin may read it."""
    if request.method == "OPTIONS":
        return Response(status=204, headers=_ANY_ORIGIN)
    if request.method not in ("GET", "HEAD"):
        raise Refused(405, "This route takes GET.")
    return Response(msgspec.json.encode(document), 200, {"Content-Type": "application/json", **_ANY_ORIGIN})


class ProtectedResource:
    """The gateway's `SignIn`. With `proxy`, the gateway is its own authorization server."""

    def __init__(self, url: str, issuer: CompanyIssuer, proxy: Routes | None) -> None:
        self._url = url
        self._issuer = issuer
        self._proxy = proxy

    def challenge(self, path: str, had_token: bool) -> str:
        endpoint = path if path != "/" and _ENDPOINT.fullmatch(path) else ""
        error = ', error="invalid_token"' if had_token else ""
        return f'Bearer realm="{AUDIENCE}", resource_metadata="{self._url}{_METADATA}{endpoint}"{error}'

    def serves(self, path: str) -> bool:
        return path.startswith("/.well-known/") or (self._proxy is not None and self._proxy.serves(path))

    async def serve(self, request: Request) -> Response:
        if self._proxy and self._proxy.serves(request.path):
            return await self._proxy.serve(request)
        # Every well-formed endpoint has metadata, so that this does not tell strangers which ones exist.
        endpoint = request.path.removeprefix(_METADATA)
        if not _ENDPOINT.fullmatch(endpoint):
            raise Refused(404, "There is no such document.")
        document = {
            "resource": self._url + endpoint,
            "resource_name": "mcpfleet",
            "authorization_servers": [self._url if self._proxy else self._issuer.url],
            "bearer_methods_supported": ["header"],
        }
        if not self._proxy:
            with suppress(Refused):
                document["authorization_servers"] = [(await self._issuer.metadata()).issuer]
                document["scopes_supported"] = await self._issuer.scopes()
        return public_document(request, document)
