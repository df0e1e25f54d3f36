"""Calling, reviewing and declaring tools, in Chromium, and the pages' pure logic."""

import json
import re
import sys

import pytest
from playwright.sync_api import expect

from tests.console.steps import field, fill, follow, press, result, rows, state, toast
from tests.sdk.scripted import tool
from tests.support.waiting import eventually

BIG = 1234567890123456789


def nullable(kind):
    return {"anyOf": [{"type": kind}, {"type": "null"}]}


SCHEMA = {
    "type": "object",
    "required": ["note", "count"],
    "properties": {
        "note": nullable("string"),
        "count": nullable("integer"),
        "title": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}, "default": ["a", "b"]},
        "colours": {"type": "array", "items": {"enum": ["red", "green"]}},
        "serial": {"enum": [1, BIG]},
        "size": {"type": "object", "properties": {"width": {"type": "number"}}},
    },
}


@pytest.fixture(scope="module")
def module(browser, console):
    """`module(path, "(m, argument) => ...", argument)` runs a function on a module, on an empty page."""
    with browser.new_page() as page:
        page.goto(f"{console.url}/static/icon.svg")
        yield lambda path, function, argument=None: page.evaluate(
            f"async (argument) => ({function})(await import('/static/{path}'), argument)", argument
        )


@pytest.mark.parametrize(
    "arguments",
    [
        {"note": None, "count": None},
        {"note": "", "count": BIG, "title": "", "tags": [], "colours": [], "size": {}},
        {"note": "null", "count": 0, "tags": ["", "two\nlines"], "colours": ["green", "red"], "serial": BIG},
        {"note": " a\n", "count": -1, "tags": ['["a"]'], "size": {"width": 1.0}},
    ],
)
def test_arguments_survive_the_way_from_json_to_the_form_and_back(module, arguments):
    both_ways = """async (m, [schema, json]) => {
        const fields = m.fieldsOf((await import("/static/lib/json.js")).parse(schema));
        return m.toJson(fields, m.fromJson(fields, json), {});
    }"""
    sent = module("service/schema.js", both_ways, [json.dumps(SCHEMA), json.dumps(arguments)])
    assert repr(json.loads(sent)) == repr(arguments)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("connected", False),
        ("disconn", True),
        ("Research/MAPS", True),
        ("refused 127.0.0.1:80", True),
        ("aps (errno", True),
        ("other/maps", False),
    ],
)
def test_search(module, query, found):
    row = {
        "agent": "Research",
        "name": "maps",
        "namespace": "research-1",
        "id": "maps",
        "state": "disconnected",
    }
    row |= {"reason": "ConnectionRefused", "error": "Disconnected from 127.0.0.1:80 (errno 111)"}
    assert module("lib/search.js", "(m, [row, query]) => m.matches(row, query)", [row, query]) is found


def test_a_uri_template_is_expanded(module):
    values = {"a": "x y/é", "path": "b/c d", "q": "1&2"}
    expanded = module(
        "service/template.js", "(m, v) => m.expand('s://{a}/{+path}/{path*}{/no}{?q,no}', v)", values
    )
    assert expanded == "s://x%20y%2F%C3%A9/b/c%20d/b/c%20d?q=1%262"


def test_what_is_typed_is_sent_and_kept(page, scripted, open_service):
    script = scripted("delete_all", {"name": "order", "inputSchema": SCHEMA})
    open_service("shop", script.spec, "?tab=tools&item=order")

    def expect_sent(arguments):
        press(page, "Call tool")
        expect(field(page, "the result")).to_have_text(json.dumps(arguments))

    expect_sent({"note": None, "count": None})
    field(page, "Send empty for note").check()
    fill(page, {"count integer, required": "null", "tags one per line": '["a","b"]'})
    field(page, "green").check()
    field(page, "serial").select_option(label=str(BIG))
    expect_sent({"note": "", "count": None, "tags": ["a", "b"], "colours": ["green"], "serial": BIG})

    fill(page, {"count integer, required": "many"})
    press(page, "Edit as JSON")
    expect(field(page, "count integer, required")).to_have_accessible_description("Type a whole number.")
    fill(page, {"count integer, required": "1"})
    press(page, "Edit as JSON")
    fill(page, {"Arguments as JSON": '{"note": "a", "count": 1, "extra": 2}'})
    press(page, "Back to the form")
    expect(field(page, "Arguments as JSON")).to_have_accessible_description(re.compile("no field for extra"))
    edited = {"note": "edited", "count": BIG, "tags": []}
    fill(page, {"Arguments as JSON": json.dumps(edited)})
    press(page, "Back to the form")
    expect_sent(edited)

    page.get_by_role("link", name="delete_all").click()
    page.get_by_role("link", name="order").click()
    follow(page, "Overview")
    follow(page, "Tools 2")
    expect(field(page, "note string, required")).to_have_value("edited")
    expect(result(page)).to_contain_text("edited")

    page.route("**/call", lambda route: route.fetch() and route.abort())
    press(page, "Call tool")
    expect(page.get_by_role("alert")).to_contain_text("the call may have run")


def test_a_prompt_a_resource_and_a_template(page, studio, open_service):
    open_service("studio", studio.spec, "?tab=prompts")
    fill(page, {"mood string, required": "calm"})
    press(page, "Get prompt")
    expect(result(page)).to_contain_text(re.compile(r"user\s*calm"))
    follow(page, "Resources")
    fill(page, {"title string, required": "a b", "size string": "large"})
    press(page, "Read resource")
    expect(result(page)).to_contain_text("A large canvas of a b")
    page.get_by_role("link", name="easel").click()
    press(page, "Read resource")
    expect(result(page)).to_contain_text("An easel")


def test_changes_are_reviewed_one_by_one(page, namespace, scripted, open_service):
    script = scripted("delete_all", tool("route", "Finds a way home."), "old", "zoom")
    open_service("maps", script.spec, "?tab=tools&item=route")
    names, dialog = page.get_by_role("navigation", name="The tools").locator("b"), page.get_by_role("dialog")
    expect(names).to_have_count(4)
    script.tools[3] = tool("zoom", "Closer.")
    namespace.apply("maps", script.spec, {"mcpfleet.dev/refreshedAt": "by someone else"})
    expect(page.get_by_role("link", name="Closer.")).to_be_visible()
    press(page, "Pin tools")
    press(page, "Approve 4 tools")
    expect(page.locator(".heading")).to_contain_text("Pinned")

    script.tools[1:3] = [tool("route", "Finds a secret way home."), tool("fresh")]
    press(page, "Refresh tools")
    expect(page.get_by_role("heading", name="route is not served")).to_be_visible()
    expect(page.get_by_role("button", name="Call tool")).to_have_count(0)
    press(page, "Review changes")
    expect(dialog.get_by_role("region", name="route").locator("del")).to_contain_text("Finds a way home.")
    expect(dialog.get_by_role("region", name="route").locator("ins mark")).to_have_text("secret")
    expect(dialog.get_by_role("region", name="old")).to_contain_text("Gone")
    press(page, "Approve route")
    expect(names).to_have_text(["delete_all", "route", "zoom"])
    expect(dialog).to_contain_text("3 approved tools")
    expect(dialog.locator("[aria-busy=true]")).to_have_count(0)
    press(page, "Remove pin old")
    expect(dialog.get_by_role("region")).to_have_count(1)
    assert list(namespace.get("maps")["spec"]["tools"]["pins"]) == ["delete_all", "route", "zoom"]
    press(page, "Unpin all tools")
    expect(names).to_have_count(4)
    assert script.calls == []


def test_declaring_a_pinned_services_tools_changes_none_of_them(page, namespace, scripted, open_service):
    rich = tool("route", zoom={"default": 1.0}, via={"default": None}, serial={"const": BIG})
    rich |= {"title": "Route", "annotations": {"readOnlyHint": True}, "x-own": [1]}
    open_service("maps", scripted(rich).spec, "?tab=tools")
    press(page, "Pin tools")
    press(page, "Approve 1 tool")
    expect(page.locator(".heading")).to_contain_text("Pinned")
    press(page, "Declare by hand")
    text = field(page, "Tools").input_value() + " "
    fill(page, {"Tools": text})
    page.keyboard.press("Escape")
    press(page, "Declare by hand")
    expect(field(page, "Tools")).to_have_value(text)
    press(page, "Declare")
    expect(toast(page)).to_have_text("Tools declared")
    assert namespace.get("maps")["spec"]["tools"]["declared"] == [rich]
    assert namespace.wait("maps")["tools"] == ["route"]
    press(page, "Declare by hand")
    press(page, "Use the server's list")
    expect(toast(page)).to_have_text("Using the server's own list")
    assert namespace.wait("maps")["tools"] == ["route"]


def test_a_refresh_that_finds_the_server_gone_is_not_called_done(page, scripted, open_service):
    script = scripted("route")
    open_service("maps", script.spec | {"health": {"interval": "1h"}}, "?tab=tools")
    expect(state(page)).to_have_text("Healthy")
    script.answer = None  # The server now drops each connection.
    press(page, "Refresh tools")
    expect(toast(page)).to_contain_text("Asked to refresh the tools, but the state is")


def test_a_failing_service_claims_nothing(page, console, namespace, scripted):
    namespace.apply("crash", scripted("one").spec)
    namespace.wait("crash")
    events = f"/agents/{namespace}/services/crash/events"
    eventually(lambda: console.api("GET", events).json())
    namespace.delete("crash")
    namespace.apply("crash", {"command": sys.executable, "args": ["-c", "exit('Out of paint')"]})
    page.goto(console.link(f"/?q={namespace}/crash+paint"))
    rows(page).get_by_text("ProcessExited").click()
    expect(page.locator(".trouble")).to_contain_text("Out of paint")
    press(page, "Test")
    expect(page.get_by_role("dialog")).to_contain_text("The connection fails")
    expect(field(page, "Passed")).to_have_count(0)
    press(page, "Close")
    follow(page, "Tools 0")
    press(page, "Refresh tools")
    expect(toast(page)).to_contain_text("Asked to refresh the tools, but the state is")

    page.get_by_role("button", name="Disconnect").click()
    expect(state(page)).to_have_text("Disconnected")
    page.get_by_role("button", name="Connect", exact=True).dispatch_event("click", {"detail": 2})
    follow(page, "Events")
    expect(page.locator(".events li").first).to_contain_text("-> disconnected")
    expect(page.locator(".events")).not_to_contain_text("healthy")
    assert namespace.get("crash")["metadata"]["annotations"]["mcpfleet.dev/suspended"] == "true"
