"""No entry of one server makes an official client refuse the list that it shares with others."""

import json
import random
import subprocess

import pytest
from aiohttp import web

from mcpfleet.upstream.entries import TOOLS
from tests.conformance.clients import CLIENTS, Visit, answers_to
from tests.fleet.conftest import odd  # noqa: F401
from tests.fleet.odd_server import reply, text, tool
from tests.fleet.rig import reaches
from tests.gateway.in_process import replicas
from tests.support.tools import TYPESCRIPT_SDKS, node, npm_packages

COMPILE = """
const { AjvJsonSchemaValidator } = require(process.argv[1] + "/@modelcontextprotocol/sdk/dist/cjs/validation/ajv-provider.js");
console.warn = console.error = () => {};
const shared = new AjvJsonSchemaValidator();
const compiles = (schema) => { try { return !!shared.getValidator(schema) } catch { return false } };
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0)).map(compiles)));
"""  # noqa: E501


def having(part, **more):
    return {"type": "object", "properties": {"x": part}} | more


def chain(length):
    links = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(length)}
    return having({"$ref": "#/$defs/0"}, **{"$defs": links | {str(length): {}}})


BROKEN = [
    *(having({"$ref": it}) for it in ("#/$defs/Gone", "https://example.com/a.json", "Thing", "#gone", 1)),
    having({"$ref": "https://json-schema.org/draft/2020-12/schema"}),
    having({"$ref": "#/$defs/a"}, **{"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}}),
    *(
        having({"pattern": it})
        for it in ("(", r"\_", r"^a\-b$", "(?P<n>a)", "(?i)a", r"[\w-.]", r"a\Z", r"\b+")
    ),
    having({"patternProperties": {"*": {"type": "string"}}}),
    *(having({"type": it}) for it in ("any", "int", ["string", None], {"type": "string"})),
    having({"nullable": True}),
    having({"type": "null", "nullable": False}),
    having({"type": "number", "minimum": 0, "exclusiveMinimum": True}),
    having({"type": "string", "required": True}),
    having({"type": "string", "maxLength": "5"}),
    having({"type": "string", "format": None}),
    having({"type": "string", "formatMaximum": "2020-01-01"}),
    having({"type": "string", "id": "x"}),
    having({"type": "string", "$async": True}),
    having({"$anchor": "1 2"}),
    having({"enum": []}),
    having({"anyOf": [None]}),
    having({"items": "string"}),
    having({"oneOf": [{"const": n} for n in range(4000)]}),
    chain(2000),
]
SOUND = [
    having({"$ref": "#"}),
    having(
        {"$ref": "#/$defs/a~1b%20c"}, **{"$defs": {"a/b c": {"type": "string"}, "unused": {"$ref": "#/no"}}}
    ),
    having({"$ref": "#here"}, **{"$defs": {"a": {"$anchor": "here"}}}),
    having({"$ref": "http://json-schema.org/draft-07/schema#"}),
    having({"pattern": r"^(?<y>\p{L}+)[\w\-.\b]+\(?i\)\\b+$", "format": "unknown", "default": {"$id": 1}}),
    having(
        {"type": "string", "nullable": True}, **{"$schema": "https://json-schema.org/draft/2020-12/schema"}
    ),
    {"type": "object", "properties": {name: {"type": "string"} for name in ("id", "$id", "$ref", "pattern")}},
    having({"oneOf": [{"const": n} for n in range(1000)]}),
    chain(99),
]


def served(schema):
    entry = TOOLS.entry(json.dumps(tool("t", outputSchema=schema)).encode())
    return json.loads(entry.json).get("outputSchema")


def compiled_by_ajv(schemas):
    command = [node(), "-e", COMPILE, npm_packages(*TYPESCRIPT_SDKS)]
    return json.loads(subprocess.check_output(command, input=json.dumps(schemas).encode()))


def random_schema(rng, depth=0):
    references = [
        "#",
        "#/$defs/a",
        "#/$defs/b",
        "#/properties/a",
        "#a",
        "a",
        "urn:b",
        "urn:b#/$defs/a",
        "#/%",
    ]
    plain = {
        "$ref": references,
        "$id": ["a", "urn:b", "#a", "http://x/", "", 1, "http://json-schema.org/draft-07/schema"],
        "$anchor": ["a", "b"],
        "$dynamicAnchor": ["a"],
        "type": ["string", "object", ["null"], []],
        "nullable": [True, False],
        "format": ["date", "uri"],
        "formatMinimum": ["2020-01-01"],
        "required": [["a"], [1], [None]],
        "enum": [[1], [{}]],
        "multipleOf": [0, 2],
        "dependencies": [{"a": ["b"]}, {"a": [1]}, {"a": None}],
    }
    schema = {name: rng.choice(plain[name]) for name in rng.sample(sorted(plain), rng.randint(0, 2))}
    for name in rng.sample(["$defs", "properties", "anyOf", "items", "not", "x-own"], max(2 - depth, 0)):
        one, two = random_schema(rng, depth + 1), random_schema(rng, depth + 1)
        shapes = {"$defs": {"a": one, "b": two}, "properties": {"a": one}, "anyOf": [one, two]}
        schema[name] = shapes.get(name, one)
    return schema


def test_a_schema_is_served_only_if_the_typescript_sdk_compiles_it():
    assert [served(schema) for schema in BROKEN + SOUND] == [None] * len(BROKEN) + SOUND
    rng = random.Random(13)
    kept = list(filter(None, (served(random_schema(rng)) for _ in range(3000))))
    assert len(kept) > 200
    compiled = compiled_by_ajv(SOUND + kept + BROKEN)
    wanted = [True] * len(SOUND + kept) + [False] * len(BROKEN)
    assert [
        it for it, *both in zip(SOUND + kept + BROKEN, compiled, wanted, strict=True) if len({*both}) > 1
    ] == []


def test_a_pin_covers_the_schema_that_the_server_gave():
    for schema in (BROKEN[0], having({}, **{"$id": "urn:a"})):
        given = tool("t", outputSchema=schema)
        assert TOOLS.entry(json.dumps(given).encode()).definition == given


def identified(kind):
    """Schemas that differ, under the same two `$id`s."""
    inner = {"$id": "inner", "$defs": {"value": {"type": kind}}, "allOf": [{"$ref": "#/$defs/value"}]}
    return having({"$ref": "inner"}, **{"$id": "https://example.com/out", "$defs": {"it": inner}})


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_every_client_gets_every_entry_and_status_names_the_faults(odd, era):  # noqa: F811
    bad, good = await odd(era), await odd(era)
    bad.tools = [tool(f"broken{n:02}", outputSchema=schema) for n, schema in enumerate(BROKEN)]
    bad.tools += [
        tool("same", outputSchema=identified("string")),
        tool("inner", outputSchema={"$id": "https://example.com/inner", "type": "object"}),
        tool("dialect", inputSchema={"type": "object", "$schema": 7}),
        tool("loose", outputSchema={"type": "object", "properties": {"x": True}, "required": [1]}),
        tool("array", outputSchema={"type": "array"}, icons=[{"src": 1}], annotations={"title": 1}),
    ]
    times = ["2025-01-12", "2025-01-12T15:00:58", "2025-02-30T00:00:00Z", "2025-01-12T15:00:58.5+01:00"]
    resources = [{"uri": f"a://{it}", "name": "a", "annotations": {"lastModified": it}} for it in times]
    bad.capabilities["resources"], bad.on["resources/list"] = {}, lambda _: {"resources": resources}
    good.tools = [tool("same", outputSchema=identified("number"))]
    good.on["tools/call"] = lambda seen: text("") | {"structuredContent": seen.params["arguments"]}

    async with replicas() as start:
        replica = await start()
        await replica.healthy(good.spec, "good")
        status = (await reaches(replica.apply(bad.spec, "bad"), "warning", "UnusableTools")).status()
        assert "broken00 (a $ref to #/$defs/Gone" in status.state_metadata.error_message
        requests = [("tools/list", {}), ("resources/list", {})]
        requests += [("tools/call", {"name": "good_same", "arguments": {"x": x}}) for x in (1, "one")]
        server = {"url": f"{replica.url}/agents/team/mcp", "token": "ann"}
        visits = [Visit(it, server, requests[:3] if it == "python" else requests) for it in CLIENTS]
        for tools, listed, fits, *misfits in await answers_to(visits):
            assert len(tools["tools"]) == len(bad.tools) + 1
            assert [it["annotations"] for it in listed["resources"] if it["annotations"]] == [
                {"lastModified": times[-1]}
            ]
            assert fits["structuredContent"] == {"x": 1}
            assert all("must be number" in misfit["error"]["message"] for misfit in misfits)


async def test_a_latin_1_byte_becomes_a_replacement_character(odd):  # noqa: F811
    def in_latin_1(result):
        return lambda seen: web.Response(
            body=json.dumps(reply(seen, result), ensure_ascii=False).encode("latin-1"),
            content_type="application/json",
        )

    server = await odd()
    server.on["tools/list"] = in_latin_1({"tools": [tool("menu", description="café")]})
    server.on["tools/call"] = in_latin_1(text("thé"))
    async with replicas() as start:
        await (replica := await start()).healthy(server.spec)
        caller = await replica.connect("modern")
        assert (await caller.result("tools/list"))["tools"][0]["description"] == "caf\ufffd"
        assert (await caller.try_call("svc_menu"))["result"]["content"][0]["text"] == "th\ufffd"
