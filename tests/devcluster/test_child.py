import subprocess
import sys

import psutil
import pytest

from mcpfleet.apps.dev.child import Child
from mcpfleet.apps.dev.errors import DevError
from tests.support.waiting import eventually, gone


def test_a_child_and_its_children_go_when_their_starter_is_killed(tmp_path):
    program = (
        "import pathlib, sys; from mcpfleet.apps.dev.child import Child;"
        "child = Child(['sh', '-c', 'sleep 600 & wait'], pathlib.Path('sh.log')); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdin=subprocess.PIPE) as starter:
        family = psutil.Process(starter.pid)
        eventually(lambda: len(family.children(recursive=True)) == 3)  # With the watchdog.
        processes = family.children(recursive=True)
        starter.kill()
    eventually(lambda: gone(processes))


def test_one_that_exits_early_is_reported_with_the_end_of_its_log(tmp_path):
    child = Child(["sh", "-c", "echo port in use >&2; exit 3"], tmp_path / "server.log")
    with pytest.raises(DevError, match=r"server exited with status 3\..*\nport in use"):
        child.wait_until(lambda: False)
    child.kill()


def test_one_that_ignores_sigterm_is_killed(tmp_path):
    child = Child(["sh", "-c", "trap '' TERM; echo deaf; sleep 600"], tmp_path / "server.log")
    child.wait_until(lambda: "deaf" in child.log.read_text())
    assert child.stop(grace=0.1) == -9
