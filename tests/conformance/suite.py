"""Runs the official conformance suite, and our fixture server for it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from mcpfleet.apps.dev.child import free_port
from tests.support.servers import HttpServer
from tests.support.tools import CONFORMANCE, ROOT, node, npm_packages

_FIXTURE = ["-m", "tests.conformance.fixture_server"]


def fixture_server(folder, era, prefix="", transport="http"):
    port, env = free_port(), os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *_FIXTURE, transport, era, prefix, str(port)]
    return HttpServer("fixture", command, folder, port, transport, env)


def fixture_stdio(era):
    return {"command": sys.executable, "args": [*_FIXTURE, "stdio", era, ""], "workingDir": str(ROOT)}


def required(revision):
    """The server scenarios that the revision is scored on."""
    return yaml.safe_load((_package() / f"requirements/{revision}.yaml").read_text())["server"]


def run(url, revision, folder, token=""):
    """What went wrong in each scenario that ran: nothing, for one that passed without a warning."""
    preload = ["--require", Path(__file__).with_name("bearer.cjs")] if token else []
    command = [node(), *preload, _package() / "dist/index.js", "server", "--url", url]
    command += ["--requirements", revision, "--output-dir", folder]
    subprocess.run(command, env=os.environ | {"BEARER_TOKEN": token}, capture_output=True, timeout=170)
    return {
        re.fullmatch(r"server-(.*)-\d{4}-.*", report.parent.name)[1]: [
            f"{check['id']}: {check.get('errorMessage')}"
            for check in json.loads(report.read_text())
            if check["status"] in ("FAILURE", "WARNING")
        ]
        for report in folder.glob("*/checks.json")
    }


def _package():
    return npm_packages(CONFORMANCE) / "@modelcontextprotocol/conformance"
