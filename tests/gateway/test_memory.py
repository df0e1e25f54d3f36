"""What callers can make the real operator hold, tried under a cap on its memory."""

import asyncio
import json
import resource
import tracemalloc
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from tests.fleet.rig import NO_PROBES, until
from tests.gateway.callers import facts
from tests.gateway.test_sharing import borrow
from tests.support.operators import Operator
from tests.support.waiting import eventually_async

MIB = 1 << 20
MEMORY_LIMIT = 768 * MIB


@pytest.fixture(scope="module")
def capped(cluster, operator, tmp_path_factory):
    """A replica whose allocations fail at its `--memory-limit`."""
    env = {"MCPFLEET_MEMORY_LIMIT": str(MEMORY_LIMIT)}
    with Operator(cluster.kubeconfig, tmp_path_factory.mktemp("capped"), env=env) as replica:
        process = psutil.Process(replica.pid)
        used = process.memory_info()
        process.rlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT + used.data - used.rss,) * 2)
        yield replica


def kibibytes(replica, field):
    return int(Path(f"/proc/{replica.pid}/status").read_text().partition(f"{field}:")[2].split()[0])


@pytest.fixture
async def unread(capped):
    """Sends a tool call, and never reads more than the start of its response."""

    async def send(caller, tool, extra="", **arguments):
        body = json.dumps(caller.message("tools/call", {"name": tool, "arguments": arguments}))
        body = body[:-1] + extra + "}"
        head = "".join(f"{name}: {text}\r\n" for name, text in caller.headers.items())
        reader, writer = await asyncio.open_connection("127.0.0.1", capped.port)
        stack.callback(lambda: writer.transport.abort())  # This also keeps the writer open.
        request = f"POST {caller.path} HTTP/1.1\r\nHost: x\r\n{head}Content-Length: {len(body)}\r\n\r\n{body}"
        writer.write(request.encode())
        return reader

    async with AsyncExitStack() as stack:
        yield send


@pytest.fixture
def join(connect, capped):
    async def join(namespace, tool="desk_echo"):
        caller = await connect("legacy", within=namespace, at=capped)

        async def is_served():
            return facts(await caller.try_call(tool))

        await eventually_async(is_served)
        return caller

    return join


async def outcome(reader):
    """Whether the response starts as a result or as a refusal."""
    head = await reader.readuntil(b"\r\n\r\n")
    start = await reader.readexactly(150)
    return "refused" if b" 429 " in head or b"The call to" in start else "result"


async def test_one_namespace_adds_at_most_256_mib(serve, namespace, capped, join, unread):
    serve()
    callers = [await join(namespace) for _ in range(2)]
    before = kibibytes(capped, "VmRSS")
    nested = ',"error":[' + ",".join(["[" * 50 + "]" * 50] * 4800) + "]"
    small = ',"error":[' + ",".join(["[[]]"] * 6000) + "]"
    for _ in range(45):
        await unread(callers[0], "desk_hold", nested, tag="never")
    for _ in range(150):
        await unread(callers[0], "desk_hold", small, tag="never")
    floods = [await unread(callers[1], "desk_flood", count=15) for _ in range(60)]
    await asyncio.gather(*map(outcome, floods))
    large = [await unread(callers[1], "desk_big", size=24 * MIB) for _ in range(6)]

    assert "refused" in await asyncio.gather(*map(outcome, large))
    assert kibibytes(capped, "VmHWM") - before < 256 << 10


async def test_several_namespaces_get_refusals_and_a_small_one_is_served(
    serve, namespace, new_namespace, join, unread
):
    serve(stdio=True, session="Stateless")
    greedy = [new_namespace() for _ in range(6)]
    for agent in greedy:
        borrow(namespace, agent)
    owner, borrowers = await join(namespace), [await join(agent, "loan_echo") for agent in greedy]
    pid = (await owner.call("desk_echo"))["pid"]

    outcomes = []
    for caller in borrowers:
        outcomes += [await outcome(await unread(caller, "loan_big", size=24 * MIB)) for _ in range(5)]

    assert outcomes[0] == "result" and "refused" in outcomes  # No namespace passes its own limit here.
    assert len((await owner.result("tools/call", big("desk_big")))["content"][0]["text"]) == MIB
    assert (await owner.call("desk_echo"))["pid"] == pid


@pytest.mark.parametrize("stdio", [False, True])
async def test_a_borrower_that_does_not_read_holds_up_nobody_else(
    serve, namespace, new_namespace, join, unread, stdio
):
    serve(stdio=stdio, session="Stateless", timeouts={"call": "25s"})
    serve("unshared", timeouts={"call": "25s"})
    slow, other = new_namespace(), new_namespace()
    for agent in (slow, other):
        borrow(namespace, agent)
    owner, neighbour = await join(namespace, "unshared_echo"), await join(other, "loan_echo")
    caller = await join(slow, "loan_echo")
    for _ in range(2):
        assert await outcome(await unread(caller, "loan_big", size=32 * MIB - 1000)) == "result"

    for someone, tool in [(neighbour, "loan_big"), (owner, "desk_big"), (owner, "unshared_big")]:
        assert len((await someone.result("tools/call", big(tool)))["content"][0]["text"]) == MIB


async def test_lists_that_are_too_large_to_cache_count_while_they_are_encoded(start, desks, tmp_path):
    replica, spec = await start(), {"url": f"{desks.url}/{tmp_path.name}/desk"} | NO_PROBES
    services = [await replica.healthy(spec, f"s{number}") for number in range(6)]
    caller = await replica.connect("modern")
    await caller.call("s0_retool", tools={"long": "x" * 900_000})
    await until(lambda: all("long" in service.tools for service in services))

    with replica.fleet.runtime.budget("team").sending(125 * MIB):
        tracemalloc.start()
        try:
            responses = await asyncio.gather(*(caller.post(caller.message("tools/list")) for _ in range(40)))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    for response in responses:
        response.close()
    assert {response.status for response in responses} == {200, 429} and peak < 80 * MIB


def big(tool):
    return {"name": tool, "arguments": {"size": MIB}}
