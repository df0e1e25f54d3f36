"""Reading what an image runs from its registry, since the shim takes the place of its entrypoint."""

import asyncio
import base64
import json
import platform
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

import aiohttp
from pydantic import BaseModel
from yarl import URL

from mcpfleet.kube.kinds import Object
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.net.http_client import HttpClient, read_body
from mcpfleet.net.http_pool import ClientResponse
from mcpfleet.runtime.failure import Failure

_DOCKER_HUB = "registry-1.docker.io"
_ALIASES = {"docker.io": _DOCKER_HUB, "index.docker.io": _DOCKER_HUB}
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_MAX_BYTES = 2**20
_MAX_REDIRECTS = 4
_TIMEOUT = 20
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class ImageConfig(BaseModel):
    source: str = ""
    """What it was read for, to tell when it must be read again."""
    entrypoint: list[str] = []
    cmd: list[str] = []
    uid: int | None = None


@dataclass(frozen=True)
class Reference:
    registry: str
    repository: str
    version: str

    @classmethod
    def parse(cls, image: str) -> "Reference":
        name, _, digest = image.partition("@")
        host, slash, rest = name.partition("/")
        if not slash or not (host == "localhost" or "." in host or ":" in host):
            host, rest = _DOCKER_HUB, name
        registry = _ALIASES.get(host, host)
        repository, _, tag = rest.partition(":")
        if registry == _DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, digest or tag or "latest")

    @property
    def is_local(self) -> bool:
        """As for other registry clients, such a registry may speak plain HTTP."""
        host = URL(f"//{self.registry}").host or ""
        with suppress(ValueError):
            return ip_address(host).is_private
        return host == "localhost" or host.endswith((".localhost", ".local", ".svc"))


def basic_authorization(registry: str, pull_secrets: Iterable[Object]) -> str | None:
    for secret in pull_secrets:
        with suppress(*_MALFORMED):
            logins = json.loads(base64.b64decode(secret["data"][".dockerconfigjson"]))["auths"]
            for address, login in logins.items():
                host = address.split("://")[-1].partition("/")[0]
                if _ALIASES.get(host, host) == registry:
                    pair = base64.b64decode(login.get("auth", ""))
                    pair = pair or f"{login['username']}:{login['password']}".encode()
                    return f"Basic {base64.b64encode(pair).decode()}"
    return None


async def read_config(
    image: str, policy: AddressPolicy, namespace: str, pull_secrets: Iterable[Object] = ()
) -> ImageConfig:
    """Raises a `Failure` that asks for `command`. What the registry says is never quoted."""
    reference = Reference.parse(image)
    client = HttpClient(policy, namespace)
    try:
        async with asyncio.timeout(_TIMEOUT):
            login = basic_authorization(reference.registry, pull_secrets)
            return await _Repository(client, reference, login).config()
    except Failure as failure:
        cause = failure.message
    except (TimeoutError, aiohttp.ClientError):
        cause = "The registry did not finish its answer in time."
    except _MALFORMED:
        cause = "The name is not an image's, or the registry's answer is not a Linux image."
    finally:
        await client.close()
    raise Failure(
        "EntrypointUnknown",
        f"Set spec.command to the program that {image} runs: its entrypoint could not be read. {cause}",
    )


class _Repository:
    def __init__(self, client: HttpClient, reference: Reference, login: str | None) -> None:
        self._client = client
        self._reference = reference
        self._login = login
        self._authorization: str | None = None
        self._base = URL(f"https://{reference.registry}/v2/{reference.repository}")

    async def config(self) -> ImageConfig:
        await self._choose_scheme()
        manifest = await self._read("manifests", self._reference.version)
        if "manifests" in manifest:
            linux = [item for item in manifest["manifests"] if item.get("platform", {}).get("os") == "linux"]
            chosen = max(linux, key=lambda item: bool(item["platform"]["architecture"] == _ARCHITECTURE))
            manifest = await self._read("manifests", chosen["digest"])
        config = (await self._read("blobs", manifest["config"]["digest"])).get("config") or {}
        user = (config.get("User") or "").partition(":")[0]
        return ImageConfig(
            entrypoint=config.get("Entrypoint") or [],
            cmd=config.get("Cmd") or [],
            uid=int(user) if user.isdecimal() else None,
        )

    async def _choose_scheme(self) -> None:
        if self._reference.is_local:
            try:
                (await self._client.request("GET", self._base.with_path("/v2/"))).close()
            except Failure:
                self._base = self._base.with_scheme("http")

    async def _read(self, kind: str, name: str) -> Any:
        url = self._base / kind / name
        response = await self._get(url, self._authorization)
        if response.status == 401:
            response.close()
            self._authorization = await self._authorize(response.headers.get("WWW-Authenticate", ""))
            response = await self._get(url, self._authorization)
        return await _json(response)

    async def _authorize(self, challenge: str) -> str | None:
        if not challenge.lower().startswith("bearer"):
            return self._login
        fields = dict(re.findall(r'\b(realm|service)="([^"]*)"', challenge))
        realm = URL(fields.pop("realm")).update_query(fields)
        if realm.scheme not in ("https", self._base.scheme):
            raise Failure("Registry", "The registry's token service does not use TLS.")
        url = realm.update_query(scope=f"repository:{self._reference.repository}:pull")
        grant = await _json(await self._get(url, self._login))
        return f"Bearer {grant.get('token') or grant['access_token']}"

    async def _get(self, url: URL, authorization: str | None) -> ClientResponse:
        origin = url.origin()
        for _ in range(_MAX_REDIRECTS):
            headers = {"Accept": _MANIFEST_TYPES}
            if authorization and url.origin() == origin:
                headers["Authorization"] = authorization
            response = await self._client.request("GET", url, headers=headers)
            if response.status not in (301, 302, 303, 307, 308):
                return response
            response.close()
            url = url.join(URL(response.headers["Location"], encoded=True))
        raise Failure("Registry", "The registry redirects without end.")


async def _json(response: ClientResponse) -> Any:
    with closing(response):
        if response.status in (401, 403):
            raise Failure(
                "Registry", "The registry refuses: name a login in podTemplate.spec.imagePullSecrets."
            )
        if response.status == 404:
            raise Failure("Registry", "The registry has no such image.")
        if response.status != 200:
            raise Failure("Registry", f"The registry answered HTTP {response.status}.")
        return json.loads(await read_body(response, _MAX_BYTES))
