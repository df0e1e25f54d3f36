"""Installed away from the checkout, into an environment that has only what the package asks for."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

from mcpfleet.apps.cli import COMMANDS
from mcpfleet.apps.dev.binaries import KUBERNETES, PROGRAMS, control_plane_programs
from tests.acceptance.dev import Dev, user_env
from tests.support.envtest import serve_releases
from tests.support.operators import MCPFLEET
from tests.support.tools import ROOT
from tests.support.waiting import eventually, gone


def uv(*args):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *args], check=True)


def install(requirement, folder):
    """The environment's `mcpfleet`."""
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, requirement)
    return folder / "bin/mcpfleet"


def test_from_a_wheel_with_manifests(tmp_path, sample):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    wheel = next(tmp_path.glob("*.whl"))
    source = ROOT / "operator"
    files = {str(path.relative_to(source)) for path in source.rglob("[!.]*.*") if path.suffix != ".pyc"}
    assert files <= set(zipfile.ZipFile(wheel).namelist())

    mcpfleet = install(wheel, tmp_path / "venv")
    every_command = "import mcpfleet.apps.cli as c; [c.main.get_command(None, name) for name in c.COMMANDS]"
    subprocess.run([mcpfleet.with_name("python"), "-P", "-c", every_command], check=True)
    assert b"Commands" in subprocess.check_output([mcpfleet.with_name("kubectl-mcp"), "--help"])

    head = "apiVersion: mcpfleet.dev/v1alpha1\nkind: McpService\n"
    (tmp_path / "mine.yaml").write_text(
        f"{head}metadata: {{name: empty}}\nspec: {{}}\n---\n"
        f"{head}metadata: {{name: sample, namespace: team}}\nspec: {{url: '{sample.url}'}}\n"
    )
    with Dev([mcpfleet, "dev", "mine.yaml"], tmp_path, user_env(tmp_path / "home")) as dev:
        dev.shows(r"^team +sample +healthy +streamable-http +5\b")
        dev.shows(r'"empty" is invalid: .*url')
        assert dev.shows(r"Endpoint +\S+(/agents/.*)$") == "/agents/default/mcp"
        assert dev.stop() == 0


def test_from_a_git_url_with_a_clients_config_and_the_download_for_macos_and_arm(tmp_path, sample):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "operator", repository / "operator", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm All"
    subprocess.run(git, shell=True, cwd=repository, env={"PATH": os.environ["PATH"]}, check=True)
    mcpfleet = install(f"git+{repository.as_uri()}", tmp_path / "venv")

    server = {"url": sample.url, "headers": {"X-Api-Key": "hunter2-hunter2"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"sample": server}}))
    with serve_releases(tmp_path / "site") as releases:
        real = shlex.quote(str(control_plane_programs()))
        programs = {name: f'#!/bin/sh\nexec {real}/{name} "$@"\n' for name in PROGRAMS}
        for system in ("darwin-amd64", "darwin-arm64", "linux-amd64", "linux-arm64"):
            releases.publish(f"v{KUBERNETES}.0", system, programs)
        download = {"MCPFLEET_ENVTEST_INDEX": releases.index, "MCPFLEET_CACHE_DIR": str(tmp_path / "cache")}
        env = user_env(tmp_path / "home", KUBEBUILDER_ASSETS="", **download)
        with Dev([mcpfleet, "dev", "mcp.json", "-n", "team"], tmp_path, env) as dev:
            dev.shows("Downloading Kubernetes")
            dev.shows(r"^team +sample +healthy +streamable-http +5\b")
            assert "hunter2" not in dev.paste(f"{dev.kubectl} get mcp sample -o yaml") + dev.output

            processes = dev.processes
            next(each for each in processes if each.name() == "etcd").kill()
            dev.shows("etcd exited with status -9")
            assert dev.process.wait(60) == 1
            eventually(lambda: gone(processes))


def test_without_the_programs_it_names_the_way_to_an_existing_cluster(tmp_path):
    with Dev([*MCPFLEET, "dev"], tmp_path, user_env(tmp_path, KUBEBUILDER_ASSETS=str(tmp_path))) as dev:
        dev.shows("Cannot get the programs for a local API server")
        dev.shows("mcpfleet run --local --namespace")
        crd = dev.paste(dev.shows(r"^  (.*) \| kubectl apply"))
        assert dev.process.wait(60) == 1
    assert sorted(crd.split("---\n")) == sorted(path.read_text() for path in (ROOT / "crds").iterdir())


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_imports_nothing_heavy(option):
    command = [sys.executable, "-X", "importtime", "-m", "mcpfleet", option]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"kopf", "kubernetes", "fastmcp", "mcp", "pydantic", "aiohttp"}
    assert option == "--version" or all(f"  {name} " in result.stdout for name in COMMANDS)
