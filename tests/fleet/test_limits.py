"""Each limit on what a server may send, tried against a fleet whose memory and CPU time are capped."""

import asyncio
import gzip
import json
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web

from mcpfleet.protocol.messages import MAX_MESSAGE_BYTES
from mcpfleet.runtime import budget
from mcpfleet.upstream.catalogue import MAX_ENTRIES, MAX_PAGES
from tests.fleet.odd_server import EVENTS, event, hang, open_stream, tool
from tests.fleet.rig import Rig, call, odd_stdio, reaches, said, until

MIB = 1 << 20
JSON = {"Content-Type": "application/json"}
LONGEST_STALL = 2
"""Seconds of CPU in one turn of the loop. Far above what any trial takes, and below an unbounded one."""


@pytest.fixture(scope="module")
def _capped():
    command = [sys.executable, "-m", "tests.fleet.capped_fleet"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        yield process
        process.stdin.close()


@pytest.fixture
def trial(_capped):
    async def run(spec, *calls):
        print(json.dumps({"spec": spec, "calls": calls}), file=_capped.stdin, flush=True)
        found = json.loads(await asyncio.to_thread(_capped.stdout.readline))
        assert found["stall"] < LONGEST_STALL
        return found

    return run


def endless(start, piece, headers=EVENTS):
    async def hook(seen):
        stream = await open_stream(seen, headers)
        await stream.write(start)
        for _ in range(10_000):
            await stream.write(piece * (65_536 // len(piece)))
            await asyncio.sleep(0)
        await hang(seen)

    return hook


def sends(make):
    """Answers with `make()`, in which ID stands for the request's id."""
    return lambda seen: web.Response(body=make().replace(b"ID", b"%d" % seen.message["id"], 1), headers=JSON)


def many(piece, size=30 * MIB):
    return (piece + b",") * (size // (len(piece) + 1)) + piece


REPLIES = {
    "endless JSON": (endless(b'{"result":"', b"x", JSON), "ResultTooLarge"),
    "endless event": (endless(b"data: ", b"x"), "ResultTooLarge"),
    "endless data lines": (endless(b"", b"data:" + b"x" * 4000 + b"\n"), "ResultTooLarge"),
    "zip bomb": (
        lambda _: web.Response(body=gzip.compress(bytes(MIB)) * 1000, headers={"Content-Encoding": "gzip"}),
        "ResultTooLarge",
    ),
    "deep nesting": (
        sends(lambda: b'{"id":ID,"result":{"a":%s}}' % (b"[" * MIB + b"]" * MIB)),
        "InvalidReply",
    ),
    "a crowded error": (sends(lambda: b'{"id":ID,"error":[%s]}' % many(b"{}")), "InvalidReply"),
    "a crowded batch": (sends(lambda: b"[%s]" % many(b"{}")), "InvalidReply"),
    "crowded members": (sends(lambda: b'{"id":ID,"result":{%s}}' % many(b'"a":1')), "InvalidReply"),
    "crowded and broken": (sends(lambda: b'{"id":ID,"result":{"a":[NaN,%s]}}' % many(b"{}")), "ok"),
    "a long number": (sends(lambda: b'{"id":ID,"error":{"code":%s}}' % (b"9" * MIB)), "InvalidReply"),
    "a crowded result": (sends(lambda: b'{"id":ID,"result":{"rows":[%s]}}' % many(b"{}")), "ok"),
}


@pytest.mark.parametrize(("answer", "outcome"), REPLIES.values(), ids=REPLIES)
async def test_a_hostile_reply_fails_that_call_alone(trial, server, answer, outcome):
    server.on["tools/call"] = lambda seen: answer(seen) if seen.params["name"] == "hostile" else None
    found = await trial(server.spec, {"tool": "hostile"}, {})
    assert (found["outcomes"], found["reason"]) == ([outcome, "ok"], "Connected")


async def test_many_large_replies_at_once_take_turns(trial, server):
    async def large(seen):
        stream = await open_stream(seen, JSON)
        await stream.write(b'{"id":%d,"result":{"text":"' % seen.message["id"])
        for _ in range(MAX_MESSAGE_BYTES // MIB - 1):
            await stream.write(b"x" * MIB)
            await asyncio.sleep(0)
        await stream.write(b'"}}')
        return stream

    server.on["tools/call"] = large
    assert (await trial(server.spec, *[{"timeout": 120}] * 16))["outcomes"] == ["ok"] * 16


FLOODS = {
    "blank lines": b"\n",
    "notices of change": event({"method": "notifications/tools/list_changed"}),
    "pings": event({"id": 1, "method": "ping"}),
    "garbage": b"data: {\n\n",
}


@pytest.mark.parametrize("piece", FLOODS.values(), ids=FLOODS)
async def test_a_flood_on_a_stream_gets_little_of_our_time(trial, server, piece):
    server.on |= {"GET": endless(b"", piece), "tools/call": hang}
    found = await trial(server.spec, {"timeout": 1})
    assert found["share"] < 0.5 and found["reason"] == "Connected"
    assert len(server.saw("tools/list")) < 10 and len(server.saw("answer")) < 500


@pytest.mark.parametrize("text", ["y\n", "y"])
async def test_a_flood_on_stdout_gets_little_of_our_time(trial, text):
    found = await trial(odd_stdio(), {"tool": "flood", "text": text, "timeout": 1})
    assert found["share"] < 0.5 and found["outcomes"] == ["TimeoutError"]


def pages(tools_of):
    def hook(seen):
        page = seen.params.get("cursor", 0)
        return {"tools": tools_of(page), "nextCursor": page + 1}

    return hook


def nested(depth):
    return {"type": "object", "properties": {"a": nested(depth - 1)}} if depth else {}


WIDE = {"type": "object", "properties": {f"p{number}": {} for number in range(60_000)}}
CATALOGUES = {
    "entries": (
        pages(lambda page: [tool(f"t{page}_{n}") for n in range(3000)]),
        "CatalogueTooLarge",
        MAX_ENTRIES,
    ),
    "pages": (pages(lambda page: [tool(f"t{page}")]), "CatalogueTooLarge", MAX_PAGES),
    "bytes": (pages(lambda page: [tool(f"t{page}", description="x" * 1_000_000)]), "CatalogueTooLarge", 16),
    "values": (
        sends(lambda: b'{"id":ID,"result":{"tools":[%s]}}' % many(b"1", 15 * MIB)),
        "CatalogueTooLarge",
        0,
    ),
    "an entry's size": (lambda _: {"tools": [tool("a"), tool("b", title="x" * MIB)]}, "UnusableTools", 1),
    "an entry's depth": (
        lambda _: {"tools": [tool("a"), tool("b", inputSchema=nested(60))]},
        "UnusableTools",
        1,
    ),
    "an entry's width": (lambda _: {"tools": [tool("a", inputSchema=WIDE)]}, "UnusableTools", 0),
}


@pytest.mark.parametrize(("answer", "reason", "tools"), CATALOGUES.values(), ids=CATALOGUES)
async def test_a_huge_catalogue_is_cut_and_named(trial, server, answer, reason, tools):
    server.on["tools/list"] = answer
    found = await trial(server.spec)
    assert (found["reason"], found["tools"]) == (reason, tools)


async def test_globs_that_would_take_minutes_to_match_serve_nothing(trial, server):
    server.tools = [tool(f"{'a' * 2000}{number}") for number in range(1000)]
    found = await trial(
        server.spec | {"tools": {"deny": [f"*{'a' * 400}b{number}*" for number in range(1000)]}}
    )
    assert (found["reason"], found["tools"]) == ("CatalogueTooLarge", 0)


async def test_a_namespaces_catalogues_share_one_budget(rig, server):
    server.tools = [tool(f"t{number}", description="x" * 1_000_000) for number in range(15)]
    spec = server.spec | {"health": {"interval": "24h"}}
    for number in range(4):
        await rig.healthy(spec, f"s{number}")
    fifth = await reaches(rig.apply(spec, "fifth"), "warning", "CatalogueTooLarge")
    await rig.healthy(spec, "elsewhere", namespace="other")
    rig.fleet.remove(("team", "s0"))
    assert len((await reaches(fifth)).tools) == 15


async def test_floods_use_up_their_namespaces_share_and_a_quiet_server_does_not_wait():
    rig = Rig(budget.MemoryPool(cpu=(1e-4, 0.01)))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(rig.fleet.close)
        noisy, quiet = await rig.healthy(odd_stdio(), "noisy"), await rig.healthy(odd_stdio(), "quiet")
        stack.callback(asyncio.create_task(call(noisy, "flood", text="{\n", timeout=120)).cancel)
        await until(lambda: rig.fleet.runtime.budget("team").rest(0) > 1, timeout=100)
        assert [await said(quiet, text="ok") for _ in range(3)] == ["ok"] * 3


async def test_a_pipe_whose_namespace_is_full_loses_one_reply_and_goes_on(rig):
    service = await rig.healthy(odd_stdio())
    with rig.fleet.runtime.budget("team").sending(budget.FOR_SHARED_STREAMS):
        with pytest.raises(budget.OverBudget):
            await said(service, text="x" * MIB)
        assert await said(service, text="ok") == "ok"
    assert len(await said(service, text="x" * MIB)) == MIB
