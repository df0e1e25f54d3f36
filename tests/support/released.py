"""The last release, taken from the Git history, for the tests of an upgrade."""

import subprocess
import sys

from mcpfleet.apps.dev.cache import installed
from tests.support.tools import ROOT, skips_if_missing

COMMIT = "0af9578"


@skips_if_missing
def released_source():
    """A shallow clone lacks it: run `git fetch --unshallow`."""

    def unpack(folder):
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)

    return installed("released-source", [COMMIT], unpack)


@skips_if_missing
def released_python():
    """The Python of an environment that has the release and its own dependencies."""

    def install(folder):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, folder / "venv"], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder / "venv", released_source()], check=True)

    return installed("released", [COMMIT, sys.version], install) / "venv/bin/python"
