"""Requests to the API server."""

import asyncio
import builtins
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any, Self, TypedDict, TypeVar, Unpack

import aiohttp
import msgspec
from yarl import URL

from mcpfleet import __version__
from mcpfleet.kube.decoding import decode
from mcpfleet.kube.errors import ConfigError, KubeError, ignoring
from mcpfleet.kube.kinds import Kind, Object, key_of
from mcpfleet.kube.login import ClusterLogin, load_login
from mcpfleet.runtime.deadline import within

T = TypeVar("T")

FIELD_MANAGER = "mcpfleet"
_JSON = "application/json"
_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_MAX_EVENT_BYTES = 16 * 2**20


class ListOptions(TypedDict, total=False):
    labels: str
    fields: str
    metadata_only: bool


class Kube:
    """Every method raises `KubeError`. The namespace "" is the whole cluster.

    Building one reads the kubeconfig, and blocks. Use it from one event loop.
    """

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self.login = load_login(kubeconfig, context)
        self.prompt_timeout: float = 5
        """The seconds that `promptly` waits."""
        self._kubeconfig = kubeconfig
        self._renewing = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None

    @property
    def namespace(self) -> str:
        return self.login.namespace

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def get(self, kind: Kind, namespace: str, name: str, *, metadata_only: bool = False) -> Object:
        accept = _METADATA if metadata_only else _JSON
        return await self.request("GET", kind.path(namespace, name), accept=accept)

    async def find(
        self, kind: Kind, namespace: str, name: str, *, metadata_only: bool = False
    ) -> Object | None:
        """Like `get`, but None when there is no such object."""
        with ignoring(404):
            return await self.get(kind, namespace, name, metadata_only=metadata_only)
        return None

    async def pages(
        self, kind: Kind, namespace: str = "", size: int = 0, **options: Unpack[ListOptions]
    ) -> AsyncIterator[Object]:
        """List objects, each with `items` and the `metadata.resourceVersion` to watch from."""
        # Metadata can be large, since `kubectl apply` copies a whole Secret into an annotation.
        accept, usual_size = (_METADATA_LIST, 100) if options.get("metadata_only") else (_JSON, 500)
        query = _selectors(options) | {"limit": str(size or usual_size)}
        while True:
            page = await self.request("GET", kind.path(namespace), query=query, accept=accept)
            page["items"] = page.get("items") or []
            yield page
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    async def list(
        self, kind: Kind, namespace: str = "", **options: Unpack[ListOptions]
    ) -> builtins.list[Object]:
        return [item async for page in self.pages(kind, namespace, 0, **options) for item in page["items"]]

    async def watch(
        self,
        kind: Kind,
        namespace: str = "",
        *,
        since: str,
        seconds: int = 240,
        opened: Callable[[], None] = lambda: None,
        **options: Unpack[ListOptions],
    ) -> AsyncIterator[tuple[str, Object]]:
        """ADDED, MODIFIED, DELETED and BOOKMARK events, for `seconds`. An expired `since` raises code 410.

        `since` comes from a list: without one, API servers on an older etcd refuse the watch.
        """
        query = _selectors(options) | {"resourceVersion": since, "timeoutSeconds": str(seconds)}
        query |= {"watch": "true", "allowWatchBookmarks": "true"}
        headers = {"Accept": _METADATA if options.get("metadata_only") else _JSON}
        async with self._open(
            "GET", kind.path(namespace), seconds + 10, query=query, headers=headers
        ) as response:
            opened()
            while line := await response.content.readline(max_line_length=_MAX_EVENT_BYTES):
                if not line.endswith(b"\n"):
                    return  # Cut short.
                event = decode(line)
                if event["type"] == "ERROR":
                    status = event["object"]
                    raise KubeError(status.get("code", 500), status.get("message", ""), status)
                yield event["type"], event["object"]

    async def create(self, kind: Kind, namespace: str, body: Object, *, dry_run: bool = False) -> Object:
        return await self.request("POST", kind.path(namespace), kind.typed(body), query=_writing(dry_run))

    async def replace(self, kind: Kind, body: Object) -> Object:
        """Raises code 409 when the body's `metadata.resourceVersion` is no longer the latest."""
        return await self.request("PUT", kind.path(*key_of(body)), kind.typed(body), query=_writing())

    async def patch(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        patch: Object | builtins.list[Object],
        *,
        subresource: str = "",
        metadata_only: bool = False,
    ) -> Object:
        """A dict is a merge patch, where None removes a key; a list is a JSON patch."""
        return await self.request(
            "PATCH",
            kind.path(namespace, name, subresource),
            patch,
            query=_writing(),
            content_type=f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json",
            accept=_METADATA if metadata_only else _JSON,
        )

    async def apply(
        self, kind: Kind, body: Object, *, manager: str = FIELD_MANAGER, dry_run: bool = False
    ) -> Object:
        """Server-side apply, taking over fields that others have changed."""
        return await self.request(
            "PATCH",
            kind.path(*key_of(body)),
            kind.typed(body),
            query=_writing(dry_run) | {"fieldManager": manager, "force": "true"},
            content_type="application/apply-patch+yaml",
        )

    async def delete(
        self, kind: Kind, namespace: str, name: str, *, preconditions: Mapping[str, str] | None = None
    ) -> bool:
        """False when it was not there. `preconditions` may hold a uid and a resourceVersion."""
        if not name:
            raise ValueError("An empty name would delete every object of the kind.")
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        with ignoring(404):
            await self.request("DELETE", kind.path(namespace, name), options)
            return True
        return False

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> Object:
        """Any request with a JSON answer, such as a POST to `SERVICE_ACCOUNT.path(ns, name, "token")`."""
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        async with self._open(method, path, query=query, headers=headers, data=data) as response:
            answer: Object = decode(await response.read())
            return answer

    async def text(self, path: str, query: Mapping[str, str] | None = None) -> str:
        """A GET whose answer is not JSON, such as a Pod's log."""
        async with self._open("GET", path, query=query) as response:
            return (await response.read()).decode(errors="replace")

    async def promptly(self, request: Awaitable[T]) -> T:
        """Bounds a request that a caller is waiting for, so that a hung API server counts as down."""
        with self._reaching():
            return await within(request, self.prompt_timeout)

    async def renewed(self, rejected: ClusterLogin | None = None) -> ClusterLogin:
        """The login, read again if it is stale or has just been `rejected`."""
        if self.login is rejected or self.login.stale_at < time.time():
            seen = self.login
            async with self._renewing:
                if self.login is seen:
                    self.login = await asyncio.to_thread(self._read_again)
        return self.login

    def _read_again(self) -> ClusterLogin:
        # A kubeconfig that is half written, or now names another cluster, is ignored.
        with suppress(ConfigError):
            login = load_login(self._kubeconfig, self.login.context)
            if login.server == self.login.server:
                return login
        return replace(self.login, stale_at=time.time() + 10)

    async def send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        seconds: float | None = None,
    ) -> aiohttp.ClientResponse:
        """The raw response, whatever its status. The caller releases it."""
        self._session = session = self._session or self.new_session()
        url = URL(self.login.server + path, encoded=True)
        url = url.update_query({name: value for name, value in (query or {}).items() if value})
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=10)

        def attempt(login: ClusterLogin) -> Awaitable[aiohttp.ClientResponse]:
            return session.request(
                method, url, data=data, headers=headers, ssl=login.tls, allow_redirects=False, timeout=timeout
            )

        login = await self.renewed()
        with self._reaching():
            response = await attempt(login)
            if response.status == 401 and not (renewed := await self.renewed(login)).same_user(login):
                response.release()
                response = await attempt(renewed)
            return response

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """An aiohttp session that sends our current credentials. Use it for the API server only."""

        async def authenticate(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            login = await self.renewed()
            request.server_hostname = login.tls_server_name
            if login.authorization:
                request.headers["Authorization"] = login.authorization
            return await send(request)

        return aiohttp.ClientSession(
            # A limit on connections would let watches starve other requests.
            connector=aiohttp.TCPConnector(limit=0, ssl=self.login.tls),
            headers={"User-Agent": f"mcpfleet/{__version__}"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self.login.proxy,
            middlewares=(*middlewares, authenticate),
        )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            message = f"Cannot reach the Kubernetes API server at {self.login.server}: {in_words(error)}"
            raise KubeError(0, message) from error

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, seconds: float = 30, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        response = await self.send(method, path, seconds=seconds, **options)
        with self._reaching():
            async with response:
                if response.status >= 300:
                    raise refusal(response.status, await response.read())
                yield response


def _selectors(options: ListOptions) -> dict[str, str]:
    return {"labelSelector": options.get("labels", ""), "fieldSelector": options.get("fields", "")}


def _writing(dry_run: bool = False) -> dict[str, str]:
    return {"fieldManager": FIELD_MANAGER, "dryRun": "All" if dry_run else ""}


def in_words(error: Exception) -> str:
    """Describes a failed connection without the internals that aiohttp's own text has."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = getattr(error.certificate_error, "verify_message", "")
            return f"its certificate is not trusted ({cause})"
        case aiohttp.ClientConnectorDNSError():
            return "its name does not resolve"
        case aiohttp.ClientConnectorError() if isinstance(error.os_error, ConnectionRefusedError):
            return "the connection was refused"
    return str(error) or "no answer in time"


def refusal(code: int, body: bytes) -> KubeError:
    try:
        status = msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError:
        status = {"message": body[:200].decode(errors="replace").strip()}
    return KubeError(code, status.get("message") or f"The API server answered HTTP {code}.", status)
