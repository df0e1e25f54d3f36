"""Programs that the tests and benchmarks need, installed on first use into the user's cache."""

import getpass
import os
import shutil
import subprocess
import sys
from functools import partial, wraps
from importlib.metadata import version
from pathlib import Path

import pytest

from mcpfleet.api.search_tools import DEFAULT_MODEL
from mcpfleet.apps.dev.binaries import control_plane_programs
from mcpfleet.apps.dev.cache import cache_dir, conda_programs, installed, locked
from mcpfleet.apps.dev.errors import DevError

ROOT = Path(__file__).parents[2]

EVERYTHING = "@modelcontextprotocol/server-everything@2026.8.31"
CONFORMANCE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
PLAYWRIGHT_MCP = "@playwright/mcp@0.0.88"
AXE = "axe-core@4.14.1"
OIDC = "oidc-provider@9.16.1"
FRAMEWORKS = ["openai-agents==0.30.0", "pydantic-ai-slim[mcp]==2.85.0", "langchain[mcp]==1.7.1"]
EXT_APPS = ["@modelcontextprotocol/ext-apps@2.2.0", "@modelcontextprotocol/server@2.6.0"]
TYPESCRIPT_SDKS = ["@modelcontextprotocol/sdk@1.32.3", "@modelcontextprotocol/client@2.6.0"]


def skips_if_missing(get):
    """A developer's other tests still run without the program. CI must run them all."""

    @wraps(get)
    def get_or_skip(*args, **options):
        try:
            return get(*args, **options)
        except (DevError, OSError, subprocess.CalledProcessError) as error:
            name = " ".join([get.__name__, *args])
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"could not install {name}: {error}")

    return get_or_skip


@skips_if_missing
def node():
    return conda_programs("node", "nodejs 26.*") / "node"


@skips_if_missing
def helm():
    return conda_programs("helm", "kubernetes-helm 4.2.*") / "helm"


@skips_if_missing
def actionlint():
    return conda_programs("actionlint", "actionlint 1.*") / "actionlint"


def node_env():
    """The environment with our Node first on PATH, and its servers kept to loopback."""
    preload = Path(__file__).with_name("loopback.cjs")
    return os.environ | {
        "PATH": f"{node().parent}{os.pathsep}{os.environ['PATH']}",
        "NODE_OPTIONS": f'--require "{preload}"',
    }


@skips_if_missing
def npm_packages(*specs):
    """A `node_modules` folder with these packages, each given as name@version."""

    def install(folder):
        command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([*command, *specs], env=node_env(), check=True)

    return installed("npm", specs, install) / "node_modules"


@skips_if_missing
def frameworks():
    """A folder for PYTHONPATH. The frameworks are large, and their pins are not ours to follow."""

    def install(folder):
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
        subprocess.run([*uv, "--compile-bytecode", "--target", folder, *FRAMEWORKS], check=True)

    return installed("frameworks", [sys.implementation.cache_tag, *FRAMEWORKS], install)


@skips_if_missing
def nginx():
    return conda_programs("nginx", "nginx 1.31.*").parent / "sbin/nginx"


def promtool():
    return debian_program("promtool", package="prometheus")


@skips_if_missing
def debian_program(name, package=None):
    """The program on PATH, or unpacked from its Debian package. Needs no root, and starts no daemon."""
    if found := shutil.which(name):
        return Path(found)
    if not shutil.which("apt-get"):
        raise DevError("it is not on PATH, and this system does not have Debian's packages")

    def install(folder):
        (folder / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        apt += ["-o", f"APT::Sandbox::User={getpass.getuser()}"]  # Its own user cannot enter our cache.
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", package or name], cwd=folder, check=True)
        subprocess.run(["dpkg", "--extract", next(folder.glob("*.deb")), folder], check=True)
        shutil.rmtree(folder / "lists")

    folder = installed(name, [package or name], install)
    return next(path for path in (folder / "usr/bin" / name, folder / "bin" / name) if path.exists())


@skips_if_missing
def chromium():
    """A Chromium on PATH; else Debian's when we are root there; else Playwright's own download."""
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if found := shutil.which(name):
            return Path(found)
    if os.geteuid() == 0 and shutil.which("apt-get"):
        with locked(cache_dir() / "apt.lock"):
            subprocess.run(["apt-get", "-qq", "update"], check=True)
            install = ["apt-get", "-qq", "install", "--no-install-recommends", "chromium"]
            subprocess.run(install, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=True)
        return Path(shutil.which("chromium"))

    def download(folder):
        command = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
        subprocess.run(command, env=os.environ | {"PLAYWRIGHT_BROWSERS_PATH": str(folder)}, check=True)

    folder = installed("chromium", [version("playwright")], download)
    return next(path for path in folder.rglob("*headless[-_]shell") if path.is_file())


@skips_if_missing
def search_model(name):
    from mcpfleet.gateway.search.model import fetch

    return fetch(name)


def install_all():
    """Ahead of the tests, so that no download counts against a test's timeout."""
    try:
        control_plane_programs()
    except DevError as error:
        sys.exit(str(error))
    tools = [node, helm, actionlint, chromium, promtool, frameworks]
    tools += [partial(debian_program, name) for name in ("docker-registry", "lua5.4")]
    tools += [partial(debian_program, "busybox", "busybox-static")]
    tools += [partial(npm_packages, each) for each in (EVERYTHING, CONFORMANCE, OIDC, PLAYWRIGHT_MCP, AXE)]
    tools += [partial(npm_packages, *each) for each in (TYPESCRIPT_SDKS, EXT_APPS)]
    tools += [partial(search_model, DEFAULT_MODEL)]
    for tool in tools:
        try:
            tool()
        except pytest.skip.Exception as missing:
            print(f"WARNING: {missing}. The tests that need it will be SKIPPED.", file=sys.stderr)


if __name__ == "__main__":
    install_all()
