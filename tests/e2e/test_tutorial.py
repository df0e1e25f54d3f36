"""The tutorial's commands, on a cluster that has nothing installed."""

import os
import re
import subprocess

from tests.support import tools


def test_the_tutorial_ends_in_an_agents_call(node, tmp_path):
    page = (tools.ROOT / "docs/tutorial.md").read_text()
    build, *steps = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    assert "docker push" in build  # The node has the image already.
    [promised] = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    env = node.env | {"REPOSITORY": "localhost/mcpfleet", "KUBECACHEDIR": str(tmp_path)}
    env["PATH"] = f"{tools.helm().parent}{os.pathsep}{env['PATH']}"
    command = ["bash", "-euo", "pipefail", "-c", "\n".join(steps)]
    result = subprocess.run(command, cwd=tools.ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^notes .*\bhealthy\b", result.stdout, re.MULTILINE) and promised in result.stdout
