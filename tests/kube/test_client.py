import asyncio
import json
import sys

import pytest

from mcpfleet.kube import kinds
from mcpfleet.kube.client import Kube
from mcpfleet.kube.errors import ConfigError, KubeError, NoConfig
from mcpfleet.kube.informer import Informer
from mcpfleet.kube.login import load_login
from tests.support.waiting import eventually_async

WHOAMI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@pytest.fixture
async def kube(cluster):
    async with Kube(str(cluster.kubeconfig)) as kube:
        yield kube


async def whoami(kube):
    return (await kube.request("POST", WHOAMI, {}))["status"]["userInfo"]["username"]


def kubeconfig_with(cluster, path, user):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = user
    path.write_text(json.dumps(config))
    return str(path)


async def test_an_object_goes_through_every_verb(kube, namespace):
    ns, kind = namespace.name, kinds.CONFIG_MAP
    made = await kube.create(kind, ns, {"metadata": {"name": "c"}, "data": {"a": "1", "b": "2"}})
    assert (await kube.patch(kind, ns, "c", {"data": {"a": None}}))["data"] == {"b": "2"}
    applied = await kube.apply(kind, {"metadata": {"name": "c", "namespace": ns}, "data": {"b": "3"}})
    assert applied["data"] == {"b": "3"}
    assert "data" not in await kube.get(kind, ns, "c", metadata_only=True)
    with pytest.raises(KubeError) as stale:
        await kube.replace(kind, made)
    assert (stale.value.code, stale.value.reason, stale.value.transient) == (409, "Conflict", False)
    assert [await kube.delete(kind, ns, "c"), await kube.delete(kind, ns, "c")] == [True, False]
    assert await kube.find(kind, ns, "c") is None


async def test_a_list_follows_its_pages(kube, namespace):
    for name in "abcde":
        namespace.secret(name, key="value")
    pages = [page async for page in kube.pages(kinds.SECRET, namespace.name, 2, metadata_only=True)]
    assert [[it["metadata"]["name"] for it in page["items"]] for page in pages] == [
        ["a", "b"],
        ["c", "d"],
        ["e"],
    ]


async def test_an_informer_reports_a_deletion_that_it_did_not_watch(kube, namespace):
    seen = {}
    namespace.secret("kept", key="1")
    namespace.secret("deleted", key="1")
    informer = Informer(kube, kinds.SECRET, namespace.name, seen.__setitem__)
    task = asyncio.create_task(informer.run())
    await informer.has_synced.wait()
    task.cancel()

    namespace.kubectl("delete", "secret", "deleted")
    task = asyncio.create_task(informer.run())
    await eventually_async(lambda: seen[namespace.name, "deleted"] is None)
    namespace.secret("large", key="x" * 900_000)
    await eventually_async(lambda: seen.get((namespace.name, "large")))
    task.cancel()
    assert seen[namespace.name, "kept"]


async def test_a_rotated_token_file_is_read_when_the_old_token_is_refused(cluster, namespace, tmp_path):
    (tmp_path / "token").write_text("expired\n")
    async with Kube(kubeconfig_with(cluster, tmp_path / "config", {"tokenFile": "token"})) as kube:
        with pytest.raises(KubeError) as refusal:
            await whoami(kube)
        assert refusal.value.code == 401
        (tmp_path / "token").write_text(namespace.token(namespace.account("new"), audience=None) + "\n")
        assert await whoami(kube) == f"system:serviceaccount:{namespace}:new"


async def test_a_credential_plugin_is_run_and_its_failure_is_named(cluster, tmp_path):
    api_version = "client.authentication.k8s.io/v1"
    credential = {
        "apiVersion": api_version,
        "kind": "ExecCredential",
        "status": {"token": cluster.plane.token},
    }

    def plugin(code):
        user = {"exec": {"apiVersion": api_version, "command": sys.executable, "args": ["-c", code]}}
        return kubeconfig_with(cluster, tmp_path / "config", user)

    async with Kube(plugin(f"print({json.dumps(credential)!r})")) as kube:
        assert await whoami(kube) == "admin"
    with pytest.raises(ConfigError, match="credential plugin"):
        Kube(plugin("raise SystemExit(1)"))


async def test_switching_context_does_not_move_a_running_client(cluster, tmp_path):
    path = tmp_path / "config"
    async with Kube(kubeconfig_with(cluster, path, {"token": cluster.plane.token})) as kube:
        path.write_text(path.read_text().replace(cluster.url, "https://127.0.0.1:1"))
        assert (await kube.renewed(kube.login)).server == cluster.url


def test_the_first_file_chooses_the_context_as_with_kubectl(cluster, tmp_path, monkeypatch):
    first = tmp_path / "first"
    first.write_text(
        "\ufeffcurrent-context: mine\r\ncontexts:\r\n"
        "- {name: mine, context: {cluster: mcpfleet-dev, user: mcpfleet-dev, namespace: research}}\r\n"
    )
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'missing'}:{first}:{cluster.kubeconfig}")
    login = load_login()
    assert (login.context, login.namespace, login.server) == ("mine", "research", cluster.url)


@pytest.mark.parametrize(
    ("text", "context", "error", "words"),
    [
        ("", None, NoConfig, "no kubeconfig"),
        ("token: hunter2\n  : [", None, ConfigError, "not valid YAML"),
        ("contexts: [{name: a, context: {}}]", None, NoConfig, "no current context"),
        ("contexts: [{name: a, context: {}}]", "b", ConfigError, "no context named 'b'"),
    ],
)
def test_an_unusable_kubeconfig_names_its_fault(tmp_path, text, context, error, words):
    (tmp_path / "config").write_text(text)
    with pytest.raises(error, match=words) as raised:
        load_login(str(tmp_path / "config"), context)
    assert "hunter2" not in str(raised.value)
