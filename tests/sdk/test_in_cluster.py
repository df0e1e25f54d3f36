"""A gateway that only has a Service's name: from a laptop, and from a Pod.

The API server proxies to no loopback address, and a Pod's files lie at fixed paths. So the scenarios in
`in_cluster.py` run in network and mount namespaces of their own.
"""

import shutil
import subprocess
import sys

import pytest

from mcpfleet.apps.dev.binaries import control_plane_programs
from tests.chart.helm import CHART, helm
from tests.support.tools import ROOT, debian_program

UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--mount"]


def test_the_gateway_is_reached_from_a_laptop_and_from_a_pod(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("this needs Linux's user namespaces")
    control_plane_programs()  # Nothing can be downloaded in there.
    busybox = debian_program("busybox", "busybox-static")
    values = {"rbac": {"discovery": False}, "gateway": {"tls": {"secretName": "tls"}}}
    roles = helm("template", "mcpfleet", CHART, "-nsystem", "-stemplates/rbac-users.yaml", values=values)
    (tmp_path / "roles.yaml").write_text(roles.stdout)
    command = [*UNSHARE, sys.executable, "-m", "tests.sdk.in_cluster", tmp_path, busybox]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "laptop\npod\n"), done.stderr
