"""OAuth's HTTP requests, under the address policy of the service that they are for."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from yarl import URL

from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.http_client import read_body
from mcpfleet.net.tls import TlsMaterial
from mcpfleet.protocol.errors import NotTaken
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget
from mcpfleet.upstream.transports import http_endpoint

MAX_BODY = 256 * 1024

Document = TypeVar("Document", bound=BaseModel)


def parse_url(text: str) -> URL:
    try:
        return http_endpoint.parse_url(text)
    except Failure:
        raise Failure("OAuthDiscoveryFailed", f"{text[:200]!r} is not an http or https URL.") from None


def bare(url: URL) -> str:
    """The URL without the parts that may hold a credential."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


@dataclass(frozen=True)
class Reply:
    status: int
    challenge: str
    body: bytes

    def parse(self, model: type[Document]) -> Document | None:
        try:
            return model.model_validate_json(self.body)
        except ValidationError:
            return None


@dataclass(frozen=True)
class Web:
    policy: AddressPolicy
    target: HttpTarget
    timeout: float = 15

    @property
    def server(self) -> URL:
        return http_endpoint.parse_url(self.target.url)

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str] | None = None, body: str | None = None
    ) -> Reply:
        """The spec's headers and client certificate go to the MCP server's own origin only."""

        headers = {"Accept": "application/json", **(headers or {})}
        if url.origin() == self.server.origin():
            return await self._send(self.target, method, url, headers, body)
        elsewhere = HttpTarget(str(url), self.target.namespace)
        ca = self.target.tls and self.target.tls.ca
        try:
            try:
                return await self._send(elsewhere, method, url, headers, body)
            except NotTaken as failure:
                if failure.reason != "TlsError" or not ca:
                    raise
                # The issuer may be under the same private CA as the server.
                return await self._send(replace(elsewhere, tls=TlsMaterial(ca)), method, url, headers, body)
        except Failure as failure:
            kind = NotTaken if isinstance(failure, NotTaken) else Failure
            raise kind(failure.reason, f"OAuth request to {bare(url)}: {failure.message}") from None

    async def _send(
        self, target: HttpTarget, method: str, url: URL, headers: Mapping[str, str], body: str | None
    ) -> Reply:
        endpoint = http_endpoint.HttpEndpoint(target, self.policy)
        endpoint.headers.update(headers)
        try:
            async with asyncio.timeout(self.timeout):
                response = await endpoint.client.request(
                    method, url, endpoint.headers, None if body is None else body.encode()
                )
                challenge = ", ".join(response.headers.getall("WWW-Authenticate", []))
                # A server that wants no token may answer with a stream that never ends.
                streams = response.content_type == "text/event-stream"
                return Reply(
                    response.status, challenge, b"" if streams else await read_body(response, MAX_BODY)
                )
        except TimeoutError:
            raise Failure("Timeout", f"{url.origin()} did not answer within {self.timeout:g} s.") from None
        finally:
            await endpoint.client.close()
