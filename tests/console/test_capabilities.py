"""Classes, rules, approvals, search, calls, logs, logins and scaling to zero, each as a user meets it."""

import asyncio
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from mcpfleet.api.names import API_VERSION
from tests.console.steps import (
    accessibility_faults,
    call,
    field,
    fill,
    follow,
    press,
    secret_values,
    state,
    toast,
)
from tests.oauth.sites import running_site
from tests.sdk.scripted import tool
from tests.support.tools import ROOT

ADMINS = {"kind": "Group", "name": "system:masters"}
CLASSES = f"/apis/{API_VERSION}/mcpserviceclasses"
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 720}


@pytest.fixture
def site():
    """An issuer and its server, in a thread, since Playwright holds this one's event loop."""
    loop, running = asyncio.new_event_loop(), running_site()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield asyncio.run_coroutine_threadsafe(running.__aenter__(), loop).result()
    asyncio.run_coroutine_threadsafe(running.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def fits(page, tmp_path):
    """Checks that the page fits a phone and is accessible, and leaves pictures among the test's files."""

    def fits(name):
        for size in (PHONE, DESKTOP):
            page.set_viewport_size(size)
            page.screenshot(path=tmp_path / f"{name}-{size['width']}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        assert accessibility_faults(page) == []

    return fits


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_service_of_a_class_is_added_edited_found_and_its_calls_are_approved(
    page, console, cluster, operator, namespace, scripted, start_console, tmp_path, fits, request
):
    server = scripted(
        tool("delete_issue", "Remove an issue for good."), tool("weather", "Tell the forecast.")
    )
    template = server.spec | {
        "headers": {"Authorization": "Bearer $(TOKEN)", "X-Team": "$(TEAM)", "X-Key": "$(KEY)"},
        "access": [{}, {"tools": ["delete_*"], "approvers": [ADMINS]}],
    }
    variables = [
        {"name": "TOKEN", "description": "A personal access token", "required": True},
        {"name": "KEY", "required": True},
        {"name": "TEAM", "secret": False, "default": "all"},
    ]
    spec = {"description": "The company's tracker", "variables": variables, "template": template}
    manifest = {"apiVersion": API_VERSION, "kind": "McpServiceClass", "metadata": {"name": namespace.name}}
    cluster.request("POST", CLASSES, manifest | {"spec": spec})
    request.addfinalizer(lambda: cluster.request("DELETE", f"{CLASSES}/{namespace}"))
    namespace.secret("team", key="of-the-team")

    page.goto(console.link(f"/new?agent={namespace}"))
    follow(page, "From a class")
    field(page, "Class").select_option(namespace.name)
    field(page, "Read KEY from a Secret").check()
    fill(
        page, {"Name": "tracker", "TOKEN": "my-token", "Secret's name for KEY": "team", "Key for KEY": "key"}
    )
    fits("class")
    press(page, "Add service")
    expect(state(page)).to_have_text("Healthy")
    assert secret_values(namespace) == ["my-token", "of-the-team"]
    fits("service")

    rules = [{"tools": ["*"], "when": 'caller.name != "eve"'}]
    namespace.apply("tracker", {"className": namespace.name, "access": rules})
    before = namespace.get("tracker")["spec"]
    follow(page, "Edit")
    fill(page, {"Display name": "Tracker"})
    expect(field(page, "Command")).to_have_count(0)
    fits("edit")
    press(page, "Save changes")
    expect(toast(page)).to_contain_text("Saved tracker")
    assert namespace.get("tracker")["spec"] == before | {"displayName": "Tracker"}
    namespace.wait("tracker")
    follow(page, "Access")
    expect(page.locator(".card", has_text="Rule 2 of the class")).to_contain_text("system:masters")
    expect(page.locator(".card").last).to_contain_text(rules[0]["when"])
    fits("access")

    page.goto(console.link(f"/search?agent={namespace}"))
    fill(page, {"What the tool should do": "forecast"})
    press(page, "Search")
    expect(page.get_by_role("heading", name="tracker_weather")).to_be_visible()
    expect(call(page)).to_contain_text("Success")
    assert (server.calls, server.headers["x-key"]) == (["weather"], "of-the-team")
    fits("search")

    # Bob has only the gateway's URL and a token.
    (tmp_path / "token").write_text(namespace.caller())
    options = ["--url", operator.url, "--token-file", str(tmp_path / "token"), "-n", namespace.name]
    bob = start_console(os.devnull, args=options)
    path = f"/agents/{namespace}/services/tracker"

    def delete(arguments):
        """Asks again if the gateway stops waiting before the decision."""
        for _ in range(4):
            result = bob.api("POST", f"{path}/call", {"name": "delete_issue", "arguments": arguments}).json()
            if (result["refusal"] or {}).get("reason") != "ApprovalPending":
                break
        return result

    follow(page, "Approvals")
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(delete, '{"id": 12345678901234567891, "why": "a\u202eb", "t": "<img src=x"}')
        expect(page.locator(".bar .count")).to_have_text("1")
        shown = '{"id":12345678901234567891,"why":"a\\u{202e}b","t":"<img src=x"}'
        expect(field(page, "the arguments")).to_have_text(shown)
        fits("approvals")
        press(page, "Deny")
        fill(page, {"Reason": "Not now & not #1."})
        fits("deny")
        press(page, "Deny call")
        assert "Not now & not #1." in asked.result()["content"][0]["text"]
        expect(page.locator(".bar .count")).to_have_count(0)

        asked = pool.submit(delete, '{"id": 2}')
        expect(button(page, "Approve")).to_be_visible()
        listed = console.api("GET", "/approvals").json()["approvals"]
        phases = {it["phase"]: it for it in listed if it["namespace"] == namespace.name}
        for phase, uid, status in (("Pending", "another", 404), ("Denied", phases["Denied"]["uid"], 409)):
            approve = f"/agents/{namespace}/approvals/{phases[phase]['name']}/approve"
            assert console.api("POST", approve, {"uid": uid}).status_code == status
        press(page, "Approve")
        press(page, "Approve call")
        assert not asked.result()["isError"]
    assert server.calls == ["weather", "delete_issue"]
    page.goto(console.link(f"{path}?tab=calls"))
    calls = field(page, "Calls").get_by_role("listitem")
    expect(calls.last).to_contain_text("Successweatheradmin")
    fits("calls")
    field(page, "Which calls").select_option("failed")
    expect(calls.filter(has_text="ApprovalDenied")).to_have_count(1)
    expect(calls.filter(has_text="Success")).to_have_count(0)

    page.goto(bob.link(f"{path}?tab=tools"))
    expect(button(page, "Call tool")).to_be_visible()
    expect(page.locator(".heading").get_by_role("button")).to_have_text(["Test"])
    for absent in ("Edit", "Events", "Logs", "Refresh tools", "Pin tools"):
        expect(page.get_by_text(absent, exact=True)).to_have_count(0)
    fits("no-kubeconfig")
    page.goto(bob.link("/"))
    expect(page.get_by_role("link", name="Tracker")).to_be_visible()
    expect(page.get_by_text("Add service")).to_have_count(0)
    page.goto(bob.link(f"{path}/edit"))
    expect(page.get_by_role("heading", name="Changing a service takes a kubeconfig")).to_be_visible()


def test_a_person_logs_in_and_out_and_wakes_a_server(page, console, namespace, open_service, site, fits):
    page.context.add_cookies([{"name": "account", "value": "ann", "url": site.url}])
    open_service(
        "notes", {"url": site.server, "auth": {"login": {"perCaller": True}}}, "?tab=tools&item=whoami"
    )
    expect(page.get_by_text("Log in to use this service")).to_be_visible()
    fits("login")
    press(page, "Log in")
    expect(toast(page)).to_contain_text("Logged in to notes")
    expect(call(page)).to_contain_text("ann [redacted]")

    plain = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/bridge/plain_server.py")]}
    spec = plain | {"scaleToZeroAfter": "2s", "replicas": 1, "access": [{"subjects": [ADMINS]}]}
    open_service("idle", spec)
    expect(page.get_by_text("The server is stopped, because it was idle")).to_be_visible()
    fits("idle")
    follow(page, "Logs")
    expect(page.get_by_text("idle is scaled to zero, so it has no log.")).to_be_visible()
    follow(page, "Edit")
    fill(page, {"Description": "Seldom used"})
    press(page, "Save changes")
    expect(toast(page)).to_contain_text("Saved idle")
    assert namespace.get("idle")["spec"] == spec | {"description": "Seldom used"}
    page.goto(console.link(f"/?agent={namespace}"))
    expect(page.get_by_text("Scaled to zero", exact=True)).to_be_visible()
    fits("fleet")
    page.goto(console.link(f"/agents/{namespace}/services/idle?tab=tools&item=whoami"))
    expect(call(page)).to_contain_text("Success")

    open_service("awake", plain, "?tab=logs")
    expect(field(page, "the log")).to_contain_text("plain is listening")
    sleep = {"name": "sleep", "arguments": '{"seconds": 0}'}
    console.api("POST", f"/agents/{namespace}/services/awake/call", sleep)
    expect(field(page, "the log")).to_contain_text("sleeping")
    fits("logs")

    page.goto(console.link(f"/account?agent={namespace}"))
    expect(page.locator(".card", has_text="Who you are")).to_contain_text("system:masters")
    expect(page.locator(".card", has_text="What you may call")).to_contain_text("notes2 tools")
    fits("account")
    press(page, "Log out")
    expect(page.get_by_text("Not logged in")).to_be_visible()
    assert site.tokens == {}
    page.goto(console.link("/callback?code=a&state=b"))
    expect(page.get_by_text("This tab did not begin that login")).to_be_visible()
