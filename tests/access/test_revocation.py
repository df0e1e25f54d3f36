"""Grants that come and go under a running operator, and what its calls leave in the metrics."""

import json
import subprocess

import pytest

from tests.controller.looking import condition, from_secret
from tests.support.operators import Operator, http
from tests.support.tools import promtool
from tests.support.waiting import eventually

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


@pytest.fixture(scope="module")
def forgetful(_spare_cluster, tmp_path_factory):
    """It trusts an answer for half a second, and cannot write its audit."""
    kubeconfig = _spare_cluster.namespace().kubeconfig()
    operator = Operator(kubeconfig, tmp_path_factory.mktemp("operator"), "--access-ttl=0.5")
    operator.command = ["sh", "-c", 'exec "$@" 1</dev/null', "sh", *operator.command]
    with operator:
        yield operator


def request(operator, namespace, token, method, **params):
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    headers |= {"Mcp-Name": params["name"]} if "name" in params else {}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": META}}
    return http.build_request("POST", operator.endpoint(namespace), json=message, headers=headers)


def call(operator, namespace, token, name):
    return http.send(
        request(operator, namespace, token, "tools/call", name=name, arguments={"text": "hello"})
    )


def test_a_revocation_ends_calls_and_open_streams(forgetful, spare_namespace, witness):
    namespace, account = spare_namespace, spare_namespace.account()
    namespace.apply("maps", witness.spec)
    namespace.wait("maps")
    binding, token = namespace.grant(account), namespace.token(account)
    assert "hello" in call(forgetful, namespace, token, "maps_echo").text
    listen = request(
        forgetful, namespace, token, "subscriptions/listen", notifications={"toolsListChanged": True}
    )
    lines = http.send(listen, stream=True).iter_lines()
    assert any("acknowledged" in line for line in lines)

    namespace.revoke(binding)
    eventually(lambda: call(forgetful, namespace, token, "maps_echo").status_code == 403)
    witness.tools = 2
    namespace.apply("more", witness.spec)
    assert not any("list_changed" in line for line in lines)  # It reads until the stream ends.


def test_a_loan_lasts_as_long_as_the_owners_grant(forgetful, spare_cluster, witness):
    owner, borrower = spare_cluster.namespace(), spare_cluster.namespace()
    owner.secret("keys", token="the-owners-token")
    private = {"headers": {"X-Key": "$(KEY)"}, "env": [from_secret("KEY", "keys", "token")]}
    for name in ("lent", "kept"):
        owner.apply(name, witness.spec | private)
    for name in ("lent", "kept", "absent"):
        borrower.apply(name, {"serviceRef": {"namespace": owner.name, "name": name}})

    def refusal(name):
        status = borrower.wait(name, "initializing", "NotGranted")
        assert "tools" not in status or not status["tools"]
        return condition(status, "Ready")["message"]

    assert refusal("lent") == refusal("absent").replace("absent", "lent")
    assert f"system:serviceaccounts:{borrower}" in refusal("lent")

    command = refusal("lent").partition("running: ")[2]
    subprocess.run(command, shell=True, check=True, env=spare_cluster.env)
    binding, token = f"lend:lent:{borrower}", borrower.caller()
    status = borrower.wait("lent")
    assert status["tools"] == ["echo"]
    assert "hello" in call(forgetful, borrower, token, "lent_echo").text
    shown = json.dumps(status) + forgetful.rest(f"/agents/{borrower}/services", token).text
    assert not [word for word in ("the-owners-token", "X-Key", witness.url) if word in shown]
    refusal("kept")
    for holder in (token, borrower.token(borrower.account())):  # A loan gives no right to call the owner.
        assert call(forgetful, owner, holder, "lent_echo").status_code == 403

    owner.revoke(binding)
    refusal("lent")
    assert "hello" not in call(forgetful, borrower, token, "lent_echo").text
    assert witness.count("tools/call") == 1
    owner.wait("lent")


def test_the_right_to_call_is_no_loan(forgetful, spare_cluster, witness):
    owner, borrower = spare_cluster.namespace(), spare_cluster.namespace()
    owner.apply("maps", witness.spec)
    owner.grant({"kind": "Group", "name": f"system:serviceaccounts:{borrower}"})
    borrower.apply("maps", {"serviceRef": {"namespace": owner.name, "name": "maps"}})
    borrower.wait("maps", "initializing", "NotGranted")


def test_a_view_within_a_namespace_needs_no_grant_and_opens_only_itself(forgetful, spare_namespace, witness):
    namespace, witness.tools = spare_namespace, 2
    namespace.apply("maps", witness.spec)
    reference = {"namespace": namespace.name, "name": "maps"}
    namespace.apply("view", {"serviceRef": reference, "tools": {"allow": ["echo"]}})
    assert namespace.wait("view")["tools"] == ["echo"]
    token = namespace.caller(["view"])
    assert "hello" in call(forgetful, namespace, token, "view_echo").text
    for name in ("maps_echo", "maps_echo_1", "view_echo_1"):
        assert "hello" not in call(forgetful, namespace, token, name).text
    assert witness.count("tools/call") == 1


def test_calls_are_counted_under_no_name_that_a_caller_made_up(forgetful, spare_namespace, witness):
    namespace, lost = spare_namespace, forgetful.metric("mcpfleet_audit_lost_lines_total")
    namespace.apply("maps", witness.spec)
    namespace.wait("maps")
    token = namespace.caller()
    for name in ("maps_echo", "echo", "maps_invented", "invented"):
        call(forgetful, namespace, token, name)
    witness.down = True
    call(forgetful, namespace, token, "maps_echo")

    ours = [it for it in forgetful.samples() if it.labels.get("namespace") == namespace.name]
    calls = {(it.labels["tool"], it.labels["outcome"]): it.value for it in ours if "tool" in it.labels}
    assert calls == {("echo", "ok"): 2, ("echo", "unavailable"): 1}
    assert forgetful.metric("mcpfleet_tool_call_duration_seconds_bucket", namespace=namespace, le="+Inf") == 3
    eventually(lambda: forgetful.metric("mcpfleet_audit_lost_lines_total") >= lost + 5)

    text = http.get(f"{forgetful.metrics_url}/metrics").text
    checked = subprocess.run([promtool(), "check", "metrics"], input=text, capture_output=True, text=True)
    assert not checked.returncode, checked.stderr
