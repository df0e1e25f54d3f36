"""Every example of the SDK's, the commands' and the REST views' pages."""

import doctest
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import psutil
import pytest

from mcpfleet.api.names import to_label
from tests.support.tools import ROOT, debian_program

LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PRINTED = "['calc', 'weather']\nSunny in Oslo\n5.0\nweather_now Sunny in 北京\n"


def examples(page, *languages):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / "docs/reference" / page).read_text())
    assert {language for language, _ in blocks} == set(languages), "an example that no test runs"
    return [[text for kind, text in blocks if kind == language] for language in languages]


def pointed_at_real_servers(program, weather, folder, python):
    calculator = (ROOT / "examples/servers/calculator.py").read_text()
    (folder / "calc.py").write_text(f"{calculator}\nmcp.run(show_banner=False)\n")
    real = {"https://example.com/mcp": weather.url, "/w": folder, "python": python}
    for example, value in real.items():
        assert f'"{example}"' in program
        program = program.replace(f'"{example}"', json.dumps(str(value)))
    return program


def test_the_sdk_page(operator, cluster, new_namespace, weather, tmp_path, monkeypatch, capsys):
    (program,), sessions = examples("sdk.md", "python", "pycon")
    new_namespace(to_label("research_agent"))
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    names = {}
    exec(pointed_at_real_servers(program, weather, tmp_path, sys.executable), names)
    assert capsys.readouterr().out == PRINTED
    with names["store"]:
        session = doctest.DocTestParser().get_doctest("\n".join(sessions), names, "sdk.md", None, 0)
        outcome = doctest.DocTestRunner(verbose=False, optionflags=LOOSELY).run(session)
    assert (outcome.failed, outcome.attempted > 15) == (0, True)


@pytest.mark.parametrize("page", ["cli.md", "rest.md"])
def test_the_shell_pages(page, operator, cluster, namespace, weather, refusing, tmp_path):
    namespace.apply("weather", weather.spec)
    namespace.apply("old", {"url": refusing})
    namespace.wait("weather")
    namespace.wait("old", "reconnecting")
    (blocks,) = examples(page, "console")
    steps = re.findall(r"(?ms)^\$ ([^\n]*)\n(.*?)(?=^\$ |\Z)", "".join(blocks))
    folders = [sysconfig.get_path("scripts"), cluster.env["PATH"], str(debian_program("curl").parent)]
    env = cluster.env | {
        "PATH": os.pathsep.join(folders),
        "KUBECONFIG": str(namespace.kubeconfig()),
        "KUBECACHEDIR": str(tmp_path),
        "GATEWAY": operator.url,
        "AGENT": namespace.name,
        "no_proxy": "127.0.0.1",
    }
    script = "exec 2>&1\n" + "".join(f"{command}\nprintf '\\0%s\\0' $?\n" for command, _ in steps)
    printed = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=env, text=True).split("\0")
    for (command, shown), output, status in zip(steps, printed[:-1:2], printed[1::2], strict=True):
        expected = re.sub(r"\b[\d.]+m?s\b", "...", shown)
        assert doctest.OutputChecker().check_output(expected, output, LOOSELY), f"{command}\n{output}"
        assert status == "0", command


@pytest.mark.timeout(600)
def test_the_first_program_runs_from_a_wheel_on_an_embedded_cluster(weather, tmp_path):
    def uv(*args):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *args], cwd=tmp_path, check=True)

    python = tmp_path / "venv/bin/python"
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path / "dist", ROOT)
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", python, *tmp_path.glob("dist/*.whl"))

    (program,), _ = examples("sdk.md", "python", "pycon")
    program = pointed_at_real_servers(program, weather, tmp_path, "python")
    program = program.replace("setup_store()", "setup_store(embedded=True)")
    program += "import mcpfleet; assert '/venv/' in mcpfleet.__file__\n"
    (scratch := tmp_path / "scratch").mkdir()
    env = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.defpath}", "TMPDIR": str(scratch)}
    done = subprocess.run(
        [python, "-I", "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, PRINTED, "")
    assert not list(scratch.glob("mcpfleet-*"))
    assert not [each for each in psutil.process_iter(["cwd"]) if str(tmp_path) in (each.info["cwd"] or "")]
    shutil.rmtree(tmp_path / "venv")
