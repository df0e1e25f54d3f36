"""The one way to reach a URL that a tenant chose: address policy, proxy variables and TLS."""

import asyncio
import ssl
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from mcpfleet.net.address_guard import GuardedConnector
from mcpfleet.net.addresses import AddressPolicy, is_cluster_name
from mcpfleet.net.http_pool import ClientResponse, Pool
from mcpfleet.net.tls import TlsMaterial, tls_context
from mcpfleet.protocol.errors import NotTaken, excerpt, too_large
from mcpfleet.runtime.budget import SMALL, Budget
from mcpfleet.runtime.failure import Failure

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class HttpClient:
    """Has its own pool and cookie jar, so neither crosses to another service. Follows no redirect."""

    def __init__(
        self,
        policy: AddressPolicy,
        namespace: str,
        tls: TlsMaterial | None = None,
        connect_timeout: float | None = None,
    ) -> None:
        self._policy = policy
        self._namespace = namespace
        self._context = tls_context(tls) if tls else True
        self._connector = GuardedConnector(policy, namespace, self._context, connect_timeout)
        self._direct = Pool(self._connector)
        self._proxied: Pool | None = None
        self._proxies = getproxies_environment()

    @property
    def public(self) -> bool:
        return self._connector.public or self._proxied is not None

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str] = {}, data: bytes | None = None
    ) -> ClientResponse:
        try:
            if self._proxies and (proxied := await self._through_proxy(method, url, headers, data)):
                return proxied
            return await self._direct.request(method, url, headers, data)
        except aiohttp.InvalidURL:
            raise NotTaken("InvalidConfig", f"{url.host} is not a host name or a plain IP address.") from None
        except NETWORK_ERRORS as error:
            raise network_failure(error, url) from None
        except ValueError:
            message = (
                "The URL or a header holds a character that HTTP cannot carry. Check the spec and Secrets."
            )
            raise NotTaken("InvalidConfig", message) from None

    async def _through_proxy(
        self, method: str, url: URL, headers: Mapping[str, str], data: bytes | None
    ) -> ClientResponse | None:
        host = url.raw_host or ""
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if (
            not proxy
            or is_cluster_name(host)
            or proxy_bypass_environment(f"{host}:{url.port}", self._proxies)
        ):
            return None
        trusted = self._policy.trusts_name(self._namespace, host)
        try:
            route = await self._policy.route(self._namespace, host)
        except NotTaken as failure:
            if failure.reason != "DnsFailure" or not trusted:
                raise
        else:
            if route.in_cluster or (_is_ip_address(host) and not route.public):
                return None
            # The proxy resolves the name again. With TLS the certificate ties the answer to the name.
            if url.scheme == "http" and not trusted:
                headers = {"Host": url.host_port_subcomponent or host, **headers}
                url = url.with_host(route.addresses[0])
        if self._proxied is None:
            self._proxied = Pool(aiohttp.TCPConnector(ssl=self._context, limit=0))
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        return await self._proxied.request(method, url, headers, data, URL(proxy))

    async def close(self) -> None:
        await self._direct.close()
        if self._proxied:
            await self._proxied.close()


async def read_body(
    response: ClientResponse, limit: int, budget: Budget | None = None, patience: float | None = None
) -> bytes:
    content = response.content
    if content.is_eof() and content.total_bytes <= min(limit, SMALL) and not content.exception():
        return content.read_nowait()  # The usual reply, which came with its head.
    chunks: list[bytes] = []
    size = 0
    try:
        while chunk := await content.readany():
            size += len(chunk)
            if size > limit:
                raise too_large(limit)
            chunks.append(chunk)
            if content.at_eof():
                break
            if budget and size > SMALL:
                await budget.reserve(response, size, patience)
    except NETWORK_ERRORS as error:
        raise network_failure(error, response.url) from None
    finally:
        response.close()
        if budget and size > SMALL:
            budget.release(response)
    return b"".join(chunks)


def let_go(response: ClientResponse) -> None:
    """Gives a response a second to end, so that its socket can be used again, and then closes it."""
    if not response.content.is_eof():
        response.content.on_eof(asyncio.get_running_loop().call_later(1, response.close).cancel)


def network_failure(error: BaseException, url: URL) -> Failure:
    """Names the host alone: the rest of a URL may hold a credential, and so may a proxy's."""
    where = f"{url.host}:{url.port}"
    match error:
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "invalid")
            message = f"The certificate of {where} is not trusted ({why}). Name its CA in spec.tls.caFrom."
            return NotTaken("TlsError", message)
        case aiohttp.ClientSSLError():
            why = getattr(error.os_error, "reason", None) or "handshake failed"
            return NotTaken("TlsError", f"TLS with {where} failed ({why}). Check the scheme, and spec.tls.")
        case aiohttp.ClientHttpProxyError():
            message = f"The proxy answered HTTP {error.status} for {where}. Check HTTPS_PROXY and NO_PROXY."
            return NotTaken("ProxyError", message)
        case aiohttp.ClientProxyConnectionError() | aiohttp.ClientConnectorDNSError():
            return NotTaken("ProxyError", "The proxy cannot be reached. Check the operator's HTTPS_PROXY.")
        case aiohttp.ClientConnectorError():
            refused = isinstance(error.os_error, ConnectionRefusedError)
            return NotTaken(
                "ConnectionRefused" if refused else "ConnectionFailed",
                f"{where} {'refused the connection' if refused else 'cannot be reached'}. "
                "Check that the server is running, and its host and port.",
            )
        case aiohttp.ClientResponseError() | aiohttp.http.HttpProcessingError():
            return Failure("NotAnMcpServer", f"{where} does not answer in HTTP. Check the scheme and port.")
        case OSError() if isinstance(error.__cause__, ssl.SSLError):
            why = excerpt(str(error.__cause__.reason))
            return Failure(
                "TlsError", f"{where} ended TLS ({why}). It may want spec.tls.clientCertSecretName."
            )
    hint = ", or whether it wants spec.tls.clientCertSecretName" if url.scheme == "https" else ""
    return Failure("ConnectionLost", f"{where} closed the connection before replying. Check its logs{hint}.")


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
