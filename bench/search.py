"""How often tool search has the right tool among its first five, beside fastmcp's, and how long it takes.

Each FOLDER holds tools.json, which maps names to descriptions, and queries.csv, with `query` and `tool`.
Real servers' catalogues are always measured, with the model-labelled queries in search_queries.csv.
"""

import csv
import json
import time
from pathlib import Path
from statistics import mean, median
from tempfile import gettempdir

import click
import uvloop
from fastmcp import Client, FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool

from bench.measure import Report, percentile
from mcpfleet.api.search_tools import DEFAULT_MODEL
from tests.fleet.odd_server import OddServer, tool
from tests.fleet.rig import NO_PROBES
from tests.gateway.in_process import replicas
from tests.support.tools import EVERYTHING, PLAYWRIGHT_MCP, node, node_env, npm_packages
from tests.support.waiting import eventually_async

SERVERS = {
    "everything": (EVERYTHING, "mcp-server-everything"),
    "browser": (PLAYWRIGHT_MCP, "playwright-mcp"),
    "files": ("@modelcontextprotocol/server-filesystem@2026.8.31", "mcp-server-filesystem", gettempdir()),
    "memory": ("@modelcontextprotocol/server-memory@2026.8.31", "mcp-server-memory"),
}


async def real_tools():
    tools = []
    for package, program, *args in SERVERS.values():
        script = str(npm_packages(package) / ".bin" / program)
        async with Client(StdioTransport(str(node()), [script, *args], node_env())) as client:
            tools += [each.model_dump(by_alias=True, exclude_none=True) for each in await client.list_tools()]
    return tools


async def searching(start, tools, model):
    """A function from a query to the names that a gateway finds, once it has indexed `tools`."""
    server, replica = await OddServer("modern").start(), await start(search_model=model)
    server.tools = tools
    await replica.healthy(server.spec | NO_PROBES)
    caller = await replica.connect("modern")
    caller.path = "/agents/team/search/mcp"

    async def result(query):
        return (await caller.try_call("search_tools", query=query))["result"]

    async def indexed():
        return ("meaning" in (await result("a"))["_meta"]["mcpfleet.dev/ranking"]) == bool(model)

    async def search(query):
        return [
            each["_meta"]["mcpfleet.dev/name"] for each in (await result(query))["structuredContent"]["tools"]
        ]

    await eventually_async(indexed, 600, interval=1)
    return search


async def accuracy(report, work, start, tools, queries):
    async def share(search):
        return 100 * mean([row["tool"] in await search(row["query"]) for row in queries])

    peer = FastMCP(transforms=[BM25SearchTransform(max_results=5)])
    for each in tools:
        peer.add_tool(
            Tool(name=each["name"], description=each["description"], parameters=each["inputSchema"])
        )
    async with Client(peer) as client:

        async def fastmcp(query):
            result = await client.call_tool("search_tools", {"query": query})
            return [each["name"] for each in json.loads(result.content[0].text)] if result.content else []

        report.add(work, "fastmcp", await share(fastmcp), "%")
    report.add(work, "words", await share(await searching(start, tools, "")), "%")
    report.add(
        work, "words and meaning", await share(await searching(start, tools, DEFAULT_MODEL)), "%", at_least=82
    )


async def speed(report, start, tools, queries, count):
    many = [tools[n % len(tools)] | {"name": f"{tools[n % len(tools)]['name']}_{n}"} for n in range(count)]
    search, times = await searching(start, many, DEFAULT_MODEL), []
    for row in queries * 3:
        began = time.perf_counter()
        await search(row["query"])
        times.append((time.perf_counter() - began) * 1000)
    report.add(f"A search among {count:,} tools", "p50", median(times), "ms", at_most=20)
    report.add(f"A search among {count:,} tools", "p99", percentile(times, 99), "ms")


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


async def measure(folders, count):
    report, tools = Report("search"), await real_tools()
    queries = rows_of(Path(__file__).with_name("search_queries.csv"))
    assert not (unknown := {row["tool"] for row in queries} - {each["name"] for each in tools}), unknown
    async with replicas() as start:
        await accuracy(report, f"{len(tools)} tools of real servers, top 5", start, tools, queries)
        for folder in folders:
            described = json.loads((folder / "tools.json").read_text(encoding="utf-8"))
            plain = [tool(name, description=text) for name, text in described.items()]
            await accuracy(report, f"{folder.name}, top 5", start, plain, rows_of(folder / "queries.csv"))
        await speed(report, start, tools, queries, count)
    report.finish()


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tools", "count", default=10_000, show_default=True, help="How many tools the timing uses.")
def main(folders, count):
    uvloop.run(measure(folders, count))


if __name__ == "__main__":
    main()
