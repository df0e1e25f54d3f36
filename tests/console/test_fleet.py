"""The fleet page, the snippets, and the console's frame, in Chromium."""

import json
import re
import signal
import subprocess
import sys

import pytest
import yaml
from playwright.sync_api import expect

from tests.console.steps import accessibility_faults, field, fill, follow, press, rows, state, toast
from tests.support.operators import MCPFLEET
from tests.support.servers import SAMPLE_TOOLS

ASLEEP = {"command": "none", "suspend": True}


def names(page):
    return rows(page).get_by_role("link")


def test_rows_follow_the_cluster_with_no_request_per_service(page, console, namespace, sample):
    namespace.apply("maps", sample.spec | {"displayName": "地图"})
    page.goto(console.link(f"/?agent={namespace}"))
    cells = rows(page).get_by_role("cell")
    expect(cells).to_have_text(["Healthy", "Connected", "HTTP", "5", re.compile(r"[\d.]+ m?s")])
    expect(rows(page).get_by_role("rowheader")).to_have_text("地图maps")
    assert "token" not in page.url

    asked = []
    page.on("request", lambda sent: "/api/" in sent.url and asked.append(sent.url))
    for number in range(101):
        namespace.apply(f"idle-{number}", ASLEEP)
    expect(page.get_by_role("link", name="Disconnected 101")).to_be_visible()
    expect(rows(page)).to_have_count(100)
    press(page, "Next")
    expect(names(page)).to_have_text(["idle-100", "地图"])
    expect(page.get_by_role("button", name="Next")).to_be_focused()
    namespace.delete("maps")
    expect(names(page)).to_have_text(["idle-100"])
    # The bar's count of approvals is one request on a timer, however many services there are.
    assert [url for url in asked if not url.endswith("/api/approvals")] == []


def test_search_and_filters_live_in_the_url(page, console, namespace, new_namespace, sample):
    namespace.apply("red-web", sample.spec)
    namespace.apply("red-process", ASLEEP)
    namespace.apply("blue-process", ASLEEP)
    new_namespace().apply("red-other", ASLEEP)
    page.goto(console.link())
    field(page, "Agent").select_option(namespace.name)
    field(page, "Search services").press_sequentially("RED")
    expect(names(page)).to_have_text(["red-process", "red-web"])
    follow(page, "Healthy 1")
    page.reload()
    expect(names(page)).to_have_text(["red-web"])
    expect(field(page, "Search services")).to_have_value("RED")
    field(page, "Transport").select_option("stdio")
    expect(page.get_by_text("No service matches")).to_be_visible()
    page.go_back()
    expect(names(page)).to_have_text(["red-process", "red-web"])


def test_it_says_when_it_has_lost_its_connection(page, spare_cluster, spare_namespace, start_console):
    console = start_console(spare_cluster.kubeconfig)
    page.goto(console.link())
    expect(page.get_by_text("No services yet")).to_be_visible()
    spare_namespace.apply("before", ASLEEP)
    expect(names(page)).to_have_text(["before"])

    spare_cluster.plane.api_server.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text(re.compile("Connection lost.*does not answer"))
    finally:
        spare_cluster.plane.api_server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the Kubernetes API server")
    expect(names(page)).to_have_text(["before"])
    spare_cluster.plane.start()
    spare_namespace.apply("after", ASLEEP)
    expect(names(page)).to_have_text(["after", "before"])
    expect(page.get_by_role("alert")).to_have_count(0)
    follow(page, "after")
    expect(page.get_by_text("Waiting for the operator")).to_be_visible()

    assert console.stop() in (0, -15)
    expect(page.get_by_role("alert")).to_contain_text("process does not answer")
    old = console.token
    console.start()
    expect(page.get_by_text("Open the link from your terminal")).to_be_visible()
    assert console.token != old
    other_tab = page.context.new_page()
    other_tab.goto(console.link("/no/such/page") + ").")
    expect(other_tab.get_by_text("There is no such page")).to_be_visible()
    expect(state(page)).to_have_text("Initializing")
    other_tab.goto(f"{console.url}/#token={old}")
    expect(other_tab.get_by_text("No operator has picked these services up")).to_be_visible()
    page.reload()
    expect(state(page)).to_have_text("Initializing")


def test_it_says_when_no_operator_stands_behind_the_states(
    page, spare_cluster, spare_namespace, start_operator, start_console, sample
):
    operator = start_operator()
    spare_namespace.apply("web", sample.spec)
    spare_namespace.wait("web")
    page.goto(start_console(spare_cluster.kubeconfig).link())
    expect(names(page)).to_have_text(["web"])
    expect(page.locator(".live")).to_be_visible()

    operator.stop()
    expect(page.locator(".notice")).to_contain_text(re.compile("No operator is reporting.*has stopped"))
    expect(rows(page)).to_contain_text(re.compile(r"Unknown\s*Was Healthy"))
    expect(page.locator(".live")).to_have_count(0)
    operator.start()
    expect(page.locator(".live")).to_be_visible()
    expect(page.locator(".notice")).to_have_count(0)
    assert "mcpfleet-caller" not in spare_namespace.kubectl("get", "serviceaccounts").stdout


def test_each_namespace_is_judged_by_its_own_operators_lease(
    page, spare_cluster, start_operator, start_console, scripted
):
    served, abandoned = spare_cluster.namespace(), spare_cluster.namespace()
    operators = [start_operator("--namespace", each.name, wait=False) for each in (served, abandoned)]
    console = start_console(spare_cluster.kubeconfig)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(console.link(f"/connect?agent={served}"))
    expect(page.get_by_text("No endpoint yet")).to_be_visible()
    for each in (served, abandoned):
        each.apply("web", scripted("route").spec)
        each.wait("web")
    expect(field(page, "the endpoint")).to_have_text(operators[0].endpoint(served))

    operators[1].freeze()  # Its Lease runs out, as when it cannot reach the API server.
    follow(page.get_by_role("banner"), "Fleet")
    expect(page.locator(".notice")).to_contain_text(
        f"No operator is reporting on {abandoned}The operator has"
    )
    expect(page.get_by_role("banner").get_by_text("No operator")).to_be_visible()
    expect(page.get_by_role("link", name="Healthy 1")).to_be_visible()
    expect(page.get_by_role("link", name="Unknown 1")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    operators[1].kill()
    listed = subprocess.run([*MCPFLEET, "list", "-A"], env=spare_cluster.env, capture_output=True, text=True)
    assert f"The status in {abandoned} is out of date" in listed.stderr
    assert served.name not in listed.stderr

    page.goto(console.link(f"/agents/{abandoned}/services/web"))
    expect(state(page)).to_have_text("Unknown")
    press(page, "Disconnect")
    expect(toast(page)).to_have_text("Asked the operator to disconnect. It has not confirmed it.")

    operators[0].stop()
    moved = start_operator("--namespace", served.name)
    page.goto(console.link(f"/connect?agent={served}"))
    expect(field(page, "the endpoint")).to_have_text(moved.endpoint(served))


def test_lapsed_credentials_are_not_taken_for_missing_roles(page, namespace, start_console):
    console = start_console(namespace.kubeconfig("lapsed"))
    page.goto(console.link())
    expect(page.get_by_role("alert")).to_contain_text("does not accept your credentials. Log in again.")
    page.goto(console.link(f"/agents/{namespace}/services/any"))
    expect(page.get_by_role("heading", name="Your Kubernetes credentials have lapsed")).to_be_visible()


def test_it_can_do_only_what_its_user_may(page, operator, namespace, new_namespace, sample, start_console):
    other, hidden = new_namespace(), new_namespace()
    for each, name in ((namespace, "own"), (other, "other"), (hidden, "hidden")):
        each.apply(name, sample.spec)
    user = namespace.account()
    console = start_console(namespace.kubeconfig(namespace.token(user, audience=None)))
    page.goto(console.link())
    expect(page.get_by_role("heading", name="You may not list services")).to_be_visible()

    for command in field(page, "the commands").text_content().splitlines():
        command = command.replace("YOU", f"system:serviceaccount:{namespace}:{user['name']}")
        namespace.cluster.kubectl(*command.replace("NAMESPACE", namespace.name).split()[1:])
    other.grant(user, call=False)  # It may list there, but not watch.
    press(page, "Try again")
    expect(names(page)).to_have_text(["own"])
    fill(page, {"Namespace": other})
    press(page, "Look there")
    expect(names(page)).to_have_count(2)
    other.apply("later", ASLEEP)
    expect(names(page)).to_have_count(3)

    follow(page, "own")
    expect(state(page)).to_have_text("Healthy")
    expect(page.get_by_text("Not live")).to_be_visible()
    follow(page, "Tools 5")
    expect(page.locator(".empty")).to_contain_text("Ask an administrator")
    press(page, "Disconnect")
    expect(page.get_by_role("dialog")).to_contain_text("cannot patch")
    page.goto(console.link(f"/agents/{hidden}/services/hidden"))
    expect(page.get_by_role("heading", name="You may not see this service")).to_be_visible()


def test_the_snippets_work(page, console, cluster, operator, namespace, sample):
    namespace.apply("sample", sample.spec)
    namespace.wait("sample")
    page.goto(console.link(f"/connect?agent={namespace}"))
    expect(field(page, "the endpoint")).to_have_text(operator.endpoint(namespace))
    snippet = field(page, "the snippet")

    cluster.kubectl("create", "-f", "-", stdin=snippet.text_content())
    pod = next(each for each in yaml.safe_load_all(snippet.text_content()) if each["kind"] == "Pod")["spec"]
    token = namespace.token({"name": pod["serviceAccountName"]})
    follow(page, "Python SDK")
    expect(snippet).to_contain_text(f'setup_store(kubeconfig="{cluster.kubeconfig}", context="mcpfleet-dev")')
    env = {
        "MCPFLEET_URL": pod["containers"][0]["env"][0]["value"],
        "MCPFLEET_TOKEN": token,
        "KUBECONFIG": "/absent",
    }
    printed = subprocess.check_output([sys.executable, "-c", snippet.text_content()], env=env, text=True)
    assert [line.split()[0] for line in printed.splitlines()] == [f"sample_{tool}" for tool in SAMPLE_TOOLS]

    follow(page, "Desktop client")
    expect(snippet).to_contain_text("mcpServers")
    entry = json.loads(snippet.text_content())["mcpServers"][namespace.name]
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "desk", "version": "1"},
    }
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([entry["command"], *entry["args"]], env={}, **pipes) as desktop:
        print(request, file=desktop.stdin, flush=True)
        assert "tools" in json.loads(desktop.stdout.readline())["result"]["capabilities"]


def test_the_keyboard_is_enough(page, console, namespace, sample):
    namespace.apply("keys", sample.spec)
    page.goto(console.link(f"/?agent={namespace}"))

    def tab_to(target):
        target.wait_for()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {target}")

    tab_to(names(page))
    delete = page.get_by_role("button", name="Delete", exact=True)
    tab_to(delete)
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(delete).to_be_focused()
    page.keyboard.press("Enter")
    tab_to(page.get_by_role("button", name="Delete service"))
    expect(page.get_by_role("status")).to_have_text("Deleted keys")


def test_dark_follows_the_system_until_it_is_chosen(page, console):
    root = page.locator("html")
    page.emulate_media(color_scheme="dark")
    page.goto(console.link())
    expect(root).to_have_css("background-color", "rgb(14, 16, 22)")
    press(page, "Switch between light and dark")
    page.reload()
    expect(root).to_have_css("background-color", "rgb(247, 248, 250)")


def test_every_page_fits_a_phone_and_passes_an_accessibility_audit(page, console, namespace, sample):
    long = "W" * 63
    namespace.apply(long.lower(), sample.spec | {"displayName": long, "headers": {"X-Long": long}})
    namespace.wait(long.lower())
    service = f"/agents/{namespace}/services/{long.lower()}"
    pages = {f"/?agent={namespace}": ".services", "/new?kind=stdio": ".pairs", "/new?kind=paste": "textarea"}
    pages |= {f"/connect?agent={namespace}": ".tabs", service: ".columns", f"{service}/edit": ".pairs"}
    pages |= {f"{service}?tab=tools": ".call", f"{service}?tab=manifest": "pre", "/agents/x": ".empty"}
    page.set_viewport_size({"width": 360, "height": 740})
    for path, content in pages.items():
        page.goto(console.link(path))
        page.locator(content).first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        for scheme in ("dark", "light") if content in (".services", ".columns") else ("light",):
            page.emulate_media(color_scheme=scheme)
            assert accessibility_faults(page) == [], (path, scheme)
