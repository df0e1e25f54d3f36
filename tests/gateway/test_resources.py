"""Every URI that a caller learns leads back to its own server, and apps reach theirs."""

import random

import pytest

from mcpfleet.fleet.catalogue.uris import contested, qualified, split
from tests.fleet.odd_server import OddServer, text, tool
from tests.fleet.rig import APPS, NO_PROBES, until
from tests.gateway.callers import ERAS

MARK = "mcpfleet.dev/qualified"


@pytest.fixture
async def server():
    """Its tool and its prompt link to the URI that they are given, and a read answers with its name."""
    started = []

    async def server(name, uris=(), templates=(), tools=(), era="modern"):
        started.append(it := await OddServer(era).start())
        it.name, it.tools = name, [tool("link"), *tools]
        it.capabilities |= {"resources": {"subscribe": True}, "prompts": {}}

        def call(seen):
            uri = seen.params["arguments"].get("uri")
            return {"content": [{"type": "resource_link", "name": "x", "uri": uri}]} if uri else text(name)

        def prompt(seen):
            resource = {"uri": seen.params["arguments"]["uri"], "text": '"uri": "x://in-text"'}
            return {"messages": [{"role": "user", "content": {"type": "resource", "resource": resource}}]}

        it.on |= {
            "resources/list": lambda _: {"resources": [{"uri": uri, "name": "x"} for uri in uris]},
            "resources/templates/list": lambda _: {
                "resourceTemplates": [{"uriTemplate": each, "name": "x"} for each in templates]
            },
            "prompts/list": lambda _: {"prompts": [{"name": "embed"}]},
            "resources/read": lambda seen: {"contents": [{"uri": seen.params["uri"], "text": name}]},
            "resources/subscribe": lambda _: {},
            "completion/complete": lambda seen: {"completion": {"values": [name, seen.params["ref"]["uri"]]}},
            "tools/call": call,
            "prompts/get": prompt,
        }
        return it

    yield server
    for each in started:
        await each.stop()


async def serving(start, *servers, **spec):
    replica = await start(peered=True)
    for each in servers:
        await replica.healthy(each.spec | NO_PROBES | spec, each.name)
    return replica


async def link(caller, service, uri):
    result = await caller.result("tools/call", {"name": f"{service}_link", "arguments": {"uri": uri}})
    given = result["content"][0]["uri"]
    assert result.get("_meta", {}).get(MARK, False) == (given != uri)
    return given


async def reader_of(caller, uri):
    [content] = (await caller.result("resources/read", {"uri": uri}))["contents"]
    assert content["uri"] == uri
    return content["text"]


async def said(caller, name):
    return (await caller.try_call(name))["result"]["content"][0]["text"]


@pytest.mark.parametrize("era", ERAS)
async def test_links_are_readable_on_a_replica_that_starts_later(start, server, era):
    a, b = await server("a"), await server("b", ["b://listed"], era="legacy")
    caller = await (await serving(start, a, b)).connect(era)

    learned = {await link(caller, name, "report://42"): name for name in "ab"}
    assert list(learned) == ["report://42", "report://42#mcpfleet-service=b"]
    for uri in ("b://listed", "x://y#mcpfleet-service=b", 'x://"é"#part', "relative/path"):
        learned[await link(caller, "a", uri)] = "a"
    prompt = await caller.result("prompts/get", {"name": "b_embed", "arguments": {"uri": "report://7"}})
    embedded = prompt["messages"][0]["content"]["resource"]
    assert embedded["text"] == '"uri": "x://in-text"'
    learned[embedded["uri"]] = "b"

    later = await (await serving(start, a, b)).connect(era)
    assert {uri: await reader_of(later, uri) for uri in learned} == learned
    assert [seen.params["uri"] for seen in b.saw("resources/read")] == ["report://42", "report://7"]
    assert "error" in await later.reply("resources/read", {"uri": "unheard://of"})
    assert len(a.saw("resources/read")) == 5


async def test_a_link_outlasts_a_new_neighbour_and_never_falls_to_it(start, server):
    a, b = await server("a", ["a://listed"]), await server("b")
    replica = await serving(start, a)
    caller = await replica.connect("modern")
    assert await link(caller, "a", "report://42") == "report://42"
    await replica.healthy(b.spec, "b")
    assert await reader_of(caller, "report://42") == "a"

    replica.access.granted = frozenset("b")
    for uri in ("report://42", "a://listed", qualified("report://42", "a")):
        assert (await caller.reply("resources/read", {"uri": uri}))["error"]["data"]["reason"] == "NotFound"
    assert not b.saw("resources/read")


async def test_access_rules_judge_the_servers_own_uri(start, server):
    a = await server("a")
    rules = [{"resources": ["doc://open/*", "*=a"]}]
    caller = await (await serving(start, a, access=rules)).connect("modern")
    assert await reader_of(caller, qualified("doc://open/1", "a")) == "a"
    assert "error" in await caller.reply("resources/read", {"uri": qualified("doc://secret", "a")})
    assert len(a.saw("resources/read")) == 1


@pytest.mark.parametrize("era", ERAS)
async def test_what_two_services_list_is_qualified(start, server, era):
    a, b = [await server(it, ["doc://same", f"{it}://own"], ["row://{id}"], era="legacy") for it in "ab"]
    caller = await (await serving(start, a, b)).connect(era)

    listed = (await caller.result("resources/list"))["resources"]
    assert [await reader_of(caller, each["uri"]) for each in listed] == list("aabb")
    assert [each["uri"] for each in listed if MARK not in each.get("_meta", {})] == ["a://own", "b://own"]
    templates = (await caller.result("resources/templates/list"))["resourceTemplates"]
    for name, template in zip("ab", (each["uriTemplate"] for each in templates), strict=True):
        assert await reader_of(caller, template.format(id=1)) == name
        asked = {"ref": {"type": "ref/resource", "uri": template}, "argument": {"name": "id", "value": ""}}
        assert (await caller.result("completion/complete", asked))["completion"]["values"] == [
            name,
            "row://{id}",
        ]

    async with caller.notifications([qualified("doc://same", "b")]) as heard:
        await until(lambda: b.streams)
        for each, uri in ((a, "doc://same"), (b, "doc://same"), (b, "doc://same/part")):
            each.push("notifications/resources/updated", params={"uri": uri})

        def updated():
            return [it["params"]["uri"] for it in heard if it["method"].endswith("updated")]

        await until(lambda: len(updated()) == 2)
    assert [await reader_of(caller, uri) for uri in updated()] == ["b", "b"]
    assert {seen.params["uri"] for seen in b.saw("resources/subscribe")} == {"doc://same"}


def test_exactly_the_overlapping_entries_are_contested():
    rng = random.Random(1)

    def overlap(one, other):
        return one == other or any(
            "{" in first and second.startswith(first[:-3]) for first, second in ((one, other), (other, one))
        )

    for _ in range(300):
        texts = (
            "".join(rng.choices("xy", k=rng.randrange(1, 4))) + rng.choice(["", "{a}"]) for _ in range(6)
        )
        entries = {(rng.choice("abc"), each) for each in texts}
        found = contested([it for it in entries if "{" not in it[1]], [it for it in entries if "{" in it[1]])
        assert {(name, each) for name, its in found.items() for each in its} == {
            (name, each) for name, each in entries if any(n != name and overlap(each, t) for n, t in entries)
        }
        assert all(split(qualified(each, name)) == (each, name) for name, each in entries)


def app_tools(page="ui://app/page.html"):
    return [
        tool("show", _meta={"ui": {"resourceUri": page}, "ui/resourceUri": page}),
        tool("refresh", _meta={"ui": {"visibility": ["app"]}, "fastmcp": {"tool_hash": "0a1b"}}),
    ]


@pytest.mark.parametrize("era", ERAS)
async def test_an_app_among_plain_neighbours(start, server, era):
    app, plain = await server("app", tools=app_tools()), await server("plain", tools=[tool("refresh")])
    replica = await serving(start, app, plain)
    host, other = await replica.connect(era, capabilities=APPS), await replica.connect(era, "bob")

    assert set(await host.tools()) - set(await other.tools()) == {"app_refresh"}
    assert await reader_of(other, "ui://app/page.html") == "app"
    assert [await said(host, name) for name in ("refresh", "__0a1b_refresh")] == ["app", "app"]
    told = app.saw("tools/call")[0].params["_meta"]["io.modelcontextprotocol/clientCapabilities"]
    assert told["extensions"] == APPS["extensions"]
    assert (await other.try_call("refresh"))["error"]["data"]["candidates"] == ["plain_refresh"]
    assert (await host.try_call("link"))["error"]["data"]["reason"] == "Ambiguous"
    await said(host, "app_show")
    assert await said(host, "link") == "app"
    async with host.http.get(f"{replica.url}/agents/team/tools", headers=host.headers) as response:
        assert "app_show" in (body := await response.text()) and "app_refresh" not in body


async def test_two_apps_with_the_same_names(start, server):
    a, b = [await server(name, tools=app_tools()) for name in "ab"]
    one, two = await serving(start, a, b), await serving(start, a, b)
    host = await one.connect("modern", capabilities=APPS)

    metas = [it["_meta"] for it in (await host.result("tools/list"))["tools"] if it["name"].endswith("show")]
    assert all(it["ui/resourceUri"] == it["ui"]["resourceUri"] and it[MARK] for it in metas)
    assert [await reader_of(host, it["ui"]["resourceUri"]) for it in metas] == ["a", "b"]
    assert (await host.try_call("refresh"))["error"]["data"]["reason"] == "Ambiguous"
    await said(host, "b_show")
    assert await said(await two.connect("modern", capabilities=APPS), "refresh") == "b"
    await said(host, "a_show")
    assert (await host.try_call("refresh"))["error"]["data"]["reason"] == "Ambiguous"
