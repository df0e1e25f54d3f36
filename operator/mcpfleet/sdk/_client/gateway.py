"""Requests to the gateway: its REST views, and MCP requests of the modern era."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from mcpfleet import __version__
from mcpfleet.api.info import Json
from mcpfleet.api.names import mcp_path
from mcpfleet.kube.client import in_words
from mcpfleet.kube.errors import KubeError
from mcpfleet.protocol.errors import JsonRpcError
from mcpfleet.protocol.messages import CAPABILITIES_KEY, CLIENT_INFO_KEY, VERSION_KEY
from mcpfleet.sdk import errors
from mcpfleet.sdk._client import refusals
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.discovery import NotServedYet, find_gateway, proxy_path
from mcpfleet.sdk._client.tokens import GatewayTokens
from mcpfleet.sdk._client.transport import GatewayEndpoint, GatewayTransport, RawMessage, modern_headers

PROTOCOL = "2026-07-28"
_CLIENT_INFO = {"name": "mcpfleet-sdk", "version": __version__}
_META = {"_meta": {VERSION_KEY: PROTOCOL, CLIENT_INFO_KEY: _CLIENT_INFO, CAPABILITIES_KEY: {}}}
_FIRST_STATUS_SECONDS = 5
_LIST_SECONDS = 60
_PROXY_GRANT_SECONDS = 3
_INDEX = "/"
"""The one path that takes no token."""
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class GatewayClient:
    def __init__(
        self,
        cluster: Cluster,
        tokens: GatewayTokens,
        url: str | None = None,
        ca_file: str | None = None,
        connect_seconds: float = 10,
    ) -> None:
        self._cluster = cluster
        self._tokens = tokens
        self._url = url and base_url(url)
        self._tls: ssl.SSLContext | bool = _trusting(ca_file) if ca_file else True
        self._connect_seconds = connect_seconds
        self._found: dict[str, str] = {}
        self._proxy_checked: set[str] = set()
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def endpoint(self, namespace: str, patience: float = _FIRST_STATUS_SECONDS) -> str:
        """The base URL. It may come from a service's status, which takes a moment to be written."""
        if self._url:
            return self._url
        deadline = asyncio.get_running_loop().time() + patience
        while namespace not in self._found:
            try:
                self._found[namespace] = await find_gateway(self._cluster, namespace)
            except NotServedYet:
                if asyncio.get_running_loop().time() >= deadline:
                    raise
                await asyncio.sleep(0.1)
        return self._found[namespace]

    def forget(self, namespace: str) -> None:
        """Makes the next request look the gateway's address up again."""
        self._found.pop(namespace, None)

    async def rest(
        self, namespace: str, method: str, path: str, timeout: float | None = _LIST_SECONDS
    ) -> Any:
        """The `data` of a REST response."""
        if path != _INDEX:
            await self._tokens.prepare(namespace)
        async with _within(timeout), await self.send(namespace, path, method, {}) as response:
            body = await refusals.json_body(response)
        if response.status != 200 or "data" not in body:
            raise refusals.from_response(response, body)
        return body["data"]

    async def absence(self, namespace: str) -> str | None:
        """Why no gateway answers. None when one does, or when the user may not ask."""
        try:
            await self.endpoint(namespace, patience=0)
            await self.rest(namespace, "GET", _INDEX, _FIRST_STATUS_SECONDS)
        except (errors.ForbiddenError, errors.NotFoundError):
            return None
        except errors.McpFleetError as error:
            return str(error)
        return None

    async def rpc(
        self, namespace: str, method: str, params: Json, service: str | None, headers: Mapping[str, str] = {}
    ) -> Json:
        """The result of one MCP request, to the agent's endpoint or to that of one `service`."""
        try:
            request = RawMessage.build(id=1, method=method, params=params | _META)
        except (TypeError, ValueError, RecursionError) as error:
            raise errors.InvalidError(f"The arguments cannot be sent as JSON: {error}") from None
        headers = {**modern_headers(PROTOCOL, method, params.get("name") or params.get("uri")), **headers}
        endpoint = GatewayEndpoint(partial(self.send, namespace, mcp_path(namespace, service)), headers)
        try:
            response = await GatewayTransport(endpoint).forward(request)
            assert response
            if response.envelope.error:
                raise JsonRpcError.parse(response.envelope.error)
            return msgspec.json.decode(response.envelope.result, type=dict)
        except JsonRpcError as error:
            raise refusals.from_error(error.body(), error.status) from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise errors.RpcError(f"The call ran, but its result cannot be read: {error}") from None

    async def list_all(self, namespace: str, method: str, key: str, service: str | None = None) -> list[Json]:
        items: list[Json] = []
        params: Json = {}
        await self._tokens.prepare(namespace)
        while True:
            async with _within(_LIST_SECONDS):
                page = await self.rpc(namespace, method, params, service)
            items += page.get(key, [])
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}

    async def send(
        self, namespace: str, path: str, method: str, headers: Mapping[str, str], data: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """The response, whatever its status. A request that cannot have run is tried a second time."""
        for may_retry in (True, False):
            base = await self.endpoint(namespace)
            token = "" if path == _INDEX else await self._tokens.get(namespace)
            try:
                response = await self._send(base, token, method, path, headers, data)
            except _NOT_SENT as error:
                self.forget(namespace)
                if may_retry and await self.endpoint(namespace) != base:
                    continue
                cause = in_words(error)
                raise errors.UnavailableError(f"Cannot reach the gateway at {base}: {cause}") from None
            except aiohttp.ClientError as error:
                raise refusals.interrupted(error) from None
            if response.status != 401 or not may_retry:
                break
            response.release()
            self._tokens.rejected(namespace, token)
        return response

    async def _send(
        self, base: str, token: str, method: str, path: str, headers: Mapping[str, str], data: bytes | None
    ) -> aiohttp.ClientResponse:
        if not (token.isascii() and token.isprintable()):
            raise errors.InvalidError("The gateway token must be one line of ASCII.")
        if not self._url and (proxy := proxy_path(base)) and self._cluster.from_kubeconfig:
            await self._check_proxy(proxy, token)
            # The API server keeps Authorization for itself.
            headers = {**headers, "Mcpfleet-Authorization": f"Bearer {token}"}
            try:
                return await self._cluster.kube.send(method, proxy + path, headers=headers, data=data)
            except KubeError as error:
                if isinstance(error.__cause__, _NOT_SENT):
                    raise errors.UnavailableError(error.message) from None
                raise refusals.interrupted(error.message) from None
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=self._connect_seconds),
        )
        headers = {**headers, "Authorization": f"Bearer {token}"}
        url = URL(base + path, encoded=True)
        return await self._session.request(method, url, headers=headers, data=data, allow_redirects=False)

    async def _check_proxy(self, proxy: str, token: str) -> None:
        """The operator opens the proxy to a user a moment after it sees their McpToken."""
        minted = token if self._tokens.minted else ""
        if minted in self._proxy_checked:
            return
        deadline = time.monotonic() + (_PROXY_GRANT_SECONDS if minted else 0)
        while await self._proxy_status(proxy) == 403 and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        self._proxy_checked.add(minted)

    async def _proxy_status(self, proxy: str) -> int:
        """Where a firewall drops the API server's packets to Pods, a call would hang with no explanation."""
        try:
            response = await self._cluster.kube.send("GET", proxy + _INDEX, seconds=self._connect_seconds)
        except KubeError as error:
            if type(error.__cause__) is not TimeoutError:
                raise errors.UnavailableError(error.message) from None
            raise errors.UnavailableError(
                f"The API server's Service proxy did not reach the gateway within {self._connect_seconds:g}s."
                " Let the control plane reach the gateway's port on the nodes, which EKS and private GKE"
                " clusters block by default, or set MCPFLEET_URL."
            ) from None
        response.release()
        return response.status


@asynccontextmanager
async def _within(seconds: float | None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise errors.WaitTimeoutError(f"The gateway did not answer within {seconds:g}s.") from None


def base_url(text: str) -> str:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url == url.origin().with_path(url.path):
            # People often paste an agent's whole endpoint.
            return re.sub(r"/agents/[^/]+(/services/[^/]+|/search)?/mcp$", "", str(url).rstrip("/"))
    raise errors.InvalidError("The gateway's URL is http(s)://HOST[:PORT][/PATH], with no user or query.")


def _trusting(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise errors.InvalidError(f"Cannot use the CA file {ca_file}: {error}") from None
