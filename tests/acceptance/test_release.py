"""What a release is made from: the pinned dependencies, the version and the workflows."""

import os
import re
import subprocess
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mcpfleet import __version__
from tests.chart.helm import helm, only
from tests.support import tools
from tests.support.tools import ROOT


def test_every_direct_dependency_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.]+", line)] == []
    pins = dict(line.split("==") for line in lines)
    assert len(pins) == len(lines), "A package has two pins."
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = pyproject["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    lists += pyproject["dependency-groups"].values()
    for wanted in (Requirement(item) for items in lists for item in items if isinstance(item, str)):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin and wanted.specifier.contains(pin, prereleases=True), f"Run `make constraints`: {wanted}"


def test_the_workflows_pass_actionlint():
    workflows = list((ROOT / ".github/workflows").iterdir())
    env = {"PATH": str(tools.actionlint().parent)}  # shellcheck is there too.
    result = subprocess.run(["actionlint", *workflows], cwd=ROOT, env=env, capture_output=True, text=True)
    assert workflows and result.returncode == 0, result.stdout + result.stderr


def test_the_packaged_chart_runs_the_published_image_of_the_packages_version(tmp_path):
    env = os.environ | {"PATH": f"{tools.helm().parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "chart", "IMAGE_REPOSITORY=example.com/team/mcpfleet", f"DIST={tmp_path}"]
    subprocess.run(command, cwd=ROOT, env=env, check=True)
    rendered = helm("template", tmp_path / f"mcpfleet-{__version__}.tgz").stdout
    deployment = only("Deployment", filter(None, yaml.load_all(rendered, yaml.CSafeLoader)))
    [operator] = deployment["spec"]["template"]["spec"]["containers"]
    assert operator["image"] == f"example.com/team/mcpfleet:{__version__}"
