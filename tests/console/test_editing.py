"""What the forms save, and what they say about it, in Chromium."""

import json
import re

from playwright.sync_api import expect

from mcpfleet.api.names import to_label
from tests.console.steps import call, field, fill, follow, from_secret, press, secret_values, state, toast

PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\n-----END PRIVATE KEY-----\n"


def test_values_are_saved_as_typed(page, console, namespace):
    page.goto(console.link(f"/new?kind=stdio&agent={namespace}"))
    fill(page, {"Name": "keys", "Command": "none", "Arguments": " edge \n--token\nhush-hush"})
    for number, (name, value) in enumerate({"KEY_FILE_TEXT": PEM, "API_KEY": "public"}.items(), 1):
        press(page, "Add variable")
        expect(field(page, f"Name of variable {number}")).to_be_focused()
        fill(page, {f"Name of variable {number}": name, f"Value of variable {number}": value})
        expect(field(page, f"Secret variable {number}")).to_be_checked()
    field(page, "Secret variable 2").uncheck()
    press(page, "Add service")
    follow(page, "Edit")
    spec = namespace.get("keys")["spec"]
    assert spec["args"] == [" edge ", "--token", "$(MCPFLEET_SECRET_TOKEN)"]
    assert spec["env"][-1] == {"name": "API_KEY", "value": "public"}
    assert secret_values(namespace) == [PEM, "hush-hush"]

    fill(page, {"Arguments": " edge "})
    page.route("**/services/keys", lambda route: route.fetch() and route.abort())
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("It may have been saved")
    assert [entry["name"] for entry in namespace.get("keys")["spec"]["env"]] == ["KEY_FILE_TEXT", "API_KEY"]


def test_a_secret_header_is_rotated_and_outlives_its_service_for_others(page, console, namespace, scripted):
    script = scripted("route")
    page.goto(console.link(f"/new?agent={namespace}"))
    press(page, "Add header")
    fill(
        page,
        {"Name": "My maps", "URL": script.url, "Name of header 1": "X-Team", "Value of header 1": "Bearer x"},
    )
    press(page, "Add service")
    follow(page, "Edit")
    expect(field(page, "Secret header 1")).to_be_checked()
    expect(page.get_by_role("group", name="Variables")).to_have_count(0)
    fill(page, {"Value of header 1": "Bearer ab$(cd)efgh"})
    press(page, "Save changes")
    follow(page, "Tools 1")
    name = to_label("My maps")
    namespace.wait(name)
    expect(call(page)).to_contain_text("Success")
    assert (script.headers["x-team"], secret_values(namespace)) == ("Bearer ab$(cd)efgh", ["ab$(cd)efgh"])

    ref = namespace.get(name)["spec"]["env"][0]["valueFrom"]["secretKeyRef"]
    namespace.apply("twin", script.spec | {"env": [from_secret("T", ref["name"], ref["key"])]})
    page.goto(console.link(f"/new?kind=shared&agent={namespace}"))
    fill(page, {"Name": "view", "Owner's namespace": namespace, "Owner's service": "view"})
    press(page, "Add service")
    expect(field(page, "Owner's service")).to_have_accessible_description(re.compile("cannot borrow itself"))
    field(page, "Service to borrow").select_option(label=f"{namespace}/My maps")
    press(page, "Add service")
    expect(state(page)).to_have_text("Healthy")
    follow(page, f"{namespace}/My maps")
    expect(page.get_by_role("heading", level=1)).to_have_text("My maps")
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile(f"{namespace}/view.*also used by twin", re.S)
    )
    press(page, "Delete service")
    expect(toast(page)).to_have_text("Deleted My maps")
    assert secret_values(namespace) == ["ab$(cd)efgh"]


def test_a_paste_is_kept_and_compared_with_what_is_there(page, console, namespace, scripted):
    spec = scripted("route").spec | {"headers": {"Authorization": "Bearer hush"}}
    config = {"mcpServers": {"same": spec, "other": spec}}
    page.goto(console.link(f"/new?kind=paste&agent={namespace}"))
    fill(page, {"Config": json.dumps(config)})
    press(page, "Preview")
    previewed = re.search(
        r"secretKeyRef:\s+key: \S+\s+name: (\S+)", field(page, "the manifest").first.text_content()
    )[1]
    press(page, "Add 2 services")
    expect(toast(page)).to_have_text("Added 2 services")
    assert namespace.get("same")["spec"]["env"][0]["valueFrom"]["secretKeyRef"]["name"] == previewed

    page.go_back()
    expect(field(page, "Config")).to_have_value(json.dumps(config))
    config["mcpServers"]["other"] = spec | {"description": "New"}
    fill(page, {"Config": json.dumps(config)})
    press(page, "Preview")
    preview = page.get_by_role("form", name="Preview")
    expect(preview.locator(".tag")).to_have_text(
        ["Already there, and identical", "Already there, and different"]
    )
    expect(preview.locator("ins")).to_have_text("+ description: New")
    field(page, "Replace other").check()
    press(page, "Save 1 service")
    expect(toast(page)).to_have_text("Saved 1 service")
    assert namespace.get("other")["spec"]["description"] == "New"


def test_refusals_are_in_plain_words(console, namespace):
    fields = {"url": "https://a", "limits.callsInFlight": "0", "displayName": "a" * 300, "session": "Odd"}
    fields |= {"limits.perCaller.callsInFlight": "1.5"}
    refusal = console.api(
        "POST", "/services", {"agent": namespace.name, "name": "a", "fields": fields}
    ).json()
    assert refusal["fields"] == {
        "spec.limits.callsInFlight": "must be at least 1",
        "spec.limits.perCaller.callsInFlight": "must be a whole number",
        "spec.displayName": "may not be more than 253 bytes",
        "spec.session": 'must be one of "Shared", "PerCaller", "Stateless"',
    }
    assert "mcpfleet.dev" not in refusal["message"]
    call = console.api("POST", f"/agents/{namespace}/services/a/call", {"name": "a", "arguments": "{a}"})
    assert call.json()["message"] == "This is not valid JSON, at line 1, column 2."
