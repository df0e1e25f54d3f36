"""A single-threaded stdio server of the legacy era: `odd_stdio.py [QUIRK ...]`. It starts in milliseconds."""

import json
import os
import signal
import subprocess
import sys
import time

QUIRKS = sys.argv[1:]
HELLO = {}
GRANDCHILD = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), open(sys.argv[1], "w").close()))
print(flush=True)
time.sleep(120)
"""


def wait_for(path):
    while not os.path.exists(path):  # noqa: PTH110
        time.sleep(0.01)


def run(name, arguments):
    match name:
        case "wait":
            wait_for(arguments["path"])
        case "big":
            return "x" * arguments["size"]
        case "env":
            return json.dumps(dict(os.environ))
        case "hello":
            return json.dumps(HELLO)
        case "pid":
            return str(os.getpid())
        case "shout":
            sys.stderr.write("noise noise noise\n" * 100_000)
        case "die":
            sys.exit(f"fatal: the key {os.getenv('KEY')} was refused")
        case "spawn":
            child = subprocess.Popen(
                [sys.executable, "-Sc", GRANDCHILD, arguments["path"]], stdout=subprocess.PIPE
            )
            child.stdout.readline()
            return str(child.pid)
        case "flood":
            while True:
                sys.stdout.write(arguments["text"] * 10_000)
    return arguments.get("text", "")


def answer(method, params):
    match method:
        case "initialize" if "flat-elicitation" in QUIRKS and params["capabilities"].get("elicitation"):
            return {"error": {"code": -32603, "message": "Unrecognized field"}}
        case "initialize" if "exits-on-elicitation" in QUIRKS and "elicitation" in params["capabilities"]:
            sys.exit("unknown capability")
        case "initialize":
            HELLO.update(params)
            version = params["protocolVersion"] if "any-version" in QUIRKS else "2024-11-05"
            return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}}}
        case "ping" if os.path.exists(os.getenv("REFUSE_WHEN", "")):  # noqa: PTH110
            return {"error": {"code": -32000, "message": "The backend forgot us"}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}}
        case "tools/call":
            return {
                "result": {"content": [{"type": "text", "text": run(params["name"], params["arguments"])}]}
            }
        case "server/discover" if "exits-on-discover" in QUIRKS:
            sys.exit("the first message must be initialize")
        case "server/discover" if "ignores-discover" in QUIRKS:
            return None
    return {"error": {"code": -32601, "message": "Method not found"}}


if "stubborn" in QUIRKS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "START_WHEN" in os.environ:
    wait_for(os.environ["START_WHEN"])
for line in sys.stdin:
    message = json.loads(line)
    if "chatty" in QUIRKS:
        print(
            f"\x1b[32mINFO\x1b[0m using {os.getenv('KEY')}",
            '{"level": 30, "error": "none"}',
            "42",
            "",
            sep="\n",
        )
    if "id" in message and (outcome := answer(message["method"], message.get("params"))):
        envelope = {"jsonrpc": "2.0", "id": message["id"]}
        print(
            json.dumps(outcome | envelope if "id-last" in QUIRKS else envelope | outcome),
            end="\r\n",
            flush=True,
        )
if "stubborn" in QUIRKS:
    time.sleep(120)
