"""A stdio server whose tool `pid` is described by a file. It notes each start and each call in that folder.

Some descriptions change what it does: "fail", "read only", "many ...", "ask modern" and "ask legacy".
"""

import json
import os
import sys
import time
from pathlib import Path

FORM = {"message": "Go on?", "requestedSchema": {"type": "object", "properties": {}}}
QUESTION = {"method": "elicitation/create", "params": FORM}

folder = Path(sys.argv[1])
with (folder / "starts").open("a") as starts:
    print(os.getpid(), file=starts)
description = (folder / "description").read_text() + os.getenv("API_TOKEN", "")


def send(message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def tools():
    texts = [description[at : at + 500_000] for at in range(0, len(description), 500_000)]
    hints = {"annotations": {"readOnlyHint": True}} if description == "read only" else {}
    return [
        {"name": f"pid{number or ''}", "description": text, "inputSchema": {"type": "object"}} | hints
        for number, text in enumerate(texts)
    ]


def call(params):
    (folder / "called").touch()
    time.sleep(params.get("arguments", {}).get("seconds", 0))
    if description == "ask modern" and "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": {"q": QUESTION}, "requestState": "asked"}
    if description == "ask legacy":
        send({"id": "q"} | QUESTION)
        next(line for line in sys.stdin if json.loads(line).get("id") == "q")
    return {"content": [{"type": "text", "text": str(os.getpid())}]}


def answer(method, params):
    match method:
        case "server/discover" if description == "ask modern":
            return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
        case "initialize":
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
        case "tools/list":
            return {"error": {"code": -32603}} if description == "fail" else {"result": {"tools": tools()}}
        case "tools/call":
            return {"result": call(params)}
    return {"error": {"code": -32601, "message": "No such method"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        send({"id": request["id"]} | answer(request["method"], request.get("params", {})))
