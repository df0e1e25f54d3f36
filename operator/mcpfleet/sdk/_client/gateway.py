"""Requests to the gateway: its REST views, and MCP in the stateless 2026-07-28 form."""

import asyncio
import base64
import itertools
import re
import ssl
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from mcpfleet import __version__
from mcpfleet.api.info import Json
from mcpfleet.api.names import mcp_path
from mcpfleet.kube.client import in_words
from mcpfleet.kube.errors import KubeError
from mcpfleet.protocol.errors import HEADER_MISMATCH
from mcpfleet.protocol.event_stream import EventStream
from mcpfleet.protocol.messages import CAPABILITIES_KEY, CLIENT_INFO_KEY, VERSION_KEY
from mcpfleet.sdk import errors
from mcpfleet.sdk._client.cluster import Cluster
from mcpfleet.sdk._client.discovery import NotServedYet, find_gateway, proxy_path
from mcpfleet.sdk._client.tokens import GatewayTokens

PROTOCOL = "2026-07-28"
_META = {
    VERSION_KEY: PROTOCOL,
    CLIENT_INFO_KEY: {"name": "mcpfleet-sdk", "version": __version__},
    CAPABILITIES_KEY: {},
}
_PICK_UP_SECONDS = 5
_LIST_SECONDS = 60
_SIGN_OF_LIFE = "/"
"""It takes no token, and minting one could create an account."""
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class GatewayClient:
    def __init__(self, cluster: Cluster, tokens: GatewayTokens, url: str | None, ca_file: str | None) -> None:
        self._cluster = cluster
        self._tokens = tokens
        self._url = url and _base_url(url)
        self._tls: ssl.SSLContext | bool = _trusting(ca_file) if ca_file else True
        self._found: dict[str, str] = {}
        self._ids = itertools.count(1)
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def endpoint(self, namespace: str, patience: float = _PICK_UP_SECONDS) -> str:
        """The base URL. The first service of an agent takes a moment to say where it is served."""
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

    async def rest(
        self, namespace: str, method: str, path: str, timeout: float | None = _LIST_SECONDS
    ) -> Any:
        """The `data` of a REST answer."""
        async with self._exchange(namespace, method, path, {}, None, timeout) as response:
            answer = await json_body(response)
        if response.status != 200 or "data" not in answer:
            raise refusal(response, answer)
        return answer["data"]

    async def absence(self, namespace: str) -> str | None:
        """Why no gateway answers. None when one does, or when the user may not ask."""
        try:
            await self.endpoint(namespace, patience=0)
            await self.rest(namespace, "GET", _SIGN_OF_LIFE, _PICK_UP_SECONDS)
        except (errors.ForbiddenError, errors.NotFoundError):
            return None
        except errors.McpFleetError as error:
            return str(error)
        return None

    async def rpc(
        self,
        namespace: str,
        method: str,
        params: Mapping[str, Any] | None = None,
        service: str | None = None,
        timeout: float | None = None,
        mirrored: Mapping[str, str] | None = None,
    ) -> Json:
        """The result of one MCP request, to the agent's endpoint or to that of one `service`."""
        params = params or {}
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": PROTOCOL,
            "Mcp-Method": method,
            **(mirrored or {}),
        }
        if name := params.get("name") or params.get("uri"):
            headers["Mcp-Name"] = header_value(name)
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method}
        try:
            body = msgspec.json.encode(request | {"params": {**params, "_meta": _META}})
        except (TypeError, ValueError, RecursionError) as error:
            raise errors.InvalidError(f"The arguments cannot be sent as JSON: {error}") from None
        path = mcp_path(namespace, service)
        async with self._exchange(namespace, "POST", path, headers, body, timeout) as response:
            streamed = response.content_type == "text/event-stream"
            answer = await (_last_event(response) if streamed else json_body(response))
        if "result" not in answer:
            raise refusal(response, answer)
        result: Json = answer["result"]
        return result

    async def list_all(self, namespace: str, method: str, key: str, service: str | None = None) -> list[Json]:
        items: list[Json] = []
        params: Json = {}
        while True:
            page = await self.rpc(namespace, method, params, service, _LIST_SECONDS)
            items += page.get(key, [])
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}

    async def send(
        self,
        namespace: str,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
    ) -> aiohttp.ClientResponse:
        """The response, whatever its status. Tries again only where the request was surely not acted on."""
        for may_retry in (True, False):
            base = await self.endpoint(namespace)
            token = "" if path == _SIGN_OF_LIFE else await self._tokens.get(namespace)
            try:
                response = await self._send(base, token, method, path, headers or {}, data)
            except _NOT_SENT as error:
                self._found.pop(namespace, None)  # It may have moved.
                if may_retry and await self.endpoint(namespace) != base:
                    continue
                cause = in_words(error)
                raise errors.UnavailableError(f"Cannot reach the gateway at {base}: {cause}") from None
            except aiohttp.ClientError as error:
                raise broken(error) from None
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
            # The API server keeps Authorization for itself.
            headers = {**headers, "Mcpfleet-Authorization": f"Bearer {token}"}
            return await self._through_api_server(method, proxy + path, headers, data)
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        )
        headers = {**headers, "Authorization": f"Bearer {token}"}
        url = URL(base + path, encoded=True)
        return await self._session.request(method, url, headers=headers, data=data, allow_redirects=False)

    async def _through_api_server(
        self, method: str, path: str, headers: Mapping[str, str], data: bytes | None
    ) -> aiohttp.ClientResponse:
        try:
            return await self._cluster.kube.send(method, path, headers=headers, data=data)
        except KubeError as error:
            if isinstance(error.__cause__, _NOT_SENT):
                raise errors.UnavailableError(error.message) from None
            raise broken(error.message) from None

    @asynccontextmanager
    async def _exchange(
        self,
        namespace: str,
        method: str,
        path: str,
        headers: Mapping[str, str],
        data: bytes | None,
        timeout: float | None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with asyncio.timeout(timeout), await self.send(namespace, method, path, headers, data) as r:
                yield r
        except aiohttp.ClientError as error:
            raise broken(error) from None
        except TimeoutError:
            raise errors.WaitTimeoutError(f"No answer came within {timeout:g}s.") from None


def _base_url(text: str) -> str:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url == url.origin().with_path(url.path):
            # People paste an agent's whole endpoint.
            return re.sub(r"/agents/[^/]+/mcp$", "", str(url).rstrip("/"))
    raise errors.InvalidError("The gateway's URL is http(s)://HOST[:PORT][/PATH], with no user or query.")


def _trusting(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise errors.InvalidError(f"Cannot use the CA file {ca_file}: {error}") from None


def header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


async def json_body(response: aiohttp.ClientResponse) -> Json:
    return _object(await response.read())


async def _last_event(response: aiohttp.ClientResponse) -> Json:
    """The gateway ends a request's stream with its answer, after any progress and log messages."""
    events, last = EventStream(sys.maxsize), b""
    async for chunk in response.content.iter_any():
        for _, data in events.feed(chunk):
            last = data
    if "id" not in (answer := _object(last)):
        raise broken("its stream ended without an answer")
    return answer


def _object(data: bytes) -> Json:
    try:
        return msgspec.json.decode(data, type=dict)
    except (ValueError, RecursionError):
        return {}


def broken(cause: object) -> errors.InterruptedCallError:
    return errors.InterruptedCallError(
        f"The connection to the gateway broke, and the request may have run: {cause}"
    )


def refusal(response: aiohttp.ClientResponse, answer: Json) -> errors.McpFleetError:
    """From a JSON-RPC error, a REST envelope, or the Status of the API server's proxy."""
    fault = answer["error"] if isinstance(answer.get("error"), dict) else answer
    message = fault.get("message")
    if not message:
        return errors.UnavailableError(
            f"{response.url.origin()} answered HTTP {response.status}, and not as an mcpfleet gateway does."
        )
    if answer.get("kind") == "Status":
        kind = errors.ForbiddenError if response.status in (401, 403) else errors.UnavailableError
        return kind(f"Cannot reach the gateway through the API server: {message}")
    data = fault["data"] if isinstance(fault.get("data"), dict) else {}
    if response.status in (401, 403):
        return errors.ForbiddenError(message)
    # These say that nothing ran, so a server's own error with such a reason must not pass for one.
    reason = data.get("reason") if "candidates" in data or response.status == 404 else None
    if reason == "Ambiguous":
        return errors.AmbiguousError(message, data.get("candidates", ()))
    if reason in ("NotFound", "ToolDrifted"):
        return errors.NotFoundError(message, data.get("candidates", ()))
    if response.status == 404 and "jsonrpc" not in answer:
        return errors.UnavailableError(f"Check the gateway's URL. {response.url} answered: {message}")
    if response.status in (400, 413) and fault.get("code") != HEADER_MISMATCH:
        return errors.InvalidError(message)
    if response.status == 429 or response.status >= 500:
        return errors.UnavailableError(message)
    return errors.RpcError(message, fault.get("code", 0), fault.get("data"))
