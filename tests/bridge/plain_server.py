"""A single-threaded stdio MCP server of the legacy era. It needs no library, and so starts at once."""

import json
import os
import sys
import time


def whoami(variable=""):
    return {"pid": os.getpid(), "host": os.uname().nodename, "value": os.getenv(variable)}


def sleep(seconds):
    print("sleeping", file=sys.stderr)
    time.sleep(seconds)
    return "awake"


def echo(text):
    return text


def crash():
    sys.exit("crashed as asked")


TOOLS = {tool.__name__: tool for tool in (whoami, sleep, echo, crash)}


def answer(method, params):
    match method:
        case "initialize":
            info = {"name": "plain", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list":
            schema = {"type": "object"} | json.loads(os.getenv("INPUT_SCHEMA", "{}"))
            return {"tools": [{"name": name, "inputSchema": schema} for name in TOOLS]}
        case "tools/call":
            value = TOOLS[params["name"]](**params.get("arguments", {}))
            return {"content": [{"type": "text", "text": json.dumps(value)}]}
    return None


def main():
    print("plain is listening", file=sys.stderr)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = answer(message["method"], message.get("params"))
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply), flush=True)


if __name__ == "__main__":
    main()
