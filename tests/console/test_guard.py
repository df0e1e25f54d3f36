"""Only the holder of the link, on the console's own page, gets an answer."""

import sys

import psutil
import pytest

from mcpfleet.apps.console.routes import routes
from tests.support.operators import http
from tests.support.waiting import eventually

FEED = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_without_the_token_nothing_is_shown_or_changed(console, namespace, token):
    namespace.apply("safe", {"command": "none", "suspend": True})
    headers = {} if token is None else {"Authorization": f"Bearer {token}".strip().encode()}
    service = f"/api/agents/{namespace}/services/safe"
    asked = [(route.method, route.path) for route in routes] + [
        ("GET", service),
        ("POST", f"{service}/remove"),
    ]
    for method, path in asked:
        assert http.request(method, console.url + path, headers=headers).status_code == 401
    assert http.get(f"{console.url}/api/feed", headers=FEED | headers).status_code == 401
    assert namespace.get("safe")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example:80"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(console, headers, status):
    assert console.api("GET", "/session", **headers).status_code == status


def test_the_feed_checks_the_origin(console):
    headers = FEED | {"Sec-WebSocket-Protocol": console.token, "Origin": "http://elsewhere.example"}
    assert http.get(f"{console.url}/api/feed", headers=headers).status_code == 403


def test_it_listens_on_loopback_under_a_strict_policy(console):
    listening = [
        each.laddr.ip for each in psutil.Process(console.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    for path in ("/", "/static/app.js", "/api/session"):
        policy = http.get(console.url + path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


def test_the_browser_gets_an_address_that_works_once(cluster, start_console, tmp_path):
    opened = tmp_path / "opened"
    (script := tmp_path / "browser.py").write_text(
        f"import sys; open({str(opened)!r}, 'w').write(sys.argv[1])"
    )
    console = start_console(cluster.kubeconfig, browser=f"{sys.executable} {script} %s")
    address = eventually(lambda: opened.exists() and opened.read_text())
    assert console.token not in address
    assert http.get(address + "x").status_code == 403
    assert http.get(address).headers["Location"] == f"/#token={console.token}"
    assert http.get(address).status_code == 403


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ([], 422, "Expected `object`"),
        ({"agent": " ", "name": "a"}, 422, "cannot be empty"),
        ({"agent": "a", "name": "a", "fields": {"limits.callsInFlight": "few"}}, 422, "must be a number"),
        ({"agent": "a", "name": "a" * 2**24}, 413, "16 MiB"),
    ],
    ids=range(4),
)
def test_bad_input_names_its_cause(console, body, status, cause):
    answer = console.api("POST", "/services", body)
    assert answer.status_code == status
    assert cause in answer.json()["message"]
