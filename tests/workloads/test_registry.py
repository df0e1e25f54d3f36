import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mcpfleet.apps.dev.child import free_port
from mcpfleet.controller.workloads.registry import Reference, read_config
from mcpfleet.net.addresses import AddressPolicy
from mcpfleet.runtime.failure import Failure
from tests.workloads.images import Registry

LOCAL = AddressPolicy(local=True)
HUB = "registry-1.docker.io"
HTPASSWD = "ann:$2b$04$WQcO0cFzktsIjDOsrpF96e5JlHb3HMZfeo1UwQy9MbSOQI4qD/6Cy"  # The password is "sesame".


def pull_secret(host, **login):
    config = json.dumps({"auths": {host: login}}).encode()
    return {"data": {".dockerconfigjson": base64.b64encode(config).decode()}}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry"), free_port()) as registry:
        registry.push("tool", "latest", Cmd=["/tool"], User="node")
        yield registry


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("python", (HUB, "library/python", "latest")),
        ("python:3.13", (HUB, "library/python", "3.13")),
        ("mcp/time", (HUB, "mcp/time", "latest")),
        ("docker.io/redis:8", (HUB, "library/redis", "8")),
        ("localhost/a", ("localhost", "a", "latest")),
        ("example.com:5000/a/b:1@sha256:00", ("example.com:5000", "a/b", "sha256:00")),
    ],
)
def test_image_names(image, parts):
    assert Reference.parse(image) == Reference(*parts)


async def test_a_named_user_gives_no_uid(registry):
    config = await read_config(f"127.0.0.1:{registry.port}/tool", LOCAL, "a")
    assert (config.entrypoint, config.cmd, config.uid) == ([], ["/tool"], None)


async def test_an_index_yields_its_linux_image(registry):
    attestation = registry.push("multi", "a", Cmd=["no"]) | {
        "platform": {"os": "unknown", "architecture": "x"}
    }
    index = registry.push_index("multi", "1", [attestation, registry.push("multi", "b", Entrypoint=["/yes"])])
    config = await read_config(f"127.0.0.1:{registry.port}/multi@{index['digest']}", LOCAL, "a")
    assert config.entrypoint == ["/yes"]


async def test_the_address_policy_applies(registry):
    requests = registry.log.count("/v2/")
    with pytest.raises(Failure, match=r"Set spec\.command.*127\.0\.0\.1"):
        await read_config(f"127.0.0.1:{registry.port}/tool", AddressPolicy(), "a")
    assert registry.log.count("/v2/") == requests


async def test_a_pull_secret_opens_only_its_own_registry(tmp_path):
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}
    with Registry(tmp_path, free_port(), login=("ann", "sesame"), auth=auth) as registry:
        registry.push("private", "1", Cmd=["/private"])
        host = f"127.0.0.1:{registry.port}"
        login = {"username": "ann", "password": "sesame"}
        with pytest.raises(Failure, match="imagePullSecrets"):
            await read_config(f"{host}/private:1", LOCAL, "a", [pull_secret("example.com", **login)])
        config = await read_config(f"{host}/private:1", LOCAL, "a", [{}, pull_secret(host, **login)])
    assert config.cmd == ["/private"]


async def test_a_token_service_and_redirected_blobs_as_on_public_registries():
    async def storage(request):
        assert "Authorization" not in request.headers
        assert request.raw_path == "/blob?signature=a%2Fb"
        return web.json_response({"config": {"Cmd": ["/public"]}})

    async def front(request):
        if request.path == "/token":
            assert dict(request.query) == {"service": "hub", "scope": "repository:a/b:pull"}
            return web.json_response({"token": "t"})
        if request.headers.get("Authorization") != "Bearer t":
            challenge = f'Bearer realm="{request.url.origin()}/token",service="hub"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        if "/manifests/" in request.path:
            return web.json_response({"config": {"digest": "sha256:00"}})
        return web.Response(status=307, headers={"Location": f"{blobs.make_url('/blob')}?signature=a%2Fb"})

    async with RawTestServer(storage) as blobs, RawTestServer(front) as hub:
        assert (await read_config(f"127.0.0.1:{hub.port}/a/b", LOCAL, "a")).cmd == ["/public"]


@pytest.mark.parametrize(
    "body", [b"<html>private words", b"[]", b'{"manifests": []}', b"[" * 10**5, b" " * 2**21], ids=len
)
async def test_an_answer_that_is_no_image_asks_for_a_command(body):
    async def answer(_):
        return web.Response(body=body)

    async with RawTestServer(answer) as server:
        with pytest.raises(Failure, match=r"Set spec\.command") as failure:
            await read_config(f"127.0.0.1:{server.port}/a", LOCAL, "a")
    assert "private words" not in failure.value.message
