"""Real servers give the official clients the same answers directly and through an endpoint with neighbours.

The only differences are those under "What differs from a direct connection" in docs/reference/gateway.md.
To cover another method, add it to clients.py and clients.mjs, and add its requests to `REQUESTS`.
"""

import asyncio
import json
import re
from contextlib import ExitStack

import pytest

from tests.conformance.clients import ANSWERS, CLIENTS, Visit, answers_to
from tests.fleet.rig import APPS
from tests.support.servers import everything_server, everything_stdio, sample_server, time_stdio
from tests.support.tools import EXT_APPS, ROOT, node, npm_packages

LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}
EVERY_LIST = [(method, {}) for method in LISTS]
SCHEMES = {"everything": "demo://", "sample": "sample://"}
DOCUMENT = "demo://resource/static/document/architecture.md"
APP_SERVER = ROOT / "tests/conformance/app_server.mjs"
TEMPLATE = "demo://resource/dynamic/text/{resourceId}"


def call(name, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


def prompt(name, /, **arguments):
    return "prompts/get", {"name": name, "arguments": arguments}


def read(uri):
    return "resources/read", {"uri": uri}


def complete(reference, name, value):
    return "completion/complete", {"ref": reference, "argument": {"name": name, "value": value}}


EVERYTHINGS_CALLS = [
    call("echo", message='héllo 北京 😀 "\n'),
    call("get-sum", a=0.1, b=2e21),
    call("get-sum", a="one"),
    call("get-tiny-image"),
    call("get-annotated-message", messageType="error", includeImage=True),
    call("get-structured-content", location="Chicago"),
    call("get-resource-links", count=2),
    call("trigger-elicitation-request"),
    call("trigger-sampling-request", prompt="The capital of France?"),
    prompt("args-prompt", city="Oslo"),
    prompt("args-prompt"),
    complete({"type": "ref/prompt", "name": "completable-prompt"}, "department", "E"),
]
REQUESTS = {
    "everything": [
        *EVERY_LIST,
        *EVERYTHINGS_CALLS,
        read(DOCUMENT),
        complete({"type": "ref/resource", "uri": TEMPLATE}, "resourceId", "1"),
    ],
    "piped": [("tools/list", {}), ("prompts/list", {}), *EVERYTHINGS_CALLS],
    "app": [
        ("tools/list", {}),
        *(call("show"), read("ui://clock/page.html"), call("tick"), call("plain"), read("note://42")),
    ],
    "time": [
        ("tools/list", {}),
        call("convert_time", source_timezone="UTC", time="25:00", target_timezone="Asia/Tokyo"),
        call("get_current_time", timezone="Nowhere/Land"),
    ],
    "sample": [
        *EVERY_LIST,
        *(call("echo", text="héllo"), call("add", a=2**53 - 2, b=1), call("add", a="one"), call("fail")),
        *(prompt("greet", name="Ada"), read("sample://readme"), read("sample://items/a%20b")),
    ],
}
# `piped` has the same URIs as `everything`, so it is in another namespace, with a neighbour of its own.
NAMESPACES = [("everything", "time", "sample"), ("piped", "sample", "app")]


@pytest.fixture(scope="module")
def servers(cluster, operator, tmp_path_factory):
    """For each service, how to reach it directly and through the gateway."""
    with ExitStack() as stack:
        direct = {
            "everything": stack.enter_context(everything_server(tmp_path_factory.mktemp("everything"))).spec,
            "sample": stack.enter_context(sample_server(tmp_path_factory.mktemp("sample"))).spec,
            "piped": everything_stdio(),
            "time": time_stdio(),
            "app": {"command": str(node()), "args": [str(APP_SERVER), str(npm_packages(*EXT_APPS)), "app"]},
        }
        ways = {}
        for names in NAMESPACES:
            namespace = cluster.namespace()
            stack.callback(namespace.clear)
            for name in names:
                namespace.apply(name, direct[name] | ({"session": "PerCaller"} if name == "piped" else {}))
            gateway = {"url": operator.endpoint(namespace), "token": namespace.caller()}
            for name in names:
                namespace.wait(name)
                ways.setdefault(name, (direct[name], gateway))
        yield ways


def prefixed(service, request):
    method, params = request
    if "name" in params:
        params = params | {"name": f"{service}_{params['name']}"}
    if "name" in params.get("ref", {}):
        params = params | {"ref": params["ref"] | {"name": f"{service}_{params['ref']['name']}"}}
    return method, params


class Answers:
    """One request's two answers. Each method undoes the documented change that it is named after."""

    CHANGES = ("names", "lists", "capabilities", "era")

    def __init__(self, client, service, method, direct, through, able):
        self.eras_differ = client != "typescript1"
        self.service, self.direct, self.through, self.able = service, direct, through, able
        self.field, self.key = LISTS.get(method, (None, None))
        for change in self.CHANGES:
            getattr(self, change)()

    def names(self):
        for entry in self.through[self.field] if self.key == "name" else ():
            meta = entry["_meta"]
            service, own = meta.pop("mcpfleet.dev/service"), meta.pop("mcpfleet.dev/name")
            assert entry["name"] == f"{service}_{own}"
            entry["name"] = own if service == self.service else None
            if not meta:
                del entry["_meta"]

    def lists(self):
        if self.field:
            listed, scheme = self.through[self.field], SCHEMES.get(self.service)
            own = [
                it
                for it in listed
                if it[self.key] and (self.key == "name" or it[self.key].startswith(scheme))
            ]
            self.through[self.field] = own
            assert len(listed) > len(self.through[self.field]) > 0, "It needs entries, and a neighbour."
            for answer in (self.direct, self.through):
                answer[self.field].sort(key=lambda entry: entry[self.key])

    def capabilities(self):
        if self.field == "tools" and not self.able:
            offered = {tool["name"] for tool in self.direct["tools"]}
            more = {tool["name"] for tool in self.through["tools"]} - offered
            assert all(re.search("elicitation|sampling|roots", name) for name in more)
            self.through["tools"] = [tool for tool in self.through["tools"] if tool["name"] in offered]

    def era(self):
        for answer in (self.direct, self.through):
            for name in ("resultType", "ttlMs", "cacheScope"):
                answer.pop(name, None)
            for tool in answer.get("tools", ()) if self.eras_differ else ():
                tool.pop("execution", None)  # A modern client drops it.
            answer.get("_meta", {}).pop("io.modelcontextprotocol/serverInfo", None)
            if answer.get("_meta") == {}:
                del answer["_meta"]


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
@pytest.mark.parametrize(
    ("service", "able"),
    [
        ("everything", None),
        ("everything", ANSWERS),
        ("piped", None),
        ("time", None),
        ("sample", None),
        ("app", None),
    ],
)
async def test_every_answer_is_the_same(servers, service, able):
    direct, gateway = servers[service]
    requests = REQUESTS[service]
    ways = [(direct, requests), (gateway, [prefixed(service, request) for request in requests])]
    extensions = APPS["extensions"] if service == "app" else None
    visits = [Visit(client, *way, able, extensions) for client in CLIENTS for way in ways]
    answers = await answers_to(visits)
    for client, *both in zip(CLIENTS, answers[::2], answers[1::2], strict=True):
        assert sum("error" in answer for answer in both[0]) <= 1, both[0]
        for request, *pair in zip(requests, *both, strict=True):
            compared = Answers(client, service, request[0], *pair, able)
            assert compared.through == compared.direct, (client, request)


async def test_a_task_is_the_same_but_for_its_id(servers):
    method, params = call("simulate-research-query", topic="bees")
    request = method, params | {"task": {"ttl": 60_000}}
    ways = zip(servers["everything"], (request, prefixed("everything", request)), strict=True)
    answers = await asyncio.gather(*(answers_to([Visit("typescript1", way, [sent])]) for way, sent in ways))

    def comparable(answer):
        text = json.dumps(answer).replace(answer["taskCreated"]["taskId"], "ID")
        return json.loads(re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", text))

    direct, through = (comparable(answer) for [[answer]] in answers)
    assert through == direct and direct["taskStatus"]["status"] == "completed"


def test_each_change_is_documented():
    page = (ROOT / "docs/reference/gateway.md").read_text()
    section = page.partition("## What differs from a direct connection")[2].partition("\n## ")[0]
    assert {*Answers.CHANGES, "tasks"} <= {
        name.lower() for name in re.findall(r"^\| (\w+) \|", section, re.M)
    }
