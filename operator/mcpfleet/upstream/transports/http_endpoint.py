"""Requests to one configured server: its headers, credentials and redirects, and when a call is resent."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from multidict import CIMultiDict
from yarl import URL

from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.http_client import HttpClient, let_go
from mcpfleet.net.http_pool import ClientResponse
from mcpfleet.protocol.challenges import missing_scopes
from mcpfleet.protocol.errors import JsonRpcError, NotTaken, excerpt
from mcpfleet.runtime.failure import Failure
from mcpfleet.upstream.targets import HttpTarget
from mcpfleet.upstream.transports.http_statuses import HttpRefusal, read_refusal

MEDIA_TYPES = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_MAX_HOPS = 6
_CHECK_SECONDS = 5.0
# These frame the message. A tenant's own value could smuggle a second request past a proxy.
_FRAMING_HEADERS = ("Content-Length", "Transfer-Encoding", "Connection", "Upgrade", "Expect")


class HarmlessRequest(NamedTuple):
    """A POST with no effect, sent to learn how the server treats requests now. An empty header is omitted."""

    headers: Mapping[str, str]
    body: bytes


class HttpEndpoint:
    def __init__(self, target: HttpTarget, policy: AddressPolicy) -> None:
        self.target = target
        self.url = parse_url(target.url)
        """Where requests go. It moves with the redirects of a POST."""
        self.headers = CIMultiDict(target.headers)
        """Sent with every request."""
        for name in _FRAMING_HEADERS:
            self.headers.popall(name, None)
        self.headers.update(MEDIA_TYPES)
        self.client = HttpClient(policy, target.namespace, target.tls, target.connect_timeout)

    async def close(self) -> None:
        await self.client.close()

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> ClientResponse:
        """The 2xx response to a request that is safe to repeat. Raises `Failure` or `JsonRpcError`."""
        at, renewed = self.url, False
        for _ in range(_MAX_HOPS):
            sent = await self._with_own_headers(headers)
            response = await self.client.request(method, at, sent, body)
            if response.status < 300:
                if method == "POST":
                    self.url = at
                return response
            refusal = await read_refusal(response, self.target)
            if refusal.is_redirect:
                at = _redirected(at, refusal.location)
            elif renewed or not (renewed := await self._renew_token(refusal, sent)):
                raise refusal.error
        raise NotTaken("RedirectRefused", "The server redirects in a loop. Check the path in spec.url.")

    async def call(
        self, headers: Mapping[str, str], body: bytes, harmless: Callable[[], HarmlessRequest]
    ) -> ClientResponse:
        """The 2xx response to a POST that must not run twice. Raises `Failure` or `JsonRpcError`.

        A tool can run and then pass on its backend's status. So a refusal counts as "not run" only when a
        harmless request, with the same URL and credentials, is refused in the same way.
        """
        resent = False
        while True:
            at, sent = self.url, await self._with_own_headers(headers)
            response = await self.client.request("POST", at, sent, body)
            if response.status < 300:
                return response
            refusal = await read_refusal(response, self.target)
            if self.target.bridged:  # A bridge never passes on a status of its server.
                raise refusal.error
            if not await self._refuses_too(refusal, harmless(), at, sent):
                with suppress(Failure):  # A server may check tokens on calls alone. The next gets a new one.
                    await self._renew_token(refusal, sent)
                raise refusal.as_may_have_run()
            if resent:
                raise refusal.as_not_taken()
            if refusal.is_redirect:
                await self._follow_redirects(harmless())
            elif not await self._renew_token(refusal, sent):
                raise refusal.as_not_taken()
            resent = True

    async def refusal_of(self, request: HarmlessRequest) -> HttpRefusal | None:
        """None when the server accepts the request. Raises `Failure` or `TimeoutError` with no answer."""
        return await self._check(request, self.url, await self._with_own_headers({}))

    async def _refuses_too(
        self, refusal: HttpRefusal, request: HarmlessRequest, at: URL, like: Mapping[str, str]
    ) -> bool:
        with suppress(Failure, TimeoutError):
            return refusal.may_precede_the_tool and refusal.is_like(await self._check(request, at, like))
        return False

    async def _check(self, request: HarmlessRequest, at: URL, like: Mapping[str, str]) -> HttpRefusal | None:
        """Sends `request` once, with the credentials in the headers `like`."""
        sent = self.headers.copy()
        if "Authorization" in like:
            sent["Authorization"] = like["Authorization"]
        sent.update(request.headers)
        for name in [name for name, text in request.headers.items() if not text]:
            del sent[name]
        async with asyncio.timeout(_CHECK_SECONDS):
            response = await self.client.request("POST", at, sent, request.body)
            if response.status >= 300:
                return await read_refusal(response, self.target)
        let_go(response)
        return None

    async def _follow_redirects(self, request: HarmlessRequest) -> None:
        """Moves `url` to where they end, so that the call itself is sent only once more."""
        try:
            let_go(await self.send("POST", request.headers, request.body))
        except JsonRpcError as error:
            raise NotTaken(
                "RedirectRefused", f"After its redirect, it said: {excerpt(error.message)}"
            ) from None

    async def _with_own_headers(self, headers: Mapping[str, str]) -> CIMultiDict[str]:
        sent = self.headers.copy()
        sent.update(headers)
        if self.target.credentials:
            sent["Authorization"] = await self.target.credentials.authorization()
        return sent

    async def _renew_token(self, refusal: HttpRefusal, sent: Mapping[str, str]) -> bool:
        """Whether there is a new token to try."""
        credentials = self.target.credentials
        if refusal.status != 401 or not credentials or missing_scopes(refusal.challenge) is not None:
            return False
        return await credentials.rejected(sent["Authorization"], refusal.challenge)


def _redirected(at: URL, location: str) -> URL:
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
