"""Runs in an agent's Pod, as a client that never retries.

`caller.py NAMESPACE TOOL ARGUMENTS [COUNT]` prints the HTTP status and reply of each simultaneous call.
`caller.py NAMESPACE TOOL,TOOL` calls those echo tools until stdin closes, and prints a line for each call.
"""

import itertools
import json
import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from pathlib import Path

VERSION = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": {}}
LONGEST_RUN = 600


def connect():
    return HTTPConnection("mcpfleet.mcpfleet.svc", 8080, timeout=60)


def request_for(tool, arguments, token):
    """The body and the headers."""
    params = {"name": tool, "arguments": arguments, "_meta": META}
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": VERSION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool,
    }
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}), headers


def call(connection, namespace, tool, arguments):
    token = Path("/var/run/secrets/mcpfleet/token").read_text()
    connection.request("POST", f"/agents/{namespace}/mcp", *request_for(tool, arguments, token))
    response = connection.getresponse()
    return response.status, response.read().decode()


def call_steadily(namespace, tools):
    """On a kept connection and on new ones, since a rolling upgrade can break either."""
    kept, end = connect(), time.monotonic() + LONGEST_RUN
    for number, (tool, fresh) in enumerate(itertools.cycle(itertools.product(tools, (True, False)))):
        connection, text = connect() if fresh else kept, f"call-{number}-"
        try:
            status, reply = call(connection, namespace, tool, {"text": text})
            print("ok" if text in reply else f"failed {tool} {status} {reply!r}", flush=True)
        except (OSError, HTTPException) as error:
            connection.close()
            print(f"broken {tool} {error!r}", flush=True)
        if select.select([sys.stdin], [], [], 0.02)[0] or time.monotonic() > end:
            return


if __name__ == "__main__":
    namespace, tool, *arguments = sys.argv[1:]
    if arguments:
        given, count = json.loads(arguments[0]), int(arguments[1]) if arguments[1:] else 1
        with ThreadPoolExecutor(count) as pool:
            for outcome in pool.map(lambda _: call(connect(), namespace, tool, given), range(count)):
                print(json.dumps(outcome))
    else:
        call_steadily(namespace, tool.split(","))
