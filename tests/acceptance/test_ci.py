"""What `.ci/run` makes of a machine. The programs that it calls are stand-ins, so nothing is installed."""

import shutil
import subprocess
import sys

import pytest

from tests.support.tools import ROOT

# It stands in for the sandbox too, and then runs the real pytest on the folder's one test.
PYTHON = f'[ "$2" != tests.e2e.sandbox ] || {{ shift 3; exec {sys.executable} "$@"; }}'
CAPABLE = {"uname": "echo Linux x86_64", "id": "echo 0", "python": PYTHON, "test": "pass"}
CAPABLE |= dict.fromkeys(("make", "apt-get", "unshare", "sudo"), "true")


def run_ci(folder, changes):
    programs = CAPABLE | changes
    shutil.copytree(ROOT / ".ci", folder / ".ci")
    (folder / "tests/e2e").mkdir(parents=True)
    (folder / "tests/e2e/test_one.py").write_text(f"import pytest\ndef test_one(): {programs.pop('test')}")
    (stand_ins := folder / ".venv/bin").mkdir(parents=True)
    for name, script in programs.items():
        (stand_ins / name).write_text(f"#!/bin/sh\n{script}\n")
        (stand_ins / name).chmod(0o755)
    env = {"PATH": f"{stand_ins}:/usr/bin:/bin", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env["PYTEST_PLUGINS"] = "pytest_timeout"
    return subprocess.run(["bash", folder / ".ci/run"], env=env, capture_output=True, text=True)


def test_it_passes_when_the_tests_ran(tmp_path):
    result = run_ci(tmp_path, {})
    assert result.returncode == 0 and "1 passed" in result.stdout and "DID NOT RUN" not in result.stderr


@pytest.mark.parametrize(
    "fault",
    [
        {"python": '[ "$2" != tests.e2e.sandbox ]'},
        {"python": "true"},
        {"test": "pytest.skip()"},
        {"id": "echo 1000"},
    ],
    ids=["the sandbox is broken", "the sandbox runs nothing", "a test is skipped", "sudo was forgotten"],
)
def test_it_fails_when_they_did_not_run_on_a_machine_that_can_run_them(tmp_path, fault):
    assert run_ci(tmp_path, fault).returncode == 1


@pytest.mark.parametrize(
    "lack", [{"uname": "echo Darwin arm64"}, {"unshare": "false"}, {"id": "echo 1000", "sudo": "false"}]
)
def test_it_passes_under_a_banner_on_a_machine_that_cannot(tmp_path, lack):
    result = run_ci(tmp_path, lack)
    assert result.returncode == 0 and "DID NOT RUN" in result.stderr
