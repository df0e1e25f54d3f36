import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.console.harness import Console, open_browser, studio_server
from tests.sdk.scripted import ScriptedServers
from tests.support.waiting import TIMEOUT

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture(scope="session")
def console(cluster, operator, tmp_path_factory):
    """The administrator's console. Leave it running."""
    with Console(cluster.kubeconfig, tmp_path_factory.mktemp("console")) as console:
        yield console


@pytest.fixture
def start_console(tmp_path):
    with ExitStack() as stack:
        yield lambda kubeconfig, **options: stack.enter_context(Console(kubeconfig, tmp_path, **options))


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with studio_server(tmp_path_factory.mktemp("studio")) as server:
        yield server


@pytest.fixture(scope="session")
def scripted():
    """`scripted("a", tool("b", ...))` is a new server with these tools."""
    with ScriptedServers() as servers:
        threading.Thread(target=servers.serve_forever, args=(0.05,), daemon=True).start()
        yield servers.add
        servers.shutdown()


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, it holds the event loop that async tests need."""
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a breach of the content policy, or a request to another host."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(TIMEOUT * 1000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: _is_fault(line) and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
        assert page.evaluate("window.pwned") is None
    assert faults == []


def _is_fault(line):
    """Chromium also logs each refusal and lost connection, which tests bring about on purpose."""
    return line.type == "error" and not line.text.startswith(
        ("Failed to load resource", "WebSocket connection")
    )


@pytest.fixture
def open_service(page, console, namespace):
    """Declares a service, waits for its state, and opens its page."""

    def open_service(name, spec, suffix="", state="healthy", annotations=None):
        namespace.apply(name, spec, annotations)
        namespace.wait(name, state)
        page.goto(console.link(f"/agents/{namespace}/services/{name}{suffix}"))

    return open_service
