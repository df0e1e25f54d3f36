"""Adding, using, editing and deleting services, in Chromium."""

import json
import re

import yaml
from playwright.sync_api import expect

from mcpfleet.auth.oauth.login_secret import StoredLogin, empty_secret, with_login
from tests.console.steps import (
    MARKUP,
    call,
    field,
    fill,
    follow,
    press,
    result,
    rows,
    secret_values,
    state,
    structured,
)
from tests.support.servers import SAMPLE_TOOLS, time_stdio
from tests.support.waiting import eventually


def test_the_life_of_a_service(page, console, namespace, start_sample, sample):
    server = start_sample()
    page.goto(console.link())
    follow(page, "Add service")
    press(page, "Add header")
    fill(page, {"Name": "sample", "Agent": namespace, "URL": server.url})
    fill(page, {"Name of header 1": "X-Tenant", "Value of header 1": "hush-$(1"})
    press(page, "Add service")
    expect(state(page)).to_have_text("Healthy")
    assert secret_values(namespace) == ["hush-$(1"]

    follow(page, "Tools 5")
    expect(call(page, {"a integer, required": 2, "b integer, required": 40})).to_contain_text("42")

    server.kill()
    expect(call(page).get_by_role("status")).to_contain_text(re.compile("Connection|Unavailable"))
    expect(state(page)).to_have_text("Reconnecting")
    expect(page.locator(".trouble")).to_contain_text("Check that the server is running")
    expect(page.locator(".trouble")).to_contain_text(re.compile(r"Next retry in \d+ s"))
    follow(page, "Overview")
    expect(
        page.get_by_role("img", name=re.compile(r"Latency of .* [1-9]\d* failed")).locator("canvas")
    ).to_be_visible()
    follow(page, "Events")
    expect(page.locator(".events")).to_contain_text("-> reconnecting")
    press(page, "Test")
    expect(page.get_by_role("listitem").filter(has=field(page, "Failed"))).to_contain_text("refused")
    press(page, "Close")

    follow(page, "Edit")
    fill(page, {"URL": sample.url})
    press(page, "Save changes")
    expect(state(page)).to_have_text("Healthy")
    for view in ("", "/form", "/events"):
        answer = console.api("GET", f"/agents/{namespace}/services/sample{view}").raise_for_status()
        assert "hush" not in answer.text
    follow(page, "Tools 5")
    page.get_by_role("link", name="whoami").click()
    expect(call(page)).to_contain_text('"x-tenant": "[redacted]"')

    press(page, "Delete")
    press(page, "Cancel")
    assert namespace.get("sample")
    press(page, "Delete")
    press(page, "Delete service")
    expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
    expect(page.locator(f"a[href^='/agents/{namespace}/']")).to_have_count(0)
    assert namespace.cluster.request("GET", namespace.services_path)["items"] == []
    assert secret_values(namespace) == []


def test_a_stdio_service_and_its_actions(page, console, namespace):
    spec = time_stdio()
    page.goto(console.link(f"/new?agent={namespace}"))
    fill(page, {"URL": "https://typed.under.another.tab"})
    follow(page, "stdio")
    press(page, "Add variable")
    fill(page, {"Name": "时钟", "Command": spec["command"], "Arguments": "\n".join(spec["args"])})
    fill(page, {"Name of variable 1": "API_KEY", "Value of variable 1": "hush"})
    press(page, "Add service")
    expect(state(page)).to_have_text("Healthy")
    expect(page.get_by_role("heading", level=1)).to_have_text("时钟")
    name = page.url.rpartition("/")[2]
    assert namespace.get(name)["spec"].keys() == {"command", "args", "env"}
    assert secret_values(namespace) == ["hush"]

    press(page, "Test")
    expect(page.get_by_role("dialog")).to_contain_text("The connection works")
    page.keyboard.press("Escape")
    follow(page, "Tools 2")
    for button, echo in (("Refresh tools", "refreshedAt"), ("Restart", "restartedAt")):
        press(page, button)
        eventually(lambda echo=echo: namespace.status(name).get(echo))
    press(page, "Disconnect")
    expect(state(page)).to_have_text("Disconnected")
    press(page, "Connect")
    expect(state(page)).to_have_text("Healthy")


def test_a_refusal_appears_beside_its_field_and_the_input_stays(page, console, namespace, sample):
    namespace.apply("taken", sample.spec)
    page.goto(console.link(f"/new?agent={namespace}"))
    press(page, "Add header")
    page.get_by_text("Connection, filters and limits").click()
    typed = {"Name": "new", "URL": "example.org", "Call timeout": "soon"}
    typed |= {"Name of header 1": "A b", "Value of header 1": "hush"}
    fill(page, typed)
    press(page, "Add service")
    expect(field(page, "URL")).to_have_accessible_description(re.compile("^must start with http"))
    expect(field(page, "URL")).to_be_focused()
    expect(field(page, "Call timeout")).to_have_accessible_description(re.compile("^must be a duration"))
    expect(page.get_by_role("group", name="Headers")).to_contain_text("no colon or space")
    assert {label: field(page, label).input_value() for label in typed} == typed
    assert secret_values(namespace) == []

    fill(page, {"Name": "taken"})
    press(page, "Add service")
    expect(field(page, "Name")).to_have_accessible_description(re.compile("already a service"))


def test_an_edit_keeps_what_it_does_not_show_and_never_overwrites(page, namespace, sample, open_service):
    namespace.secret("theirs", token="hush")
    spec = sample.spec | {
        "description": "Two\nlines",
        "headers": {"Authorization": "Bearer $(TOKEN)"},
        "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "theirs", "key": "token"}}}],
        "metadata": {"big": 2**60 + 1},
        "health": {"timeout": "3s"},
        "tools": {"allow": [], "overrides": [{"name": "add", "rename": "sum"}]},
    }
    open_service("kept", spec, "/edit")
    fill(page, {"Display name": "Mine"})
    spec |= {"reconnect": {"maxDelay": "9s"}, "description": "Theirs", "displayName": "Theirs"}
    namespace.apply("kept", spec)
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile("Someone else changed.*Display nameTheirsKeep")
    )
    expect(field(page, "Display name")).to_have_value("Mine")
    assert namespace.get("kept")["spec"] == spec

    press(page, "Keep mine")
    expect(field(page, "Description")).to_have_value("Theirs")
    spec["description"] = "Theirs again"
    namespace.apply("kept", spec)
    press(page, "Save changes")
    expect(page.get_by_role("heading", name="Mine")).to_be_visible()
    assert namespace.get("kept")["spec"] == spec | {"displayName": "Mine"}

    follow(page, "Edit")
    fill(page, {"Value of header 1": "Bearer hush-2"})
    expect(page.get_by_text("This replaces the key token in the Secret theirs")).to_be_visible()
    namespace.secret("theirs", token="a colleague's")
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("Header AuthorizationA new secret value")
    assert secret_values(namespace) == ["a colleague's"]
    press(page, "Keep mine")
    press(page, "Save changes")
    expect(state(page)).to_be_visible()
    assert secret_values(namespace) == ["hush-2"]
    assert namespace.get("kept")["spec"] == spec | {"displayName": "Mine"}


def test_a_managed_service_warns_and_its_manifest_is_ready_for_git(page, namespace, sample, open_service):
    spec = sample.spec | {"headers": {"X-Api-Key": "typed-in"}}
    open_service(
        "synced", spec, "?tab=manifest", annotations={"argocd.argoproj.io/tracking-id": "a", "team": "b"}
    )
    expect(page.get_by_text("This may hold a credential")).to_be_visible()
    press(page, "Copy the manifest")
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert yaml.safe_load(page.evaluate("navigator.clipboard.readText()")) == {
        "apiVersion": "mcpfleet.dev/v1alpha1",
        "kind": "McpService",
        "metadata": {"name": "synced", "annotations": {"team": "b"}},
        "spec": spec,
    }
    follow(page, "Edit")
    expect(page.get_by_text("Argo CD will revert this edit")).to_be_visible()
    field(page, "Secret header 1").check()
    press(page, "Save changes")
    follow(page, "Manifest")
    expect(field(page, "the manifest")).to_contain_text("X-Api-Key: $(X_API_KEY_SECRET)")
    expect(page.get_by_text("This may hold a credential")).to_have_count(0)
    assert secret_values(namespace) == ["typed-in"]


def test_pasting_a_config_previews_before_it_creates(page, console, namespace, sample):
    page.goto(console.link(f"/new?kind=paste&agent={namespace}"))
    fill(page, {"Config": '{\n"a": 1\n"b": 2}'})
    press(page, "Preview")
    expect(field(page, "Config")).to_have_accessible_description(re.compile("line 3"))

    headers = {"Authorization": "Bearer hush", "X-Home": "${HOME}"}
    fill(
        page,
        {
            "Config": json.dumps(
                {"mcpServers": {"good": sample.spec | {"headers": headers}, "bad": {"url": "x"}}}
            )
        },
    )
    press(page, "Preview")
    preview = page.get_by_role("form", name="Preview")
    expect(preview).to_contain_text("Authorization: Bearer $(AUTHORIZATION)")
    expect(preview.get_by_role("alert")).to_contain_text("url must start with http")
    assert namespace.cluster.request("GET", namespace.services_path)["items"] == []
    assert secret_values(namespace) == []

    fill(page, {"Value for $HOME": "given"})
    press(page, "Add 1 service")
    expect(preview).to_contain_text("Added")
    namespace.wait("good")
    assert secret_values(namespace) == ["given", "hush"]


def test_a_form_from_the_schema_sends_each_type(page, studio, open_service):
    open_service("studio", studio.spec, "?tab=tools&item=order")
    fill(page, {"price number": "1,5", "extras JSON": "{a}"})
    press(page, "Call tool")
    for label, fault in {
        "serial integer, required": "required",
        "price number": "a number",
        "extras JSON": "JSON",
    }.items():
        expect(field(page, label)).to_have_accessible_description(re.compile(fault))

    field(page, "finish").select_option(label="gloss")
    field(page, "framed").select_option(label="false")
    typed = {
        "title string, required": '北京 "1"',
        "serial integer, required": 2**60 + 1,
        "width integer, required": 0,
    }
    typed |= {"price number": "1.5", "tags one per line": "a b\nc\n", "extras JSON": '{"k": [null]}'}
    call(page, typed)
    expected = {
        "title": '北京 "1"',
        "serial": 2**60 + 1,
        "size": {"width": 0, "height": 100},
        "finish": "gloss",
    }
    expected |= {"framed": False, "price": 1.5, "tags": ["a b", "c"], "extras": {"k": [None]}}
    assert structured(page) == expected

    press(page, "Edit as JSON")
    edited = field(page, "Arguments as JSON").input_value().replace("gloss", "matt")
    expect(call(page, {"Arguments as JSON": edited})).to_contain_text("matt")
    assert structured(page) == expected | {"finish": "matt"}


def test_what_a_server_says_stays_text(page, studio, open_service):
    open_service("studio", studio.spec | {"displayName": MARKUP})
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.get_by_text(f"{MARKUP} 2.0")).to_be_visible()
    for tab in ("Prompts", "Resources"):
        follow(page, tab)
        expect(page.get_by_role("navigation", name=f"The {tab.lower()}")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Tools").click()
    page.get_by_role("link", name="paint").click()
    expect(field(call(page), "the result").first).to_have_text(MARKUP)
    expect(result(page).get_by_alt_text("An image from the server")).to_have_js_property("naturalWidth", 40)
    expect(result(page)).to_contain_text("javascript:")
    assert page.locator("main script, main img[src=x], a[href^=javascript]").count() == 0
    field(page, "fail").select_option(label="true")
    expect(call(page)).to_contain_text("The tool failed")
    expect(field(page, "the result")).to_have_text(MARKUP)
    follow(page.get_by_role("banner"), "Fleet")
    expect(rows(page).get_by_role("link", name=MARKUP)).to_be_visible()


def test_declared_tools_even_with_odd_schemas(page, namespace, sample, open_service):
    open_service("sample", sample.spec, "?tab=tools")
    names = page.get_by_role("navigation", name="The tools").locator("b")
    expect(names).to_have_text(SAMPLE_TOOLS)
    press(page, "Declare by hand")
    fill(page, {"Tools": '[{"description": "No name"}]'})
    press(page, "Declare")
    expect(field(page, "Tools")).to_have_accessible_description(re.compile("name: Required"))

    odd = {
        "text": {"type": "string", "description": {"a": 1}},
        "__proto__": {},
        "loop": {"$ref": "#/properties/loop"},
    }
    odd |= {"tree": {"$ref": "#/$defs/tree"}, "none": {"anyOf": 3, "enum": "x", "properties": []}}
    tree = {"properties": {side: {"$ref": "#/$defs/tree"} for side in "lr"}}
    schema = {"type": "object", "properties": odd, "$defs": {"tree": tree}}
    fill(page, {"Tools": json.dumps([{"name": "echo", "inputSchema": schema}])})
    press(page, "Declare")
    expect(names).to_have_text(["echo"])
    names.click()
    expect(call(page, {"text string": "by hand"})).to_contain_text("by hand")

    press(page, "Declare by hand")
    press(page, "Use the server's list")
    expect(names).to_have_text(SAMPLE_TOOLS)
    assert "declared" not in namespace.get("sample")["spec"].get("tools", {})


def test_a_drifted_tool_is_withheld_until_it_is_reviewed(page, studio, open_service):
    open_service("studio", studio.spec, "?tab=tools&item=grow")
    press(page, "Pin tools")
    press(page, "Approve 3 tools")
    expect(page.locator(".heading")).to_contain_text("Pinned")
    call(page, {"name string, required": "sly", "description string, required": "Plain\U000e0041"}).wait_for()
    press(page, "Refresh tools")
    expect(page.locator(".heading")).to_contain_text("Tools drifted")
    expect(page.get_by_role("link", name="sly")).to_have_count(0)
    press(page, "Review changes")
    expect(page.get_by_role("dialog")).to_contain_text(r"Plain\u{e0041}")
    press(page, "Approve 1 tool")
    expect(page.get_by_role("link", name="sly")).to_be_visible()


def test_sharing_limits_and_sessions(page, console, namespace, new_namespace, sample, open_service):
    limits = {"perCaller": {"callsPerSecond": 0.01}}
    open_service("owned", sample.spec | {"session": "PerCaller", "limits": limits})
    expect(page.locator(".heading")).to_contain_text("Per caller")
    expect(page.get_by_text("0.01 calls a second", exact=True)).to_be_visible()
    follow(page, "Tools 5")
    expect(call(page, {"a integer, required": 1, "b integer, required": 1})).to_contain_text("Success")
    expect(call(page)).to_contain_text(re.compile(r"Try again in \d+ s"))

    borrower = new_namespace()
    namespace.lend(borrower, "owned")
    page.goto(console.link(f"/new?kind=shared&agent={borrower}"))
    fill(page, {"Name": "lent", "Owner's namespace": namespace, "Owner's service": "owned"})
    press(page, "Add service")
    expect(state(page)).to_have_text("Healthy")
    expect(page.locator(".heading")).to_contain_text(f"Shared by {namespace}")
    follow(page, f"{namespace}/owned")
    expect(page.get_by_role("link", name=f"{borrower}/lent")).to_be_visible()


def test_a_missing_or_lapsed_login_gives_the_command(page, namespace, sample, open_service):
    open_service("mail", sample.spec | {"auth": {"login": {}}}, state="initializing")
    expect(page.locator(".heading")).to_contain_text("Needs login")
    expect(field(page, "the login command")).to_have_text(f"mcpfleet login mail -n {namespace}")

    addresses = dict.fromkeys(("server", "issuer", "token_url", "resource"), sample.url)
    login = StoredLogin(
        id="1", client={"id": "a"}, token={"access": "a", "renew_at": 0}, lapsed=True, **addresses
    )
    namespace.cluster.apply(with_login(empty_secret("mail-login", namespace.get("mail")), login))
    expect(page.locator(".trouble")).to_contain_text("The login has expired")
    expect(field(page, "the login command")).to_be_visible()
    namespace.delete("mail")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
