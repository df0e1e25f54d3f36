"""Real MCP servers. Those on HTTP are processes of ours; those on stdio are specs for the operator."""

import sys
from pathlib import Path

from mcpfleet.apps.dev.child import free_port
from tests.support.programs import Program
from tests.support.tools import EVERYTHING, node, node_env, npm_packages

SAMPLE = str(Path(__file__).with_name("sample_server.py"))
SAMPLE_TOOLS = ["add", "echo", "fail", "sleep", "whoami"]
PROTOCOL_VERSIONS = {"modern": "2026-07-28", "legacy": "2025-11-25"}


class HttpServer(Program):
    def __init__(self, name, command, folder, port, transport="http", env=None):
        super().__init__(name, command, folder, port, env)
        self.url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        self.spec = {"url": self.url}

    def stop(self):
        self.kill()  # A graceful stop would wait for the operator's open streams.


def sample_server(folder, transport="http", era="modern"):
    port = free_port()
    return HttpServer("sample", [sys.executable, SAMPLE, transport, era, str(port)], folder, port, transport)


def everything_server(folder, transport="http"):
    port = free_port()
    command = [node(), _everything_script(), "sse" if transport == "sse" else "streamableHttp"]
    return HttpServer("everything", command, folder, port, transport, node_env() | {"PORT": str(port)})


def sample_stdio(era="modern"):
    return {"command": sys.executable, "args": [SAMPLE, "stdio", era]}


def everything_stdio():
    return {"command": str(node()), "args": [_everything_script(), "stdio"]}


def time_stdio():
    return {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}


def _everything_script():
    return str(npm_packages(EVERYTHING) / "@modelcontextprotocol/server-everything/dist/index.js")
