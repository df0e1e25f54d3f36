"""Saving and deleting a service never loses, detaches or leaks a credential."""

import base64
import json

import pytest

import mcpfleet
from mcpfleet.api.names import API_VERSION, GROUP, KIND, PLURAL
from tests.support.cluster import RBAC
from tests.support.waiting import eventually

TOKEN = "tok-3f9a1c77e2b04d58"
NOWHERE = {"url": "http://127.0.0.1:1/mcp", "suspend": True}


def secrets_in(namespace):
    listed = namespace.cluster.request("GET", f"/api/v1/namespaces/{namespace}/secrets")["items"]
    return {secret["metadata"]["name"]: secret for secret in listed}


def values(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def bearer(token):
    return {"headers": {"Authorization": f"Bearer {token}"}}


def test_a_token_in_the_teams_secret_is_rotated_there(agent, namespace, caplog):
    namespace.secret("team", token="old", other="kept")
    env = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "team", "key": "token"}}}]
    spec = NOWHERE | bearer("$(TOKEN)") | {"env": env}
    namespace.apply("maps", spec)
    with pytest.raises(mcpfleet.InvalidError):
        agent.patch_service("maps", bearer(TOKEN) | {"timeouts": {"call": "48h"}})
    assert values(secrets_in(namespace)["team"])["token"] == "old"

    for patch, token in ((bearer(TOKEN), TOKEN), ({"env": {"TOKEN": "tok-second-5d1e"}}, "tok-second-5d1e")):
        agent.patch_service("maps", patch)
        assert namespace.get("maps")["spec"] == spec
        assert [values(each) for each in secrets_in(namespace).values()] == [
            {"token": token, "other": "kept"}
        ]

    agent.patch_service("maps", {"url": "http://127.0.0.1:1/other", "env": {"TOKEN": TOKEN}})
    assert values(secrets_in(namespace)["team"])["token"] == "tok-second-5d1e"
    assert "TOKEN no longer comes from the Secret team" in caplog.text


@pytest.mark.parametrize("action", ["rotate", "delete"])
def test_a_secret_that_another_service_reads_passes_to_it(agent, namespace, action):
    agent.add_service({"maps": NOWHERE | bearer(TOKEN)})
    (name,) = secrets_in(namespace)
    reader = namespace.apply("reader", NOWHERE | {"envFrom": [{"secretRef": {"name": name}}]})
    if action == "rotate":
        agent.patch_service("maps", bearer("tok-second-5d1e"))
    agent.remove_service("maps")
    (secret,) = secrets_in(namespace).values()
    assert list(values(secret).values()) == [TOKEN]
    assert [owner["uid"] for owner in secret["metadata"]["ownerReferences"]] == [reader["metadata"]["uid"]]
    agent.remove_service("reader")
    assert secrets_in(namespace) == {}


def test_a_token_that_moves_into_a_secret_leaves_kubectls_copy(agent, namespace):
    manifest = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "maps"}}
    namespace.kubectl("apply", "-f", "-", stdin=json.dumps(manifest | {"spec": NOWHERE | bearer(TOKEN)}))
    agent.patch_service("maps", {"description": "Edited"})
    assert TOKEN not in json.dumps(namespace.get("maps"))
    namespace.kubectl("apply", "-f", "-", stdin=json.dumps(manifest | {"spec": NOWHERE}))
    assert "headers" not in namespace.get("maps")["spec"]


def test_a_user_who_may_only_create_secrets_can_save(open_store, namespace, caplog):
    account = namespace.account()
    rules = [{"apiGroups": [GROUP], "resources": [PLURAL], "verbs": ["*"]}]
    namespace.put(
        RBAC,
        "Role",
        "adder",
        rules=[*rules, {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}],
    )
    namespace.put(RBAC, "RoleBinding", "adder", subjects=[account], roleRef={"kind": "Role", "name": "adder"})
    eventually(lambda: namespace.cluster.allows(account, "create", namespace.name))
    store = open_store(kubeconfig=namespace.kubeconfig(namespace.token(account, audience=None)))
    agent = store.for_agent(namespace.name).add_service({"maps": NOWHERE | bearer(TOKEN)})
    assert "maps-credentials could not be tied to the service" in caplog.text
    agent.patch_service("maps", bearer("tok-second-5d1e"))
    current = namespace.get("maps")["spec"]["env"][0]["valueFrom"]["secretKeyRef"]
    assert values(secrets_in(namespace)[current["name"]])[current["key"]] == "tok-second-5d1e"


def test_a_refused_service_leaves_no_namespace(open_store, cluster, new_id):
    agent_id = new_id("refused")
    agent = open_store(kubeconfig=cluster.kubeconfig).for_agent(agent_id)
    with pytest.raises(mcpfleet.InvalidError, match=r"timeouts\.call"):
        agent.add_service({"maps": NOWHERE | bearer(TOKEN) | {"timeouts": {"call": "48h"}}})
    assert cluster.http.get(f"/api/v1/namespaces/{agent_id}").status_code == 404
