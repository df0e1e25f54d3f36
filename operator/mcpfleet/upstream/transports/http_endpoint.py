"""Requests to one configured server: its headers, credentials and redirects."""

from collections.abc import Mapping
from contextlib import suppress

from multidict import CIMultiDict
from yarl import URL

from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.http_client import HttpClient, read_body
from mcpfleet.net.http_pool import Response
from mcpfleet.protocol.errors import NotTaken
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget
from mcpfleet.upstream.transports.http_statuses import explain

_MAX_HOPS = 6
_MAX_ERROR_BYTES = 1 << 20
# These frame the message. A tenant's own value could smuggle a second request past a proxy.
_OURS = ("Content-Length", "Transfer-Encoding", "Connection", "Upgrade", "Expect")


class HttpEndpoint:
    def __init__(self, target: HttpTarget, policy: AddressPolicy) -> None:
        self.target = target
        self.url = parse_url(target.url)
        self.headers = CIMultiDict(target.headers)
        """Sent with every request."""
        for name in _OURS:
            self.headers.popall(name, None)
        self.headers["Content-Type"] = "application/json"
        self.headers["Accept"] = "application/json, text/event-stream"
        self.client = HttpClient(policy, target.namespace, target.tls)

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, url: URL | None = None
    ) -> Response:
        """A 2xx response. Anything else raises `Failure` or `RpcError`."""
        sent = self.headers.copy()
        sent.update(headers)
        credentials, renewed = self.target.credentials, False
        at = url or self.url
        for _ in range(_MAX_HOPS):
            if credentials:
                sent["Authorization"] = await credentials.authorization()
            response = await self.client.request(method, at, sent, body)
            if response.status < 300:
                if url is None and method == "POST":
                    self.url = at
                return response
            text = b""
            with suppress(Failure):
                text = await read_body(response, _MAX_ERROR_BYTES)
            if response.status in (301, 302, 307, 308):
                at = self._redirected(at, response.headers.get("Location", ""))
                continue
            if response.status == 401 and credentials and not renewed:
                challenge = ", ".join(response.headers.getall("WWW-Authenticate", ()))
                if renewed := await credentials.rejected(sent["Authorization"], challenge):
                    continue
            raise explain(response, text, self.target.bridged)
        raise NotTaken("RedirectRefused", "The server redirects in a loop. Check the path in spec.url.")

    def _redirected(self, at: URL, location: str) -> URL:
        """Behind a proxy a server names its inner scheme, host or port, so only the path is taken."""
        try:
            named = at.join(URL(location))
        except ValueError:
            named = at
        moved = at.with_path(named.raw_path, encoded=True).with_query(named.query or at.query)
        if moved == at or (named.host != at.host and named.path.rstrip("/") != at.path.rstrip("/")):
            raise NotTaken(
                "RedirectRefused",
                f"The server redirects to {named.scheme}://{named.host_port_subcomponent}, and credentials "
                "stay on the configured origin. If that is right, put it in spec.url.",
            )
        return moved


def parse_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text.strip()).with_fragment(None)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise NotTaken("InvalidConfig", "spec.url, once expanded, is not an http:// or https:// URL.")
