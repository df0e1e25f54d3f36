"""People who have only a URL, and two operators in front of oidc-provider with registration off."""

import asyncio
import html
import json
import re
import stat
import sys
from contextlib import ExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest
from mcp.shared.exceptions import MCPError
from playwright.async_api import async_playwright, expect

from tests.oauth.sites import running_site
from tests.signin.browser import Browser
from tests.signin.clients import Laptop, fastmcp_client, files_server, typescript
from tests.support.operators import Operator
from tests.support.tools import chromium
from tests.support.waiting import TIMEOUT, eventually, eventually_async

ENG, SRE = ({"kind": "Group", "name": f"oidc:{name}"} for name in ("eng", "sre"))


@pytest.fixture(scope="module")
def replicas(_spare_cluster, _closed_issuer, tmp_path_factory):
    options = ["--oidc-issuer", _closed_issuer.url, "--oidc-client-id", "gateway", "--access-ttl", "1"]
    secret, kubeconfig = (
        {"MCPFLEET_OIDC_CLIENT_SECRET": "gateway-s3cret"},
        _spare_cluster.namespace().kubeconfig(),
    )
    folder = tmp_path_factory.mktemp("replicas")
    with ExitStack() as stack:
        first = stack.enter_context(Operator(kubeconfig, folder, *options, env=secret))
        second = stack.enter_context(
            Operator(kubeconfig, folder, *options, "--endpoint", first.url, env=secret)
        )
        yield first, second
        assert "gateway-s3cret" not in first.log + second.log


@pytest.fixture
async def team(replicas, closed_issuer, spare_namespace):
    async def add(name, spec):
        spare_namespace.apply(name, spec)
        await asyncio.to_thread(spare_namespace.wait, name)

    async with files_server() as files:
        binding = spare_namespace.grant(ENG)
        await add("files", files.spec)
        url = replicas[0].endpoint(spare_namespace)
        yield SimpleNamespace(url=url, files=files, add=add, binding=binding, namespace=spare_namespace)


@asynccontextmanager
async def chromium_page():
    async with async_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        page = await (await playwright.chromium.launch(executable_path=chromium(), args=flags)).new_page()
        page.set_default_timeout(TIMEOUT * 1000)
        # oidc-provider's own pages ask for a font from another host.
        await page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())
        yield page


async def test_a_person_with_only_the_url_works_as_themselves_until_their_binding_goes(
    team, replicas, tmp_path
):
    rules = [{"subjects": [ENG], "readOnly": True}]
    await team.add("files", team.files.spec | {"access": rules})
    team.namespace.grant(SRE)

    async def consent(link):
        await page.goto(link)
        await expect(page.get_by_role("main")).to_contain_text("<b>Editor")
        await expect(page.get_by_role("main")).to_contain_text("A program on this computer")
        await page.get_by_role("button", name="Allow").click()
        await page.locator("[name=login]").fill("ann.eng")
        await page.locator("[name=password]").fill("any")
        await page.get_by_role("button", name="Sign-in").click()
        await page.get_by_role("button", name="Continue").click()

    async def lists(*names):
        return sorted(tool.name for tool in await ann.list_tools()) == sorted(names)

    async def is_refused():
        try:
            await ann.call_tool("files_read")
        except MCPError as error:
            return "oidc:ann.eng may not" in str(error)

    async with running_site() as site, chromium_page() as page, fastmcp_client(team.url, consent) as ann:
        await eventually_async(lambda: lists("files_read"))

        await team.add(
            "files", team.files.spec | {"access": [*rules, {"tools": ["erase"], "approvers": [SRE]}]}
        )
        await eventually_async(lambda: lists("files_read", "files_erase"))
        sam = Laptop(tmp_path, replicas[0].url, "sam.sre")
        await sam.run("signin", signs_in=True)
        erasing = asyncio.create_task(ann.call_tool("files_erase"))
        names = ("get", "mcpapprovals", "-o", "jsonpath={.items[*].metadata.name}")
        approval = await asyncio.to_thread(eventually, lambda: team.namespace.kubectl(*names).stdout)
        assert team.files.calls == []
        assert "oidc:ann.eng" in await sam.run("approve", approval, "-n", team.namespace.name)
        assert (await erasing).content[0].text == "erase ran"
        assert team.files.calls == ["erase"]

        await team.add("api", {"url": site.server, "auth": {"login": {"perCaller": True}}})
        asked = await ann.call_tool("api_login", raise_on_error=False)
        await page.context.add_cookies([{"name": "account", "value": "ann-at-api", "url": site.url}])
        await page.goto(html.unescape(re.search(r"http://\S+link=[\w-]+", asked.content[0].text)[0]))
        await page.get_by_role("button", name="Continue").click()
        await expect(page.get_by_text("You are oidc:ann.eng")).to_be_visible()
        await page.get_by_role("link", name="Continue").click()
        await page.wait_for_url("**/callback?*")
        assert (await ann.call_tool("api_whoami")).content[0].text.startswith("ann-at-api ")

        def audited():
            lines = [json.loads(line) for line in replicas[0].log.splitlines() if '"event":"audit"' in line]
            return [line for line in lines if line["method"] == "tools/call" and line["tool"] == "erase"]

        [line] = eventually(lambda: [line for line in audited() if line["outcome"] == "ok"])
        assert (line["caller"], line["approver"]) == ("oidc:ann.eng", "oidc:sam.sre")

        team.namespace.revoke(team.binding)
        await eventually_async(is_refused)


@pytest.mark.parametrize("sdk", ["1", "2"])
async def test_the_typescript_client_signs_in_and_refreshes(team, sdk):
    seen = await typescript(sdk, team.url, "bob.eng")
    assert sorted(seen["tools"]) == ["files_erase", "files_read"]
    assert seen["refreshed"].endswith(" ran")


async def test_commands_and_the_sdk_share_one_sign_in_until_it_is_ended(
    team, replicas, closed_issuer, tmp_path
):
    laptop = Laptop(tmp_path, team.url, "cat.eng")
    assert "oidc:cat.eng" in await laptop.run("whoami", signs_in=True)
    [file] = laptop.files
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]

    saved = json.loads(file.read_text())
    file.write_text(json.dumps(saved | {"token": saved["token"] | {"renew_at": 0}}))
    closed_issuer.control(tokenRequests=0)
    agent = f"mcpfleet.MCPStore.setup_store().for_agent('{team.namespace}')"
    program = f"import mcpfleet; print({agent}.call_tool('files_read').text_output)"
    listed, called = await asyncio.gather(
        laptop.run("list"), laptop.run("-c", program, program=[sys.executable])
    )
    assert re.search(r"files +healthy", listed) and called == "read ran\n"
    assert closed_issuer.control()["tokenRequests"] == 1

    token, path = json.loads(file.read_text())["token"]["access"], f"/agents/{team.namespace}/services"
    assert await laptop.run("token") == f"{token}\n"
    assert token != saved["token"]["access"]
    assert replicas[1].rest(path, token).status_code == 200
    assert "Signed out" in await laptop.run("signout")
    assert laptop.files == []
    eventually(lambda: replicas[1].rest(path, token).status_code == 401)


async def test_connect_signs_in_past_a_kubeconfig_of_no_use_and_keeps_stdout_for_mcp(team, tmp_path):
    laptop = Laptop(tmp_path, team.url, "dan.eng")
    laptop.env["KUBECONFIG"] = str(team.namespace.kubeconfig("not-a-token"))
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    async with laptop.start("connect", "-n", team.namespace.name) as process:
        request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        await laptop.follow_link(process)
        assert "tools" in json.loads(await process.stdout.readline())["result"]["capabilities"]


async def test_a_person_who_denies_is_told_and_keeps_nothing(team, tmp_path):
    laptop = Laptop(tmp_path, team.url, "eve.eng")
    async with laptop.start("signin", "--no-browser") as process, Browser("eve.eng") as browser:
        link = (await process.stderr.readuntil(b"S256\n")).split()[-1].decode()
        await browser.send(await browser.follow(link, action="deny"))
        assert b"access_denied" in (await process.communicate())[1]
    assert (process.returncode, laptop.files) == (1, [])


async def test_the_console_lists_and_calls_with_no_kubeconfig(team, tmp_path):
    laptop = Laptop(tmp_path, team.url, "fay.eng")
    async with laptop.start("ui", "--no-browser") as process, chromium_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        await laptop.follow_link(process)
        await page.goto((await process.stdout.readline()).decode().strip())
        await page.get_by_role("link", name="files", exact=True).click()
        await expect(page.locator(".heading .state")).to_contain_text("ealthy", timeout=TIMEOUT * 1000)
        await page.goto(page.url.partition("?")[0] + "?tab=tools&item=read")
        await page.get_by_role("button", name="Call tool").click()
        await expect(page.get_by_text("read ran").first).to_be_visible(timeout=TIMEOUT * 1000)
    assert faults == []
